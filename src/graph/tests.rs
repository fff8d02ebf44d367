use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::smallvec;

pub(crate) use super::passes::tests::run_every_pattern;
use super::*;
use crate::base::{DType, Spec};
use crate::ndarray::NDArray;
use crate::operator::{Backward, Context, Forward, Names, Op, Operator, Signature, Specs};
use crate::operator::{Call, expect, known};

/// `data * weight` for a one-element weight. It counts its runs in a state, and its inferences.
#[derive(Default)]
pub(crate) struct Scale(AtomicUsize);

impl Operator for Scale {
    fn name(&self) -> &str {
        "Scale"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "weight", "label"]).auxiliary(Names::Fixed(&["runs"]))
    }

    fn is_label(&self, index: usize) -> bool {
        index == 2
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let data = known(inputs, 0)?.clone();
        expect(&mut inputs[1], "weight", Spec::new(data.dtype, [1]))?;
        expect(&mut inputs[2], "label", data.clone())?;
        expect(&mut inputs[3], "runs", Spec::new(data.dtype, [1]))?;
        Ok(smallvec![data])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (data, weight) = (run.inputs[0].slice::<f32>(), run.inputs[1].slice::<f32>()[0]);
        run.outputs[0].slice_mut::<f32>().iter_mut().zip(data).for_each(|(y, x)| *y = x * weight);
        run.aux[0].slice_mut::<f32>()[0] += 1.0;
        Ok(())
    }

    /// Like a loss layer, it takes its gradient from the label.
    fn backward(&self, run: &mut Backward) -> Result<()> {
        let total = run.input(2).slice::<f32>().iter().sum();
        run.in_grads.iter_mut().flatten().for_each(|grad| grad.slice_mut::<f32>().fill(total));
        Ok(())
    }
}

pub(crate) fn variable(name: &str) -> Graph {
    crate::mxnet::variable(name, Attrs::new()).unwrap()
}

pub(crate) fn constant(name: &str, values: &[f32]) -> Graph {
    let fill = |bytes: &mut [u8]| {
        bytes.copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    };
    let value = Constant::new(Spec::new(DType::F32, [values.len()]), fill).unwrap();
    Graph::constant(value, Some(name)).unwrap()
}

fn node(op: Op, name: Option<&str>, inputs: &[&Graph]) -> Graph {
    let inputs: Vec<_> = inputs.iter().map(|&input| Some(input.clone())).collect();
    Graph::apply(Operation::new(op.clone(), op.name(), Attrs::new()), name, &inputs).unwrap()
}

fn scale(name: Option<&str>, inputs: &[&Graph]) -> Graph {
    node(Arc::new(Scale::default()), name, inputs)
}

pub(crate) fn add(a: &Graph, b: &Graph) -> Graph {
    node(crate::mxnet::builtin("elemwise_add", Attrs::new()).unwrap().op, None, &[a, b])
}

pub(crate) fn variable_names(graph: &Graph) -> Vec<String> {
    let topology = graph.topology().unwrap();
    topology.variables.iter().map(|&node| topology.nodes[node].name.clone()).collect()
}

fn vector(values: &[f32]) -> Option<NDArray> {
    Some(Context::default().array(values, [values.len()]).unwrap())
}

fn run(graph: &Graph, variables: Vec<Option<NDArray>>) -> Result<Vec<f32>> {
    let cx = Context::default();
    cx.to_vec(&Run::new(&cx, graph, variables, Host::default())?.queue()?[0])
}

fn message<T>(result: Result<T>) -> String {
    result.err().expect("an error").to_string()
}

#[test]
fn omitted_inputs_become_variables_that_inference_fills_in() {
    let graph = scale(Some("s"), &[&variable("x")]);
    assert_eq!(variable_names(&graph), ["x", "s_weight", "s_label", "s_runs"]);
    assert_eq!(graph.topology().unwrap().is_auxiliary, [false, false, false, true, false]);
    let given = vec![Some(Spec::new(DType::F64, [3])), None, None, None];
    let inference = Inference::new(&graph, given).unwrap().finish().unwrap();
    assert_eq!(inference.outputs(1).unwrap()[0], Spec::new(DType::F64, [1]));
    let unknown = Inference::new(&graph, vec![None; 4]).unwrap().finish();
    assert_eq!(message(unknown), "node s (Scale): the shape of x cannot be inferred; give it");
}

#[test]
fn a_later_node_can_determine_an_earlier_ones_input() {
    let early = scale(Some("early"), &[&variable("late_weight")]);
    let late = scale(Some("late"), &[&variable("x")]);
    let graph = Graph::new([early.heads(), late.heads()].concat());
    let spec = |name: &String| (name == "x").then(|| Spec::new(DType::F32, [3]));
    let given = variable_names(&graph).iter().map(spec).collect();
    let inference = Inference::new(&graph, given).unwrap().finish().unwrap();
    let head = graph.topology().unwrap().heads[0];
    assert_eq!(inference.spec(head), Some(&Spec::new(DType::F32, [1])));
}

