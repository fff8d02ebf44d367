//! Programs: the calls of a run in order, each with a typed operator and known shapes.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::segment::{Segment, is_call};
use super::{Constant, Edge, Inference, Node, Question, Topology};
use crate::base::{Device, Error, Result, Spec};
use crate::operator::{Op, Operator, Specs};

/// The position of a value in a run's table. The graph's variables come first, in their order, and
/// then the outputs of the nodes that earlier segments carry over.
pub(super) type Value = usize;

/// One call of an operator.
pub(super) struct Step {
    /// The node that it computes, which errors name.
    pub(super) node: Arc<Node>,
    pub(super) op: Op,
    pub(super) inputs: SmallVec<[Value; 3]>,
    pub(super) outputs: SmallVec<[Value; 1]>,
    /// The question to ask again at each run, whose answer replaces `op`.
    pub(super) question: Option<Question>,
    /// The values that no later step reads. The last pass sets this and `gives_head`.
    pub(super) releases: SmallVec<[Value; 2]>,
    /// Whether one of its outputs is a result of the run.
    pub(super) gives_head: bool,
}

impl Step {
    /// Its operator, if that is a `T`.
    pub(super) fn op_as<T: Operator>(&self) -> Option<&T> {
        (&*self.op as &dyn Any).downcast_ref()
    }
}

/// The calls of a run in order. The passes edit this.
pub(super) struct Program {
    pub(super) steps: Vec<Step>,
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
        let mut first = vec![0; topology.nodes.len()];
        let (mut steps, mut specs, mut zeros) = (Vec::new(), Vec::new(), Vec::new());
        for &node in &topology.variables {
            first[node] = specs.len();
            specs.push(inference.spec(Edge { node, index: 0 }).cloned());
        }
        for node in (0..segment.nodes.start).filter(|&node| is_call(topology, node)) {
            first[node] = specs.len();
            specs.extend(inference.outputs(node).into_iter().flatten().cloned().map(Some));
        }
        for (position, node) in topology.nodes.iter().enumerate().take(segment.nodes.end) {
            let Some(op) = inference.ops[position].clone() else { continue };
            let value = |edge: &Edge| {
                if inference.live[edge.node] {
                    return first[edge.node] + edge.index;
                }
                zeros.push(specs.len());
                specs.push(inference.stand_ins.get(&position).cloned());
                specs.len() - 1
            };
            let inputs = topology.inputs[position].iter().map(value).collect();
            first[position] = specs.len();
            let results = inference.outputs(position);
            let results = results.ok_or_else(|| Error::runtime("inference is unfinished"))?;
            specs.extend(results.iter().cloned().map(Some));
            let deferred = node.operation.as_ref().and_then(|operation| operation.deferred());
            let question =
                deferred.filter(|d| d.volatile || host.rebinds).map(|deferred| Question {
                    node: position,
                    inputs: inference.inputs(topology, position),
                    outputs: (!deferred.volatile).then(|| results.clone()),
                });
            let outputs = (first[position]..specs.len()).collect();
            steps.push(Step {
                node: node.clone(),
                op,
                inputs,
                outputs,
                question,
                releases: SmallVec::new(),
                gives_head: false,
            });
        }
        let heads = if segment.is_last() {
            topology.heads.iter().map(|head| first[head.node] + head.index).collect()
        } else {
            let outputs = |&n: &usize| first[n]..first[n] + topology.nodes[n].output_count();
            segment.carried.iter().flat_map(outputs).collect()
        };
        Ok(Program { steps, specs, constants: Vec::new(), zeros, heads })
    }

    pub(super) fn specs_of(&self, values: &[Value]) -> Specs {
        values.iter().filter_map(|&value| self.specs[value].clone()).collect()
    }
}

/// How long the host's answers last.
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
    pub(super) device: Device,
    pub(super) host: Host,
}
