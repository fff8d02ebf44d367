use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::Document;
use crate::base::{DType, Error, Result, Spec};
use crate::graph::tests::{Scale, add, constant, variable, variable_names};
use crate::graph::{Graph, Inference};
use crate::operator::Op;

fn load(bytes: &[u8]) -> Result<Graph> {
    Document::parse(bytes, "net.json")?.build(&mut |node, _| {
        Ok((node.op.as_deref() == Some("Scale")).then(|| Arc::new(Scale::default()) as Op))
    })
}

fn resave(bytes: &[u8]) -> String {
    Document::of(&load(bytes).unwrap()).unwrap().to_json()
}

fn sample() -> Value {
    json!({
        "nodes": [
            {"op": "null", "name": "x", "attrs": {"__shape__": "(2,)"}, "inputs": []},
            {"op": "null", "name": "s_weight", "attrs": {"__lr_mult__": "2"}, "inputs": []},
            {"op": "null", "name": "s_runs", "inputs": []},
            {"op": "Scale", "name": "s", "inputs": [[0, 0, 0], [1, 0, 0], [0, 0, 0], [2, 0, 1]]},
            {"op": "elemwise_add", "name": "süm \"1\"", "attrs": {"__ctx_group__": "a"},
             "inputs": [[3, 0, 0], [0, 0, 0]]},
        ],
        "arg_nodes": [0, 1, 2],
        "heads": [[4, 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    })
}

#[test]
fn saving_gives_back_what_was_loaded() {
    let mut nested = sample();
    nested["nodes"][3]["subgraphs"] = json!([sample()]);
    for file in [sample(), nested] {
        let saved: Value = serde_json::from_str(&resave(file.to_string().as_bytes())).unwrap();
        assert_eq!(saved, file);
    }
}

#[test]
fn encodings_and_spacing_change_nothing() {
    let text = serde_json::to_string_pretty(&sample()).unwrap();
    let marked = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n\t"));
    let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [marked.as_bytes(), &little, &big] {
        assert_eq!(resave(bytes), resave(text.as_bytes()));
    }
}

#[test]
fn nodes_may_precede_their_inputs_and_unused_ones_are_dropped() {
    let file = json!({"heads": [[0, 0]], "nodes": [
        {"op": "elemwise_add", "name": "sum", "inputs": [[3, 0], [1, 0]]},
        {"op": "null", "name": "b", "inputs": []},
        {"op": "gone", "name": "unused", "inputs": []},
        {"op": "null", "name": "a", "inputs": []},
    ]});
    assert_eq!(variable_names(&load(file.to_string().as_bytes()).unwrap()), ["a", "b"]);
}

#[test]
fn faults_are_named_with_their_place() {
    let cases = [
        ("/nodes/3/inputs/0/0", json!(4), "node 4 (süm \"1\"): it depends on itself"),
        ("/nodes/3/inputs/0/0", json!(5), "node 3 (s): \"inputs\" refers to node 5"),
        ("/nodes/3/inputs/0/0", json!(-1), "node 3 (s): \"inputs\" must be a list of references"),
        ("/nodes/3/inputs/0/1", json!(1), "node 3 (s): it refers to output 1 of x"),
        ("/nodes/3/inputs", json!([[0, 0]]), "node 3 (s): takes 4 inputs"),
        ("/nodes/3/name", json!(7), "node 3: \"name\" must be a string, but has 7"),
        ("/nodes/0/inputs", json!([[1, 0]]), "node 0 (x): a variable cannot have inputs"),
        ("/nodes/4/attrs", json!({"axes": "1"}), "node 4 (süm \"1\"): elemwise_add: unknown attr"),
        ("/nodes/4/op", json!("Custom"), "node 4 (süm \"1\"): a Custom node needs an op_type"),
        ("/heads/0/1", json!(2), "\"heads\": it refers to output 2"),
        ("/heads", json!([]), "\"heads\" is empty"),
        ("/nodes", Value::Null, "\"nodes\" is missing"),
    ];
    for (pointer, value, expected) in cases {
        let mut file = sample();
        *file.pointer_mut(pointer).unwrap() = value;
        let error = load(file.to_string().as_bytes()).err().unwrap().to_string();
        assert!(error.starts_with(&format!("net.json: {expected}")), "{error}");
    }
}

#[test]
fn everything_unknown_is_listed_at_once() {
    let file = json!({"heads": [[0, 0], [1, 0], [2, 0], [3, 0], [4, 0]], "nodes": [
        {"op": "Zeta", "name": "a", "inputs": []},
        {"op": "Custom", "name": "b", "attrs": {"op_type": "proposal"}, "inputs": []},
        {"op": "Alpha", "name": "c", "inputs": []},
        {"op": "Custom", "name": "d", "attr": {"op_type": "focal"}, "inputs": []},
        {"op": "Zeta", "name": "e", "inputs": []},
    ]});
    let error = load(file.to_string().as_bytes()).err().unwrap().to_string();
    assert!(
        error.contains("operators: Alpha, Zeta (") && error.contains("types: focal, proposal (")
    );
}

#[test]
fn refusals_hide_neither_each_other_nor_what_is_unknown() {
    let body = json!({"heads": [[0, 0]], "nodes": [{"op": "Inner", "name": "i", "inputs": []}]});
    let pooling = json!({"kernel": "(2, 2)", "pool_type": "median", "pooling_convention": "same", "a": "1", "b": "1"});
    let file = json!({"heads": [[6, 0]], "nodes": [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "Pooling", "name": "p", "attrs": pooling, "inputs": [[0, 0]]},
        {"op": "Pooling", "name": "q", "attrs": pooling, "inputs": [[1, 0]]},
        {"op": "Zeta", "name": "z", "inputs": [[2, 0]]},
        {"op": "_while_loop", "name": "loop", "inputs": [[3, 0]], "subgraphs": [body]},
        {"op": "Dropout", "name": "d", "attrs": {"p": "2"}, "inputs": [[4, 0]]},
        {"op": "elemwise_add", "name": "sum", "inputs": [[5, 0]]},
    ]});
    let error = load(file.to_string().as_bytes()).err().unwrap().to_string();
    for expected in [
        "net.json: it cannot be loaded, for 4 reasons",
        "unknown operators: Inner, Zeta, _while_loop (",
        "node 1 (p) and 1 more: Pooling: attribute pool_type is \"median\"",
        "attribute pooling_convention is \"same\"",
        "unknown attributes \"a\", \"b\"",
        "node 5 (d): Dropout: p is 2",
        "node 6 (sum): takes 2 inputs",
    ] {
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_very_deep_graph_saves_and_loads() {
    let x = variable("x");
    let graph = (0..100_000).fold(x.clone(), |sum, _| add(&sum, &x));
    let loaded = load(Document::of(&graph).unwrap().to_json().as_bytes()).unwrap();
    assert_eq!(loaded.topology().unwrap().nodes.len(), 100_001);
}

/// A convolutional network in the spelling of MXNet 0.8, with aliases and Python 2's numbers.
fn old_sample() -> Value {
    let node = |op: &str, name: &str, param: Value, inputs: &[usize]| {
        let inputs: Vec<_> = inputs.iter().map(|&input| [input, 0]).collect();
        json!({"op": op, "param": param, "name": name, "inputs": inputs, "backward_source_id": -1})
    };
    let variable = |name| node("null", name, json!({}), &[]);
    let convolution = json!({"kernel": "(3L, 3L)", "num_filter": "4", "no_bias": "true",
        "stride": "(1,1)", "pad": "[1, 1]", "dilate": "(1, 1,)", "num_group": "1", "workspace": "512"});
    let mut nodes = vec![
        variable("data"),
        variable("conv_weight"),
        node("Convolution", "conv", convolution, &[0, 1]),
        variable("norm_gamma"),
        variable("norm_beta"),
        node("BatchNorm", "norm", json!({"eps": "0.001", "fix_gamma": "TRUE"}), &[2, 3, 4]),
        node("Pooling", "pool", json!({"kernel": "(2, 2)", "pool_type": "max"}), &[5]),
        node("split", "halves", json!({"num_outputs": "2"}), &[6]),
        node("concat", "joined", json!({"num_args": "2", "dim": "1"}), &[7, 6]),
        node("Reshape", "rows", json!({"shape": "(0, -1)"}), &[8]),
        node("_MulScalar", "scaled", json!({"scalar": "2"}), &[9]),
        node("_Plus", "sum", json!({}), &[9, 10]),
        variable("loss_label"),
        node("Softmax", "loss", json!({}), &[11, 12]),
        node("argmax", "best", json!({"axis": "-1"}), &[11]),
    ];
    nodes[1]["attr"] = json!({"wd_mult": "0.3", "weight_lr_mult": "1.2"});
    nodes[2]["attr"] = json!({"ctx_group": "stage1", "weight_lr_mult": "1.2", "mood": "calm"});
    json!({"nodes": nodes, "arg_nodes": [0, 1, 3, 4, 12], "heads": [[13, 0], [14, 0]]})
}

/// The inference for a batch of two images, given as the first variable.
fn infer(graph: &Graph) -> Result<Inference> {
    let mut given = vec![None; graph.topology()?.variables.len()];
    given.iter_mut().take(1).for_each(|data| *data = Some(Spec::new(DType::F32, [2, 3, 5, 5])));
    Inference::new(graph, given)?.finish()
}

#[test]
fn old_spellings_are_made_current() {
    let bytes = old_sample().to_string().into_bytes();
    let graph = load(&bytes).unwrap();
    let head = graph.topology().unwrap().heads[0];
    assert_eq!(*infer(&graph).unwrap().spec(head).unwrap().shape, [2, 96]);
    assert_eq!(variable_names(&graph)[4..6], ["norm_moving_mean", "norm_moving_var"]);

    let saved: Value = serde_json::from_str(&resave(&bytes)).unwrap();
    let nodes = saved["nodes"].as_array().unwrap();
    let node = |name: &str| nodes.iter().find(|node| node["name"] == name).unwrap();
    assert_eq!(node("conv_weight")["attrs"], json!({"__lr_mult__": "1.2", "__wd_mult__": "0.3"}));
    assert_eq!(node("conv")["attrs"]["__ctx_group__"], "stage1");
    assert_eq!(node("conv")["attrs"]["__mood__"], "calm");
    assert_eq!(node("best")["attrs"], Value::Null);
    let ops = ["halves", "joined", "scaled", "sum", "loss"].map(|name| node(name)["op"].clone());
    assert_eq!(ops, ["SliceChannel", "Concat", "_mul_scalar", "elemwise_add", "SoftmaxOutput"]);

    // From 0.9 to 0.12, `attr` held everything, and variables repeated their operator's.
    let middle = json!({"heads": [[1, 0, 0]], "attrs": {"mxnet_version": ["int", 1100]}, "nodes": [
        {"op": "null", "name": "x", "attr": {"axis": "-1", "lr_mult": "2"}, "inputs": []},
        {"op": "argmax", "name": "best", "attr": {"axis": "-1"}, "inputs": [[0, 0, 0]]},
    ]});
    let saved: Value = serde_json::from_str(&resave(middle.to_string().as_bytes())).unwrap();
    assert_eq!(saved["nodes"][0]["attrs"], json!({"__lr_mult__": "2"}));
    assert_eq!(saved["nodes"][1]["attrs"], json!({"axis": "-1"}));
}

/// The JSON pointer of every value inside `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => {
            items.iter().enumerate().map(|(i, v)| (format!("{at}/{i}"), v)).collect()
        }
        Value::Object(entries) => {
            entries.iter().map(|(key, v)| (format!("{at}/{key}"), v)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, v)| pointers(v, &at).into_iter().chain([at])).collect()
}

/// A damaged file is refused by name, or else it is a graph: inference ends, and saving is stable.
fn check_damaged(bytes: &[u8]) {
    match load(bytes) {
        Ok(graph) => {
            if let Err(error) = infer(&graph) {
                assert!(error.to_string().contains("net.json"), "{error}");
            }
            let saved = resave(bytes);
            assert_eq!(resave(saved.as_bytes()), saved);
        }
        Err(Error::Argument(text) | Error::Shape(text)) => assert!(text.starts_with("net.json: ")),
        Err(other) => panic!("{other}"),
    }
}

fn replacement() -> impl Strategy<Value = Value> {
    let texts = vec![
        "",
        "0",
        "-1",
        "3",
        "None",
        "()",
        "(0, 0)",
        "(-4, -1, -1)",
        "(1, 1, 1, 1, 1)",
        "null",
        "data",
        "4294967296",
        "9223372036854775807",
        "18446744073709551615",
        "(4294967296, 4294967296)",
        "(9223372036854775807, 9223372036854775807)",
        "BatchNorm",
        "Custom",
        "add_n",
        "a\0",
    ];
    let others = vec![json!(null), json!([]), json!({}), json!(-1), json!(1e300), json!(u64::MAX)];
    prop_oneof![3 => select(texts).prop_map(Value::from), 2 => (0..16).prop_map(Value::from), 1 => select(others)]
}

proptest! {
    #![proptest_config(Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn changed_values_give_an_error_or_a_graph(
        edits in prop::collection::vec((any::<Index>(), replacement()), 1..3),
    ) {
        let mut file = old_sample();
        for (at, value) in edits {
            let mut places = pointers(&file, "");
            places.retain(|place| !place.ends_with("source_id"));
            *file.pointer_mut(at.get::<String>(&places)).unwrap() = value;
        }
        check_damaged(file.to_string().as_bytes());
    }

    #[test]
    fn changed_bytes_give_an_error_or_a_graph(
        at in any::<Index>(),
        removed in prop_oneof![4 => 0..3usize, 1 => Just(1 << 20)],
        inserted in prop::collection::vec(prop_oneof![b'0'..=b'9', any::<u8>()], 0..3),
    ) {
        let mut bytes = old_sample().to_string().into_bytes();
        let start = at.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + removed), inserted);
        check_damaged(&bytes);
    }
}

#[test]
fn a_graph_with_a_constant_is_refused() {
    let graph = add(&variable("x"), &constant("offset", &[1.0]));
    let error = Document::of(&graph).err().unwrap().to_string();
    assert!(error.starts_with("node offset (Constant): MXNet's format"), "{error}");
}
