//! The array operators against plain loops over indices. Their gradients are checked with all the
//! others in the registry.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::{DType, Result};
use crate::builtins::sum_to;
use crate::graph::Attrs;
use crate::mxnet::operator;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

/// An array as its dimensions and its values in row-major order.
#[derive(Clone, Debug, PartialEq)]
struct Plain {
    dims: Vec<usize>,
    values: Vec<f64>,
}

fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..dims.iter().product()).map(move |mut rest: usize| {
        let mut index = vec![0; dims.len()];
        for (i, n) in index.iter_mut().zip(dims).rev() {
            (*i, rest) = (rest % n, rest / n);
        }
        index
    })
}

impl Plain {
    fn new(dims: &[usize], values: &[f64]) -> Plain {
        Plain { dims: dims.to_vec(), values: values.to_vec() }
    }

    fn build(dims: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Plain {
        Plain { dims: dims.to_vec(), values: indices(dims).map(|index| value(&index)).collect() }
    }

    /// Whole numbers, so that sums are exact in any order.
    fn random(dims: &[usize], rng: &mut Xoshiro256PlusPlus) -> Plain {
        Plain::build(dims, |_| f64::from(rng.random_range(-9..10)))
    }

    fn counting(dims: &[usize]) -> Plain {
        let values = (0..dims.iter().product()).map(|i: usize| i as f64).collect();
        Plain { dims: dims.to_vec(), values }
    }

    fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.dims).fold(0, |at, (&i, &n)| at * n + if n == 1 { 0 } else { i })
    }

    /// The element at `index`, repeating dimensions of length one.
    fn at(&self, index: &[usize]) -> f64 {
        self.values[self.position(index)]
    }

    /// `f` of each group of elements that differ only along `axes`, which become ones.
    fn groups(&self, axes: &[usize], f: impl Fn(&[f64]) -> f64) -> Plain {
        let mut dims = self.dims.clone();
        axes.iter().for_each(|&axis| dims[axis] = 1);
        let result = Plain::counting(&dims);
        let mut groups = vec![Vec::new(); result.values.len()];
        indices(&self.dims).for_each(|i| groups[result.position(&i)].push(self.at(&i)));
        Plain { values: groups.iter().map(|group| f(group)).collect(), dims }
    }

    fn array(&self, dtype: DType) -> NDArray {
        let cx = Context::default();
        cx.convert(&cx.array(&self.values, &self.dims[..]).unwrap(), dtype).unwrap()
    }

    fn read(array: &NDArray) -> Result<Plain> {
        let cx = Context::default();
        let values = cx.to_vec(&cx.convert(array, DType::F64)?)?;
        Ok(Plain { dims: array.shape().to_vec(), values })
    }

    #[track_caller]
    fn assert_near(&self, expected: &Plain, tolerance: f64, what: &str) {
        assert_eq!(self.dims, expected.dims, "{what}");
        for (a, b) in self.values.iter().zip(&expected.values) {
            let near = (a - b).abs() <= tolerance * b.abs().max(1.0);
            assert!(near || a == b || (a.is_nan() && b.is_nan()), "{what}: {a} is not {b}");
        }
    }
}

/// The operator that `call`, such as `"sum axis=(0,1) keepdims=1"`, describes.
fn parse(call: &str) -> Result<Op> {
    let mut words = call.split(' ');
    let name = words.next().unwrap();
    let pairs = words.map(|word| word.split_once('=').unwrap());
    operator(name, &pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect::<Attrs>())
}

fn try_run(call: &str, dtype: DType, inputs: &[&Plain]) -> Result<Vec<Plain>> {
    let inputs: Vec<_> = inputs.iter().map(|x| x.array(dtype)).collect();
    Context::default().call(&parse(call)?, &inputs)?.iter().map(Plain::read).collect()
}

#[track_caller]
fn run(call: &str, dtype: DType, inputs: &[&Plain]) -> Plain {
    try_run(call, dtype, inputs).unwrap().swap_remove(0)
}

fn tuple(axes: &[usize]) -> String {
    format!("{axes:?}").replace(' ', "")
}

