use half::f16;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::Formula;
use super::fused::Compiled;
use crate::base::{DType, Element, Error, Result, Shape};
use crate::kernels::expr::{Builder, Expr, Func};
use crate::ndarray::NDArray;
use crate::operator::{Context, Slot};

fn compile(types: &[DType], build: impl for<'a> Fn(&[Expr<'a>]) -> Expr<'a>) -> &'static Compiled {
    let builder = Builder::default();
    let inputs: Vec<Expr> = types.iter().map(|&dtype| builder.input(dtype)).collect();
    Box::leak(Box::new(Compiled::new("test", builder.finish(build(&inputs)).unwrap())))
}

fn vector<T: Element>(values: &[T]) -> NDArray {
    Context::default().array(values, [values.len()]).unwrap()
}

fn evaluate<R: Element>(
    inputs: &[NDArray],
    build: impl for<'a> Fn(&[Expr<'a>]) -> Expr<'a>,
) -> Result<Vec<R>> {
    let (cx, types) = (Context::default(), inputs.iter().map(NDArray::dtype).collect::<Vec<_>>());
    cx.to_vec(&compile(&types, build).apply(&cx, inputs, &[])?)
}

/// Random whole numbers under `shape`, often transposed, stepped or reversed in their buffer.
fn scattered(rng: &mut Rng, shape: &[usize]) -> NDArray {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if rng.random_bool(0.3) {
        order.shuffle(rng);
    }
    let steps: Vec<isize> =
        order.iter().map(|_| *[1, 1, 1, 1, 2, -1].choose(rng).unwrap()).collect();
    let stored: Shape =
        order.iter().zip(&steps).map(|(&a, s)| shape[a] * s.unsigned_abs()).collect();
    let values: Vec<f32> = (0..stored.count()).map(|_| rng.random_range(-99..99) as f32).collect();
    let array = Context::default().array(&values, stored).unwrap();
    let mut layout = array.layout().clone();
    for (axis, &step) in steps.iter().enumerate() {
        let len = shape[order[axis]];
        let start = if step < 0 { len.saturating_sub(1) } else { 0 };
        layout = layout.slice(axis, start, len, step).unwrap();
    }
    let back: Vec<usize> =
        (0..shape.len()).map(|a| order.iter().position(|&o| o == a).unwrap()).collect();
    array.view(layout.permute(&back).unwrap())
}

#[test]
fn any_shapes_and_strides_match_a_plain_loop() {
    static LONG: Formula = Formula::new("long", |x, s| (x[0] * s[0] - x[1]).max(x[2]) + x[0]);
    static SHORT: Formula = Formula::new("short", |x, _| x[0] - x[1]);
    let (cx, rng) = (&Context::default(), &mut Rng::seed_from_u64(7));
    let lengths = [0, 1, 1, 2, 3, 3, 7, 7, 64, 100, 256, 513, 1500];
    for _ in 0..300 {
        let rank = rng.random_range(0..5);
        let shape: Shape = (0..rank).map(|_| *lengths.choose(rng).unwrap()).collect();
        if shape.iter().map(|&n| n.max(1)).product::<usize>() > 70_000 {
            continue;
        }
        let mut operand = || {
            let own = shape[rng.random_range(0..=rank) / 2..].iter();
            let own: Shape = own.map(|&n| if rng.random_bool(0.3) { 1 } else { n }).collect();
            scattered(rng, &own)
        };
        let mut inputs = [operand(), operand(), operand()];
        let target = scattered(rng, &shape);
        if rng.random_bool(0.5) {
            inputs[0] = target.clone();
        }
        let spread = |x: &NDArray| x.view(x.layout().broadcast_to(&shape).unwrap());
        let [a, b, c] = inputs.each_ref().map(|x| cx.to_vec::<f32>(&spread(x)).unwrap());
        let is_long = rng.random_bool(0.5);
        let plain =
            |i: usize| if is_long { (a[i] * 3.0 - b[i]).max(c[i]) + a[i] } else { a[i] - b[i] };
        let formula = if is_long { &LONG } else { &SHORT };
        formula.apply_into(cx, &target, &inputs, &[3.0]).unwrap();
        let wanted: Vec<f32> = (0..shape.count()).map(plain).collect();
        let layouts = inputs.each_ref().map(NDArray::layout);
        assert!(cx.to_vec::<f32>(&target).unwrap() == wanted, "{layouts:?} {:?}", target.layout());
    }
}

