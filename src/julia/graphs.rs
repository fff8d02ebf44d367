//! Making, describing, inferring and running graphs.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Arguments, FromJulia, Reply, ToJulia, export};
use crate::base::{DType, Result, Shape, Spec, Storage};
use crate::callback::Root;
use crate::graph::{
    Answer, Attrs, Deferred, Graph, Host, Inference, Node, OnUnsized, Question, Run,
};
use crate::graph::{Replacement, Target};
use crate::mxnet::{self, REGISTRY};
use crate::ndarray::NDArray;
use crate::operator::Op;

impl FromJulia for Graph {
    fn from_julia(arguments: &mut Arguments) -> Result<Graph> {
        Arc::<Graph>::from_julia(arguments).map(Arc::unwrap_or_clone)
    }
}

impl ToJulia for Graph {
    fn to_julia(self) -> Reply {
        Arc::new(self).to_julia()
    }
}

/// An operator, or else nothing and the specs of the inputs and outputs.
impl FromJulia for Answer {
    fn from_julia(arguments: &mut Arguments) -> Result<Answer> {
        let (op, inputs, outputs) = <(Option<Op>, _, _)>::from_julia(arguments)?;
        Ok(op.map_or(Answer::Specs { inputs, outputs }, Answer::Op))
    }
}

/// The slot of the Julia object behind a deferred operator, which the graph keeps rooted.
fn slot(op: &Op) -> Option<u64> {
    (&**op as &dyn Any).downcast_ref::<Deferred>()?.token.downcast_ref().map(Root::id)
}

fn root(node: &Node) -> Option<u64> {
    slot(&node.operation.as_ref()?.op)
}

fn pose(graph: &Graph, question: Question) -> Result<Reply> {
    let Question { node, inputs, outputs, inner } = question;
    let own = root(&graph.topology()?.nodes[node]);
    Ok((inner.as_ref().map_or(own, slot), inputs, outputs, node).to_julia())
}

/// A node's name, operator, attributes, inputs as positions and names, and Julia object.
type Row = (String, Option<String>, Vec<(String, String)>, Vec<(usize, String)>, Option<u64>);

/// What Julia knows of a variable.
type Given = (Option<DType>, Shape, Option<Storage>);

/// A shape, the range of its values, and whether they are indices.
type SampleInput = (Vec<usize>, f64, f64, bool);

