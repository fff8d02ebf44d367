//! What an operator declares about itself, and helpers for checking its inputs.

use std::borrow::Cow;

use crate::base::{DType, Device, Error, Phase, Result, Spec};
use crate::cuda::cudnn;
use crate::ndarray::NDArray;

/// The names of an operator's arguments, states or outputs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Names<'a> {
    /// Names in the source code.
    Fixed(&'a [&'a str]),
    /// Names made at run time.
    Listed(&'a [String]),
    /// A prefix and a count: `arg0`, `arg1`, ...
    Numbered(&'a str, usize),
}

impl<'a> Names<'a> {
    /// How many there are.
    pub fn len(&self) -> usize {
        match *self {
            Names::Fixed(names) => names.len(),
            Names::Listed(names) => names.len(),
            Names::Numbered(_, count) => count,
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The names in order.
    pub fn iter(self) -> impl Iterator<Item = Cow<'a, str>> {
        (0..self.len()).map(move |index| self.get(index))
    }

    pub(crate) fn get(self, index: usize) -> Cow<'a, str> {
        match self {
            Names::Fixed(names) => Cow::Borrowed(names[index]),
            Names::Listed(names) => Cow::Borrowed(names[index].as_str()),
            Names::Numbered(prefix, _) => Cow::Owned(format!("{prefix}{index}")),
        }
    }
}

/// An operator's inputs and outputs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Signature<'a> {
    /// The inputs that are only read.
    pub arguments: Names<'a>,
    /// The inputs after them, which have no gradient and may be written.
    pub auxiliary: Names<'a>,
    /// The results.
    pub outputs: Names<'a>,
}

impl<'a> Signature<'a> {
    /// One argument, `data`, and one output.
    pub const UNARY: Signature<'static> = Signature::new(&["data"]);

    /// These arguments, and one output.
    pub const fn new(arguments: &'a [&'a str]) -> Self {
        Signature::with_arguments(Names::Fixed(arguments))
    }

    /// These arguments, and one output.
    pub const fn with_arguments(arguments: Names<'a>) -> Self {
        Signature { arguments, auxiliary: Names::Fixed(&[]), outputs: Names::Fixed(&["output"]) }
    }

    /// Replaces the auxiliary states.
    pub const fn auxiliary(self, auxiliary: Names<'a>) -> Self {
        Signature { auxiliary, ..self }
    }

    /// Replaces the outputs.
    pub const fn outputs(self, outputs: Names<'a>) -> Self {
        Signature { outputs, ..self }
    }

    /// The names of the arguments and then the auxiliary states.
    pub fn inputs(&self) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        self.arguments.iter().chain(self.auxiliary.iter())
    }

    #[inline]
    pub(crate) fn check_arity(&self, given: usize) -> Result<()> {
        let wanted = self.arguments.len() + self.auxiliary.len();
        if given == wanted { Ok(()) } else { Err(self.wrong_arity(wanted, given)) }
    }

    #[cold]
    fn wrong_arity(self, wanted: usize, given: usize) -> Error {
        let names = self.inputs().take(16).collect::<Vec<_>>().join(", ");
        let plural = if wanted == 1 { "" } else { "s" };
        Error::argument(format!("takes {wanted} input{plural} ({names}), but got {given}"))
    }
}

/// What the engine may assume, and must provide, when it runs an operator.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Traits {
    /// If false, the outputs are constants to a gradient.
    pub differentiable: bool,
    /// Whether a call draws a seed.
    pub random: bool,
    /// Whether it writes every element of its results. If not, they start as zeros.
    pub(crate) overwrites: bool,
    /// Whether it takes any strides. If not, it gets contiguous copies of strided arrays.
    pub(crate) strided: bool,
    /// How many of its first arguments may be the very elements of an output.
    pub(crate) in_place: usize,
    /// Whether `Float16` arrays are widened to `Float32` for it, and the results narrowed.
    pub(crate) widens_half: bool,
    /// Whether that is only needed on the CPU.
    pub(crate) half_on_gpu: bool,
    /// Whether it takes arrays on a GPU. If not, it gets host copies of them.
    pub(crate) gpu: bool,
    /// Whether it only takes them where cuDNN is installed.
    pub(crate) needs_cudnn: bool,
    /// Whether taking those copies deserves a warning.
    pub(crate) warns_if_staged: bool,
    /// Whether it takes sparse arrays. It then gets no tensors, and finds its arrays in the call.
    pub(crate) sparse: bool,
    /// Whether `infer` may give lengths that the data decides, for `forward` to set with
    /// `Forward::resize`. Such a result is never widened.
    pub(crate) resizes: bool,
    /// Whether it only reads its auxiliary states outside training.
    pub(crate) learns_states: bool,
    /// Whether it only reads them in training too.
    pub(crate) freezes_states: bool,
    /// Whether its calls share generators that last until the next `seed`.
    pub(crate) shares_generators: bool,
    /// A call on at most this many elements, in all its arrays, runs on the thread that readies it.
    /// Unless this is zero, so does any call on a GPU, which only enqueues. A dense operator may then
    /// get `forward` without `start`, and `start` after that if it failed.
    pub(crate) tiny: usize,
    /// Whether starting a call only zeroes its results and hands it on, so that only they count.
    pub(crate) hands_on: bool,
    /// Whether `start` also takes the backward calls of its backward calls, to any depth.
    pub(crate) any_order: bool,
    /// The phase that a failure of `forward` reports.
    pub(crate) phase: Phase,
}

