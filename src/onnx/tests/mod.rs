//! Models that are put together by hand. test/peers compares the operators with ONNX Runtime's.

mod bad_files;
mod manual;
mod norms;
mod running;
mod staging;

use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::proto::{self, kind};
use super::{Model, tensors};
use crate::base::{DType, Result, Spec};
use crate::graph::{Graph, Host, Run};
use crate::ndarray::NDArray;
use crate::operator::Context;
pub(crate) use staging::staged;

type Loaded = (Graph, Vec<(String, NDArray)>);

fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(|word| word.replace('_', "")).collect()
}

/// A node such as `y z = Split x _`, in which `_` is left out. It is named after its first output.
fn node(text: &str, attributes: &[proto::Attribute]) -> Bytes {
    let (outputs, call) = text.split_once('=').unwrap();
    let (kind, inputs) = call.trim().split_once(' ').unwrap_or((call.trim(), ""));
    let (domain, op_type) = kind.split_once("::").unwrap_or(("", kind));
    let attribute = attributes.iter().cloned().map(encode).collect();
    let (input, output) = (words(inputs), words(outputs));
    encode(proto::Node {
        input,
        output,
        op_type: op_type.into(),
        domain: domain.into(),
        attribute,
        ..Default::default()
    })
}

fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: name.into(), kind, ..Default::default() }
}

fn int(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { i: Some(value), ..attribute(name, kind::INT) }
}

fn body(name: &str, graph: proto::Graph) -> proto::Attribute {
    proto::Attribute { g: Some(encode(graph)), ..attribute(name, kind::GRAPH) }
}

fn floats(name: &str, dims: &[usize], values: &[f32]) -> proto::Tensor {
    let raw_data = Bytes::copy_from_slice(bytemuck::cast_slice(values));
    proto::Tensor { raw_data, ..tensors::header(name, &Spec::new(DType::F32, dims)) }
}

fn varints(values: &[i64]) -> Bytes {
    let mut bytes = Vec::new();
    values
        .iter()
        .for_each(|&value| prost::encode_length_delimiter(value as usize, &mut bytes).unwrap());
    bytes.into()
}

/// Its inputs and outputs hold floats, in any shape.
fn graph(inputs: &str, nodes: &[Bytes], outputs: &str) -> proto::Graph {
    let tensor = proto::TensorType { elem_type: 1, shape: None };
    let info = |name| {
        encode(proto::ValueInfo { name, kind: Some(proto::Type { tensor: Some(tensor.clone()) }) })
    };
    let [input, output] =
        [inputs, outputs].map(|names| words(names).into_iter().map(info).collect());
    proto::Graph { node: nodes.to_vec(), input, output, ..Default::default() }
}

fn with(
    mut graph: proto::Graph,
    initializers: impl IntoIterator<Item = proto::Tensor>,
) -> proto::Graph {
    graph.initializer.extend(initializers.into_iter().map(encode));
    graph
}

fn opsets(version: i64) -> Vec<proto::OperatorSet> {
    [("", version), ("my", 1)]
        .map(|(domain, version)| proto::OperatorSet { domain: domain.into(), version })
        .into()
}

/// The function `my::name` from `x` to `y`.
fn function(name: &str, nodes: &[Bytes]) -> Bytes {
    let (name, domain, node) = (name.into(), "my".into(), nodes.to_vec());
    encode(proto::Function {
        name,
        domain,
        node,
        input: words("x"),
        output: words("y"),
        opset_import: opsets(18),
        ..Default::default()
    })
}

fn model(graph: proto::Graph, functions: &[Bytes]) -> proto::Model {
    proto::Model {
        graph: Some(encode(graph)),
        opset_import: opsets(18),
        functions: functions.to_vec(),
        ..Default::default()
    }
}

fn load_file(path: &Path) -> Result<Loaded> {
    Model::read(path)?.build(&Context::default(), &Default::default())
}

fn load_bytes(bytes: &[u8]) -> Result<Loaded> {
    let file = tempfile::Builder::new().suffix("-net.onnx").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    load_file(file.path())
}

fn load(model: proto::Model) -> Result<Loaded> {
    load_bytes(&encode(model))
}

/// Runs a graph with `x` for every variable that is no weight.
fn run(cx: &Context, (graph, weights): &Loaded, x: &NDArray) -> Result<Vec<NDArray>> {
    let topology = graph.topology()?;
    let weight = |node: usize| weights.iter().find(|(name, _)| *name == topology.nodes[node].name);
    let values = topology
        .variables
        .iter()
        .map(|&node| Some(weight(node).map_or(x, |(_, array)| array).clone()));
    Run::new(cx, graph, values.collect(), Host::default())?.queue()
}

/// The elements of each output for a vector `x`.
fn results(loaded: &Loaded, x: &[f32]) -> Result<Vec<Vec<f32>>> {
    let cx = Context::default();
    run(&cx, loaded, &cx.array(x, [x.len()])?)?.iter().map(|y| cx.to_vec(y)).collect()
}

/// Multiplies `x` by the weight `rate` until its sum reaches 100. Gives the last `x`, and every sum.
fn growth() -> proto::Model {
    let sum = |output: &str, input: &str| {
        node(&format!("{output} = ReduceSum {input}"), &[int("keepdims", 0)])
    };
    let turn =
        [node("next = Mul now rate", &[]), sum("sum", "next"), node("again = Less sum limit", &[])];
    let turn = with(graph("i on now", &turn, "again next sum"), [floats("limit", &[], &[100.0])]);
    let nodes =
        [node("y = my::Same last", &[]), node("last sums = Loop _ _ x", &[body("body", turn)])];
    let main = with(graph("x", &nodes, "y sums"), [floats("rate", &[1], &[3.0])]);
    model(main, &[function("Same", &[node("y = Identity x", &[])])])
}
