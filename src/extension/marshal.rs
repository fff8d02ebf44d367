//! Strings, lists and arrays in the forms that the interface takes and gives.

use std::ffi::{CStr, CString, c_int, c_uint};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::abi::{Address, Text, Texts};
use crate::base::{DType, Device, Error, Result, Shape, Spec, Storage};
use crate::graph::Attrs;
use crate::mxnet::symbol::Document;
use crate::ndarray::{NDArray, Parts};

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::argument(format!("{text:?} holds a NUL character")))
}

/// A graph for a library's parser, which takes a string that ends in a backslash as unfinished.
pub(super) fn to_json(document: &Document) -> String {
    document.to_json().replace(r"\\", r"\u005c")
}

/// A copy of a library's string. Null reads as empty.
///
/// # Safety
/// `text` is null or a terminated string.
pub(super) unsafe fn read_text(text: Text) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// A library's list. Null and a negative `len` read as empty.
///
/// # Safety
/// `first` is null or points to `len` items that outlast `'a`.
pub(super) unsafe fn read_list<'a, T>(first: *const T, len: c_int) -> &'a [T] {
    match usize::try_from(len) {
        // SAFETY: the caller's promise.
        Ok(len) if !first.is_null() => unsafe { std::slice::from_raw_parts(first, len) },
        _ => &[],
    }
}

/// A list of C strings.
pub(super) struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<Text>,
}

// SAFETY: the pointers are into `_owned`, which never changes.
unsafe impl Send for Strings {}
// SAFETY: as above.
unsafe impl Sync for Strings {}

impl Strings {
    pub(super) fn new<'a>(texts: impl Iterator<Item = &'a String>) -> Result<Strings> {
        let owned: Vec<CString> = texts.map(|text| c_string(text)).collect::<Result<_>>()?;
        Ok(Strings { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    pub(super) fn as_ptr(&self) -> Texts {
        self.pointers.as_ptr()
    }
}

/// Attributes or options, as two lists of C strings.
pub(super) struct Pairs(Strings, Strings);

impl Pairs {
    pub(super) fn new(attrs: &Attrs) -> Result<Pairs> {
        Ok(Pairs(Strings::new(attrs.keys())?, Strings::new(attrs.values())?))
    }

    /// The keys, the values and their number.
    pub(super) fn raw(&self) -> (Texts, Texts, c_int) {
        (self.0.as_ptr(), self.1.as_ptr(), self.0.pointers.len() as c_int)
    }
}

/// The interface's code for `dtype`.
pub(super) fn type_code(dtype: DType) -> Result<c_int> {
    if dtype == DType::Bool {
        return Err(Error::argument("a library cannot take Bool arrays; convert them to UInt8"));
    }
    Ok(dtype as c_int)
}

/// The element type that a library means by `code`.
pub(super) fn read_type(code: c_int) -> Result<DType> {
    DType::from_code(code.into()).filter(|dtype| *dtype != DType::Bool).ok_or_else(|| {
        Error::argument(format!("it asks for element type {code}, which is not supported"))
    })
}

/// The interface's name and ordinal for `device`.
pub(super) fn device_code(device: Device) -> (&'static CStr, c_int) {
    match device {
        Device::Cpu => (c"cpu", 0),
        Device::Gpu(ordinal) => (c"gpu", ordinal.into()),
    }
}

/// Shapes with the 32-bit dimensions that inference and the creation of states take.
pub(super) struct NarrowShapes {
    _dims: Vec<Vec<c_uint>>,
    pub(super) rows: Vec<*const c_uint>,
    pub(super) ranks: Vec<c_int>,
}

impl NarrowShapes {
    /// An unknown shape has rank 0.
    pub(super) fn new<'a>(shapes: impl Iterator<Item = Option<&'a Shape>>) -> Result<Self> {
        let narrow = |shape: &Shape| {
            shape.iter().map(|&n| c_uint::try_from(n)).collect::<Result<Vec<_>, _>>().map_err(
                |_| Error::shape(format!("shape {shape} has a dimension too long for a library")),
            )
        };
        let dims: Vec<_> =
            shapes.map(|shape| shape.map_or(Ok(Vec::new()), narrow)).collect::<Result<_>>()?;
        let rows = dims.iter().map(|row| row.as_ptr()).collect();
        let ranks = dims.iter().map(|row| row.len() as c_int).collect();
        Ok(NarrowShapes { _dims: dims, rows, ranks })
    }
}

/// A version number that no array has had. Libraries may cache what they derive from an array
/// under its address and version, and pooled memory gives many arrays one address.
pub(super) fn fresh_version() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << (usize::BITS - 1));
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The version number of the contents that `array` has after `writes` writes.
pub(super) fn stable_version(array: &NDArray, writes: u64) -> usize {
    (array.identity().wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(writes) << 1 >> 1) as usize
}

