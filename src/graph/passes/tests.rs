//! Plans against the calls that they were made from.

use std::sync::Arc;

use crate::base::{DType, Device, Error, Result, Shape};
use crate::builtins::planned::Sequence;
use crate::graph::{Attrs, Graph, Host, Operation, Run};
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::expr::{Fault, Func};
use crate::lowering::{Composite, Lowering, Recipe, Slide, Value, map};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

type Body = for<'a> fn(&[Value<'a>]) -> Result<Value<'a>>;

impl Recipe for Body {
    fn lower<'a>(&'a self, _: &'a Lowering, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        Ok(vec![self(inputs)?])
    }
}

/// A recipe, as an operator that makes its calls one by one and as a graph that plans them.
struct Model {
    op: Op,
    graph: Graph,
    inputs: Vec<NDArray>,
}

fn noise(seed: usize, shape: &[usize]) -> NDArray {
    let values =
        (0..Shape::from(shape).count()).map(|i| ((7 * i * i + seed) as f64).sin() as f32 / 2.0);
    Context::default().array(&Vec::from_iter(values), shape).unwrap()
}

#[track_caller]
fn assert_close(found: &NDArray, wanted: &NDArray) {
    assert_eq!(found.spec(), wanted.spec());
    let [found, wanted] = [found, wanted].map(|x| Context::default().to_vec::<f32>(x).unwrap());
    let scale = wanted.iter().fold(0f32, |scale, x| scale.max(x.abs()));
    for (at, (a, b)) in found.iter().zip(&wanted).enumerate() {
        assert!((a - b).abs() <= 2e-5 * scale || (a.is_nan() && b.is_nan()), "{a} for {b} at {at}");
    }
}

impl Model {
    fn new(shapes: &[&[usize]], body: Body) -> Model {
        let (name, recipe) = ("model".to_owned(), Arc::new(body));
        let op: Op = Arc::new(Composite { name, inputs: shapes.len(), outputs: 1, recipe });
        let variable = |i| Some(crate::mxnet::variable(&format!("x{i}"), Attrs::new()).unwrap());
        let variables = Vec::from_iter((0..shapes.len()).map(variable));
        let graph =
            Graph::apply(Operation::new(op.clone(), "model", Attrs::new()), None, &variables);
        let inputs = shapes.iter().enumerate().map(|(seed, shape)| noise(seed, shape)).collect();
        Model { op, graph: graph.unwrap(), inputs }
    }

    fn run(&self, cx: &Context, inputs: &[NDArray]) -> Result<NDArray> {
        let inputs = inputs.iter().cloned().map(Some).collect();
        Ok(Run::new(cx, &self.graph, inputs, Host::default())?.queue()?.remove(0))
    }

    /// The operators of the latest plan.
    fn plan(&self) -> String {
        let plan = self.graph.0.plans.find(|_| true).unwrap();
        Vec::from_iter(plan.program.steps.iter().map(|step| step.op.name())).join(" ")
    }

    /// Compares the values, and gives the plan.
    #[track_caller]
    fn infer(&self) -> String {
        let cx = &Context::default();
        assert_close(
            &self.run(cx, &self.inputs).unwrap(),
            &cx.call_one(&self.op, &self.inputs).unwrap(),
        );
        self.plan()
    }

    /// Compares the values and the gradients, and gives the plan.
    #[track_caller]
    fn differentiate(&self) -> String {
        let cx = &Context::default();
        let [found, wanted] = [true, false].map(|planned| {
            let run = |cx: &Context, x: &[NDArray]| {
                if planned { self.run(cx, x) } else { cx.call_one(&self.op, x) }
            };
            let (y, pullback) = cx.pullback(&self.inputs, run).unwrap();
            let grads = pullback.back(cx, Some(&noise(99, y.shape()))).unwrap();
            Vec::from_iter(grads.into_iter().map(Option::unwrap).chain([y]))
        });
        found.iter().zip(&wanted).for_each(|(found, wanted)| assert_close(found, wanted));
        self.plan()
    }
}

/// A constant, as a file has it.
fn number(like: Value<'_>, number: f64) -> Result<Value<'_>> {
    like.to.full(DType::F32, &[], number)
}

fn times<'a>(a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    map!(a, b => a * b)
}

fn over<'a>(a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    map!(a, b => a / b)
}