#[test]
fn vectorised_functions_are_accurate_everywhere() {
    let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX];
    let values: Vec<f32> =
        (0..u32::MAX).step_by(200_003).map(f32::from_bits).chain(special).collect();
    for func in [Func::Exp, Func::Log, Func::Log1p, Func::Tanh, Func::Sigmoid, Func::Softplus] {
        let x = [vector(&values)];
        let single = evaluate::<f32>(&x, |x| x[0].map(func)).unwrap();
        let double = evaluate::<f64>(&x, |x| x[0].cast(DType::F64).map(func)).unwrap();
        for ((x, y), wanted) in values.iter().zip(single).zip(double) {
            let wanted = wanted as f32;
            let flushed = func == Func::Sigmoid && y == 0.0 && wanted.is_subnormal();
            let close =
                y.to_bits().abs_diff(wanted.to_bits()) <= 4 && y.is_finite() == wanted.is_finite();
            assert!(
                close || flushed || y.is_nan() && wanted.is_nan(),
                "{func:?}({x}) = {y}, not {wanted}"
            );
        }
    }
}

#[test]
fn integers_and_floats_compare_exactly() {
    let ints = [0, -1, 1 << 24, (1 << 24) + 1, -(1 << 24) - 1, (1 << 53) + 1, i64::MAX, i64::MIN];
    let floats = ints.map(|n| n as f32).into_iter().chain([0.5, f32::NAN, f32::INFINITY]);
    let floats: Vec<f32> = floats.collect();
    let cx = Context::default();
    let inputs = [cx.array(&floats, [floats.len(), 1]).unwrap(), vector(&ints)];
    let order =
        |x: f32, n: i64| (!x.is_nan()).then(|| ((x * 2.0) as i128).cmp(&(i128::from(n) * 2)));
    for dtype in [DType::F32, DType::F64] {
        for (func, flipped) in
            [Func::Eq, Func::Ne, Func::Lt, Func::Le].iter().flat_map(|&f| [(f, false), (f, true)])
        {
            let holds = |x, n| match order(x, n).map(|o| if flipped { o.reverse() } else { o }) {
                None => func == Func::Ne,
                Some(o) if o.is_eq() => matches!(func, Func::Eq | Func::Le),
                Some(o) => func == Func::Ne || o.is_lt() && func != Func::Eq,
            };
            let wanted: Vec<bool> =
                floats.iter().flat_map(|&x| ints.map(|n| holds(x, n))).collect();
            let got = evaluate::<bool>(&inputs, |x| match flipped {
                true => x[1].with(func, x[0].cast(dtype)),
                false => x[0].cast(dtype).with(func, x[1]),
            });
            assert_eq!(got.unwrap(), wanted, "{dtype} {func:?} {flipped}");
        }
    }
}

#[test]
fn half_precision_rounds_once_after_each_step() {
    let x = [vector(&[f16::from_f32(2048.0)])];
    assert_eq!(evaluate::<f16>(&x, |x| x[0] + 1.0 + 1.0).unwrap(), [f16::from_f32(2048.0)]);
    let just_above_a_tie = [vector(&[2049.0 + 1e-9])];
    let rounded = evaluate::<f16>(&just_above_a_tie, |x| x[0].cast(DType::F16));
    assert_eq!(rounded.unwrap(), [f16::from_f32(2050.0)]);
}