type Column<T> = SmallVec<[T; 4]>;

/// Arrays, as one list for each of their properties. It borrows their shapes and entries.
#[derive(Default)]
pub(super) struct Table<'a> {
    pub(super) shapes: Column<*const i64>,
    pub(super) ranks: Column<c_int>,
    pub(super) data: Column<Address>,
    pub(super) types: Column<c_int>,
    pub(super) versions: Column<usize>,
    pub(super) devices: Column<Text>,
    pub(super) ordinals: Column<c_int>,
    pub(super) storage: Column<c_int>,
    pub(super) indices: Column<Address>,
    pub(super) index_counts: Column<i64>,
    pub(super) offsets: Column<Address>,
    pub(super) offset_counts: Column<i64>,
    parts: Vec<std::sync::Arc<Parts>>,
    arrays: std::marker::PhantomData<&'a NDArray>,
}

impl<'a> Table<'a> {
    pub(super) fn len(&self) -> c_int {
        self.data.len() as c_int
    }

    /// Adds a contiguous array whose variable the caller holds. A sparse one that is not `read`
    /// gets no entries, since the library allocates them.
    pub(super) fn push(&mut self, array: &'a NDArray, version: usize, read: bool) -> Result<()> {
        const { assert!(size_of::<usize>() == size_of::<i64>()) };
        let address = |slice: &[i64]| slice.as_ptr().cast_mut().cast();
        let (mut data, mut indices, mut offsets) = (null_mut(), (null_mut(), 0), (null_mut(), 0));
        if !array.is_sparse() {
            // SAFETY: only the address is taken.
            data = unsafe { array.tensor() }?.as_ptr().cast_mut().cast();
        } else if read {
            let parts = array.parts()?;
            data = parts.values().as_ptr().cast_mut().cast();
            indices = (address(parts.indices()), parts.indices().len());
            if array.storage() == Storage::Csr {
                offsets = (address(parts.offsets()), parts.offsets().len());
            }
            self.parts.push(parts);
        }
        let (device, ordinal) = device_code(array.device());
        self.types.push(type_code(array.dtype())?);
        self.shapes.push(array.shape().as_ptr().cast());
        self.ranks.push(array.shape().rank() as c_int);
        self.data.push(data);
        self.versions.push(version);
        self.devices.push(device.as_ptr());
        self.ordinals.push(ordinal);
        self.storage.push(array.storage() as c_int);
        self.indices.push(indices.0);
        self.index_counts.push(indices.1 as i64);
        self.offsets.push(offsets.0);
        self.offset_counts.push(offsets.1 as i64);
        Ok(())
    }
}

/// The specs that a message lists.
pub(super) fn describe(specs: &[Option<Spec>]) -> String {
    let text = |spec: &Option<Spec>| spec.as_ref().map_or("unknown".to_owned(), Spec::to_string);
    specs.iter().map(text).collect::<Vec<_>>().join(", ")
}