/// The result and the plan of a network on `device`, with a pattern for each pass to find.
pub(crate) fn run_every_pattern(device: Device) -> Result<(NDArray, String)> {
    let model = Model::new(&[&[1, 4, 5, 4], &[4, 4, 1, 1], &[4, 4]], |inputs| {
        let slide =
            |kernel| Slide { kernel, stride: 1, dilation: 1, pads: [0, 0], round_up: false };
        let images = inputs[0].convolve(inputs[1], None, 1, &[slide(1); 2])?.relu()?;
        let rows = images.max_pool(&[slide(2), slide(1)])?.merged(0..2)?;
        let x = spelled_gelu(rows.matmul(inputs[2])?, std::f64::consts::SQRT_2)?;
        let y = x.product(x, [false, true])?.softmax(2, false)?.matmul(x)?;
        times(y.plus(x)?, x)
    });
    let cx = &Context::default();
    let inputs = model.inputs.iter().map(|x| cx.copy_to(x, device)).collect::<Result<Vec<_>>>()?;
    Ok((model.run(cx, &inputs)?, model.plan()))
}

fn spelled_gelu(x: Value<'_>, root: f64) -> Result<Value<'_>> {
    let z = over(x, number(x, root)?)?;
    times(times(x, map!(z => z.map(Func::Erf))?.plus(number(x, 1.0)?)?)?, number(x, 0.5)?)
}

fn spelled_norm<'a>(v: &[Value<'a>], axis: usize) -> Result<Value<'a>> {
    let (x, mean) = (v[0], v[0].mean(&[axis], true)?);
    let z = map!(x, mean => x - mean)?;
    let sum = map!(z => z * z)?.mean(&[axis], true)?.plus(number(x, 0.01)?)?;
    times(over(z, map!(sum => sum.sqrt())?)?, v[1])?.plus(v[2])
}

#[test]
fn spelled_out_layers_are_recognised_and_keep_their_gradients() {
    let (one, three): (&[&[usize]], &[&[usize]]) = (&[&[5, 7]], &[&[7, 7], &[7], &[7]]);
    let cases: [(_, Body, _); 7] = [
        (one, |v| spelled_gelu(v[0], 2f64.sqrt()), Some("gelu")),
        (one, |v| v[0].gelu(false), Some("gelu")),
        (one, |v| spelled_gelu(v[0], 1.4143), None),
        (one, |v| v[0].gelu(true), None),
        (three, |v| spelled_norm(v, 1), Some("layer_norm")),
        (three, |v| spelled_norm(v, 0), None),
        (&[&[7, 7], &[7, 1], &[7]], |v| spelled_norm(v, 1), None),
    ];
    for (shapes, body, wanted) in cases {
        let model = Model::new(shapes, body);
        for plan in [model.infer(), model.differentiate()] {
            let found = Some(&*plan).filter(|plan| plan.contains("gelu") || plan.contains("norm"));
            assert_eq!(found, wanted);
        }
    }
}

#[test]
fn a_product_applies_what_follows_it() {
    let shapes: &[&[usize]] = &[&[2, 5, 19], &[19, 19], &[19]];
    #[rustfmt::skip]
    let cases: [(Body, _); 8] = [
        (|v| v[2].plus(v[0].matmul(v[1])?)?.plus(v[0])?.relu(), "matmul"),
        (|v| spelled_gelu(v[0].product(v[1], [false, true])?.plus(v[2])?, 2f64.sqrt()), "matmul"),
        (|v| v[0].matmul(v[1].permute(&[1, 0])?.slice(1, 1, 17)?)?.plus(v[2].slice(0, 0, 17)?), "rearrange matmul"),
        (|v| v[0].plus(v[0].merged(0..2)?.matmul(v[1])?.plus(v[2])?.grouped(0, 2)?), "rearrange matmul"),
        (|v| v[0].matmul(v[1])?.relu()?.plus(v[2]), "matmul add"),
        (|v| v[0].matmul(v[1])?.plus(v[2])?.plus(v[2]), "matmul add"),
        (|v| v[0].matmul(v[1])?.reshape(&[19, 10])?.plus(v[2].trailing(1)?), "matmul view rearrange add"),
        (|v| v[0].matmul(v[1]).and_then(|y| times(y.plus(v[2])?, y)), "matmul broadcast"),
    ];
    for (body, plan) in cases {
        let model = Model::new(shapes, body);
        assert_eq!(model.infer(), plan);
        model.differentiate();
    }
}

/// The sizes of the arenas of the latest plan, in elements.
fn arenas(model: &Model) -> Vec<usize> {
    let plan = model.graph.0.plans.find(|_| true).unwrap();
    let sequences = plan.program.sequences.iter();
    sequences.map(|(_, step)| step.op_as::<Sequence>().unwrap().bytes / 4).collect()
}

