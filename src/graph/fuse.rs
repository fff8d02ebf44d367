//! The rewrite of an inference run that lets each convolution apply the batch norm, residual
//! addition and ReLU or clip after it. Their intermediate arrays are then never made.

use std::any::Any;
use std::sync::Arc;

use super::program::{Mode, Program, Step, Value};
use crate::base::{DType, Device};
use crate::builtins::{Elementwise, FusedConvolution, Kind, writes_state};

/// An elementwise step that a convolution can take in.
enum Tail {
    /// The product with 1 that makes floats of integers, which changes no convolution's result.
    Nothing,
    Add,
    Clamp([f64; 2]),
}

fn tail(step: &Step) -> Option<Tail> {
    match (&*step.op as &dyn Any).downcast_ref::<Elementwise>()?.kind? {
        Kind::Add => Some(Tail::Add),
        Kind::Scale(factor) => (factor == 1.0).then_some(Tail::Nothing),
        Kind::Clamp(bounds) => Some(Tail::Clamp(bounds)),
    }
}

pub(super) fn fuse_convolutions(program: &mut Program, mode: Mode) {
    if mode.tracked || mode.device != Device::Cpu {
        return;
    }
    let specs = &program.specs;
    // For each value: how often it is used, its last reader, and whether the run changes it.
    let (mut uses, mut reader) = (vec![0; specs.len()], vec![None; specs.len()]);
    let mut changes = vec![false; specs.len()];
    program.heads.iter().for_each(|&head| uses[head] += 1);
    for (position, step) in program.steps.iter().enumerate() {
        let arguments = step.op.signature().arguments.len();
        for (index, &value) in step.inputs.iter().enumerate() {
            uses[value] += 1;
            reader[value] = Some(position);
            changes[value] |= index >= arguments && writes_state(&step.op, mode.is_train);
        }
    }
    // A fused step stands where the last of its parts did, so it reads its inputs later than they did.
    let is_movable =
        |step: &Step| step.question.is_none() && !step.inputs.iter().any(|&value| changes[value]);
    // `Float16` would be rounded between the parts.
    let is_wide = |value: Value| specs[value].as_ref().is_some_and(|spec| spec.dtype != DType::F16);

    let mut steps: Vec<Option<Step>> = program.steps.drain(..).map(Some).collect();
    for start in 0..steps.len() {
        let first =
            steps[start].as_ref().filter(|step| is_movable(step) && is_wide(step.outputs[0]));
        let Some(mut fused) = first.and_then(|step| FusedConvolution::start(&step.op)) else {
            continue;
        };
        let (mut step, mut end) = (steps[start].take().expect("it was just seen"), start);
        while let Some(position) = reader[step.outputs[0]].filter(|_| uses[step.outputs[0]] == 1) {
            let result = step.outputs[0];
            let absorbs = |next: &mut Step| {
                is_movable(next)
                    && match tail(next) {
                        Some(Tail::Nothing) => true,
                        Some(Tail::Add) => {
                            specs[next.inputs[0]] == specs[next.inputs[1]] && fused.add()
                        }
                        Some(Tail::Clamp(bounds)) => fused.clamp(bounds),
                        None => fused.normalize(&next.op, mode.is_train),
                    }
            };
            let Some(next) = steps[position].take_if(absorbs) else { break };
            step.inputs.extend(next.inputs.into_iter().filter(|&value| value != result));
            (step.outputs, end) = (next.outputs, position);
        }
        if end != start {
            step.op = Arc::new(fused);
        }
        steps[end] = Some(step);
    }
    program.steps = steps.into_iter().flatten().collect();
}

#[cfg(test)]
mod tests {
    use super::super::Host;
    use super::super::{Graph, Operation, Run};
    use crate::base::{DType, Spec};
    use crate::mxnet::tests::parse_attrs;
    use crate::ndarray::NDArray;
    use crate::operator::{Attrs, Context};

    fn node(name: &'static str, attrs: &str, inputs: &[&Graph]) -> Graph {
        let operation = Operation::builtin(name, parse_attrs(attrs)).unwrap();
        let inputs: Vec<_> = inputs.iter().map(|&input| Some(input.clone())).collect();
        Graph::apply(operation, None, &inputs).unwrap()
    }

