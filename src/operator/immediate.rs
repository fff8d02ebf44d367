//! Running a tiny built-in operator at its call, when its inputs are ready. Queueing it would cost
//! several times what the kernel does.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::call::views;
use super::{Context, Forward, Operator};
use crate::base::{Device, Result, Spec, TensorMut};
use crate::engine::Engine;
use crate::ndarray::NDArray;

impl Context {
    /// Whether a call can do without a task: no gradient, trace or callback has to know of it.
    #[inline]
    pub(crate) fn is_unwatched(&self) -> bool {
        self.scope.is_top_level() && !self.may_be_recorded() && !crate::trace::is_running()
    }

    /// The only output of `op`, computed here and now, or `None` if the call must be queued.
    ///
    /// A call that fails gives `None` too. It has changed nothing, and it fails again in the queue,
    /// which knows what to do with a failure.
    #[inline]
    pub(super) fn run_now(
        &self,
        op: &(impl Operator + ?Sized),
        inputs: &[NDArray],
        specs: &[Spec],
    ) -> Option<NDArray> {
        let (traits, [spec]) = (op.traits(), specs) else { return None };
        let is_plain = traits.tiny > 0 && !traits.random && !traits.sparse && !inputs.is_empty();
        let is_deferred = traits.hands_on || traits.resizes || op.captures().is_some();
        if !is_plain || is_deferred || !self.is_unwatched() {
            return None;
        }
        let mut elements = spec.shape.count();
        for input in inputs {
            if input.device() != Device::Cpu || traits.needs_copy(input, Device::Cpu) {
                return None;
            }
            elements = elements.saturating_add(input.shape().count());
        }
        let is_prepared = traits.widens(spec.dtype, Device::Cpu) || traits.needs_zeros(spec.dtype);
        if elements > traits.tiny || is_prepared || !op.signature().auxiliary.is_empty() {
            return None;
        }
        let compute = || -> Result<NDArray> {
            let output = NDArray::taken(&self.scope, spec.clone(), Device::Cpu, true)?;
            // SAFETY: this runs while the inputs are held for reading.
            let tensors = views(inputs, |input| unsafe { input.tensor() })?;
            op.forward(&mut Forward {
                inputs: &tensors,
                aux: &mut [],
                // SAFETY: nothing else knows of the output yet.
                outputs: &mut [unsafe { TensorMut::new(output.tensor()?) }],
                is_train: self.is_train,
                device: Device::Cpu,
                seed: 0,
                saved: None,
                gpu: None,
                call: None,
            })?;
            Ok(output)
        };
        let vars = inputs.iter().map(NDArray::var);
        Engine::global()
            .ok()?
            .read_now(vars, || catch_unwind(AssertUnwindSafe(compute)).ok()?.ok())?
    }
}
