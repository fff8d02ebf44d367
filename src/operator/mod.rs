//! The one trait that every operator implements, and the calls that queue one.

mod assign;
mod call;
mod context;
mod gpu;
mod gradient;
mod handles;
mod immediate;
mod invoke;
mod seeds;
mod signature;
pub(crate) mod tape;
mod transfer;

use std::any::Any;

use smallvec::SmallVec;

use crate::base::{Error, Result, Spec};
use crate::engine::Var;
use crate::ndarray::NDArray;
pub(crate) use call::Invocation;
pub use call::{Backward, Call, Forward, Saved};
pub use context::Context;
#[cfg(feature = "julia")]
pub(crate) use gpu::has_warnings;
pub(crate) use gpu::take_warnings;
pub(crate) use gradient::Record;
pub use gradient::{Gradient, Slot};
pub use handles::{Arrays, Op};
pub(crate) use immediate::is_plain_kernel;
pub(crate) use invoke::{ALWAYS_EAGER, To, only};
pub(crate) use seeds::{Generators, Seeds};
pub use signature::{Names, Signature, Traits};
pub(crate) use signature::{expect, known};

/// The specs of an operator's outputs.
pub type Specs = SmallVec<[Spec; 1]>;

/// Something that computes arrays from arrays.
///
/// `name` and `forward` are enough: that gives one input and one output like it.
pub trait Operator: Any + Send + Sync {
    /// What messages call it. For a built-in this is its name in the registry.
    fn name(&self) -> &str;

    /// Its inputs and outputs.
    fn signature(&self) -> Signature<'_> {
        Signature::UNARY
    }

    /// What the engine may assume, and must provide, when it runs the operator.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Checks the inputs and describes the outputs.
    ///
    /// `inputs` holds the arguments and then the auxiliary states. In a graph some may be `None`,
    /// such as weights; fill in those that the others determine.
    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(SmallVec::from_elem(known(inputs, 0)?.clone(), self.signature().outputs.len()))
    }

    /// Whether only the gradient reads argument `index`, as it does a loss layer's label. A graph
    /// that is not being differentiated runs without it, passing any array of the inferred spec.
    #[doc(hidden)]
    fn is_label(&self, _index: usize) -> bool {
        false
    }

    /// Fills the outputs. It runs on an engine thread, and must not wait for the engine. An operator
    /// needs none if its `start` does the work, or if it only stands in a graph for others.
    fn forward(&self, _run: &mut Forward) -> Result<()> {
        Err(Error::argument("it has no forward"))
    }

    /// Fills the input gradients that are asked for. The engine accumulates them.
    fn backward(&self, _run: &mut Backward) -> Result<()> {
        Err(Error::argument("it has no gradient"))
    }

    /// Whether the gradient needs this input or output, when those marked in `wanted` need one.
    /// What is kept stays in memory until then, and must not be changed in place.
    fn keeps(&self, _slot: Slot, _wanted: &[bool]) -> bool {
        true
    }

    /// Whether the gradient's own derivative needs this too. It is kept only in nested gradients.
    #[doc(hidden)]
    fn keeps_if_nested(&self, _slot: Slot) -> bool {
        false
    }

    /// Queues the gradient of each argument, where `None` stands for zero. The default queues
    /// `backward`. An operator whose gradient other operators compute overrides this instead.
    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        step.queue_backward()
    }

    /// Queues how each output changes when the arguments move `along` these directions, where `None`
    /// stands for zero. That is all it takes to differentiate `backward`. What `forward` saved must
    /// then be a constant, or a function of what the operator keeps.
    #[doc(hidden)]
    fn tangent(&self, _step: &Gradient, _along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        Err(Error::argument(
            "it has no second derivative; use stop_gradient on the inner gradient if that is meant \
             to be a constant",
        ))
    }

    /// Runs one forward or backward call, whose inputs are ready. An asynchronous operator overrides
    /// this, keeps `call`, and finishes it later from any thread.
    fn start(&self, call: Call) {
        call.run();
    }

    /// Queues calls of other operators in place of its own, if it is made of them, and gives its outputs.
    #[doc(hidden)]
    fn expand(&self, _cx: &Context, _inputs: &[NDArray]) -> Option<Result<Arrays>> {
        None
    }

    /// Where each input stands in a Julia call or a symbol file, if not in the signature's order.
    #[doc(hidden)]
    fn positions(&self) -> Option<&[usize]> {
        None
    }

    /// What its calls use besides their arguments.
    #[doc(hidden)]
    fn captures(&self) -> Option<&Captures> {
        None
    }
}

/// What an operator's calls use besides their arguments.
#[derive(Clone, Default)]
pub struct Captures {
    /// Calls take turns on this, and so run in the order that they were made.
    pub(crate) order: Option<Var>,
    /// Arrays that a call may read.
    pub(crate) reads: Vec<NDArray>,
    /// Arrays that work queued by a call may read and write.
    pub(crate) borrows: Vec<NDArray>,
    /// If `reads` can have gradients, the number by which the operator knows each. Those that need
    /// one are its *weights*, and a record lists them after the arguments.
    pub(crate) numbers: Option<Vec<usize>>,
}