export! {
    fn nativeops_graph_variable(name: String, annotations: Attrs) -> Graph {
        mxnet::variable(&name, annotations)
    }

    /// An operator that Julia binds for each set of inputs. The names are those of its arguments,
    /// its auxiliary states and its outputs.
    fn nativeops_graph_deferred(
        root: Root,
        name: String,
        names: (Vec<String>, Vec<String>, Vec<String>),
        volatile: bool,
    ) -> Op {
        let (arguments, auxiliary, outputs) = names;
        let token = Box::new(root);
        Ok(Arc::new(Deferred { name, arguments, auxiliary, outputs, volatile, token }))
    }

    /// `saved` is the operator's name and attributes in a file.
    fn nativeops_graph_apply(
        op: Op,
        saved: (String, Attrs),
        name: Option<String>,
        inputs: Vec<Option<Graph>>,
    ) -> Graph {
        Graph::apply(mxnet::operation(op, &saved.0, saved.1), name.as_deref(), &inputs)
    }

    fn nativeops_graph_group(graphs: Vec<Graph>) -> Graph {
        Ok(Graph::new(graphs.iter().flat_map(Graph::heads).cloned().collect()))
    }

    /// `None` if there is no such output.
    fn nativeops_graph_output(graph: Graph, index: usize) -> Option<Graph> {
        Ok(graph.heads().get(index).map(|head| Graph::new(vec![head.clone()])))
    }

    fn nativeops_graph_find(graph: Graph, name: String) -> Graph {
        graph.find(&name)
    }

    fn nativeops_graph_outputs(graph: Graph) -> Vec<String> {
        Ok(graph.heads().iter().map(|head| head.name()).collect())
    }

    /// Each variable's name, and whether it is an auxiliary state.
    fn nativeops_graph_variables(graph: Graph) -> Vec<(String, bool)> {
        let topology = graph.topology()?;
        let describe = |&v: &usize| (topology.nodes[v].name.clone(), topology.is_auxiliary[v]);
        Ok(topology.variables.iter().map(describe).collect())
    }

    /// What a graph that is one variable declares of its shape.
    fn nativeops_graph_declared(graph: Graph) -> Option<Shape> {
        let variable = graph.heads().first().filter(|head| head.node.operation.is_none());
        Ok(variable.and_then(|head| head.node.declared.shape()))
    }

    /// Describes the nodes in order: all of them, or only those of Julia operators.
    fn nativeops_graph_nodes(graph: Graph, only_julia: bool) -> Vec<(usize, Row)> {
        let topology = graph.topology()?;
        let row = |(position, node): (usize, &Arc<Node>)| {
            let operation = node.operation.as_ref();
            let attrs = operation.map_or(&node.annotations, |operation| &operation.attrs);
            let inputs = topology.inputs[position].iter();
            let inputs = inputs.map(|&edge| (edge.node, topology.output_name(edge))).collect();
            let op = operation.map(|operation| operation.op.name().to_owned());
            (position, (node.name.clone(), op, attrs.clone().into_iter().collect(), inputs, root(node)))
        };
        let nodes = topology.nodes.iter().enumerate();
        Ok(nodes.filter(|(_, node)| !only_julia || root(node).is_some()).map(row).collect())
    }

    /// A shape without a type has the one that its variable declares, or else `Float32`. A length
    /// that the data decides is the `assumed` one, or else inference `stops` there or throws.
    fn nativeops_graph_start_inference(
        graph: Graph,
        given: Vec<Option<Given>>,
        stops: bool,
        assumed: Option<usize>,
    ) -> Arc<Mutex<Inference>> {
        let topology = graph.topology()?;
        let spec = |(given, &node): (Option<Given>, &usize)| {
            let (dtype, shape, storage) = given?;
            let dtype = dtype.or(topology.nodes[node].declared.dtype);
            let storage = storage.unwrap_or(topology.nodes[node].declared.storage);
            Some(Spec::new(dtype.unwrap_or(DType::F32), shape).stored_as(storage))
        };
        let given = given.into_iter().zip(&topology.variables).map(spec).collect();
        let mut inference = Inference::new(&graph, given)?;
        let otherwise = if stops { OnUnsized::Stop } else { OnUnsized::Refuse };
        inference.on_unsized = assumed.map_or(otherwise, OnUnsized::Assume);
        Ok(Arc::new(Mutex::new(inference)))
    }

    /// Takes the answer to the last question, if there was one, and gives the next.
    fn nativeops_graph_infer(
        inference: Arc<Mutex<Inference>>,
        answer: Option<Answer>,
    ) -> Option<Reply> {
        let mut inference = inference.lock();
        answer.into_iter().try_for_each(|answer| inference.answer(answer))?;
        inference.advance()?.map(|question| pose(inference.graph(), question)).transpose()
    }

    /// The node of a question, with its inputs, as the place of an error.
    fn nativeops_graph_place(graph: Graph, node: usize, inputs: Vec<Option<Spec>>) -> String {
        let topology = graph.topology()?;
        let are_its_own = root(&topology.nodes[node]).is_some();
        Ok(crate::graph::describe(topology, node, if are_its_own { &inputs } else { &[] }))
    }

    /// The specs of the variables and of the outputs.
    fn nativeops_graph_inferred(inference: Arc<Mutex<Inference>>) -> Vec<Vec<Option<Spec>>> {
        let inference = inference.lock();
        let topology = inference.graph().topology()?;
        let variables = topology.variables.iter().map(|&v| Some(inference.outputs(v)?[0].clone()));
        let outputs = topology.heads.iter().map(|&head| inference.spec(head).cloned());
        Ok(vec![variables.collect(), outputs.collect()])
    }

    /// Gives nothing and the outputs, or else the unfinished run and its question if it has one.
    fn nativeops_graph_run(cx, graph: Graph, variables: Vec<Option<NDArray>>, host: (u64, bool)) -> Reply {
        let host = Host { epoch: host.0, rebinds: host.1 };
        let mut run = Run::new(&cx, &graph, variables, host)?;
        let question = run.advance()?.map(|question| pose(&graph, question)).transpose()?;
        // A run that has queued an earlier segment holds a reservation, which only Julia can release.
        if question.is_none() && run.is_at_last_segment() {
            return Ok(((), run.queue_segment()?).to_julia());
        }
        Ok((Arc::new(Mutex::new(run)), question).to_julia())
    }

    /// Takes the answer to a run's last question, if there was one, and gives the next.
    fn nativeops_graph_answer(run: Arc<Mutex<Run>>, op: Option<Op>) -> Option<Reply> {
        let mut run = run.lock();
        op.into_iter().try_for_each(|op| run.answer(op))?;
        run.advance()?.map(|question| pose(run.graph(), question)).transpose()
    }

    /// Queues a segment of a run that has no question, and gives the outputs if that was the last.
    fn nativeops_graph_queue(run: Arc<Mutex<Run>>) -> Option<Vec<NDArray>> {
        run.lock().queue_segment()
    }

    /// Each target is a kind of node if it is marked so, and otherwise a name.
    fn nativeops_graph_start_replacement(graph: Graph, targets: Vec<(bool, String)>) -> Arc<Mutex<Replacement>> {
        let target = |(is_kind, text)| if is_kind { Target::Kind(text) } else { Target::Name(text) };
        Ok(Arc::new(Mutex::new(Replacement::new(&graph, targets.into_iter().map(target).collect())?)))
    }

    /// Takes what replaces the last node, if there was one. Gives the next node's target and inputs,
    /// or else the new graph.
    fn nativeops_graph_replace(replacement: Arc<Mutex<Replacement>>, last: Option<Graph>) -> Reply {
        let mut replacement = replacement.lock();
        last.iter().try_for_each(|graph| replacement.put(graph))?;
        replacement.advance()?.map_or_else(|| Ok(replacement.finish()?.to_julia()), |next| Ok(next.to_julia()))
    }

    /// Each built-in operator's name and aliases.
    fn nativeops_graph_registry() -> Vec<Vec<&'static str>> {
        Ok(REGISTRY.entries().map(|entry| entry.names.to_vec()).collect())
    }

    /// The attributes and inputs of each sample call of a built-in operator.
    fn nativeops_graph_samples(name: String) -> Vec<(&'static str, Vec<SampleInput>)> {
        let samples = REGISTRY.get(&name).into_iter().flat_map(|entry| entry.samples);
        let calls = samples.map(|sample| {
            let inputs = sample.inputs().map(|(dims, x)| (dims.to_vec(), x.low, x.high, x.is_index));
            (sample.attrs, inputs.collect())
        });
        Ok(calls.collect())
    }
}