#[test]
fn a_guard_reports_the_first_bad_value() {
    let mut values = vec![1.0f64; 200_000];
    (values[70_001], values[199_999]) = (2.5, 300.0);
    let failed = evaluate::<u8>(&[vector(&values)], |x| x[0].convert(DType::U8));
    let Err(Error::Operator(failure)) = failed else { panic!("it succeeded") };
    assert!(matches!(failure.cause, Error::Inexact(DType::U8, 2.5)), "{failure}");
}

#[test]
fn a_gradient_keeps_only_what_it_reads() {
    let kept = |compiled: &Compiled, wanted: [bool; 2]| {
        [Slot::Input(0), Slot::Input(1), Slot::Output(0)].map(|slot| compiled.keeps(slot, &wanted))
    };
    let types = [DType::F32; 2];
    let layer = compile(&types, |x| (x[0] + x[1]).map(Func::Relu));
    assert_eq!(kept(layer, [true, true]), [false, false, true]);
    assert_eq!(kept(compile(&types, |x| x[0] * 2.0 - x[1]), [true, true]), [false; 3]);
    assert_eq!(kept(compile(&types, |x| x[0] * x[1]), [true, false]), [false, true, false]);
}

#[test]
fn two_derivatives_of_every_function_match_finite_differences() {
    let cx = Context::default();
    for &(func, arity) in Func::ALL {
        let builder = Builder::default();
        let args: Vec<Expr> = (0..arity).map(|_| builder.input(DType::F64)).collect();
        let Ok(program) = builder.finish(Expr::apply(func, &args).cast(DType::F64)) else {
            continue;
        };
        let compiled = &*Box::leak(Box::new(Compiled::new("test", program)));
        let at = [if func == Func::Acosh { 1.7 } else { 0.7 }, 2.0, 0.4];
        // The order of `Zeta` is a constant.
        let varied = if func == Func::Zeta { 1 } else { arity };
        let f = |cx: &Context, xs: &[NDArray]| compiled.apply(cx, xs, &[]);
        for (i, j) in (0..varied).flat_map(|i| (0..varied).map(move |j| (i, j))) {
            let df = |cx: &Context, xs: &[NDArray]| Ok(cx.gradient(xs, f)?.swap_remove(i).unwrap());
            for g in [&f as &dyn Fn(&Context, &[NDArray]) -> Result<NDArray>, &df] {
                let moved = |step: f64| {
                    let xs = (0..arity).map(|k| vector(&[at[k] + if k == j { step } else { 0.0 }]));
                    xs.collect::<Vec<_>>()
                };
                let value = |y: NDArray| cx.to_vec::<f64>(&y).unwrap()[0];
                let [above, below] = [1e-6, -1e-6].map(|step| value(g(&cx, &moved(step)).unwrap()));
                let slope = value(cx.gradient(&moved(0.0), g).unwrap().swap_remove(j).unwrap());
                assert!((slope - (above - below) / 2e-6).abs() < 1e-7, "{func:?} {i} {j}: {slope}");
            }
        }
    }
}

#[test]
fn a_mixed_gradient_has_its_inputs_type_and_shape() {
    static PRODUCT: Formula = Formula::new("product", |x, _| x[0] * x[1]);
    let cx = Context::default();
    let xs = [vector(&[1.0f32, 2.0]), cx.array(&[1.0, 2.0, 3.0, 4.0], [2, 2]).unwrap()];
    let (_, pullback) = cx.pullback(&xs, |cx, xs| PRODUCT.apply(cx, xs, &[])).unwrap();
    let grads: Vec<NDArray> = pullback.back(&cx, None).unwrap().into_iter().flatten().collect();
    assert_eq!(cx.to_vec::<f32>(&grads[0]).unwrap(), [4.0, 6.0]);
    assert_eq!(cx.to_vec::<f64>(&grads[1]).unwrap(), [1.0, 2.0, 1.0, 2.0]);
}