#[test]
fn automatic_names_avoid_chosen_ones() {
    let taken: Vec<Graph> = (0..500).map(|n| variable(&format!("scale{n}_weight"))).collect();
    let weight = variable_names(&scale(None, &[])).remove(1);
    assert!(taken.iter().all(|graph| graph.heads()[0].name() != weight), "{weight}");

    let made = scale(None, &[]);
    let origin = Origin::Loaded("net.json".into());
    let loaded =
        Node::variable(variable_names(&made).remove(1), Declared::default(), Attrs::new(), origin);
    assert!(message(add(&made, &Graph::of(&loaded)).topology()).contains("of net.json"));
}

#[test]
fn inner_outputs_are_found_by_name() {
    let graph = scale(Some("b"), &[&scale(Some("a"), &[])]);
    for name in ["a_output", "a"] {
        assert_eq!(variable_names(&graph.find(name).unwrap()).len(), 4);
    }
    assert_eq!(variable_names(&graph.find("b_weight").unwrap()), ["b_weight"]);
    assert!(message(graph.find("a_fwd_output")).ends_with("similar: a_output"));
}

#[test]
fn a_run_is_planned_once_for_each_shape_and_needs_no_label() {
    let op = Arc::new(Scale::default());
    let graph = node(op.clone(), Some("s"), &[]);
    let runs = vector(&[0.0]);
    for x in [&[1.0, 2.0][..], &[3.0], &[4.0, 5.0], &[6.0]] {
        let y = run(&graph, vec![vector(x), vector(&[2.0]), None, runs.clone()]).unwrap();
        assert_eq!(y, x.iter().map(|x| 2.0 * x).collect::<Vec<_>>());
    }
    assert_eq!(op.0.load(Ordering::Relaxed), 2);
    assert_eq!(Context::default().to_vec::<f32>(runs.as_ref().unwrap()).unwrap(), [4.0]);

    let missing = run(&graph, vec![vector(&[1.0]), None, None, None]);
    assert!(message(missing).contains("needs a value for s_weight, s_runs;"));
    let wrong = message(run(&graph, vec![vector(&[1.0]), vector(&[1.0, 2.0]), None, runs]));
    assert!(
        wrong.contains("s_weight = Float32 (2,)") && wrong.contains("must have (1,)"),
        "{wrong}"
    );
}

#[test]
fn a_gradient_needs_the_label() {
    let graph = scale(Some("s"), &[]);
    let cx = Context::default();
    let gradient = |label: Option<NDArray>| {
        cx.gradient(&[vector(&[2.0]).unwrap()], |cx, weight| {
            let variables = vec![vector(&[1.0]), Some(weight[0].clone()), label, vector(&[0.0])];
            Ok(Run::new(cx, &graph, variables, Host::default())?.queue()?.remove(0))
        })
    };
    let grads = gradient(vector(&[7.0])).unwrap();
    assert_eq!(cx.to_vec::<f32>(grads[0].as_ref().unwrap()).unwrap(), [7.0]);
    assert!(message(gradient(None)).contains("s_label"));
}

#[test]
fn results_never_share_storage() {
    let (x, cx) = (variable("x"), Context::default());
    let sum = add(&x, &x);
    let graph = Graph::new([x.heads(), sum.heads(), sum.heads()].concat());
    let x = vector(&[1.0]);
    let ys = Run::new(&cx, &graph, vec![x.clone()], Host::default()).unwrap().queue().unwrap();
    assert!(!ys[0].shares_storage(&x.unwrap()) && !ys[1].shares_storage(&ys[2]));
}

#[test]
fn only_a_volatile_node_is_asked_for_at_every_run() {
    for (volatile, expected) in [(false, [1, 0, 1]), (true, [1, 1, 1])] {
        let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let deferred = Deferred {
            name: "Host".into(),
            arguments: names(&["lhs", "rhs"]),
            auxiliary: Vec::new(),
            outputs: names(&["output"]),
            volatile,
            token: Box::new(()),
        };
        let (graph, cx) = (node(Arc::new(deferred), None, &[]), Context::default());
        let questions = [0, 0, 1].map(|epoch| {
            let variables = vec![vector(&[1.0]), vector(&[2.0])];
            let (mut run, mut asked) =
                (Run::new(&cx, &graph, variables, Host { epoch, rebinds: false }).unwrap(), 0);
            while run.advance().unwrap().is_some() {
                asked += 1;
                let add = crate::mxnet::builtin("elemwise_add", Attrs::new()).unwrap();
                run.answer(add.op).unwrap();
            }
            assert_eq!(cx.to_vec::<f32>(&run.queue().unwrap()[0]).unwrap(), [3.0]);
            asked
        });
        assert_eq!(questions, expected);
    }
}