fn random_dims(rng: &mut Xoshiro256PlusPlus) -> Vec<usize> {
    let mut dims: Vec<usize> =
        (0..rng.random_range(1..5)).map(|_| rng.random_range(1..4)).collect();
    let long = rng.random_range(0..dims.len());
    dims[long] = rng.random_range(1..300);
    dims
}

fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

#[test]
fn reductions_match_on_random_shapes() {
    type Reference = fn(&[f64]) -> f64;
    let references: [(&str, Reference); 6] = [
        ("sum", |g| g.iter().sum()),
        ("max", largest),
        ("min", |g| g.iter().copied().fold(f64::INFINITY, f64::min)),
        ("mean", |g| g.iter().sum::<f64>() / g.len() as f64),
        ("norm ord=1", |g| g.iter().map(|x| x.abs()).sum()),
        ("norm", |g| g.iter().map(|x| x * x).sum::<f64>().sqrt()),
    ];
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    let large = [vec![70_001], vec![2, 9001], vec![259, 515], vec![17_000, 2]];
    let shapes: Vec<_> = (0..40).map(|_| random_dims(rng)).collect();
    for (round, dims) in large.iter().chain(&shapes).enumerate() {
        let x = Plain::random(dims, rng);
        let first = [0, 1, 0, 0].get(round).copied().unwrap_or(rng.random_range(0..dims.len()));
        let others = (0..dims.len()).filter(|&a| a != first && round >= 4 && rng.random());
        let axes: Vec<_> = others.chain([first]).collect();
        let dtype = [DType::F32, DType::F64, DType::I32, DType::I64][round % 4];
        let count = if round < 4 {
            1
        } else if dtype.is_float() {
            6
        } else {
            3
        };
        for (name, reference) in &references[..count] {
            let call = format!("{name} axis={} keepdims=1", tuple(&axes));
            run(&call, dtype, &[&x]).assert_near(&x.groups(&axes, reference), 1e-6, &call);
        }
        let found = run(&format!("_npi_argmax axis={first} keepdims=1"), dtype, &[&x]);
        let position = |g: &[f64]| {
            let largest = largest(g);
            g.iter().position(|&x| x == largest).unwrap() as f64
        };
        assert_eq!(found, x.groups(&[first], position));
    }
}

#[test]
fn long_sums_are_accurate_along_either_axis() {
    let tenths = |dims: [usize; 2]| Plain::new(&dims, &vec![f64::from(0.1f32); 1 << 20]);
    let expected = Plain::new(&[2], &[f64::from(0.1f32) * f64::from(1 << 19); 2]);
    run("sum axis=1", DType::F32, &[&tenths([2, 1 << 19])]).assert_near(&expected, 3e-6, "rows");
    run("sum axis=0", DType::F32, &[&tenths([1 << 19, 2])]).assert_near(&expected, 3e-6, "columns");
}

#[test]
fn special_values_reduce_as_in_julia() {
    for at in [0, 31, 40, 69] {
        let mut x = Plain::counting(&[70]);
        x.values[at] = f64::NAN;
        for name in ["sum", "max", "min", "prod", "norm"] {
            assert!(run(name, DType::F32, &[&x]).values[0].is_nan(), "{name} with NaN at {at}");
        }
        assert_eq!(run("argmin", DType::F32, &[&x]).values, [at as f64]);
    }
    for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
        let x = Plain::new(&[2], &zeros);
        assert!(run("max", DType::F32, &[&x]).values[0].is_sign_positive());
        assert!(run("min", DType::F32, &[&x]).values[0].is_sign_negative());
    }
    for scale in [1e30, 1e-30] {
        let norm = run("norm", DType::F32, &[&Plain::new(&[2], &[3.0 * scale, -4.0 * scale])]);
        assert!((norm.values[0] / scale - 5.0).abs() < 1e-5);
    }
    let empty = Plain::counting(&[0, 2]);
    assert_eq!(run("prod axis=0", DType::F32, &[&empty]).values, [1.0; 2]);
    assert_eq!(run("sum axis=0", DType::I32, &[&empty]).values, [0.0; 2]);
    assert!(run("mean", DType::F32, &[&empty]).values[0].is_nan());
}

