//! Programs: the calls of a run in order, each with a typed operator and known shapes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::segment::{Segment, is_call};
use super::{Constant, Edge, Inference, Node, Question, Topology};
use crate::base::{Device, Error, Result, Spec};
use crate::lowering::{Known, Lowered};
use crate::operator::{Op, Operator, Specs};

/// The position of a value in a run's table. The graph's variables come first, in their order, and
/// then the outputs of the nodes that earlier segments carry over.
pub(super) type Value = usize;

type Values = SmallVec<[Value; 1]>;

/// One call of an operator.
pub(super) struct Step {
    /// The node that it computes, which errors name.
    pub(super) node: Arc<Node>,
    pub(super) op: Op,
    pub(super) inputs: SmallVec<[Value; 3]>,
    pub(super) outputs: Values,
    /// The question to ask again at each run, whose answer replaces `op`.
    pub(super) question: Option<Question>,
    /// The values that no later step reads. The pass `lifetimes` sets this and `gives_head`.
    pub(super) releases: SmallVec<[Value; 2]>,
    /// Whether one of its outputs is a result of the run.
    pub(super) gives_head: bool,
}

impl Step {
    pub(super) fn new(
        node: &Arc<Node>,
        op: Op,
        inputs: SmallVec<[Value; 3]>,
        outputs: Values,
    ) -> Step {
        let (node, releases) = (node.clone(), SmallVec::new());
        Step { node, op, inputs, outputs, question: None, releases, gives_head: false }
    }

    /// Its operator, if that is a `T`.
    pub(super) fn op_as<T: Operator>(&self) -> Option<&T> {
        (&*self.op as &dyn Any).downcast_ref()
    }
}

/// The calls of a run in order. The passes edit this.
#[derive(Default)]
pub(super) struct Program {
    pub(super) steps: Vec<Step>,
    /// In order, some ranges of the steps, each with one step that does the same.
    pub(super) sequences: Vec<(Range<usize>, Step)>,
    /// The type and shape of each value, or `None` for a variable that is not needed.
    pub(super) specs: Vec<Option<Spec>>,
    /// The values that the program holds itself.
    pub(super) constants: Vec<(Value, Constant)>,
    /// The values that stand in for labels.
    pub(super) zeros: Vec<Value>,
    /// The graph's outputs, or those of the carried nodes if another segment follows.
    pub(super) heads: Vec<Value>,
}

impl Program {
    pub(super) fn new(
        topology: &Topology,
        inference: &Inference,
        segment: &Segment,
        host: Host,
    ) -> Result<Program> {
        let mut program = Program::default();
        let mut values = vec![Values::new(); topology.nodes.len()];
        for &node in &topology.variables {
            values[node].push(program.add(inference.spec(Edge { node, index: 0 }).cloned()));
        }
        for node in (0..segment.nodes.start).filter(|&node| is_call(topology, node)) {
            let specs = inference.outputs(node).into_iter().flatten();
            values[node] = specs.map(|spec| program.add(Some(spec.clone()))).collect();
        }
        for (position, node) in topology.nodes.iter().enumerate().take(segment.nodes.end) {
            let value = |edge: &Edge| {
                if inference.live[edge.node] {
                    return values[edge.node][edge.index];
                }
                program.zeros.push(program.specs.len());
                program.add(inference.stand_ins.get(&position).cloned())
            };
            let inputs = topology.inputs[position].iter().map(value);
            if let Some(lowered) = inference.lowerings.done.get(&position) {
                let inputs = inputs.collect();
                values[position] = program.add_lowered(node, lowered, inputs);
                continue;
            }
            let Some(op) = inference.ops[position].clone() else { continue };
            let inputs = inputs.collect();
            let results = inference.outputs(position);
            let results = results.ok_or_else(|| Error::runtime("inference is unfinished"))?;
            values[position] = results.iter().map(|spec| program.add(Some(spec.clone()))).collect();
            let deferred = node.operation.as_ref().and_then(|operation| operation.deferred());
            let question =
                deferred.filter(|d| d.volatile || host.rebinds).map(|deferred| Question {
                    node: position,
                    inputs: inference.inputs(topology, position),
                    outputs: (!deferred.volatile).then(|| results.clone()),
                    inner: None,
                });
            program
                .steps
                .push(Step { question, ..Step::new(node, op, inputs, values[position].clone()) });
        }
        let value = |edge: Edge| values[edge.node][edge.index];
        program.heads = match segment.is_last() {
            true => topology.heads.iter().copied().map(value).collect(),
            false => segment.carried_outputs(topology).map(value).collect(),
        };
        Ok(program)
    }

    /// The steps to queue, with the sequences in place of theirs if `joined`.
    pub(super) fn calls(&self, joined: bool) -> impl Iterator<Item = &Step> {
        let (mut sequences, mut next) =
            (self.sequences.iter().filter(move |_| joined).peekable(), 0);
        std::iter::from_fn(move || {
            let sequence = sequences.next_if(|(range, _)| range.start == next);
            let step = sequence.map(|(_, step)| step).or(self.steps.get(next));
            next = sequence.map_or(next + 1, |(range, _)| range.end);
            step
        })
    }

    pub(super) fn add(&mut self, spec: Option<Spec>) -> Value {
        self.specs.push(spec);
        self.specs.len() - 1
    }

    /// Adds the calls of a composite node, whose inputs are the first `values`, and gives its outputs.
    fn add_lowered(
        &mut self,
        node: &Arc<Node>,
        lowered: &Lowered,
        mut values: Vec<Value>,
    ) -> Values {
        for Known { spec, constant } in &lowered.values[values.len()..] {
            let value = self.add(Some(spec.clone()));
            self.constants.extend(constant.clone().map(|constant| (value, constant)));
            values.push(value);
        }
        for call in &lowered.calls {
            let inputs = call.inputs.iter().map(|&input| values[input]).collect();
            self.steps.push(Step::new(
                node,
                call.op.clone(),
                inputs,
                values[call.outputs.clone()].into(),
            ));
        }
        lowered.outputs.iter().map(|&output| values[output]).collect()
    }

    pub(super) fn spec(&self, value: Value) -> &Spec {
        self.specs[value].as_ref().expect("a value that is used has a spec")
    }

    pub(super) fn specs_of(&self, values: &[Value]) -> Specs {
        values.iter().filter_map(|&value| self.specs[value].clone()).collect()
    }
}

/// How long the host's answers last. The default is for a graph that has none of its operators.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Host {
    /// Changes whenever what the host infers may have.
    pub(crate) epoch: u64,
    /// Whether the operators that it answers with serve one run only.
    pub(crate) rebinds: bool,
}

/// What a plan depends on besides the shapes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode {
    pub(super) is_train: bool,
    /// Whether a gradient follows any of the variables.
    pub(super) tracked: bool,
    /// Whether one may follow the arrays in the fields of the host's operators.
    pub(super) tracks_fields: bool,
    /// Whether the run is part of a callback.
    pub(super) is_nested: bool,
    pub(super) device: Device,
    pub(super) host: Host,
}

impl Mode {
    /// Whether no gradient can pass through the plan.
    pub(super) fn is_untracked(self) -> bool {
        !self.tracked && !self.tracks_fields
    }

    /// Whether the plan may have CPU operators that have no gradient.
    pub(super) fn fuses(self) -> bool {
        self.is_untracked() && self.device == Device::Cpu
    }

    /// Whether it may also have those that need their packed weights to outlast the run.
    pub(super) fn packs(self) -> bool {
        self.fuses() && !self.is_nested
    }
}
