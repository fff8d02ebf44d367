//! From a graph to a document, and on to the text that MXNet 1.9.1 loads.

use serde_json::Value;

use super::{Description, Document, FIELD_TYPES, field_types_key};
use crate::base::{Error, Result};
use crate::graph::{Edge, Graph, Node};
use crate::mxnet::nodes::Registered;

impl Document {
    /// The nodes have the positions that they have in the graph's topology.
    pub(crate) fn of(graph: &Graph) -> Result<Document> {
        let topology = graph.topology()?;
        let nodes = topology.nodes.iter().zip(&topology.inputs);
        let nodes = nodes.map(|(node, inputs)| describe(node, inputs)).collect::<Result<_>>()?;
        Ok(Document { source: "the graph".into(), nodes, heads: topology.heads.clone() })
    }

    /// One node a line. It holds only strings, unsigned integers, lists and objects, which is all
    /// that extension libraries can parse.
    pub(crate) fn to_json(&self) -> String {
        let nodes: Vec<String> = self.nodes.iter().map(node_json).collect();
        let variables = (0..self.nodes.len()).filter(|&node| self.nodes[node].op.is_none());
        let types = self.nodes.iter().enumerate().filter_map(|(position, node)| {
            let (key, types) = (field_types_key(position), quote(node.attrs.get(FIELD_TYPES)?));
            Some(format!(", \"{key}\": [\"str\", {types}]"))
        });
        format!(
            "{{\n  \"nodes\": [\n    {}\n  ],\n  \"arg_nodes\": {:?},\n  \"heads\": {:?},\n  \
             \"attrs\": {{\"mxnet_version\": [\"int\", 10901]{}}}\n}}\n",
            nodes.join(",\n    "),
            variables.collect::<Vec<_>>(),
            references(&self.heads, &[]),
            types.collect::<String>(),
        )
    }
}

fn describe(node: &Node, inputs: &[Edge]) -> Result<Description> {
    let mut description = Description {
        op: None,
        name: node.name.clone(),
        attrs: node.annotations.clone(),
        inputs: inputs.to_vec(),
        states: Vec::new(),
        subgraphs: Vec::new(),
    };
    if let Some(operation) = &node.operation {
        if operation.constant().is_some() {
            let reason = "MXNet's format for graphs cannot hold an array; make it a variable, and \
                          give its value among the parameters";
            return Err(Error::argument(reason).at(node));
        }
        if operation.front_end.is_some() && operation.kept::<Registered>().is_none() {
            return Err(
                Error::argument("it is an operator of another format than MXNet's").at(node)
            );
        }
        description.op = Some(operation.name.clone());
        description.attrs.extend(operation.attrs.clone());
        for (index, &input) in inputs.iter().enumerate() {
            description.inputs[operation.position(index)] = input;
        }
        let states = operation.op.signature().arguments.len()..inputs.len();
        description.states = states.map(|index| operation.position(index)).collect();
        description.subgraphs =
            operation.subgraphs.iter().map(Document::of).collect::<Result<_>>()?;
    }
    Ok(description)
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

fn node_json(node: &Description) -> String {
    let op = node.op.as_deref().unwrap_or("null");
    let mut fields = vec![format!("\"op\": {}, \"name\": {}", quote(op), quote(&node.name))];
    let pair = |(key, value): (&String, &String)| format!("{}: {}", quote(key), quote(value));
    let pairs: Vec<_> =
        node.attrs.iter().filter(|(key, _)| *key != FIELD_TYPES).map(pair).collect();
    if !pairs.is_empty() {
        fields.push(format!("\"attrs\": {{{}}}", pairs.join(", ")));
    }
    fields.push(format!("\"inputs\": {:?}", references(&node.inputs, &node.states)));
    if !node.subgraphs.is_empty() {
        let bodies: Vec<String> = node.subgraphs.iter().map(Document::to_json).collect();
        fields.push(format!("\"subgraphs\": [{}]", bodies.join(", ")));
    }
    format!("{{{}}}", fields.join(", "))
}

/// The third number is 1 for the edges in `states`, whose values the operator changes.
fn references(edges: &[Edge], states: &[usize]) -> Vec<[usize; 3]> {
    let reference =
        |(i, edge): (usize, &Edge)| [edge.node, edge.index, usize::from(states.contains(&i))];
    edges.iter().enumerate().map(reference).collect()
}