    /// Runs `graph`, and returns the number of steps in its plan and all of its results.
    fn run(graph: &Graph, is_train: bool, tracked: bool) -> (usize, Vec<f64>) {
        let topology = graph.topology().unwrap();
        let is_data = |&node: &usize| topology.nodes[node].name == "data";
        let given = |node| is_data(node).then(|| Spec::new(DType::F64, [2, 3, 4, 5]));
        let mut inference =
            super::super::Inference::new(graph, topology.variables.iter().map(given).collect())
                .unwrap();
        assert!(inference.advance().unwrap().is_none());
        let cx = Context::default();
        let array = |&node: &usize| {
            let shape =
                inference.spec(super::super::Edge { node, index: 0 }).unwrap().shape.clone();
            let least = if topology.nodes[node].name.ends_with("var") { 1.5 } else { 0.0 };
            let values = (0..shape.count()).map(|i| least + ((7 * i * i + node) as f64).sin());
            cx.array(&Vec::from_iter(values), shape).unwrap()
        };
        let variables: Vec<NDArray> = topology.variables.iter().map(array).collect();
        let mut results = Vec::new();
        let mut queue = |own: &Context, variables: &[NDArray]| {
            let variables = variables.iter().cloned().map(Some).collect();
            results = Run::new(&own.with_training(is_train), graph, variables, Host::default())?
                .queue()?;
            Ok(results[0].clone())
        };
        if tracked {
            cx.pullback(&variables, queue).map(drop)
        } else {
            queue(&cx, &variables).map(drop)
        }
        .unwrap();
        let steps = graph.0.plans.find(|_| true).unwrap().program.steps.len();
        (steps, results.iter().flat_map(|y| cx.to_vec::<f64>(y).unwrap()).collect())
    }

    #[test]
    fn fused_runs_are_shorter_and_give_the_same_results() {
        let data = &Graph::variable("data", Attrs::new()).unwrap();
        let conv = |x: &Graph| node("Convolution", "kernel=(3,3); pad=(1,1); num_filter=3", &[x]);
        let norm = |x: &Graph, attrs| node("BatchNorm", attrs, &[x]);
        let relu = |x: &Graph| node("Activation", "act_type=relu", &[x]);
        let add = |a: &Graph, b: &Graph| node("broadcast_add", "", &[a, b]);
        let branch = || norm(&conv(data), "fix_gamma=False");
        let shared = conv(data);
        let both = Graph::new([relu(&shared).heads(), shared.heads()].concat());
        let means = node("mean", "axis=(2,3); keepdims=True", &[data]);
        #[rustfmt::skip]
        let cases = [
            ("residual block", relu(&add(data, &norm(&conv(&relu(&branch())), ""))), false, 2),
            ("two branches", relu(&add(&branch(), &branch())), false, 2),
            ("clip", node("clip", "a_min=-0.5; a_max=1", &[&branch()]), false, 1),
            ("times one", relu(&node("_mul_scalar", "scalar=1.0", &[&branch()])), false, 1),
            ("times two", node("_mul_scalar", "scalar=2", &[&branch()]), false, 2),
            ("batch statistics", relu(&branch()), true, 3),
            ("frozen statistics", relu(&norm(&conv(data), "use_global_stats=True")), true, 1),
            ("another axis", norm(&conv(data), "axis=2"), false, 2),
            ("norm after the activation", norm(&relu(&conv(data)), ""), false, 2),
            ("addition after the activation", add(&relu(&conv(data)), data), false, 2),
            ("a broadcast", add(&conv(data), &means), false, 3),
            ("added to itself", add(&shared, &shared), false, 2),
            ("an intermediate output", both, false, 2),
        ];
        for (name, graph, is_train, wanted) in cases {
            let ((steps, fused), (_, plain)) =
                (run(&graph, is_train, false), run(&graph, is_train, true));
            assert_eq!(steps, wanted, "{name}");
            assert!(fused.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-10), "{name}");
        }
    }
}
