//! The parts from which built-in operators make their `tangent`.

use std::sync::Arc;

use super::{Formula, add_into};
use crate::base::{Phase, Result, Spec};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Invocation, Names, Op, Operator, Signature, Traits};

impl Gradient<'_> {
    /// The direction in which argument `index` moves: zeros if it does not.
    pub(crate) fn direction(&self, along: &[Option<NDArray>], index: usize) -> Result<NDArray> {
        let zeros = || self.cx.full(self.input_spec(index).clone(), self.record.device, 0.0);
        along[index].clone().map_or_else(zeros, Ok)
    }

    /// The tangents if the first output moves by the sum of `terms`, and the others are constants.
    pub(crate) fn sum_of(&self, terms: &[NDArray]) -> Result<Vec<NDArray>> {
        let zeros = |(spec, _): &(Spec, _)| self.cx.full(spec.clone(), self.record.device, 0.0);
        let sums = self.record.outputs.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        terms.iter().try_for_each(|term| add_into(self.cx, &sums[0], &sums[0], term))?;
        Ok(sums)
    }

    /// The tangents of the linear operator `op`, which are its results for the directions.
    pub(crate) fn linear(&self, op: &Op, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let directions = (0..along.len()).map(|index| self.direction(along, index));
        Ok(self.call(op, &directions.collect::<Result<Vec<_>>>()?)?.into_iter().collect())
    }

    /// The tangent of an operator that multiplies each element by a factor which a small move does
    /// not change. `backward` makes those factors of ones, with the first call's seed and mode.
    pub(crate) fn diagonal(&self, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        static TIMES: Formula = Formula::new("tangent", |x, _| x[0] * x[1]);
        let ones = self.cx.full(self.input_spec(0).clone(), self.record.device, 1.0)?;
        let constant = Gradient { cx: &self.cx.unrecorded(), out_grads: &[Some(ones)], ..*self };
        let factors = constant.queue_backward()?.into_iter().flatten();
        let inputs = Vec::from_iter(factors.chain([self.direction(along, 0)?]));
        Ok(vec![TIMES.apply(self.cx, &inputs, &[])?])
    }

    /// A constant of `spec`, which `fill` computes from `inputs` and what the forward call saved.
    pub(crate) fn recall(
        &self,
        inputs: &[NDArray],
        spec: Spec,
        fill: impl Fn(&mut Forward) -> Result<()> + Send + Sync + 'static,
    ) -> Result<NDArray> {
        let (cx, record) = (&self.cx.unrecorded(), self.record);
        let result = [cx.allocate(spec, record.device)?];
        // The last input has failed if the forward call did, and saved nothing.
        let inputs = [inputs, &[self.out_grad(0)?]].concat();
        let op: Op = Arc::new(Recall { of: record.op.clone(), inputs: inputs.len(), fill });
        let call = Invocation::new(cx, &op, &inputs, &result, record.device);
        Arc::new(Invocation { saved: record.saved.clone(), ..call }).push(cx)?;
        Ok(result[0].clone())
    }
}

struct Recall<F> {
    of: Op,
    inputs: usize,
    fill: F,
}

impl<F: Fn(&mut Forward) -> Result<()> + Send + Sync + 'static> Operator for Recall<F> {
    fn name(&self) -> &str {
        self.of.name()
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("data", self.inputs))
    }

    fn traits(&self) -> Traits {
        Traits { phase: Phase::Backward, gpu: self.of.traits().gpu, ..Traits::BUILTIN }
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        (self.fill)(run)
    }
}
