//! From a graph to a file.
//!
//! A node that came from ONNX is written as it was. Any other is translated by its core operator,
//! which needs the shapes of its inputs. Where some lengths are free, inference has been run for
//! several *trials* of them, and a translation must fit them all.

mod file;
mod formula;
mod layers;
mod lowered;
mod nnlib;
mod nodes;
mod recurrent;
mod selection;
mod sizes;
mod translate;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use prost::Message;

use super::build::{DIMENSION_NAMES, Kept, POSITION};
use super::model::{Attribute, Statement};
use super::proto;
use super::tensors::code;
use crate::base::{DType, Error, Result, Spec};
use crate::graph::{Edge, Graph, Inference, Node, Origin, Topology};
pub(crate) use file::Export;
use nodes::Nodes;
use sizes::Trials;

/// The version of ONNX's operators in a graph that has none of them yet.
const OPSET: i64 = 18;

/// A length, or else the name of one that is free, which may be empty.
pub(crate) type Dimension = (Option<usize>, String);

/// What a variable is in the file.
pub(crate) enum Role {
    Weight,
    Input(Vec<Dimension>),
    /// It has neither a value nor a size.
    Unknown,
}

/// A Julia operator as a node: its domain, its type, and the name, type and text of each attribute.
pub(crate) type Form = (String, String, Vec<(String, String, String)>);

/// The dimensions of a variable that is meant as an input, if it declares them.
pub(crate) fn input_dimensions(node: &Node) -> Option<Vec<Dimension>> {
    // A loaded weight declares its shape too.
    let is_input = node.declared.is_binding || !matches!(node.origin, Origin::Loaded(_));
    let names = node.annotations.get(DIMENSION_NAMES).map_or("", String::as_str).split('\n');
    let names = names.chain(std::iter::repeat("")).map(str::to_owned);
    Some(node.declared.dims.as_ref().filter(|_| is_input)?.iter().copied().zip(names).collect())
}

fn kept(node: &Node) -> Option<&Kept> {
    node.operation.as_ref()?.kept()
}

fn describe(name: &str, elem_type: i32, dims: impl Iterator<Item = Dimension>) -> proto::ValueInfo {
    let dim = |(len, name): Dimension| proto::Dimension {
        value: len.map(|len| len as i64),
        param: Some(name).filter(|name| len.is_none() && !name.is_empty()),
    };
    let tensor =
        proto::TensorType { elem_type, shape: Some(proto::Shape { dim: dims.map(dim).collect() }) };
    proto::ValueInfo { name: name.to_owned(), kind: Some(proto::Type { tensor: Some(tensor) }) }
}

/// The statement of a Julia operator's node. An attribute that is as it was loaded keeps its type.
fn foreign(node: &Node, (domain, op_type, attributes): &Form) -> Statement {
    let names = |count| vec!["_".to_owned(); count];
    let mut statement =
        kept(node).map(|kept| Statement::clone(&kept.statement)).unwrap_or_else(|| Statement {
            name: String::new(),
            domain: domain.clone(),
            op_type: op_type.clone(),
            version: 1,
            attributes: BTreeMap::new(),
            inputs: names(node.inputs.len()),
            outputs: names(node.output_count()),
            captures: Vec::new(),
            entry: Err(String::new()),
            stand_in: Default::default(),
        });
    let loaded = std::mem::take(&mut statement.attributes);
    for (key, kind, text) in attributes {
        let items = || text.split(['(', '[', ',', ' ', ']', ')']).filter(|item| !item.is_empty());
        let value = match (loaded.get(key), &**kind) {
            (Some(old), _) if old.to_string() == *text => Some(old.clone()),
            (_, "bool") => Some(Attribute::Int((text == "True").into())),
            (_, "int") => text.parse().ok().map(Attribute::Int),
            (_, "float") => text.parse().ok().map(Attribute::Float),
            (_, "ints") => {
                items().map(|item| item.parse().ok()).collect::<Option<_>>().map(Attribute::Ints)
            }
            (_, "floats") => {
                items().map(|item| item.parse().ok()).collect::<Option<_>>().map(Attribute::Floats)
            }
            _ => None,
        };
        statement
            .attributes
            .insert(key.clone(), value.unwrap_or_else(|| Attribute::Text(text.as_str().into())));
    }
    statement
}

