//! From a document to a graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{CUSTOM, CUSTOM_TYPE, Description, Document, old_annotation};
use crate::base::{Error, Result};
use crate::builtins::REGISTRY;
use crate::graph::{Edge, Graph, Node, Operation, Origin, Output, is_annotation};
use crate::operator::{Attrs, Op};

/// Finds the operator of a node, given the node's built subgraphs. `None` leaves it to the built-in
/// operators. The description has the node's annotations among its attributes.
pub(crate) type Resolver<'a> = dyn FnMut(&Description, &[Graph]) -> Result<Option<Op>> + 'a;

/// The operators that nothing supplies.
#[derive(Default)]
struct Unknown {
    operators: BTreeSet<String>,
    custom: BTreeSet<String>,
}

impl Unknown {
    fn into_error(self) -> Error {
        let sentence = |names: BTreeSet<String>, kind: &str, mend: &str| {
            let names = Vec::from_iter(names);
            (!names.is_empty()).then(|| format!("{kind}: {} ({mend})", names.join(", ")))
        };
        let sentences = [
            sentence(self.operators, "unknown operators", "load the library that defines each"),
            sentence(self.custom, "unregistered Custom types", "call register_op for each"),
        ];
        Error::argument(sentences.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

impl Document {
    /// The graph of the nodes that the heads depend on.
    pub(crate) fn build(&self, resolver: &mut Resolver) -> Result<Graph> {
        let mut unknown = Unknown::default();
        let graph = self.try_build(resolver, &mut unknown);
        let graph = graph.and_then(|graph| graph.ok_or_else(|| unknown.into_error()));
        graph.map_err(|error| error.at(&self.source))
    }

    /// `None` if an operator is unknown.
    fn try_build(&self, resolver: &mut Resolver, unknown: &mut Unknown) -> Result<Option<Graph>> {
        let order = self.order()?;
        let mut operations: Vec<Option<Operation>> = vec![None; self.nodes.len()];
        let mut annotations = vec![Attrs::new(); self.nodes.len()];
        let mut complete = true;
        for &position in &order {
            let node = &self.nodes[position];
            let notes =
                node.attrs.iter().filter(|(key, _)| node.op.is_none() || is_annotation(key));
            annotations[position].extend(notes.map(|(key, value)| (key.clone(), value.clone())));
            let Some(name) = &node.op else { continue };
            let operation = resolve(node, name, resolver, unknown);
            let Some(operation) = operation.map_err(|error| self.at(position, error))? else {
                complete = false;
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
        if !complete {
            return Ok(None);
        }
        let mut built = vec![None; self.nodes.len()];
        for position in order {
            let notes = std::mem::take(&mut annotations[position]);
            let node = self.node(position, operations[position].take(), notes, &built);
            built[position] = Some(node.map_err(|error| self.at(position, error))?);
        }
        let heads = outputs(&self.heads, &built).map_err(|error| error.at("\"heads\""))?;
        Ok(Some(Graph::new(heads)))
    }

    fn node(
        &self,
        position: usize,
        operation: Option<Operation>,
        annotations: Attrs,
        built: &[Option<Arc<Node>>],
    ) -> Result<Arc<Node>> {
        let Description { name, inputs, .. } = &self.nodes[position];
        let origin = || Origin::Loaded(self.source.clone());
        let Some(operation) = operation else {
            return Ok(Node::variable(name.clone(), annotations, origin()));
        };
        let mut inputs = outputs(inputs, built)?;
        let signature = operation.op.signature();
        // Before MXNet 0.9 a file listed no auxiliary states.
        if inputs.len() == signature.arguments.len() && operation.op.positions().is_none() {
            inputs.extend(signature.auxiliary.iter().map(|state| Output {
                node: Node::variable(format!("{name}_{state}"), Attrs::new(), origin()),
                index: 0,
            }));
        }
        signature.check_arity(inputs.len())?;
        let inputs = (0..inputs.len()).map(|i| inputs[operation.position(i)].clone()).collect();
        Node::apply(name.clone(), operation, inputs, annotations, origin())
    }

    /// The nodes that the heads depend on, each after its inputs.
    fn order(&self) -> Result<Vec<usize>> {
        #[derive(Clone, Copy)]
        enum Mark {
            New,
            Open,
            Done,
        }
        let mut marks = vec![Mark::New; self.nodes.len()];
        let mut order = Vec::new();
        let mut stack: Vec<_> = self.heads.iter().rev().map(|head| (head.node, false)).collect();
        while let Some((position, expanded)) = stack.pop() {
            match marks[position] {
                Mark::Done => {}
                Mark::New => {
                    marks[position] = Mark::Open;
                    stack.push((position, true));
                    let inputs = self.nodes[position].inputs.iter().rev();
                    stack.extend(inputs.map(|input| (input.node, false)));
                }
                Mark::Open if expanded => {
                    marks[position] = Mark::Done;
                    order.push(position);
                }
                Mark::Open => {
                    let error = Error::argument("it depends on itself, through a cycle of inputs");
                    return Err(self.at(position, error));
                }
            }
        }
        Ok(order)
    }

    fn at(&self, position: usize, error: Error) -> Error {
        error.at(format_args!("node {position} ({})", self.nodes[position].name))
    }
}

/// `None` if its operator, or one in its subgraphs, is unknown.
fn resolve(
    node: &Description,
    name: &str,
    resolver: &mut Resolver,
    unknown: &mut Unknown,
) -> Result<Option<Operation>> {
    let bodies = node.subgraphs.iter().map(|body| body.try_build(resolver, unknown));
    let bodies = bodies.collect::<Result<Vec<_>>>().map_err(|error| error.at("its subgraph"))?;
    let Some(subgraphs) = bodies.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
    let mut attrs = node.attrs.clone();
    attrs.retain(|key, _| !is_annotation(key));
    let operation = match resolver(node, &subgraphs)? {
        Some(op) => Operation::new(op, name, attrs),
        None if REGISTRY.get(name).is_some() => {
            attrs.retain(|key, _| old_annotation(key).is_none());
            Operation::builtin(name, attrs)?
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

fn outputs(edges: &[Edge], built: &[Option<Arc<Node>>]) -> Result<Vec<Output>> {
    let output = |&Edge { node, index }: &Edge| {
        let node = built[node].clone().expect("a node is built after its inputs");
        let count = node.output_count();
        if index >= count {
            return Err(Error::argument(format!(
                "it refers to output {index} of {}, which has {count}, counted from 0",
                node.name
            )));
        }
        Ok(Output { node, index })
    };
    edges.iter().map(output).collect()
}
