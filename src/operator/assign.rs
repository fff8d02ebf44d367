//! Copies, conversions and fills: the operators that calling any other one may need.

use std::slice::from_ref;
use std::sync::Arc;

use smallvec::smallvec;

use super::{
    Context, Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, To, Traits, known,
    only,
};
use crate::base::{DType, Device, Result, Shape, Spec};
use crate::kernels::{copy, fill};
use crate::ndarray::NDArray;

/// Copies its last input to an array of the same shape, with any strides and element type.
/// The `after` inputs before that only pass on their order and their failure, which comes first.
struct Assign {
    dtype: DType,
    after: usize,
}

impl Operator for Assign {
    fn name(&self) -> &str {
        "copy"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("data", 1 + self.after))
    }

    fn traits(&self) -> Traits {
        Traits { strided: true, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(self.dtype, known(inputs, self.after)?.shape.clone())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        copy(run.gpu, &run.inputs[self.after], &mut run.outputs[0])
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let mut grads = vec![None; self.after];
        grads.push(Some(step.cx.convert(&step.out_grad(0)?, step.input_spec(self.after).dtype)?));
        Ok(grads)
    }
}

/// Writes one value everywhere. Its `after` inputs only pass on their order and their failure.
struct Fill {
    spec: Spec,
    value: f64,
    after: usize,
}

impl Operator for Fill {
    fn name(&self) -> &str {
        "fill"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("after", self.after))
    }

    fn traits(&self) -> Traits {
        Traits { strided: true, gpu: true, differentiable: false, ..Traits::BUILTIN }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.spec.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        fill(run.gpu, &mut run.outputs[0], self.value)
    }
}

fn assign(dtype: DType) -> Op {
    Arc::new(Assign { dtype, after: 0 })
}

impl Context {
    /// A new contiguous array with the values of `array`.
    pub(crate) fn copy(&self, array: &NDArray) -> Result<NDArray> {
        self.invoke(&assign(array.dtype()), from_ref(array), To::New).map(only)
    }

    /// A new contiguous array on `device` with the values of `array`.
    pub(crate) fn copy_to(&self, array: &NDArray, device: Device) -> Result<NDArray> {
        let target = self.allocate(array.spec(), device)?;
        self.assign(&target, array)?;
        Ok(target)
    }

    /// `array` itself if it is on `device`, and otherwise a copy there.
    pub(crate) fn on_device(&self, array: NDArray, device: Device) -> Result<NDArray> {
        if array.device() == device { Ok(array) } else { self.copy_to(&array, device) }
    }

    /// `array` itself if it is contiguous, and otherwise a copy.
    pub(crate) fn contiguous(&self, array: &NDArray) -> Result<NDArray> {
        if array.layout().is_contiguous() { Ok(array.clone()) } else { self.copy(array) }
    }

    /// `array` itself if it holds `dtype`, and otherwise a copy converted as Julia's `convert` does.
    pub(crate) fn convert(&self, array: &NDArray, dtype: DType) -> Result<NDArray> {
        if array.dtype() == dtype {
            return Ok(array.clone());
        }
        self.invoke(&assign(dtype), from_ref(array), To::New).map(only)
    }

    /// `array` under `shape`: a view where strides can express it, and otherwise a copy.
    pub(crate) fn reshape(&self, array: &NDArray, shape: Shape) -> Result<NDArray> {
        match array.layout().reshape(shape.clone())? {
            Some(layout) => Ok(array.view(layout)),
            None => self.reshape(&self.copy(array)?, shape),
        }
    }

    /// Writes the values of `source`, which has the same shape, into `target`, on any device.
    pub(crate) fn assign(&self, target: &NDArray, source: &NDArray) -> Result<()> {
        if target.device() != source.device() {
            return self.transfer(target, source);
        }
        self.invoke(&assign(target.dtype()), from_ref(source), To::These(from_ref(target)))
            .map(drop)
    }

    /// Like `assign`, but `target` fails if one of `after` has.
    pub(crate) fn assign_after(
        &self,
        target: &NDArray,
        source: &NDArray,
        after: &[NDArray],
    ) -> Result<()> {
        let op: Op = Arc::new(Assign { dtype: target.dtype(), after: after.len() });
        self.invoke(&op, &[after, from_ref(source)].concat(), To::These(from_ref(target))).map(drop)
    }

    /// Writes `value` into every element of `target`.
    pub(crate) fn fill(&self, target: &NDArray, value: f64) -> Result<()> {
        self.fill_after(target, value, &[])
    }

    /// Like `fill`, but `target` fails if one of `after` has.
    pub(crate) fn fill_after(&self, target: &NDArray, value: f64, after: &[NDArray]) -> Result<()> {
        let op: Op = Arc::new(Fill { spec: target.spec(), value, after: after.len() });
        self.invoke(&op, after, To::These(from_ref(target))).map(drop)
    }

    /// A new array with `value` in every element.
    pub(crate) fn full(&self, spec: Spec, device: Device, value: f64) -> Result<NDArray> {
        let array = self.allocate(spec, device)?;
        self.fill(&array, value)?;
        Ok(array)
    }
}
