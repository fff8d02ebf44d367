use super::*;
use crate::base::Storage;
use crate::extension::Parameters;
use crate::graph::tests::{add, variable, variable_names};
use crate::graph::{Graph, Inference, Operation, Run};
use crate::mxnet::symbol::Document;

type Named = Vec<(String, NDArray)>;

fn in_order(graph: &Graph, parameters: &Named) -> Vec<Option<NDArray>> {
    let find = |name: &String| parameters.iter().find(|(key, _)| key == name).map(|p| p.1.clone());
    variable_names(graph).iter().map(find).collect()
}

fn optimize(
    library: &Library,
    name: &str,
    (graph, parameters): &(Graph, Named),
    options: &[(&str, &str)],
) -> Result<(Graph, Named)> {
    let (cx, given) = (Context::default(), in_order(graph, parameters));
    let specs = given.iter().map(|array| array.as_ref().map(NDArray::spec)).collect();
    let inference = Inference::new(graph, specs)?.finish()?;
    let parameters = Parameters::new(&cx, graph, &given)?;
    parameters.copies().iter().try_for_each(|copy| cx.wait(copy))?;
    library.optimize(&cx, name, &inference, parameters, &attrs(options))
}

fn evaluate((graph, parameters): &(Graph, Named)) -> Vec<f32> {
    let mut run =
        Run::new(&Context::default(), graph, in_order(graph, parameters), Default::default())
            .unwrap();
    values(&run.queue().unwrap()[0])
}

fn apply(library: &Library, name: &str, inputs: &[&Graph]) -> Graph {
    let inputs: Vec<_> = inputs.iter().map(|&input| Some(input.clone())).collect();
    Graph::apply(Operation::new(op(library, name), name, Attrs::new()), None, &inputs).unwrap()
}

/// `(s + twice(s)) + s` for `s = a + a`, with the nodes a, s, twice and the two outer sums.
fn diamond(library: &Library) -> (Graph, Named) {
    let s = add(&variable("a"), &variable("a"));
    let graph = add(&add(&s, &apply(library, "twice", &[&s])), &s);
    (graph, vec![("a".to_owned(), vector(&[1.0, 2.0]))])
}

/// The name, inputs and outputs of each node that holds a subgraph.
fn subgraphs(graph: &Graph) -> Vec<(String, usize, usize)> {
    let nodes = graph.topology().unwrap().nodes.iter();
    let holders = nodes.filter(|n| n.operation.as_ref().is_some_and(|o| !o.subgraphs.is_empty()));
    holders.map(|node| (node.name.clone(), node.inputs.len(), node.output_count())).collect()
}

#[test]
fn partitioning_keeps_results_and_convexity() {
    let library = Mock::new().load();
    let model = diamond(&library);
    let cut = |options: &[_]| {
        optimize(&library, "labelled", &model, &[options, &[("labels", "xx.xx")]].concat()).unwrap()
    };
    let named = |name: &str, inputs, outputs| (name.to_owned(), inputs, outputs);
    let (both, second) = (cut(&[]), cut(&[("reject", "0")]));
    assert_eq!(subgraphs(&both.0), [named("_op0", 2, 3), named("_op1", 3, 1)]);
    assert_eq!(subgraphs(&second.0), [named("_op1", 3, 1)]);
    let merged = cut(&[("dedup_subgraph", "True")]).0;
    assert_eq!(subgraphs(&merged), [named("_op0", 1, 1), named("_op1", 2, 1)]);
    for model in [&model, &both, &second, &both] {
        assert_eq!(evaluate(model), [8.0, 16.0]);
    }
    assert_eq!(probe(&library, &vector(&[0.0]))[1], 3.0, "a subgraph's state is used again");

    let first = &both.0.topology().unwrap().nodes[1];
    assert_eq!(first.annotations["__ext_shape__"], "[[2],[2],[2]]");
    let seen = &first.operation.as_ref().unwrap().attrs["seen"];
    let variable = &Document::parse(seen.as_bytes(), "the subgraph").unwrap().nodes[1];
    let notes = [("__ext_dtype__", "[0]"), ("__ext_shape__", "[[2]]"), ("argName", "a")];
    let notes = attrs(&[&notes[..], &[("isArg", "True"), ("isAux", "False")]].concat());
    assert_eq!((&*variable.name, &variable.attrs), ("a1", &notes));
}