/// Operators whose floats must all have one type in a file, as must their integers. We promote them.
#[rustfmt::skip]
const OF_ONE_TYPE: &[&str] = &[
    "Add", "Clip", "Concat", "Conv", "ConvTranspose", "Div", "Einsum", "Equal", "GRU", "Gemm", "Greater",
    "GreaterOrEqual", "GroupNormalization", "InstanceNormalization", "LSTM", "LayerNormalization", "Less",
    "LessOrEqual", "MatMul", "Max", "Mean", "Min", "Mod", "Mul", "PRelu", "RNN", "Range", "Sub", "Sum", "Where",
];

/// Refuses a loaded node to which a changed weight or a replaced node has brought a second type.
fn check_types(statement: &Statement, inputs: &[&Spec]) -> Result<()> {
    let types = || inputs.iter().map(|x| x.dtype).filter(|&dtype| dtype != DType::Bool);
    let first = |dtype: DType| types().find(|other| other.is_float() == dtype.is_float());
    match types().filter_map(|own| Some((first(own)?, own))).find(|(a, b)| a != b) {
        Some((a, b)) if OF_ONE_TYPE.contains(&&*statement.kind()) => Err(Error::argument(format!(
            "its inputs hold {a} and {b}, but ONNX needs one type; convert the weight or the replaced node that differs"
        ))),
        _ => Ok(()),
    }
}

/// The version of each domain that the loaded nodes have.
fn versions<'a>(nodes: impl Iterator<Item = &'a Node>) -> Result<BTreeMap<String, i64>> {
    let mut versions = BTreeMap::new();
    for node in nodes {
        let Some(Kept { statement, .. }) = kept(node) else { continue };
        let (own, other) = (
            statement.version,
            *versions.entry(statement.domain.clone()).or_insert(statement.version),
        );
        if own != other {
            let message = format!(
                "it has opset {own} and another node has {other}, but a file has only one; convert one of the models first"
            );
            return Err(Error::argument(message).at(node));
        }
    }
    versions.entry(String::new()).or_insert(OPSET);
    Ok(versions)
}

/// What the file says of an output: what inference found, or else what the loaded file said.
fn result(
    topology: &Topology,
    trials: &Trials,
    head: Edge,
    name: &str,
) -> Result<proto::ValueInfo> {
    let (node, own) = (&topology.nodes[head.node], topology.output_name(head));
    let declared = kept(node).and_then(|kept| kept.results.iter().find(|info| info.name == own));
    let declared = declared.and_then(|info| info.kind.as_ref()?.tensor.as_ref());
    let old_dims = declared.and_then(|tensor| tensor.shape.as_ref()).map(|shape| &shape.dim[..]);
    let old_name = |axis: usize| {
        old_dims.and_then(|dims| dims.get(axis)).map_or("", |dim| dim.param()).to_owned()
    };
    if let Some(Spec { dtype, shape, .. }) = trials.any_spec(head) {
        let dim = |axis| match trials.dimension(head, axis) {
            (None, name) if name.is_empty() => (None, old_name(axis)),
            known => known,
        };
        return Ok(describe(name, code(*dtype), (0..shape.rank()).map(dim)));
    }
    let (tensor, dims) = declared.zip(old_dims).ok_or_else(|| trials.ignorance().at(node))?;
    Ok(describe(name, tensor.elem_type, (0..dims.len()).map(|axis| (None, old_name(axis)))))
}

