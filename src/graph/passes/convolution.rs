//! In an inference run, a convolution applies the batch norm, the residual addition and the ReLU
//! or clip that follow it, in that order.

use std::sync::Arc;

use super::flow::{Flow, Inputs, rewrite};
use crate::base::DType;
use crate::builtins::layers::batch_norm::BatchNorm;
use crate::builtins::layers::convolution::Convolution;
use crate::builtins::planned::FusedConvolution;
use crate::graph::program::{Mode, Program, Value};
use crate::operator::Op;

pub(super) fn fuse(program: &mut Program, mode: Mode) {
    if mode.fuses() {
        rewrite(program, mode, |flow, y| pattern(flow, y, mode.is_train));
    }
}

fn pattern(flow: &Flow, y: Value, is_train: bool) -> Option<(Op, Inputs)> {
    let scales_channels = |norm: &&BatchNorm| norm.is_frozen(is_train) && norm.is_by_channel();
    let ((convolution, norm, mut inputs), ending) = flow.ending(y, |y| {
        // `Float16` would be rounded between the parts.
        let last = flow.maker(y).filter(|_| flow.spec(y).dtype != DType::F16)?;
        let norm = last.op_as().filter(scales_channels).cloned();
        let (first, statistics) = match norm {
            Some(_) => {
                (flow.maker(flow.unscaled(flow.private(last.inputs[0])?))?, &last.inputs[1..])
            }
            None => (last, &[][..]),
        };
        let convolution = first.op_as::<Convolution>().filter(|op| !op.is_transposed())?.clone();
        Some((convolution, norm, Inputs::from_iter(first.inputs.iter().chain(statistics).copied())))
    })?;
    inputs.extend(ending.addend);
    let (adds, bounds) = (ending.addend.is_some(), ending.bounds);
    Some((
        Arc::new(FusedConvolution { convolution, norm, adds, bounds, channels_last: false }),
        inputs,
    ))
}

#[cfg(test)]
mod tests {
    use crate::base::{DType, Spec};
    use crate::graph::{Attrs, Edge, Graph, Host, Inference, Run};
    use crate::mxnet::tests::parse_attrs;
    use crate::ndarray::NDArray;
    use crate::operator::Context;

    fn node(name: &'static str, attrs: &str, inputs: &[&Graph]) -> Graph {
        let operation = crate::mxnet::builtin(name, parse_attrs(attrs)).unwrap();
        let inputs: Vec<_> = inputs.iter().map(|&input| Some(input.clone())).collect();
        Graph::apply(operation, None, &inputs).unwrap()
    }

    /// Runs `graph`, and returns the number of steps in its plan and all of its results.
    fn run(graph: &Graph, dtype: DType, is_train: bool, tracked: bool) -> (usize, Vec<f64>) {
        let topology = graph.topology().unwrap();
        let is_data = |&node: &usize| topology.nodes[node].name == "data";
        let given = |node| is_data(node).then(|| Spec::new(dtype, [2, 3, 4, 5]));
        let mut inference =
            Inference::new(graph, topology.variables.iter().map(given).collect()).unwrap();
        assert!(inference.advance().unwrap().is_none());
        let cx = Context::default();
        let array = |&node: &usize| {
            let shape = inference.spec(Edge { node, index: 0 }).unwrap().shape.clone();
            let least = if topology.nodes[node].name.ends_with("var") { 1.5 } else { 0.0 };
            let values = (0..shape.count()).map(|i| least + ((7 * i * i + node) as f64).sin());
            cx.convert(&cx.array(&Vec::from_iter(values), shape).unwrap(), dtype).unwrap()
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
        (
            steps,
            results
                .iter()
                .flat_map(|y| cx.to_vec::<f64>(&cx.convert(y, DType::F64).unwrap()).unwrap())
                .collect(),
        )
    }

    #[test]
    fn pooling_follows_convolutions_that_have_their_channels_last() {
        let data = crate::mxnet::variable("data", Attrs::new()).unwrap();
        let conv = |x: Graph, _| {
            node("BatchNorm", "", &[&node("Convolution", "kernel=(1,1); num_filter=16", &[&x])])
        };
        let images = (0..4).fold(data, conv);
        for attrs in [
            "pool_type=max; kernel=(3,2); stride=(2,2); pad=(1,1); pooling_convention=full",
            "pool_type=avg; kernel=(3,3); stride=(1,2); pad=(1,1)",
            "pool_type=avg; kernel=(3,3); pad=(1,1); count_include_pad=False",
            "pool_type=sum; kernel=(2,2)",
            "pool_type=max; global_pool=True",
            "pool_type=avg; global_pool=True",
        ] {
            let graph = node("Pooling", attrs, &[&images]);
            let [(steps, fused), (_, plain)] =
                [false, true].map(|tracked| run(&graph, DType::F32, false, tracked));
            assert_eq!(steps, 7, "{attrs}");
            assert!(fused.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-4), "{attrs}");
        }
    }

    #[test]
    fn fused_runs_are_shorter_and_give_the_same_results() {
        let data = &crate::mxnet::variable("data", Attrs::new()).unwrap();
        let conv = |x: &Graph| node("Convolution", "kernel=(3,3); pad=(1,1); num_filter=3", &[x]);
        let norm = |x: &Graph, attrs| node("BatchNorm", attrs, &[x]);
        let relu = |x: &Graph| node("Activation", "act_type=relu", &[x]);
        let add = |a: &Graph, b: &Graph| node("broadcast_add", "", &[a, b]);
        let one = |x: &Graph| node("_mul_scalar", "scalar=1", &[x]);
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
            ("two activations", relu(&relu(&branch())), false, 2),
            ("times one throughout", one(&relu(&one(&add(data, &one(&norm(&one(&conv(data)), "")))))), false, 1),
            ("an intermediate output", both, false, 2),
        ];
        for (name, graph, is_train, wanted) in cases {
            let ((steps, fused), (_, plain)) =
                (run(&graph, DType::F64, is_train, false), run(&graph, DType::F64, is_train, true));
            assert_eq!(steps, wanted, "{name}");
            assert!(fused.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-10), "{name}");
        }
    }
}