#[test]
fn a_state_inside_a_subgraph_stays_a_state() {
    let library = Mock::new().load();
    let graph = apply(&library, "accumulate", &[&variable("total"), &variable("x")]);
    let model = (graph, vec![("x".to_owned(), vector(&[1.0]))]);
    let graph = optimize(&library, "labelled", &model, &[("labels", "..x")]).unwrap().0;
    let topology = graph.topology().unwrap();
    assert_eq!(variable_names(&graph), ["total", "x"]);
    assert_eq!(topology.is_auxiliary, [true, false, false]);
    let body = &topology.nodes[2].operation.as_ref().unwrap().subgraphs[0];
    assert_eq!(variable_names(body), ["total0", "x0"]);
}

#[test]
fn a_pass_changes_copies_and_keeps_operators_of_closed_libraries() {
    let (library, other) = (Mock::new().load(), Mock::with(&["-DSCALE=10"]).load());
    let graph = apply(&other, "add", &[&variable("a"), &variable("ends in \\")]);
    let names = variable_names(&graph).into_iter();
    let model = (graph, names.map(|name| (name, vector(&[1.0, 2.0]))).collect());
    other.close();
    let rewritten = optimize(&library, "replace", &model, &[]).unwrap();
    assert_eq!(evaluate(&rewritten), [-20.0, 40.0]);
    assert_eq!(evaluate(&model), [20.0, 40.0]);
    assert!(!Document::of(&rewritten.0).unwrap().to_json().contains("nativeops"));
}

#[test]
fn a_sparse_parameter_is_copied_too() {
    let (library, cx) = (Mock::new().load(), Context::default());
    let given = cx.cast_storage(&vector(&[0.0, 2.0]), Storage::RowSparse).unwrap();
    let model = (apply(&library, "twice", &[&variable("a")]), vec![("a".to_owned(), given)]);
    let (_, parameters) = optimize(&library, "replace", &model, &[]).unwrap();
    let copy = &parameters[0].1;
    assert!(copy.is_sparse() && !copy.shares_storage(&model.1[0].1));
    assert_eq!(values(&cx.cast_storage(copy, Storage::Dense).unwrap()), [0.0, 2.0]);
}

const FORWARD_REFERENCE: &str = r#"{"heads": [[0, 0, 0]], "nodes": [
    {"op": "twice", "name": "t", "inputs": [[2, 0, 0]]},
    {"op": "null", "name": "a", "inputs": []},
    {"op": "null", "name": "new", "inputs": []}]}"#;

#[test]
fn a_pass_may_add_and_drop_parameters() {
    let library = Mock::new().load();
    let options = [("graph", FORWARD_REFERENCE), ("allocate", "new")];
    let model = optimize(&library, "replace", &diamond(&library), &options).unwrap();
    assert_eq!(Vec::from_iter(model.1.iter().map(|(name, _)| name)), ["new"]);
    assert_eq!(evaluate(&model), [14.0, 16.0]);
}

#[test]
fn each_broken_rewrite_has_its_own_error() {
    let mock = Mock::new();
    let library = mock.load();
    let model = diamond(&library);
    for (old, new, text) in [
        ("]}]}", "", "is cut short"),
        ("[[2, 0, 0]]", "[[9, 0, 0]]", "refers to node 9"),
        ("[[2, 0, 0]]", "[[2, 1, 0]]", "refers to output 1"),
        ("[[2, 0, 0]]", "[[0, 0, 0]]", "cycle"),
        ("[[2, 0, 0]]", "[]", "takes 1 input"),
        ("twice", "thrice", "unknown operators: thrice"),
    ] {
        let graph = FORWARD_REFERENCE.replace(old, new);
        refused(optimize(&library, "replace", &model, &[("graph", &graph)]), &mock.0, text);
    }
    for (name, options, text) in [
        ("replace", &[("fault", "throw")][..], "pass replace: it threw"),
        ("replace", &[("fault", "length"), ("allocate", "w")], "parameter w: it has a negative"),
        ("labelled", &[], "its supportedOps failed: it needs a label for each node"),
        ("fuse", &[], "its partitioners: labelled; its passes: replace"),
    ] {
        refused(optimize(&library, name, &model, options), &mock.0, text);
    }
    let flags = (
        variable("flags"),
        vec![("flags".into(), Context::default().array(&[true], [1]).unwrap())],
    );
    refused(
        optimize(&library, "replace", &flags, &[]),
        &mock.0,
        "parameter flags: a library cannot",
    );
}