#[test]
fn an_arena_holds_only_the_values_that_are_still_to_be_read() {
    fn turn(x: Value<'_>) -> Result<Value<'_>> {
        x.softmax(0, false)?.reshape(&[16, 8])?.softmax(1, true)?.reshape(&[8, 16])
    }
    let cases: [(Body, &[usize]); 3] = [
        (|v| turn(turn(turn(v[0])?)?)?.plus(v[0]), &[2 * 128]),
        (|v| turn(v[0]).and_then(|y| turn(turn(y)?)?.plus(y)), &[3 * 128]),
        (|v| v[0].softmax(0, false), &[]),
    ];
    for (body, wanted) in cases {
        let model = Model::new(&[&[8, 16]], body);
        model.infer();
        assert_eq!(arenas(&model), wanted);
        model.differentiate();
        assert!(arenas(&model).is_empty());
    }
}

#[test]
fn a_failure_in_a_sequence_names_its_own_operator() {
    let model = Model::new(&[&[8, 16]], |v| {
        let x = v[0].softmax(1, true)?;
        map!(x => x.guard(x.lt(0.0), Fault::Divide))?.softmax(0, false)
    });
    let cx = &Context::default();
    let Err(Error::Operator(failure)) = cx.wait(&model.run(cx, &model.inputs).unwrap()) else {
        panic!("it did not fail");
    };
    assert_eq!((&*failure.op, arenas(&model).len()), ("broadcast", 1));
    assert!(matches!(failure.cause, Error::Divide));
}

#[test]
fn weights_are_packed_again_only_when_they_have_changed() {
    let (cx, flat) = (&Context::default(), noise(3, &[2, 8, 16]));
    let mut model = Model::new(&[&[4, 8], &[8, 16]], |v| v[0].matmul(v[1]));
    let half = |i| {
        cx.reshape(&flat.view(flat.layout().slice(0, i, 1, 1).unwrap()), [8, 16].into()).unwrap()
    };
    for round in 0..3 {
        for i in [0, 1, 0] {
            model.inputs[1] = half(i);
            model.infer();
        }
        // The run that is queued before the write must not see it.
        let (wanted, found) = (cx.call_one(&model.op, &model.inputs), model.run(cx, &model.inputs));
        cx.assign(&half(round % 2), &noise(round + 5, &[8, 16])).unwrap();
        assert_close(&found.unwrap(), &wanted.unwrap());
    }
    let before = model.run(cx, &model.inputs).unwrap();
    cx.to_vec::<f32>(&before).unwrap();
    // SAFETY: nothing is using the array. The engine does not learn of this write.
    unsafe { flat.buffer().address().unwrap().cast::<f32>().write(100.0) };
    assert_close(&model.run(cx, &model.inputs).unwrap(), &before);
}

#[test]
fn elementwise_steps_join_unless_that_repeats_work() {
    #[rustfmt::skip]
    let cases: [(Body, _); 4] = [
        (|v| v[0].swish(2.0)?.plus(v[1]).and_then(|y| times(y.swish(3.0)?, y.relu()?)), "broadcast"),
        (|v| v[1].swish(2.0)?.plus(v[0]), "broadcast add"),
        (|v| v[0].plus(v[1]).and_then(|y| y.relu()?.plus(y.sum(&[0], true)?)), "add reduce broadcast"),
        (|v| (0..15).try_fold(v[0], |y, _| y.plus(v[1])), "broadcast broadcast"),
    ];
    for (body, plan) in cases {
        assert_eq!(Model::new(&[&[3, 5], &[5]], body).infer(), plan);
    }
}

#[test]
fn reshapes_copy_only_what_the_caller_holds() {
    let model = Model::new(&[&[3, 4]], |v| {
        v[0].flatten()?.relu()?.grouped(0, 2)?.softmax(1, false)?.flatten()
    });
    for plan in [model.infer(), model.differentiate()] {
        assert_eq!(plan, "rearrange relu view softmax rearrange");
    }
}

/// The queries, the keys and the values of three heads, from one array.
fn heads(x: Value<'_>) -> Result<[Value<'_>; 3]> {
    let x = x.splice(2..3, &[3, 3, x.shape()[2] / 9])?.permute(&[2, 0, 3, 1, 4])?;
    Ok([x.at(0, 0)?, x.at(0, 1)?, x.at(0, 2)?])
}

/// Zero where the array is positive, and elsewhere `-Inf`.
fn mask(x: Value<'_>) -> Result<Value<'_>> {
    map!(x => x.gt(0.0).select(x.zero(), f64::NEG_INFINITY))
}

#[test]
fn attention_is_one_step_as_the_exporters_write_it() {
    let added: Body = |v| {
        let [q, k, values] = heads(v[0])?;
        let scores = over(q.matmul(k.permute(&[0, 1, 3, 2])?)?, number(q, 2.5)?)?;
        scores.plus(v[1])?.softmax(3, false)?.matmul(values)?.permute(&[0, 2, 1, 3])
    };
    let guarded: Body = |v| {
        let ([q, k, values], mask) = (heads(v[0])?, mask(v[1])?);
        let scores = times(q, v[2])?.product(times(k, number(k, 3.0)?)?, [false, true])?;
        let weights = scores.plus(mask)?.softmax(3, false)?;
        let is_nan = map!(weights => weights.ne(weights))?;
        map!(is_nan, weights => is_nan.select(0.0, weights))?.matmul(values)
    };
    let closed: Body = |v| {
        let ([q, k, values], mask) = (heads(v[0])?, mask(v[1])?);
        let scores = q.slice(2, 1, q.shape()[2] - 1)?.product(k, [false, true])?.plus(mask)?;
        scores.attention_weights(Some(mask))?.matmul(values)
    };
    let infinite: Body = |v| {
        let ([q, k, values], mask) = (heads(v[0])?, mask(v[1])?);
        let scores = q.product(k, [false, true])?;
        map!(scores, mask => scores - mask)?.softmax(3, false)?.matmul(values)
    };
    let shown: Body = |v| {
        let [q, k, values] = heads(v[0])?;
        let weights = q.product(k, [false, true])?.softmax(3, false)?;
        weights.matmul(values)?.plus(weights.reduce(Fold::Max, &[3], true)?)
    };
    let down: Body = |v| {
        let [q, k, values] = heads(v[0])?;
        q.product(k, [false, true])?.softmax(2, false)?.matmul(values)
    };
    let cases: [(_, &[usize], &[usize], _); 9] = [
        (infinite, &[2, 7, 45], &[7, 7], Some("broadcast attention")),
        (added, &[2, 7, 45], &[2, 1, 1, 7], Some("attention")),
        (added, &[1, 101, 18], &[3, 101, 101], Some("attention")),
        (added, &[2, 5, 9], &[], Some("attention")),
        (guarded, &[2, 7, 45], &[2, 1, 7, 7], Some("broadcast attention")),
        (guarded, &[2, 7, 45], &[7, 1], Some("broadcast attention")),
        (closed, &[2, 7, 45], &[2, 1, 6, 1], Some("broadcast reduce broadcast attention")),
        (shown, &[2, 7, 45], &[], None),
        (down, &[2, 7, 45], &[], None),
    ];
    for (body, data, bias, wanted) in cases {
        let plan = Model::new(&[data, bias, &[1]], body).infer();
        assert_eq!(Some(&*plan).filter(|plan| plan.contains("attention")), wanted);
    }
}

fn convolve<'a>(
    x: Value<'a>,
    weight: Value<'a>,
    bias: Value<'a>,
    stride: usize,
) -> Result<Value<'a>> {
    let [_, channels, kernel, _] = weight.dims()?;
    let slide =
        Slide { kernel, stride, dilation: 1, pads: [kernel as i64 / 2; 2], round_up: false };
    x.convolve(weight, Some(bias), x.shape()[1] / channels, &[slide; 2])
}