#[test]
fn a_product_has_a_gradient_at_zeros() {
    let (cx, op) = (Context::default(), parse("prod axis=1").unwrap());
    let x = Plain::new(&[3, 3], &[2., 3., 4., 2., 0., 4., 0., 0., 4.]).array(DType::F32);
    let (_, pullback) = cx.pullback(&[x], |cx, xs| cx.call_one(&op, xs)).unwrap();
    let dx = pullback.back(&cx, None).unwrap().remove(0).unwrap();
    assert_eq!(Plain::read(&dx).unwrap().values, [12., 8., 6., 0., 8., 0., 0., 0., 0.]);
}

#[test]
fn sum_to_undoes_broadcasting() {
    let x = Plain::counting(&[2, 3, 4]);
    for (dims, axes) in [(&[3, 1][..], &[0, 2][..]), (&[], &[0, 1, 2]), (&[2, 3, 4], &[])] {
        let sum = sum_to(&Context::default(), &x.array(DType::F32), &dims.into()).unwrap();
        let expected = x.groups(axes, |g| g.iter().sum()).values;
        assert_eq!(Plain::read(&sum).unwrap(), Plain::new(dims, &expected));
    }
}

#[test]
fn softmax_matches_on_random_shapes() {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(2);
    for round in 0..20 {
        let dims = if round == 0 { vec![900, 11, 1] } else { random_dims(rng) };
        let (x, axis) =
            (Plain::random(&dims, rng), if round == 0 { 1 } else { round % dims.len() });
        let sums = x.groups(&[axis], |g| g.iter().map(|x| (x / 2.0).exp()).sum());
        let logs = Plain::build(&dims, |i| x.at(i) / 2.0 - sums.at(i).ln());
        let (dtype, tolerance) = [(DType::F32, 1e-6), (DType::F64, 1e-13)][round % 2];
        let call = format!("log_softmax axis={axis} temperature=2");
        run(&call, dtype, &[&x]).assert_near(&logs, tolerance, &call);
        let weights = Plain::build(&dims, |i| logs.at(i).exp());
        run(&call[4..], dtype, &[&x]).assert_near(&weights, tolerance, &call[4..]);
    }
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let x = Plain::new(&[4, 2], &[1e4, 1e4, -inf, 0.0, inf, 1.0, nan, 1.0]);
    let expected = Plain::new(&[4, 2], &[0.5, 0.5, 0.0, 1.0, 1.0, 0.0, nan, nan]);
    run("softmax", DType::F32, &[&x]).assert_near(&expected, 0.0, "extreme scores");
}

#[test]
fn products_match_in_every_transposition() {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(3);
    for round in 0..24 {
        let [batch, m, n, k] = [3, 9, 30, 20].map(|limit| rng.random_range(0..limit) + round / 12);
        let (ta, tb) = (round & 1, round >> 1 & 1);
        let order = |t, b, i, j| if t == 1 { [b, j, i] } else { [b, i, j] };
        let a = Plain::random(&order(ta, batch, m, k), rng);
        let b = Plain::random(&order(tb, batch, k, n), rng);
        let expected = Plain::build(&[batch, m, n], |i| {
            let term = |l| a.at(&order(ta, i[0], i[1], l)) * b.at(&order(tb, i[0], l, i[2]));
            (0..k).map(term).sum()
        });
        let dtype = [DType::F32, DType::F64, DType::I32][round % 3];
        let call = format!("batch_dot transpose_a={ta} transpose_b={tb}");
        assert_eq!(run(&call, dtype, &[&a, &b]), expected, "{call}");
    }
    let (x, w, b) = (Plain::counting(&[2, 1, 3]), Plain::counting(&[2, 3]), Plain::counting(&[2]));
    let dense = run("FullyConnected num_hidden=2", DType::F16, &[&x, &w, &b]);
    assert_eq!(dense, Plain::new(&[2, 2], &[5., 15., 14., 51.]));
    let dot = run("dot transpose_b=1", DType::F32, &[&x, &w]);
    assert_eq!(dot, Plain::new(&[2, 1, 2], &[5., 14., 14., 50.]));
}

