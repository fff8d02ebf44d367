//! Running a tiny built-in operator at its call, when its inputs are ready. Queueing it would cost
//! several times what the kernel does.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::call::views;
use super::{Context, Forward, Operator, Traits};
use crate::base::{DType, Device, Result, Shape, Spec, Tensor, TensorMut};
use crate::engine::Engine;
use crate::ndarray::NDArray;

/// Whether a host call of `op` with a result of this type needs nothing but its `forward`.
#[inline]
pub(crate) fn is_plain_kernel(op: &(impl Operator + ?Sized), result: DType) -> bool {
    let traits = op.traits();
    let is_deferred = traits.hands_on || traits.resizes || op.captures().is_some();
    let is_prepared = traits.widens(result, Device::Cpu) || traits.needs_zeros(result);
    let has_state = traits.random || traits.sparse || !op.signature().auxiliary.is_empty();
    traits.tiny > 0 && !is_deferred && !is_prepared && !has_state
}

impl Context {
    /// Whether a call can do without a task: no gradient, trace or callback has to know of it.
    #[inline]
    pub(crate) fn is_unwatched(&self) -> bool {
        self.scope.is_top_level() && !self.may_be_recorded() && !crate::trace::is_running()
    }

    /// The only output of `op`, computed here and now, or `None` if the call must be queued.
    #[inline]
    pub(super) fn run_now(
        &self,
        op: &(impl Operator + ?Sized),
        inputs: &[NDArray],
        specs: &[Spec],
    ) -> Option<NDArray> {
        let [spec] = specs else { return None };
        is_plain_kernel(op, spec.dtype).then_some(())?;
        self.compute_now(op.traits(), inputs, (spec.dtype, &spec.shape), |inputs, output| {
            let run = Forward::unqueued(inputs, std::slice::from_mut(output));
            op.forward(&mut Forward { is_train: self.is_train, ..run })
        })
    }

    /// The result of a plain `kernel` with these traits, or `None` if the call must be queued.
    ///
    /// A call that fails gives `None` too. It has changed nothing, and it fails again in the queue,
    /// which knows what to do with a failure.
    #[inline]
    pub(crate) fn compute_now(
        &self,
        traits: Traits,
        inputs: &[NDArray],
        (dtype, shape): (DType, &Shape),
        kernel: impl for<'a> FnOnce(&[Tensor<'a>], &mut TensorMut<'a>) -> Result<()>,
    ) -> Option<NDArray> {
        let mut elements = shape.count();
        for input in inputs {
            if input.device() != Device::Cpu || traits.needs_copy(input, Device::Cpu) {
                return None;
            }
            elements = elements.saturating_add(input.shape().count());
        }
        if inputs.is_empty() || elements > traits.tiny || !self.is_unwatched() {
            return None;
        }
        let output =
            NDArray::taken(&self.scope, Spec::new(dtype, shape.clone()), Device::Cpu, true).ok()?;
        let compute = || {
            // SAFETY: this runs while the inputs are held for reading.
            let tensors = views(inputs, |input| unsafe { input.tensor() })?;
            // SAFETY: nothing else knows of the output yet.
            kernel(&tensors, &mut unsafe { TensorMut::new(output.tensor()?) })
        };
        let succeeds = || catch_unwind(AssertUnwindSafe(|| compute().is_ok())).is_ok_and(|ok| ok);
        Engine::global()
            .ok()?
            .read_now(inputs.iter().map(NDArray::var), succeeds)?
            .then_some(output)
    }
}
