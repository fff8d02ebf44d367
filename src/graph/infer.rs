//! Working out the type and shape of every value in a graph, parameters included.

use std::any::Any;
use std::collections::{HashMap, HashSet, VecDeque};

use smallvec::smallvec;

use super::infer_node::{check, describe, infer_op};
use super::lower::Lowerings;
use super::open::{Open, Search};
use super::{Answer, Edge, Graph, Question, Topology};
use crate::base::{DType, Error, Result, Spec};
use crate::builtins::{created_spec, creating};
use crate::lowering::{Composite, Lowered};
use crate::operator::{Op, Specs};

/// What inference does with an output whose size the data decides.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnUnsized {
    /// It gives an error.
    Refuse,
    /// It leaves out the nodes that depend on that output.
    Stop,
    /// It goes on as if each such length were this one.
    #[cfg_attr(not(feature = "julia"), allow(dead_code, reason = "only Julia tries lengths"))]
    Assume(usize),
}

/// Inference in progress. It stops at each deferred node until [`Inference::answer`] is called.
pub(crate) struct Inference {
    graph: Graph,
    /// The outputs of each node, where they are known.
    specs: Vec<Option<Specs>>,
    /// The operator of each node that is done.
    pub(super) ops: Vec<Option<Op>>,
    /// The nodes that count. Labels, and what is computed from them alone, may be left out.
    pub(super) live: Vec<bool>,
    /// For each node whose label is left out, what stands in for it.
    pub(super) stand_ins: HashMap<usize, Spec>,
    /// The nodes to try, in order.
    queue: VecDeque<usize>,
    /// The nodes to try again when a node's outputs become known.
    waiting: HashMap<usize, Vec<usize>>,
    /// Why a node could not do without the inputs that are unknown.
    refusals: HashMap<usize, Error>,
    /// The nodes whose shapes are left for their readers to decide.
    open: Vec<Open>,
    pub(crate) on_unsized: OnUnsized,
    /// The nodes for whose outputs a length has been assumed.
    pub(crate) assumed: HashSet<usize>,
    pub(super) lowerings: Lowerings,
}

impl Inference {
    /// `given` has an entry for each of the topology's variables. One that is `None` takes the
    /// shape that the variable declares, or else the one that an operator needs.
    pub(crate) fn new(graph: &Graph, given: Vec<Option<Spec>>) -> Result<Inference> {
        let topology = graph.topology()?;
        let mut types = given.iter().flatten().map(|spec| spec.dtype);
        let float = types.find(|dtype| dtype.is_float()).unwrap_or(DType::F32);
        let or_declared = |(given, &position): (Option<Spec>, &usize)| {
            let node = &topology.nodes[position];
            let dtype = node.declared.dtype.unwrap_or(float);
            given.or_else(|| {
                Some(Spec::new(dtype, node.declared.shape()?).stored_as(node.declared.storage))
            })
        };
        let given = given.into_iter().zip(&topology.variables).map(or_declared).collect();
        let mut this = Inference::over(graph, given, vec![true; topology.nodes.len()])?;
        this.open.extend(topology.variables.iter().filter_map(|&position| {
            let node = &topology.nodes[position];
            Open::variable(position, node, node.declared.dtype.unwrap_or(float))
        }));
        Ok(this)
    }

    /// Infers only the `live` nodes, and takes no notice of declared shapes.
    pub(super) fn over(
        graph: &Graph,
        given: Vec<Option<Spec>>,
        live: Vec<bool>,
    ) -> Result<Inference> {
        let topology = graph.topology()?;
        let count = topology.nodes.len();
        let mut specs = vec![None; count];
        for (&position, spec) in topology.variables.iter().zip(given) {
            let Some(spec) = spec.filter(|_| live[position]) else { continue };
            let node = &topology.nodes[position];
            spec.bytes()
                .and_then(|_| node.declared.check(&spec))
                .map_err(|error| error.at(node))?;
            specs[position] = Some(smallvec![spec]);
        }
        let is_step = |&node: &usize| live[node] && topology.nodes[node].operation.is_some();
        let (mut queue, mut open) = (VecDeque::new(), Vec::new());
        for node in (0..count).filter(is_step) {
            match Open::operator(node, &topology.nodes[node]) {
                Some(source) => open.push(source),
                None => queue.push_back(node),
            }
        }
        Ok(Inference {
            graph: graph.clone(),
            specs,
            ops: vec![None; count],
            queue,
            open,
            live,
            stand_ins: HashMap::new(),
            waiting: HashMap::new(),
            refusals: HashMap::new(),
            on_unsized: OnUnsized::Refuse,
            assumed: HashSet::new(),
            lowerings: Lowerings::default(),
        })
    }

    /// Takes the outputs of `node` as given, since an earlier part of a run has made them.
    pub(super) fn take_as_given(&mut self, node: usize, specs: Specs) {
        self.specs[node] = Some(specs);
    }