#[test]
fn moved_elements_come_from_the_right_place() {
    type Source = fn(&[usize]) -> [usize; 4];
    let cases: [(&str, &[usize], Source); 10] = [
        ("transpose", &[4, 3, 1, 2], |i| [i[3], i[2], i[1], i[0]]),
        ("transpose axes=(2,0,-1,1)", &[3, 2, 4, 1], |i| [i[1], i[3], i[0], i[2]]),
        ("SwapAxis dim1=0 dim2=2", &[3, 1, 2, 4], |i| [i[2], i[1], i[0], i[3]]),
        ("slice begin=(1,None,-2) end=(9,None,None)", &[1, 1, 2, 4], |i| [1, 0, i[2] + 1, i[3]]),
        ("slice begin=(0,0,2,None) end=(2,1,0,None) step=(1,1,-1,-2)", &[2, 1, 2, 2], |i| {
            [i[0], 0, 2 - i[2], 3 - 2 * i[3]]
        }),
        ("slice_axis axis=-1 begin=1 end=-1", &[2, 1, 3, 2], |i| [i[0], 0, i[2], i[3] + 1]),
        ("reverse axis=(0,3)", &[2, 1, 3, 4], |i| [1 - i[0], 0, i[2], 3 - i[3]]),
        ("broadcast_to shape=(0,5,0,4)", &[2, 5, 3, 4], |i| [i[0], 0, i[2], i[3]]),
        ("broadcast_axis axis=1 size=2", &[2, 2, 3, 4], |i| [i[0], 0, i[2], i[3]]),
        ("tile reps=(2,1,3,2,1)", &[2, 2, 3, 6, 4], |i| [i[1], 0, i[3] % 3, i[4]]),
    ];
    let x = Plain::counting(&[2, 1, 3, 4]);
    for (call, dims, source) in cases {
        assert_eq!(run(call, DType::U8, &[&x]), Plain::build(dims, |i| x.at(&source(i))), "{call}");
    }
    let parts = try_run("SliceChannel num_outputs=2 axis=-1", DType::I8, &[&x]).unwrap();
    assert_eq!(parts[1], Plain::build(&[2, 1, 3, 2], |i| x.at(&[i[0], 0, i[2], i[3] + 2])));
    assert_eq!(run("Concat num_args=2 dim=3", DType::I8, &[&parts[0], &parts[1]]), x);
}

#[test]
fn shapes_follow_mxnet() {
    let cases: [(&str, &[usize]); 14] = [
        ("Reshape shape=(4,0,2)", &[4, 3, 2]),
        ("Reshape shape=(6,1,-1)", &[6, 1, 4]),
        ("Reshape shape=(2,-2,1)", &[2, 3, 4, 1]),
        ("Reshape shape=(0,-3)", &[2, 12]),
        ("Reshape shape=(2,-4,-1,3,-2)", &[2, 1, 3, 4]),
        ("Reshape shape=(-1,0)", &[8, 3]),
        ("Reshape shape=(-1,0) reverse=True", &[6, 4]),
        ("Reshape target_shape=(9,0) keep_highest=1", &[2, 12]),
        ("Flatten", &[2, 12]),
        ("expand_dims axis=-1", &[2, 3, 4, 1]),
        ("sum", &[1]),
        ("sum axis=1 exclude=1", &[3]),
        ("argmax axis=1", &[2, 4]),
        ("one_hot depth=5", &[2, 3, 4, 5]),
    ];
    for (call, dims) in cases {
        assert_eq!(run(call, DType::F32, &[&Plain::counting(&[2, 3, 4])]).dims, dims, "{call}");
    }
}

