//! From a document to a graph.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{CUSTOM, CUSTOM_TYPE, Description, Document, old_annotation};
use crate::base::{Error, Result};
use crate::graph::{Attrs, Edge, Graph, Node, Operation, Origin, Output, post_order};
use crate::mxnet::{REGISTRY, annotated, builtin, foreach, is_annotation};
use crate::operator::Op;

/// Finds the operator of a node, given the node's built subgraphs. `None` leaves it to the built-in
/// operators. The description has the node's annotations among its attributes.
pub(crate) type Resolver<'a> = dyn FnMut(&Description, &[Graph]) -> Result<Option<Op>> + 'a;

/// Everything that keeps a document from being built.
#[derive(Default)]
struct Obstacles {
    /// The operators that nothing supplies.
    operators: BTreeSet<String>,
    custom: BTreeSet<String>,
    /// Each different fault, and the places that have it.
    faults: Vec<(Error, Vec<String>)>,
    /// Where in `faults` each message is.
    seen: HashMap<String, usize>,
}

impl Obstacles {
    /// The value of `result`. An error is noted instead.
    fn note<T>(&mut self, result: Result<T>, place: impl FnOnce() -> String) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let index = *self.seen.entry(error.to_string()).or_insert_with(|| {
            self.faults.push((error, Vec::new()));
            self.faults.len() - 1
        });
        self.faults[index].1.push(place());
        None
    }

    fn into_error(self) -> Error {
        let listed = |names: BTreeSet<String>, kind: &str, mend: &str| {
            let names = Vec::from_iter(names).join(", ");
            (!names.is_empty()).then(|| Error::argument(format!("{kind}: {names} ({mend})")))
        };
        let placed = |(error, places): (Error, Vec<String>)| match places.len() - 1 {
            0 => error.at(&places[0]),
            more => error.at(format_args!("{} and {more} more", places[0])),
        };
        let register = "call register_op for each; a package must do that in its __init__, since a \
                        call at its top level runs only while it precompiles";
        let unknown = [
            listed(
                self.operators,
                "unknown operators",
                "load the library that defines each, or write it as a NativeOp and call register_op",
            ),
            listed(self.custom, "unregistered Custom types", register),
        ];
        let errors = unknown.into_iter().flatten().chain(self.faults.into_iter().map(placed));
        match <[Error; 1]>::try_from(Vec::from_iter(errors)) {
            Ok([error]) => error,
            Err(errors) => {
                let lines: String = errors.iter().map(|error| format!("\n  {error}")).collect();
                Error::argument(format!(
                    "it cannot be loaded, for {} reasons:{lines}",
                    errors.len()
                ))
            }
        }
    }
}

impl Document {
    /// The graph of the nodes that the heads depend on. An error lists all that stands in the way.
    pub(crate) fn build(&self, resolver: &mut Resolver) -> Result<Graph> {
        let mut obstacles = Obstacles::default();
        let graph = self.try_build("", resolver, &mut obstacles);
        graph.ok_or_else(|| obstacles.into_error().at(&self.source))
    }

    /// `None` if it added to `obstacles`. `within` starts the place of each.
    fn try_build(
        &self,
        within: &str,
        resolver: &mut Resolver,
        obstacles: &mut Obstacles,
    ) -> Option<Graph> {
        let place = |node: usize| format!("{within}node {node} ({})", self.nodes[node].name);
        let inputs = |node: usize| self.nodes[node].inputs.iter().map(|input| input.node);
        let (order, cycles) =
            post_order(self.heads.iter().map(|head| head.node), |node| node, inputs);
        for position in BTreeSet::from_iter(cycles) {
            let error = Error::argument("it depends on itself, through a cycle of inputs");
            obstacles.note::<()>(Err(error), || place(position));
        }
        let mut operations: Vec<Option<Operation>> = vec![None; self.nodes.len()];
        let mut annotations = vec![Attrs::new(); self.nodes.len()];
        for &position in &order {
            let node = &self.nodes[position];
            let notes =
                node.attrs.iter().filter(|(key, _)| node.op.is_none() || is_annotation(key));
            annotations[position].extend(notes.map(|(key, value)| (key.clone(), value.clone())));
            let Some(name) = &node.op else { continue };
            let body = |body: &Document| {
                body.try_build(&format!("{}: its subgraph: ", place(position)), resolver, obstacles)
            };
            let bodies = node.subgraphs.iter().map(body).collect();
            let operation = resolve(node, name, bodies, resolver, obstacles);
            let Some(Some(operation)) = obstacles.note(operation, || place(position)) else {
                continue;
            };
            for (key, value) in &node.attrs {
                let Some((argument, note)) = old_annotation(key) else { continue };
                let index = operation.op.signature().inputs().position(|name| name == argument);
                if let Some(input) = index.and_then(|i| node.inputs.get(operation.position(i))) {
                    annotations[input.node].insert(note, value.clone());
                }
            }
            operations[position] = Some(operation);
        }
        let mut built = vec![None; self.nodes.len()];
        for position in order {
            let notes = std::mem::take(&mut annotations[position]);
            let node = self.node(position, operations[position].take(), notes, &built);
            built[position] = obstacles.note(node, || place(position)).flatten();
        }
        let heads = obstacles.note(outputs(&self.heads, &built), || format!("{within}\"heads\""));
        heads.flatten().map(Graph::new)
    }