    /// Whether the data decides the size of this value.
    pub(super) fn is_unsized(&self, edge: Edge) -> bool {
        self.spec(edge).is_some_and(|spec| spec.shape.is_unsized())
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The outputs of the node at this position, if they are known.
    pub(crate) fn outputs(&self, node: usize) -> Option<&Specs> {
        self.specs[node].as_ref()
    }

    /// The operator of the node at this position, if it is done.
    pub(crate) fn op(&self, node: usize) -> Option<&Op> {
        self.ops[node].as_ref()
    }

    /// The calls of the node at this position, if it has been lowered.
    pub(crate) fn lowered(&self, node: usize) -> Option<&Lowered> {
        self.lowerings.done.get(&node)
    }

    pub(crate) fn spec(&self, edge: Edge) -> Option<&Spec> {
        self.outputs(edge.node).map(|specs| &specs[edge.index])
    }

    pub(super) fn inputs(&self, topology: &Topology, node: usize) -> Vec<Option<Spec>> {
        topology.inputs[node].iter().map(|&edge| self.spec(edge).cloned()).collect()
    }

    /// Goes on until the host must answer a question, or until everything is known.
    pub(crate) fn advance(&mut self) -> Result<Option<Question>> {
        let graph = self.graph.clone();
        let topology = graph.topology()?;
        while let Some(node) = self.next_node(topology) {
            let operation = topology.nodes[node].operation.as_ref();
            let is_due = self.specs[node].is_none()
                && !topology.inputs[node].iter().any(|&edge| self.is_unsized(edge));
            let Some(operation) = operation.filter(|_| is_due) else {
                self.queue.pop_front();
                continue;
            };
            // An operator can fill in variables, but not what another operator computes.
            let edges = &topology.inputs[node];
            let is_deferred = operation.deferred().is_some();
            let has_arguments = !operation.op.signature().arguments.is_empty();
            let blocks = |&(position, edge): &(usize, &Edge)| {
                let is_first = is_deferred && has_arguments && position == 0;
                let is_computed = topology.nodes[edge.node].operation.is_some();
                self.specs[edge.node].is_none() && self.live[edge.node] && (is_computed || is_first)
            };
            if let Some((_, edge)) = edges.iter().enumerate().find(blocks) {
                self.waiting.entry(edge.node).or_default().push(node);
                self.queue.pop_front();
            } else if is_deferred {
                let inputs = self.inputs(topology, node);
                return Ok(Some(Question { node, inputs, outputs: None, inner: None }));
            } else {
                self.answer(Answer::Op(operation.op.clone()))?;
            }
        }
        self.check_complete(topology).map(|()| None)
    }

    fn lower(
        &mut self,
        topology: &Topology,
        node: usize,
        op: &Composite,
        inputs: Vec<Spec>,
    ) -> Result<()> {
        let assumed = match self.on_unsized {
            OnUnsized::Assume(length) => op.recipe.assume(&inputs, length),
            _ => None,
        };
        let outputs = self.lowerings.lower(topology, node, op, inputs);
        match outputs
            .map_err(|error| error.at(describe(topology, node, &self.inputs(topology, node))))?
        {
            Some(outputs) => self.learn(node, outputs),
            None if self.on_unsized == OnUnsized::Refuse => return Err(needs_data(topology, node)),
            None => {
                if let Some(outputs) = assumed {
                    self.assumed.insert(node);
                    self.learn(node, outputs);
                }
            }
        }
        Ok(())
    }

    /// The node to try next. When there is none, settling an open shape may free some.
    fn next_node(&mut self, topology: &Topology) -> Option<usize> {
        while self.queue.is_empty() {
            for (node, spec) in self.settle_open(topology)? {
                let operation = topology.nodes[node].operation.as_ref();
                self.ops[node] = operation.and_then(|o| creating(&o.op, spec.clone()));
                self.learn(node, smallvec![spec]);
            }
        }
        self.queue.front().copied()
    }

    /// The specs of one open node or more, if any can be told.
    fn settle_open(&mut self, topology: &Topology) -> Option<Vec<(usize, Spec)>> {
        self.open.retain(|open| self.specs[open.node].is_none());
        self.open.first()?;
        let operation = |open: &Open| topology.nodes[open.node].operation.as_ref();
        let operators: Vec<&Open> = self.open.iter().filter(|o| operation(o).is_some()).collect();
        // States that are joined before anything else reads them can only be tried together.
        let together = (operators.len() > 1).then(|| operators.clone());
        let (search, mut misfits) =
            (Search::new(topology, &self.specs, &self.live), HashMap::new());
        for group in self.open.iter().map(|open| vec![open]).chain(together) {
            match search.forced(&group) {
                Ok(Some(specs)) => return Some(group.iter().map(|o| o.node).zip(specs).collect()),
                Err(error) if group.len() == 1 => drop(misfits.insert(group[0].node, error)),
                _ => {}
            }
        }
        // An operator that was given no shape at all makes one element, as it does outside a graph.
        if let Some(open) = operators.iter().find(|open| !open.has_rank()) {
            return Some(vec![(open.node, created_spec(&operation(open)?.op)?.clone())]);
        }
        for &Open { node, .. } in operators {
            let place = &topology.nodes[node];
            let error = match misfits.remove(&node) {
                Some(error) => error.at("no length fits in place of the 0 in its shape"),
                None => {
                    Error::argument("nothing decides the length that is 0 in its shape; give it")
                }
            };
            self.refusals.insert(node, error.at(place));
        }
        None
    }

    /// Answers the last question.
    pub(crate) fn answer(&mut self, answer: Answer) -> Result<()> {
        let graph = self.graph.clone();
        let topology = graph.topology()?;
        let node = self.queue.pop_front().ok_or_else(|| Error::runtime("nothing was asked"))?;
        let (edges, given) = (&topology.inputs[node], self.inputs(topology, node));
        if let Answer::Op(op) = &answer
            && let Some(composite) = (&**op as &dyn Any).downcast_ref()
            && let Some(inputs) = given.iter().cloned().collect()
        {
            self.lower(topology, node, composite, inputs)?;
            self.ops[node] = self.specs[node].as_ref().map(|_| op.clone());
            return Ok(());
        }
        let (op, inputs, inferred) = match answer {
            Answer::Op(op) => {
                let mut inputs = given.clone();
                let outputs = infer_op(&op, &mut inputs);
                (Some(op), inputs, outputs)
            }
            Answer::Specs { inputs, outputs } => (None, inputs, Ok(outputs)),
        };
        let inferred = inferred.and_then(|outputs| check(&topology.nodes[node], &inputs, outputs));
        let place = || describe(topology, node, &given);
        let mut outputs = match inferred {
            Err(error) if given.iter().all(Option::is_some) => return Err(error.at(place())),
            Ok(outputs) if inputs.iter().all(Option::is_some) => outputs,
            unfinished => {
                self.refusals.extend(unfinished.err().map(|error| (node, error.at(place()))));
                for edge in edges.iter().filter(|edge| self.specs[edge.node].is_none()) {
                    self.waiting.entry(edge.node).or_default().push(node);
                }
                return Ok(());
            }
        };
        for output in outputs.iter_mut().filter(|output| output.shape.is_unsized()) {
            match self.on_unsized {
                OnUnsized::Refuse => return Err(needs_data(topology, node)),
                OnUnsized::Stop => {}
                OnUnsized::Assume(length) => {
                    output.shape = output.shape.assuming(length);
                    self.assumed.insert(node);
                }
            }
        }
        for (&edge, spec) in edges.iter().zip(inputs.into_iter().flatten()) {
            match self.spec(edge) {
                None if self.live[edge.node] => self.learn(edge.node, smallvec![spec]),
                None => drop(self.stand_ins.insert(node, spec)),
                Some(known) if *known == spec => {}
                Some(known) => {
                    let name = topology.output_name(edge);
                    let message = format!("{name} is {known}, but must be {spec}");
                    return Err(Error::shape(message).at(&topology.nodes[node]));
                }
            }
        }
        self.ops[node] = op;
        self.learn(node, outputs);
        Ok(())
    }

    /// Runs to the end. A deferred node is an error.
    pub(crate) fn finish(mut self) -> Result<Inference> {
        while let Some(question) = self.advance()? {
            let node = self.graph.topology()?.nodes[question.node].clone();
            node.operation
                .iter()
                .try_for_each(|operation| self.answer(Answer::Op(operation.op.clone())))?;
        }
        Ok(self)
    }

    fn learn(&mut self, node: usize, specs: Specs) {
        self.specs[node] = Some(specs);
        self.queue.extend(self.waiting.remove(&node).unwrap_or_default());
    }

    /// Explains the first node that is still unknown, unless it waits for a size from the data.
    fn check_complete(&mut self, topology: &Topology) -> Result<()> {
        let unknown = |&node: &usize| self.live[node] && self.specs[node].is_none();
        let is_step = |node: &usize| topology.nodes[*node].operation.is_some();
        let nodes = 0..topology.nodes.len();
        let Some(node) = nodes.clone().filter(is_step).chain(nodes).find(unknown) else {
            return Ok(());
        };
        let is_dynamic = self.lowerings.dynamic.contains(&node);
        if is_dynamic || topology.inputs[node].iter().any(|&edge| self.is_unsized(edge)) {
            return Ok(());
        }
        let sources = topology.inputs[node].iter().map(|edge| edge.node).chain([node]);
        let open = sources.filter(|source| unknown(source) && !is_step(source));
        let open: Vec<&str> = open.take(8).map(|source| &*topology.nodes[source].name).collect();
        let first_is_known = topology.inputs[node].first().is_none_or(|e| !unknown(&e.node));
        Err(self.refusals.remove(&node).filter(|_| first_is_known).unwrap_or_else(|| {
            let open = if first_is_known { &open[..] } else { &open[..open.len().min(1)] };
            let message = format!("the shape of {} cannot be inferred; give it", open.join(", "));
            Error::argument(message).at(&topology.nodes[node])
        }))
    }
}

fn needs_data(topology: &Topology, node: usize) -> Error {
    let message = "the data decides the size of its result, which must be known here";
    Error::argument(message).at(&topology.nodes[node])
}