impl Traits {
    /// A built-in kernel over contiguous host arrays.
    pub(crate) const BUILTIN: Traits = Traits {
        differentiable: true,
        random: false,
        overwrites: true,
        strided: false,
        in_place: 0,
        widens_half: false,
        half_on_gpu: false,
        gpu: false,
        needs_cudnn: false,
        warns_if_staged: true,
        sparse: false,
        resizes: false,
        learns_states: false,
        freezes_states: false,
        shares_generators: false,
        tiny: 4096,
        hands_on: false,
        any_order: false,
        phase: Phase::Forward,
    };

    /// If not, other calls may read the states meanwhile, so the kernels must not borrow them mutably.
    pub(super) fn writes_states(&self, is_train: bool) -> bool {
        !self.freezes_states && (is_train || !self.learns_states)
    }

    /// Whether its own kernels serve `device`, and that is a GPU.
    #[inline]
    pub(super) fn runs_on_gpu(&self, device: Device) -> bool {
        device != Device::Cpu && self.gpu && (!self.needs_cudnn || cudnn::require().is_ok())
    }

    #[inline]
    pub(crate) fn widens(&self, dtype: DType, device: Device) -> bool {
        dtype == DType::F16 && self.widens_half && !(self.half_on_gpu && self.runs_on_gpu(device))
    }

    /// Whether the operator cannot take `array` as it is.
    #[inline]
    pub(super) fn needs_copy(&self, array: &NDArray, device: Device) -> bool {
        self.widens(array.dtype(), device) || !(self.strided || array.layout().is_contiguous())
    }

    /// Whether a result must be zeroed first. Stale bytes are no valid `bool`, even to a kernel that
    /// only writes.
    #[inline]
    pub(super) fn needs_zeros(&self, dtype: DType) -> bool {
        !self.overwrites || (dtype == DType::Bool && !self.strided)
    }

    /// A built-in kernel for `Float32` and `Float64`.
    pub(crate) const FLOAT: Traits = Traits { widens_half: true, ..Traits::BUILTIN };
}

#[allow(clippy::derivable_impls, reason = "the other fields are not their types' defaults")]
impl Default for Traits {
    fn default() -> Traits {
        Traits { overwrites: false, tiny: 0, ..Traits::BUILTIN }
    }
}

/// The spec of input `index`, which the operator cannot work out from the others.
#[inline]
pub(crate) fn known(inputs: &[Option<Spec>], index: usize) -> Result<&Spec> {
    inputs.get(index).and_then(Option::as_ref).ok_or_else(|| {
        Error::argument(format!("the shape of input {} cannot be inferred; give it", index + 1))
    })
}

/// Fills in the input called `name` as `wanted`, or checks that it is so.
pub(crate) fn expect(input: &mut Option<Spec>, name: &str, wanted: Spec) -> Result<()> {
    match input {
        None => *input = Some(wanted),
        Some(given) if given.shape != wanted.shape => {
            let (given, wanted) = (&given.shape, &wanted.shape);
            return Err(Error::shape(format!("{name} has shape {given}, but must have {wanted}")));
        }
        Some(given) if given.dtype != wanted.dtype => {
            let (given, wanted) = (given.dtype, wanted.dtype);
            return Err(Error::argument(format!("{name} holds {given}; convert it to {wanted}")));
        }
        Some(_) => {}
    }
    Ok(())
}
