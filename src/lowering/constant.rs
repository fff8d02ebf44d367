//! Arrays that belong to a graph. A constant is no variable: nobody passes it, nothing can change
//! it, and it has no gradient.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::smallvec;

use crate::base::{DType, Device, Element, Result, Shape, Spec, Tensor, TensorMut, with_dtype};
use crate::cuda::Gpu;
use crate::engine::Scope;
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Op, Operator, Signature, Specs};

/// The operator of a constant's node. It is never called, since a plan holds its value instead.
/// Besides the host's array, it keeps a copy for each GPU that has needed one.
#[derive(Clone)]
pub(crate) struct Constant(NDArray, Arc<Mutex<Vec<NDArray>>>);

impl Constant {
    /// The dense constant whose row-major bytes `fill` writes, here and now.
    pub(crate) fn new(spec: Spec, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Constant> {
        let array = NDArray::from_bytes(&Scope::default(), spec, fill)?;
        array.check_dense().map(|()| Constant(array, Arc::default()))
    }

    /// The constant whose element at each row-major position is `element(position)`.
    pub(crate) fn tabulate<T: Element>(
        shape: Shape,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Constant> {
        let constant = Constant::zeros(Spec::new(T::DTYPE, shape))?;
        // SAFETY: nothing else knows of the array yet.
        let mut elements = unsafe { TensorMut::new(constant.tensor()) };
        elements.slice_mut().iter_mut().enumerate().for_each(|(at, y)| *y = element(at));
        Ok(constant)
    }

    /// # Safety
    /// The array is contiguous host memory, has its values, and is never written again.
    pub(super) unsafe fn adopt(array: NDArray) -> Constant {
        Constant(array, Arc::default())
    }

    fn zeros(spec: Spec) -> Result<Constant> {
        Constant::new(spec, |bytes| {
            bytes.fill(0);
            Ok(())
        })
    }

    pub(crate) fn spec(&self) -> Spec {
        self.0.spec()
    }

    fn tensor(&self) -> Tensor<'_> {
        // SAFETY: nothing writes a constant once it has been handed out.
        unsafe { self.0.tensor() }.expect("a constant is dense, and has its memory")
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.tensor().bytes()
    }

    pub(crate) fn floats(&self) -> Vec<f64> {
        let tensor = self.tensor();
        with_dtype!(tensor.dtype(), T => tensor.slice::<T>().iter().map(|x| x.to_f64()).collect())
    }

    /// The elements, rounded towards zero.
    pub(crate) fn ints(&self) -> Vec<i64> {
        match self.0.dtype() {
            DType::I64 => self.tensor().slice().to_vec(),
            _ => self.floats().into_iter().map(|x| x as i64).collect(),
        }
    }

    /// Its value for one run, on the device of `cx`.
    pub(crate) fn value(&self, cx: &Context) -> Result<NDArray> {
        // SAFETY: the bytes were written before this existed, and only read-only arrays share them.
        let array = unsafe { self.0.unordered(&cx.scope) };
        let Device::Gpu(ordinal) = cx.device else { return Ok(array) };
        match self.on_gpu(ordinal) {
            // SAFETY: whatever reads the copy joins the stream behind the write of it.
            Ok(copy) => Ok(unsafe { copy.unordered(&cx.scope) }),
            // A queued copy reports the failure where that of any other call would be reported.
            Err(_) => cx.copy_to(&array, cx.device),
        }
    }

    /// Goes straight to the stream. A queued copy would hold up its readers until the device is idle.
    fn on_gpu(&self, ordinal: u16) -> Result<NDArray> {
        let (device, mut copies) = (Device::Gpu(ordinal), self.1.lock());
        if let Some(copy) = copies.iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        let copy = NDArray::taken(&Scope::default(), self.spec(), device, true)?;
        let (stream, to) = (Gpu::get(ordinal)?.stream()?, copy.buffer().address()?);
        // SAFETY: the copy is new and as large as the bytes, which the host's array owns.
        unsafe { stream.start_upload(to, self.bytes(), self.0.clone()) }?;
        copies.push(copy.clone());
        Ok(copy)
    }
}

/// The outputs of a call on constants, computed here and now. `None` if the call must be queued. A
/// call that fails gives `None` too, and fails again in the queue.
pub(super) fn fold(op: &Op, inputs: &[Constant], specs: &[Spec]) -> Option<Vec<Constant>> {
    let (traits, mut dtypes) = (op.traits(), inputs.iter().map(|input| input.0.dtype()));
    if traits.random || (traits.widens_half && dtypes.any(|dtype| dtype == DType::F16)) {
        return None;
    }
    let outputs = specs.iter().map(|spec| Constant::zeros(spec.clone()).ok());
    let outputs: Vec<Constant> = outputs.collect::<Option<_>>()?;
    // SAFETY: nothing else knows of the outputs yet.
    let targets = outputs.iter().map(|output| unsafe { TensorMut::new(output.tensor()) });
    let inputs = Vec::from_iter(inputs.iter().map(Constant::tensor));
    op.forward(&mut Forward::unqueued(&inputs, &mut Vec::from_iter(targets))).ok()?;
    Some(outputs)
}

impl Operator for Constant {
    fn name(&self) -> &str {
        "Constant"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&[])
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.0.spec()])
    }
}
