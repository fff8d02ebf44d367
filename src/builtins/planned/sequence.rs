//! Many kernels as one call, with the values between them in one block of memory, the *arena*.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::base::{DType, Error, Failure, Layout, Result, Spec, Tensor, TensorMut};
use crate::operator::{Forward, Names, Op, Operator, Signature, Specs, Traits};
use crate::storage::Scratch;

/// Where a value lies.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Input(usize),
    /// So many bytes into the arena.
    Arena(usize),
    Output,
}

pub(crate) struct Operand {
    pub(crate) place: Place,
    pub(crate) dtype: DType,
    /// It is dense.
    pub(crate) layout: Layout,
}

/// A call of a plain kernel.
pub(crate) struct Part {
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Operand>,
    /// It lies in the arena or is the output, and overlaps no value that is still to be read.
    pub(crate) output: Operand,
}

pub(crate) struct Sequence {
    pub(crate) parts: Vec<Part>,
    pub(crate) inputs: usize,
    pub(crate) output: Spec,
    /// The size of the arena, which holds every operand that is placed in it.
    pub(crate) bytes: usize,
    /// Whether all its calls are so small that each would run on the caller's thread.
    pub(crate) is_tiny: bool,
}

impl Operator for Sequence {
    fn name(&self) -> &str {
        "graph"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("arg", self.inputs))
    }

    fn traits(&self) -> Traits {
        Traits { tiny: if self.is_tiny { usize::MAX } else { 0 }, ..Traits::BUILTIN }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.output.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let mut arena = Scratch::<u8>::new(self.bytes)?;
        let (arena, output) = (arena.as_mut_ptr(), run.outputs[0].as_mut_ptr());
        let address = |place: Place| match place {
            Place::Input(index) => run.inputs[index].as_ptr().cast_mut(),
            Place::Arena(offset) => arena.wrapping_add(offset),
            Place::Output => output,
        };
        for Part { op, inputs, output } in &self.parts {
            // SAFETY: the plan has made room for each operand, and this call holds its arrays.
            let mut tensors = (inputs.iter().chain([output]))
                .map(|x| unsafe { Tensor::new(address(x.place), x.dtype, &x.layout, true) })
                .collect::<SmallVec<[Tensor; 8]>>();
            // SAFETY: the result overlaps none of the others.
            let result = unsafe { TensorMut::new(tensors.remove(inputs.len())) };
            let weights = match inputs.get(1) {
                Some(&Operand { place: Place::Input(index), .. }) => {
                    Some(&run.call().invocation.inputs[index])
                }
                _ => None,
            };
            let outputs = &mut [result];
            let mut part = Forward { inputs: &tensors, aux: &mut [], outputs, weights, ..*run };
            op.forward(&mut part).map_err(|cause| {
                let (name, phase) = (op.name().to_owned(), op.traits().phase);
                Error::Operator(Arc::new(Failure::new(name, phase, cause, Vec::new())))
            })?;
        }
        Ok(())
    }
}
