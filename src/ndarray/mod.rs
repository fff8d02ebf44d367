//! Arrays: storage, a layout over it, and the engine variable that orders its uses.

mod parts;
mod sizing;
mod sparse;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use triomphe::Arc;

use crate::base::{DType, Device, Element, Error, Layout, Result, Shape, Spec, Storage, Tensor};
use crate::engine::{Hold, Scope, Var};
use crate::storage::Buffer;
pub(crate) use parts::Parts;
pub(crate) use sizing::Unsized;

/// What views of one buffer may differ in.
#[derive(Clone)]
struct Form {
    sparse: Option<std::sync::Arc<parts::Cell>>,
    layout: Layout,
    dtype: DType,
    identity: u64,
    /// Whether this is a copy that stands in for a view, so that a write would be lost.
    read_only: bool,
}

/// A new array, which travels in its variable.
pub(crate) struct Cargo {
    /// Empty for a sparse array.
    buffer: Buffer,
    form: Form,
}

/// An array that is not the cargo of its variable.
struct View {
    /// Has the buffer.
    home: Hold,
    form: Form,
    /// Present if the data decides the size. The buffer and the layout are then empty.
    sizing: Option<sizing::Cell>,
}

/// A handle to an array whose values may still be queued. Clones and views share storage.
#[derive(Clone)]
pub struct NDArray {
    /// All views of a buffer share this, and so their order, version and failure.
    var: Var,
    view: Option<Arc<View>>,
}

