//! What is kept of a forward call, and the view of it from which an operator queues its gradient.

use std::sync::Arc;

use parking_lot::Mutex;

use super::call::Invocation;
use super::{Context, Op, Saved, To};
use crate::base::{Device, Error, Result, Spec, Storage};
use crate::engine::Var;
use crate::ndarray::NDArray;

/// One argument or output of a call, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Slot {
    Input(usize),
    Output(usize),
}

/// A forward call, as much of it as its gradient needs.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) op: Op,
    /// Which arguments some gradient follows.
    pub(crate) wanted: Vec<bool>,
    pub(crate) inputs: Vec<(Spec, Option<NDArray>)>,
    pub(crate) outputs: Vec<(Spec, Option<NDArray>)>,
    pub(crate) aux: Vec<NDArray>,
    /// The outputs that were unsized at the call, by position. Their entries above are empty.
    pub(crate) awaited: Vec<(usize, NDArray)>,
    /// The numbers of the operator's weights, which are the last of `inputs`.
    pub(crate) weights: Vec<usize>,
    /// The arrays that the gradient reads, with the versions that they must still have.
    pub(crate) needs: Vec<(NDArray, u64)>,
    /// Stands for the call on the tapes that recorded it, if there were several.
    pub(crate) identity: Option<u64>,
    pub(crate) is_train: bool,
    pub(crate) device: Device,
    pub(crate) seed: u64,
    pub(crate) saved: Option<Arc<Saved>>,
}

impl Record {
    /// `wanted` says which arguments need a gradient, and `is_nested` whether several follow them.
    pub(crate) fn new(
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        wanted: Vec<bool>,
        is_nested: bool,
    ) -> Record {
        let (arguments, aux) = inputs.split_at(wanted.len());
        let keeps = |slot| op.keeps(slot, &wanted) || (is_nested && op.keeps_if_nested(slot));
        let keep = |arrays: &[NDArray], slot: fn(usize) -> Slot| {
            let kept = |(i, array): (usize, &NDArray)| {
                // Gradients are dense, even those of sparse arrays.
                (array.spec().stored_as(Storage::Dense), keeps(slot(i)).then(|| array.clone()))
            };
            arrays.iter().enumerate().map(kept).collect()
        };
        Record {
            op: op.clone(),
            inputs: keep(arguments, Slot::Input),
            outputs: keep(outputs, Slot::Output),
            aux: aux.to_vec(),
            awaited: (outputs.iter().enumerate().filter(|(_, y)| y.is_unsized()))
                .map(|(index, y)| (index, y.clone()))
                .collect(),
            weights: Vec::new(),
            wanted,
            needs: Vec::new(),
            identity: None,
            is_train: false,
            device: Device::Cpu,
            seed: 0,
            saved: None,
        }
    }

    /// Ties the record to the call that is about to be queued.
    pub(super) fn link(&mut self, cx: &Context, call: &mut Invocation) {
        let saved = Saved { var: Var::new(&cx.scope, false), value: Mutex::new(None) };
        self.saved = Some(Arc::new(saved));
        (self.is_train, self.device, self.seed) = (call.is_train, call.device, call.seed);
        (call.saved, call.wanted) = (self.saved.clone(), self.wanted.clone());
    }
}

/// One step of a backward pass: a forward call, and the gradients of its outputs.
pub struct Gradient<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) record: &'a Arc<Record>,
    pub(crate) wanted: &'a [bool],
    /// `None` where an output was not used. They may be strided, and must not be written.
    pub(crate) out_grads: &'a [Option<NDArray>],
}

impl Gradient<'_> {
    /// Queues `op` as a part of this step.
    pub fn call(&self, op: &Op, inputs: &[NDArray]) -> Result<super::Arrays> {
        self.cx.invoke(op, inputs, To::New)
    }

    /// Whether argument `index` needs a gradient.
    pub fn wants(&self, index: usize) -> bool {
        self.wanted[index]
    }

    /// The gradient of output `index`: zeros if the output was not used.
    pub fn out_grad(&self, index: usize) -> Result<NDArray> {
        match &self.out_grads[index] {
            Some(grad) => Ok(grad.clone()),
            None => self.cx.full(self.record.outputs[index].0.clone(), self.record.device, 0.0),
        }
    }

    /// Argument `index`, which the operator must keep.
    pub fn input(&self, index: usize) -> Result<&NDArray> {
        kept(&self.record.inputs[index].1)
    }

    /// Output `index`, which the operator must keep.
    pub fn output(&self, index: usize) -> Result<&NDArray> {
        kept(&self.record.outputs[index].1)
    }

    /// The type and shape of argument `index`, which its gradient must have too.
    pub fn input_spec(&self, index: usize) -> &Spec {
        &self.record.inputs[index].0
    }
}

fn kept(array: &Option<NDArray>) -> Result<&NDArray> {
    array.as_ref().ok_or_else(|| Error::runtime("its gradient uses a value that it does not keep"))
}