    /// `None` if its operator or one of its inputs could not be made.
    fn node(
        &self,
        position: usize,
        operation: Option<Operation>,
        annotations: Attrs,
        built: &[Option<Arc<Node>>],
    ) -> Result<Option<Arc<Node>>> {
        let Description { op, name, inputs: edges, .. } = &self.nodes[position];
        let origin = || Origin::Loaded(self.source.clone());
        let inputs = outputs(edges, built)?;
        let Some(operation) = operation else {
            return Ok(op.is_none().then(|| annotated(name.clone(), annotations, origin())));
        };
        let signature = operation.op.signature();
        // Before MXNet 0.9 a file listed no auxiliary states.
        let is_old = edges.len() == signature.arguments.len() && operation.op.positions().is_none();
        if !is_old {
            signature.check_arity(edges.len())?;
        }
        let Some(mut inputs) = inputs else { return Ok(None) };
        let states = signature.auxiliary.iter().filter(|_| is_old);
        inputs.extend(states.map(|state| Node::implicit(name, &state, origin())));
        let inputs = (0..inputs.len()).map(|i| inputs[operation.position(i)].clone()).collect();
        Node::apply(name.clone(), operation, inputs, annotations, origin()).map(Some)
    }
}

/// `None` if its operator is unknown, which is noted, or one of its `bodies` could not be built.
fn resolve(
    node: &Description,
    name: &str,
    bodies: Vec<Option<Graph>>,
    resolver: &mut Resolver,
    unknown: &mut Obstacles,
) -> Result<Option<Operation>> {
    let Some(subgraphs) = bodies.into_iter().collect::<Option<Vec<_>>>() else {
        // Without its bodies, the resolver can still tell whether it knows the operator at all.
        if matches!(resolver(node, &[]), Ok(None))
            && ![CUSTOM, foreach::NAME].contains(&name)
            && REGISTRY.get(name).is_none()
        {
            unknown.operators.insert(name.to_owned());
        }
        return Ok(None);
    };
    let mut attrs = node.attrs.clone();
    attrs.retain(|key, _| !is_annotation(key));
    let operation = match resolver(node, &subgraphs)? {
        Some(op) => {
            let mut operation = Operation::new(op, name, attrs);
            if operation.deferred().is_some() {
                operation.attrs.entry(CUSTOM_TYPE.to_owned()).or_insert_with(|| name.to_owned());
            }
            operation
        }
        None if REGISTRY.get(name).is_some() => {
            attrs.retain(|key, _| old_annotation(key).is_none());
            builtin(name, attrs)?
        }
        None if name == foreach::NAME => {
            attrs.retain(|key, _| old_annotation(key).is_none());
            foreach::operation(attrs, &subgraphs)?
        }
        None if name == CUSTOM => {
            let missing = || Error::argument(format!("a {CUSTOM} node needs an {CUSTOM_TYPE}"));
            unknown.custom.insert(attrs.remove(CUSTOM_TYPE).ok_or_else(missing)?);
            return Ok(None);
        }
        None => {
            unknown.operators.insert(name.to_owned());
            return Ok(None);
        }
    };
    operation.input_count()?;
    Ok(Some(Operation { subgraphs, ..operation }))
}

/// `None` if one of the nodes could not be built.
fn outputs(edges: &[Edge], built: &[Option<Arc<Node>>]) -> Result<Option<Vec<Output>>> {
    let output = |&Edge { node, index }: &Edge| {
        let Some(node) = built[node].clone() else { return Ok(None) };
        let count = node.output_count();
        if index >= count {
            return Err(Error::argument(format!(
                "it refers to output {index} of {}, which has {count}, counted from 0",
                node.name
            )));
        }
        Ok(Some(Output { node, index }))
    };
    Ok(edges.iter().map(output).collect::<Result<Vec<_>>>()?.into_iter().collect())
}