pub(crate) fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl NDArray {
    #[inline(always)]
    fn with_buffer(
        scope: &Scope,
        spec: Spec,
        device: Device,
        written: bool,
        buffer: impl FnOnce(Device, usize) -> Result<Buffer>,
    ) -> Result<NDArray> {
        let (bytes, sparse) = match (spec.bytes()?, spec.storage) {
            (bytes, Storage::Dense) => (bytes, None),
            _ => (0, Some(parts::Cell::new(&spec, device)?)),
        };
        let buffer = buffer(device, bytes)?;
        let (layout, dtype) = (Layout::dense(spec.shape), spec.dtype);
        let form = Form { sparse, layout, dtype, identity: new_identity(), read_only: false };
        Ok(NDArray { var: Var::carrying(scope, written, Cargo { buffer, form }), view: None })
    }

    #[inline]
    fn form(&self) -> &Form {
        self.view.as_ref().map_or_else(|| &self.var.cargo().form, |view| &view.form)
    }

    /// The same variable and buffer in another form.
    fn with_form(&self, form: Form) -> NDArray {
        let view = View { home: self.hold_memory(), form, sizing: None };
        NDArray { var: self.var.clone(), view: Some(Arc::new(view)) }
    }

    /// Keeps the buffer, but not the array's failure.
    pub(crate) fn hold_memory(&self) -> Hold {
        self.view.as_ref().map_or_else(|| self.var.hold(), |view| view.home.clone())
    }

    /// An array with no memory and no value yet. The caller must queue a write of all of it
    /// before anything can read it.
    pub(crate) fn unwritten(scope: &Scope, spec: Spec, device: Device) -> Result<NDArray> {
        NDArray::with_buffer(scope, spec, device, false, |on, bytes| Ok(Buffer::new(on, bytes)))
    }

    /// An array that has its memory already. If it is `written`, the caller fills it before anything
    /// else knows of it, and otherwise queues a write of all of it.
    #[inline]
    pub(crate) fn taken(
        scope: &Scope,
        spec: Spec,
        device: Device,
        written: bool,
    ) -> Result<NDArray> {
        NDArray::with_buffer(scope, spec, device, written, Buffer::taken)
    }

    /// A host array whose row-major bytes `fill` writes, here and now.
    pub(crate) fn from_bytes(
        scope: &Scope,
        spec: Spec,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<NDArray> {
        let array = NDArray::taken(scope, spec, Device::Cpu, true)?;
        let buffer = array.buffer();
        // SAFETY: the buffer has this many bytes, and nothing else knows of it yet.
        let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.address()?, buffer.bytes()) };
        fill(bytes)?;
        if array.dtype() == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array)
    }

    /// A host array with a copy of `values`, in row-major order.
    pub(crate) fn from_slice<T: Element>(
        scope: &Scope,
        values: &[T],
        shape: Shape,
    ) -> Result<NDArray> {
        if values.len() != shape.count() {
            return Err(Error::shape(format!("{} values do not fill shape {shape}", values.len())));
        }
        NDArray::from_bytes(scope, Spec::new(T::DTYPE, shape), |bytes| {
            // SAFETY: elements are plain numbers without padding.
            let source =
                unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
            bytes.copy_from_slice(source);
            Ok(())
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.form().dtype
    }

    /// The dimensions, in row-major order.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.form().layout.shape()
    }

    /// Whether it is dense, or how it is sparse.
    #[inline]
    pub fn storage(&self) -> Storage {
        self.form().sparse.as_ref().map_or(Storage::Dense, |cell| cell.spec.storage)
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.form().sparse.is_some()
    }

    /// The element type, the dimensions and the kind of storage.
    #[inline]
    pub fn spec(&self) -> Spec {
        Spec::new(self.dtype(), self.shape().clone()).stored_as(self.storage())
    }

    /// Where the values live.
    #[inline]
    pub fn device(&self) -> Device {
        self.buffer().device()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.form().layout
    }

    pub(crate) fn var(&self) -> &Var {
        &self.var
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer {
        &self.view.as_ref().map_or_else(|| self.var.cargo(), |view| view.home.cargo()).buffer
    }

    /// What a gradient follows. Views inherit it.
    pub(crate) fn identity(&self) -> u64 {
        self.form().identity
    }

    /// The same elements, as a value that gradients tell apart from this one.
    pub(crate) fn with_new_identity(&self) -> NDArray {
        self.derive(self.layout().clone(), new_identity())
    }

    /// A view of the same buffer. `layout` must derive from the layout of an array whose buffer has
    /// as many elements.
    pub(crate) fn view(&self, layout: Layout) -> NDArray {
        self.derive(layout, self.identity())
    }

    /// The same elements, which neither this handle nor its views may write.
    #[cfg(feature = "julia")]
    pub(crate) fn read_only(&self) -> NDArray {
        self.with_form(Form { read_only: true, ..self.form().clone() })
    }

    /// The same elements as a read-only array of `scope`, which is ordered with no other array and
    /// which no gradient follows.
    ///
    /// # Safety
    /// The elements have their values, and nothing will write them again.
    pub(crate) unsafe fn unordered(&self, scope: &Scope) -> NDArray {
        let form = Form { identity: new_identity(), read_only: true, ..self.form().clone() };
        NDArray { var: Var::new(scope, true), ..self.with_form(form) }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.form().read_only
    }

    fn derive(&self, layout: Layout, identity: u64) -> NDArray {
        let form = self.form();
        self.with_form(Form { sparse: form.sparse.clone(), layout, identity, ..*form })
    }

    /// How many elements the whole buffer holds.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        match &self.form().sparse {
            None => self.buffer().bytes() / self.dtype().size(),
            Some(cell) => cell.spec.shape.count(),
        }
    }

    /// The whole buffer, as a vector.
    #[cfg(feature = "julia")]
    pub(crate) fn whole(&self) -> NDArray {
        self.view(Layout::dense([self.capacity()].into()))
    }

    /// Whether writing this array writes every element of its buffer.
    #[inline]
    pub(crate) fn is_whole(&self) -> bool {
        self.shape().count() == self.capacity() && !self.layout().repeats()
    }

    #[inline]
    pub(crate) fn shares_storage(&self, other: &NDArray) -> bool {
        std::ptr::eq(self.buffer(), other.buffer())
    }

    /// The elements, taking the memory if this is the first use.
    ///
    /// # Safety
    /// The caller holds the array's variable for as long as it uses the result.
    #[inline]
    pub(crate) unsafe fn tensor(&self) -> Result<Tensor<'_>> {
        self.check_dense()?;
        let (address, on_host) = (self.buffer().address()?, self.device() == Device::Cpu);
        // SAFETY: the layout lies inside the buffer, and the variable keeps other writers out.
        Ok(unsafe { Tensor::new(address, self.dtype(), self.layout(), on_host) })
    }
}

impl fmt::Debug for NDArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NDArray({} on {})", self.spec(), self.device())
    }
}
