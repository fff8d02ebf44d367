//! Arrays that belong to a graph. A constant is no variable: nobody passes it, nothing can change
//! it, and it has no gradient.

use smallvec::smallvec;

use crate::base::{DType, Device, Element, Result, Shape, Spec, Tensor, TensorMut, with_dtype};
use crate::engine::Scope;
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Op, Operator, Signature, Specs, To, Traits, only};

/// The driver takes a copy of this many bytes without waiting for the device.
const MOST_ENQUEUED: usize = 64 << 10;

/// The operator of a constant's node. It is never called, since a plan holds its value instead.
#[derive(Clone)]
pub(crate) struct Constant(NDArray);

impl Constant {
    /// The dense constant whose row-major bytes `fill` writes, here and now.
    pub(crate) fn new(spec: Spec, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Constant> {
        let array = NDArray::from_bytes(&Scope::default(), spec, fill)?;
        array.check_dense().map(|()| Constant(array))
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
        Constant(array)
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
        if cx.device != Device::Cpu && (1..=MOST_ENQUEUED).contains(&self.bytes().len()) {
            return cx.invoke(Upload(self.clone()), &[], To::New).map(only);
        }
        // SAFETY: the bytes were written before this existed, and only read-only arrays share them.
        let array = unsafe { self.0.unordered(&cx.scope) };
        if cx.device == Device::Cpu { Ok(array) } else { cx.copy_to(&array, cx.device) }
    }
}

/// Copies a constant to a GPU. Nothing can change its source, so later calls need not wait for it.
struct Upload(Constant);

impl Operator for Upload {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> Signature<'_> {
        self.0.signature()
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        self.0.infer(inputs)
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (stream, source) = (&run.gpu.expect("it is called for a GPU").stream, self.0.clone());
        let (gpu, bytes) = (stream.gpu(), source.bytes());
        // SAFETY: the result has the constant's spec, and `source` is kept until the wait is over.
        unsafe { stream.start_upload(run.outputs[0].as_mut_ptr(), bytes.as_ptr(), bytes.len()) }?;
        // A fault fails the next read of any array there.
        gpu.defer(move || drop((gpu.stream().and_then(|stream| stream.wait()), source)));
        Ok(())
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
    op.forward(&mut Forward {
        inputs: &Vec::from_iter(inputs.iter().map(Constant::tensor)),
        aux: &mut [],
        outputs: &mut Vec::from_iter(targets),
        is_train: false,
        device: Device::Cpu,
        seed: 0,
        saved: None,
        gpu: None,
        call: None,
    })
    .ok()?;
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