impl Export {
    /// `roles` has an entry for each variable. `inferences` are the trials that succeeded, and
    /// `failure` is why another did not. `forms` has the Julia operators' nodes by their positions.
    pub(crate) fn new(
        graph: &Graph,
        roles: &[Role],
        inferences: &[&Inference],
        failure: Option<String>,
        forms: &HashMap<usize, Form>,
    ) -> Result<Export> {
        let topology = graph.topology()?;
        let live = topology.needed(false);
        let needed = || topology.nodes.iter().enumerate().filter(|(position, _)| live[*position]);
        let nodes = Nodes::new(versions(needed().map(|(_, node)| &**node))?);
        let (mut names, mut body, mut weights) =
            (HashMap::new(), proto::Graph::default(), Vec::new());
        let (mut inputs, mut missing, mut weight_count) = (Vec::new(), Vec::new(), 0);
        for (&position, role) in topology.variables.iter().zip(roles) {
            weight_count += usize::from(matches!(role, Role::Weight));
            let (edge, node) = (Edge { node: position, index: 0 }, &topology.nodes[position]);
            match role {
                _ if !live[position] => continue,
                Role::Weight => weights.push((node.name.clone(), weight_count - 1)),
                Role::Input(dims) => inputs.push((edge, node, &dims[..])),
                Role::Unknown => missing.push(&*node.name),
            }
            names.insert(edge, nodes.name(&node.name));
        }
        if !missing.is_empty() {
            let list = missing[..missing.len().min(12)].join(", ");
            return Err(Error::argument(format!(
                "nothing is given for {list}; put a weight among the parameters, and give an input's size as a keyword such as {} = (784, :batch)",
                missing[0]
            )));
        }
        // A program may pass the inputs by their positions.
        inputs.sort_by_key(|(_, node, _)| {
            node.annotations.get(POSITION).and_then(|text| text.parse().ok()).unwrap_or(usize::MAX)
        });
        let trials = Trials::new(
            topology,
            inferences,
            inputs.iter().map(|&(edge, node, dims)| (edge, &*node.name, dims)),
            failure,
        );
        for (edge, node, dims) in inputs {
            let dtype = trials
                .any_spec(edge)
                .map(|spec| spec.dtype)
                .or(node.declared.dtype)
                .unwrap_or(DType::F32);
            body.input.push(
                describe(&node.name, code(dtype), dims.iter().cloned()).encode_to_vec().into(),
            );
        }
        // The outputs get their names before any inner value can take them.
        let mut copies = Vec::new();
        for &head in &topology.heads {
            let name = nodes.name(&topology.output_name(head));
            body.output.push(result(topology, &trials, head, &name)?.encode_to_vec().into());
            if *names.entry(head).or_insert_with(|| name.clone()) != name {
                copies.push((head, name));
            }
        }
        let mut faults = Vec::new();
        for (position, node) in needed() {
            let Some(operation) = &node.operation else { continue };
            let edges = (0..node.output_count()).map(|index| Edge { node: position, index });
            let name = |edge| {
                names.entry(edge).or_insert_with(|| nodes.name(&topology.output_name(edge))).clone()
            };
            let outputs = Vec::from_iter(edges.map(name));
            let inputs = Vec::from_iter(
                topology.inputs[position]
                    .iter()
                    .map(|edge| names.get(edge).cloned().unwrap_or_default()),
            );
            match (forms.get(&position), kept(node), operation.constant()) {
                (Some(form), ..) => nodes.add(&foreign(node, form), &node.name, &inputs, &outputs),
                (_, Some(kept), _) => {
                    let specs = topology.inputs[position].iter().flat_map(|&x| trials.any_spec(x));
                    let mixed = check_types(&kept.statement, &Vec::from_iter(specs));
                    faults.extend(mixed.err().map(|error| format!("\n  {node}: {error}")));
                    nodes.add(&kept.statement, &node.name, &inputs, &outputs);
                }
                (.., Some(constant)) => {
                    nodes.initializers.borrow_mut().push((outputs[0].clone(), constant.clone()))
                }
                _ => {
                    let written = translate::translate(
                        &nodes, &trials, topology, position, &inputs, &outputs,
                    );
                    faults.extend(written.err().map(|error| format!("\n  {node}: {error}")));
                }
            }
        }
        if !faults.is_empty() {
            let more = if faults.len() > 20 {
                format!("\n  and {} more", faults.len() - 20)
            } else {
                String::new()
            };
            return Err(Error::argument(format!(
                "the graph cannot be saved as ONNX:{}{more}",
                faults[..faults.len().min(20)].concat()
            )));
        }
        copies.iter().for_each(|(head, name)| nodes.rename(&names[head], name));
        let mut seen = HashSet::new();
        let metadata = needed().filter_map(|(_, node)| Some(&kept(node)?.metadata));
        let metadata = metadata.filter(|own| seen.insert(Arc::as_ptr(own)));
        let metadata = metadata.flat_map(|own| BTreeMap::clone(own)).collect();
        Ok(Export::from_parts(nodes, body, weights, metadata))
    }
}