#[test]
fn indices_clip_wrap_or_raise() {
    let (x, index) = (Plain::counting(&[2, 3]), Plain::new(&[2], &[4.0, -1.0]));
    let cases: [(&str, &[f64]); 5] = [
        ("take", &[3., 4., 5., 0., 1., 2.]),
        ("take axis=1", &[2., 0., 5., 3.]),
        ("take axis=1 mode=wrap", &[1., 2., 4., 5.]),
        ("pick", &[2., 3.]),
        ("pick mode=wrap", &[1., 5.]),
    ];
    for (call, values) in cases {
        assert_eq!(run(call, DType::I32, &[&x, &index]).values, values, "{call}");
    }
    let error = try_run("take mode=raise", DType::F32, &[&x, &index]).unwrap_err().to_string();
    assert!(error.contains("index 4"), "{error}");
    let hot = run("one_hot depth=2 on_value=7", DType::I8, &[&Plain::new(&[3], &[1., 2., -1.])]);
    assert_eq!(hot.values, [0., 7., 0., 0., 0., 0.]);
}

#[test]
fn mistakes_are_errors_that_name_the_operator() {
    let huge = 1u64 << 62;
    let calls = [
        "sum axis=3",
        "sum axis=(1,-2)",
        "softmax temperature=0",
        "Reshape shape=(5,-1)",
        "Reshape shape=(-1,-1)",
        "Reshape shape=(0,0,0,0)",
        "Reshape shape=(-4,0,-1)",
        &format!("Reshape shape=({huge},{huge})"),
        &format!("tile reps=({huge},{huge})"),
        &format!("one_hot depth={huge}"),
        &format!("SliceChannel num_outputs={huge}"),
        "SliceChannel num_outputs=2",
        "transpose axes=(0,0,1)",
        "squeeze axis=0",
        "slice begin=(0,) end=(1,) step=(0,)",
        "slice_axis axis=0 begin=1 end=3",
        "broadcast_to shape=(4,3,4)",
    ];
    for call in calls {
        let error = try_run(call, DType::F32, &[&Plain::counting(&[2, 3, 4])]).unwrap_err();
        let name = call.split(' ').next().unwrap();
        assert!(error.to_string().starts_with(&format!("{name}: ")), "{call}: {error}");
    }
}

#[test]
fn random_numbers_have_their_distribution_and_follow_the_seed() {
    let draw = |call: &str, seed| {
        let cx =
            Context { seeds: Some(crate::operator::Seeds::new(seed).into()), ..Context::default() };
        let y = cx.call_one(&parse(&format!("{call} shape=40000")).unwrap(), &[]).unwrap();
        Plain::read(&y).unwrap().values
    };
    let cases = [
        ("uniform low=2 high=8", 5.0, 3.0),
        ("normal loc=1 scale=2 dtype=float64", 1.0, 4.0),
        ("random_randint low=-1 high=3", 0.5, 1.25),
    ];
    for (call, mean, variance) in cases {
        let values = draw(call, 1);
        let moment = |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / 4e4;
        assert!(moment(1).abs() < 0.04 && (moment(2) / variance - 1.0).abs() < 0.03, "{call}");
        assert!(values == draw(call, 1) && values != draw(call, 2), "{call}");
        assert!(values[..100] != values[1 << 14..][..100], "{call} repeats itself");
    }
    assert!(draw("uniform dtype=float16", 3).iter().all(|x| (0.0..1.0).contains(x)));
}

#[test]
fn the_gradient_of_many_repeats_is_added_wide() -> Result<()> {
    let cx = Context::default();
    for (call, table) in [("take", 0), ("Embedding input_dim=3 output_dim=2", 1)] {
        let indices =
            Plain::build(&[6001], |i| if i[0] == 0 { 2.0 } else { 0.0 }).array(DType::I32);
        let weight = Plain::counting(&[3, 2]).array(DType::F16);
        let (_, pullback) = cx.pullback(&[weight], |cx, weight| {
            let mut inputs = vec![indices];
            inputs.insert(table, weight[0].clone());
            cx.call_one(&parse(call)?, &inputs)
        })?;
        let grad = Plain::read(&pullback.back(&cx, None)?.remove(0).unwrap())?;
        assert_eq!(grad.values, [6000.0, 6000.0, 0.0, 0.0, 1.0, 1.0], "{call}");
    }
    Ok(())
}

#[test]
fn a_mean_of_integers_does_not_wrap() {
    let x = Plain::new(&[2, 2], &[100.0, -100.0, 120.0, -128.0]);
    assert_eq!(run("mean axis=0", DType::I8, &[&x]).values, [110.0, -114.0]);
}