/// A stem, an inverted residual block with a gate, and a branch that is joined to it.
fn network<'a>(v: &[Value<'a>]) -> Result<Value<'a>> {
    let (low, high) = (number(v[0], 0.0)?, number(v[0], 0.75)?);
    let x = convolve(v[0], v[1], v[5], 2)?;
    let x = map!(x, low, high => x.max(low).min(high))?;
    let y = convolve(convolve(x, v[2], v[5], 1)?.relu()?, v[3], v[5], 1)?.swish(1.0)?;
    let y = times(y, convolve(y.mean(&[2, 3], true)?, v[2], v[5], 1)?)?.plus(v[5].trailing(2)?)?;
    let y = convolve(convolve(y, v[2], v[5], 1)?.plus(x)?, v[4], v[5], 1)?.plus(x)?.relu()?;
    Value::concat(&[y, x], 1)
}

#[test]
fn images_keep_their_channels_last_between_convolutions() {
    let shapes: &[&[usize]] =
        &[&[2, 3, 11, 13], &[32, 3, 3, 3], &[32, 32, 1, 1], &[32, 1, 3, 3], &[32, 32, 3, 3], &[32]];
    let cases: [(Body, _); 4] = [
        (network, 3),
        (|v| network(v)?.mean(&[2, 3], false), 2),
        (|v| network(v)?.softmax(1, false), 3),
        (|v| convolve(v[0], v[1], v[5], 1), 0),
    ];
    for (body, transposes) in cases {
        let plan = Model::new(shapes, body).infer();
        assert_eq!(plan.matches("transpose").count(), transposes, "{plan}");
    }
}