#[test]
fn a_very_deep_graph_runs_and_is_freed() {
    let x = variable("x");
    let graph = (0..100_000).fold(x.clone(), |sum, _| add(&sum, &x));
    assert_eq!(run(&graph, vec![vector(&[1.0])]).unwrap(), [100_001.0]);
}

#[test]
fn a_constant_is_no_variable_and_takes_no_step() {
    let c = constant("c", &[1.0, 2.0]);
    let graph = add(&add(&variable("x"), &c), &c);
    assert_eq!(variable_names(&graph), ["x"]);
    let inference = Inference::new(&graph, vec![None]).unwrap().finish().unwrap();
    assert_eq!(inference.outputs(0).unwrap()[0], Spec::new(DType::F32, [2]));
    for x in [10.0, 20.0] {
        assert_eq!(run(&graph, vec![vector(&[x, x])]).unwrap(), [x + 2.0, x + 4.0]);
    }
    // The two additions are one formula.
    assert_eq!(graph.0.plans.find(|_| true).unwrap().program.steps.len(), 1);
    assert!(message(run(&graph, vec![vector(&[1.0])])).contains("c_output = Float32 (2,)"));
}

#[test]
fn nothing_can_change_a_constant() {
    let (c, cx) = (constant("c", &[1.0]), Context::default());
    let results = Run::new(&cx, &c, Vec::new(), Host::default()).unwrap().queue().unwrap();
    cx.fill(&results[0], 5.0).unwrap();
    cx.wait(&results[0]).unwrap();
    assert_eq!(run(&c, Vec::new()).unwrap(), [1.0]);

    let operation = Operation::new(Arc::new(Scale::default()), "Scale", Attrs::new());
    let as_state = Graph::apply(operation, None, &[None, None, None, Some(c)]);
    assert!(message(as_state).contains("runs must be a variable"));
}

#[test]
fn a_gradient_passes_by_a_constant() {
    let product = crate::mxnet::builtin("elemwise_mul", Attrs::new()).unwrap().op;
    let graph = node(product, None, &[&variable("x"), &constant("c", &[3.0])]);
    let cx = Context::default();
    let grads = cx.gradient(&[vector(&[2.0]).unwrap()], |cx, x| {
        Ok(Run::new(cx, &graph, vec![Some(x[0].clone())], Host::default())?.queue()?.remove(0))
    });
    assert_eq!(cx.to_vec::<f32>(grads.unwrap()[0].as_ref().unwrap()).unwrap(), [3.0]);
}

/// Runs a graph without variables from its callback, which may use no array from outside.
struct Nested(Graph);

impl Operator for Nested {
    fn name(&self) -> &str {
        "Nested"
    }

    fn start(&self, mut call: Call) {
        let result = call.context(0, 0).and_then(|cx| {
            let results = Run::new(&cx, &self.0, Vec::new(), Host::default())?.queue()?;
            cx.assign(&call.invocation.outputs[0], &results[0])
        });
        call.finish(result);
    }
}

#[test]
fn a_callback_can_run_a_graph_with_constants() {
    let c = constant("c", &[4.0]);
    let graph = node(Arc::new(Nested(add(&c, &c))), None, &[&variable("x")]);
    assert_eq!(run(&graph, vec![vector(&[0.0])]).unwrap(), [8.0]);
}

#[test]
fn a_run_plans_the_rest_once_the_data_has_decided_a_size() {
    let builtin = |name, key: &str, value: &str| {
        crate::mxnet::builtin(name, Attrs::from([(key.into(), value.into())])).unwrap().op
    };
    let positions = |x: &Graph| {
        let found = node(Arc::new(crate::builtins::nonzero::NonZero { name: "find" }), None, &[x]);
        node(builtin("Cast", "dtype", "float32"), None, &[&found])
    };
    let (x, c) = (variable("x"), constant("c", &[10.0]));
    let plus = |a: &Graph, b: &Graph| {
        node(crate::mxnet::builtin("broadcast_add", Attrs::new()).unwrap().op, None, &[a, b])
    };
    // The constant and `early` are needed on both sides of a cut, and there are two cuts.
    let early = add(&c, &c);
    let graph = plus(&plus(&early, &plus(&positions(&x), &c)), &positions(&positions(&x)));
    for (values, expected) in
        [(&[0.0, 1.0, 1.0][..], &[31.0, 32.0, 31.0, 33.0][..]), (&[0.0; 3], &[])]
    {
        for _ in 0..2 {
            assert_eq!(run(&graph, vec![vector(values)]).unwrap(), expected);
        }
    }
    let inference = Inference::new(&graph, vec![Some(Spec::new(DType::F32, [3]))]).unwrap();
    assert!(message(inference.finish()).contains("the data decides the size"));
}
