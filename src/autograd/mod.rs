//! Reverse-mode gradients.
//!
//! A tape follows whole buffers. Reading a view reads a part of its buffer's current value, and
//! writing to an array gives its buffer a new value, so views and in-place updates need no rules of
//! their own in any operator. The backward pass is made of calls like any others, so a gradient
//! that is open around it records them.

mod adjoint;
mod backward;
mod sizes;

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::ndarray::NDArray;
use crate::operator::Context;
use crate::operator::tape::{Log, Step, Tape, Use};

/// A gradient being recorded.
pub(crate) struct Recording {
    tape: Arc<Tape>,
    context: Context,
    inputs: Vec<NDArray>,
    sources: Vec<Option<Use>>,
}

impl Recording {
    /// Starts to follow `xs`. Calls must use [`Recording::inputs`].
    pub(crate) fn start(cx: &Context, xs: &[NDArray]) -> Result<Recording> {
        let (tape, context) =
            (Tape::open(cx), Context { is_train: true, unrecorded: false, ..cx.clone() });
        let mut recording = Recording { tape, context, inputs: Vec::new(), sources: Vec::new() };
        for x in xs {
            let (input, source) = recording.tape.watch(cx, x)?;
            recording.inputs.push(input);
            recording.sources.push(source);
        }
        Ok(recording)
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// The arrays to differentiate by. They share storage with the originals, which stay constants.
    pub(crate) fn inputs(&self) -> &[NDArray] {
        &self.inputs
    }

    /// Stops recording, with `ys` as the results.
    pub(crate) fn finish(&self, ys: &[NDArray]) -> Result<Pullback> {
        let results = ys.iter().map(|y| Ok((y.clone(), self.tape.result(&self.context, y)?)));
        let results = results.collect::<Result<_>>();
        let Log { steps, values, states, .. } = self.tape.close();
        let sources = (self.inputs.iter().zip(&self.sources))
            .map(|(x, at)| (x.clone(), at.clone().filter(|_| !states.contains(&x.identity()))))
            .collect();
        Ok(Pullback { steps, values, sources, results: results?, refuses_losses: false })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.tape.close();
    }
}

/// A recorded computation, whose gradients can be taken any number of times.
pub struct Pullback {
    steps: Vec<Step>,
    values: usize,
    sources: Vec<(NDArray, Option<Use>)>,
    results: Vec<(NDArray, Option<Use>)>,
    /// Whether going back through a loss layer is an error, as it is for a Jacobian.
    pub(crate) refuses_losses: bool,
}

impl Pullback {
    /// Whether some input could have a gradient, and yet no result depends on any. That is not said
    /// where gradients are nested, since the gradient of a linear function is rightly a constant.
    #[cfg(feature = "julia")]
    pub(crate) fn is_constant(&self) -> bool {
        let is_followed = |(_, at): &(NDArray, Option<Use>)| at.is_some();
        let mut records = self.steps.iter().flat_map(|step| &step.record);
        self.sources.iter().any(is_followed)
            && !self.results.iter().any(is_followed)
            && records.all(|record| record.identity.is_none())
    }

    /// Queues the gradient of each input, given that of the result, or ones for `None`. An integer
    /// input's gradient is `None`.
    pub fn back(&self, cx: &Context, dy: Option<&NDArray>) -> Result<Vec<Option<NDArray>>> {
        cx.paced(|| self.queue(cx, &[dy.cloned()]))
    }
}

impl Context {
    /// Runs `f` on stand-ins for `xs`, recording the calls that it makes through its context.
    pub fn pullback(
        &self,
        xs: &[NDArray],
        f: impl FnOnce(&Context, &[NDArray]) -> Result<NDArray>,
    ) -> Result<(NDArray, Pullback)> {
        let recording = Recording::start(self, xs)?;
        let y = f(recording.context(), recording.inputs())?;
        let pullback = recording.finish(std::slice::from_ref(&y))?;
        Ok((y, pullback))
    }

    /// The gradient of the one-element result of `f` with respect to each of `xs`.
    pub fn gradient(
        &self,
        xs: &[NDArray],
        f: impl FnOnce(&Context, &[NDArray]) -> Result<NDArray>,
    ) -> Result<Vec<Option<NDArray>>> {
        let (y, pullback) = self.pullback(xs, f)?;
        if y.shape().count() != 1 {
            return Err(Error::argument(format!(
                "gradient needs a result with one element, not shape {}; sum it, or use pullback",
                y.shape()
            )));
        }
        pullback.back(self, None)
    }
}
