//! The built-in operators on the GPU against the same calls on the CPU.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::{GPU, array, difference, parse, read, run, stand_ins};
use crate::base::{DType, Device, Result, Shape};
use crate::mxnet::tests::{Case, cases};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, Seeds, take_warnings};

pub(super) type Input = (Vec<f64>, Shape);

/// The outputs of a call in training, then the gradients for each output, then its states.
pub(super) fn results(
    op: &Op,
    inputs: &[Input],
    dtype: DType,
    device: Device,
) -> Result<Vec<NDArray>> {
    let seeds = Some(Arc::new(Seeds::new(1)));
    let cx = &Context { device, seeds, is_train: true, ..Context::default() };
    let upload = |(values, shape): &Input| array(values, shape.clone(), dtype, device);
    let inputs = inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let (arguments, aux) = inputs.split_at(op.signature().arguments.len());
    let mut results = cx.call(op, &inputs)?.into_vec();
    for index in 0..results.len() {
        if !(dtype.is_float() && results[index].dtype().is_float()) {
            continue;
        }
        let forward =
            |cx: &Context, xs: &[NDArray]| Ok(cx.call(op, &[xs, aux].concat())?.swap_remove(index));
        let (y, pullback) = cx.pullback(arguments, forward)?;
        let weights: Vec<f64> =
            (0..y.shape().count()).map(|i| (i % 5) as f64 / 4.0 - 0.25).collect();
        let dy = array(&weights, y.shape().clone(), y.dtype(), device)?;
        results.extend(pullback.back(cx, Some(&dy))?.into_iter().flatten());
    }
    Ok([&results, aux].concat())
}

pub(super) fn compare(op: &Op, inputs: &[Input], dtype: DType) -> Option<String> {
    match [GPU, Device::Cpu].map(|device| results(op, inputs, dtype, device)) {
        // Sparse arrays exist only on the CPU.
        [Err(_), Ok(wanted)] if wanted.iter().any(NDArray::is_sparse) => None,
        // The GPU has generators of its own.
        [Ok(given), Ok(_)] if op.traits().random && op.traits().gpu => {
            given.iter().find_map(|y| read(y).err()).map(|error| error.to_string())
        }
        [Ok(given), Ok(wanted)] => (given.iter().zip(&wanted).enumerate())
            .find_map(|(index, (a, b))| Some(format!("result {index}: {}", difference(a, b)?))),
        [Err(given), Err(wanted)] if given.to_string() == wanted.to_string() => None,
        [given, wanted] => Some(format!("{given:?}, but {wanted:?} on the CPU")),
    }
}

pub(super) fn every_sample_matches_the_cpu() -> Result<()> {
    use DType::{F16, F32, F64, I32};
    // The other types differ only in the typedefs, and the functions have a test of their own.
    let dtypes: &[DType] = if stand_ins().is_some() { &[F32] } else { &[F32, F64, F16, I32] };
    let all: Vec<Case> = cases().collect();
    let check = |sample: &Case, dtype| {
        let op = crate::operator(sample.name, &sample.attrs).unwrap();
        let fault = compare(&op, &sample.draw(&mut Rng::seed_from_u64(1)), dtype)?;
        Some(format!("{} {:?} {dtype}: {fault}", sample.name, sample.attrs))
    };
    // Nearly all the time goes to compiling, which each thread does for itself.
    let share = all.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
    let faults: Vec<String> = std::thread::scope(|scope| {
        let work = |part: &[Case]| -> Vec<String> {
            part.iter()
                .flat_map(|sample| dtypes.iter().filter_map(|&dtype| check(sample, dtype)))
                .collect()
        };
        let threads: Vec<_> =
            all.chunks(share).map(|part| scope.spawn(move || work(part))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let calls = all.len() * dtypes.len();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let staged: Vec<String> =
        take_warnings().iter().map(|warning| warning.split(' ').next().unwrap().into()).collect();
    eprintln!("{calls} calls agree with the CPU; staged: {}", staged.join(", "));
    let manual = include_str!("../../../docs/mxnet-operators.md");
    let is_listed = |name: &str| {
        manual
            .lines()
            .any(|row| row.starts_with(&format!("| `{name}` |")) && row.ends_with("| staged |"))
    };
    let listed: Vec<Op> =
        cases().filter(|case| is_listed(case.name)).flat_map(|case| case.kernels()).collect();
    let unlisted: Vec<_> =
        staged.iter().filter(|name| listed.iter().all(|op| op.name() != *name)).collect();
    assert!(unlisted.is_empty(), "the manual must list {unlisted:?} as staged");
    Ok(())
}

/// These read what the forward call saved, or have a gradient that is an operator of its own.
pub(super) fn second_derivatives_match_the_cpu() -> Result<()> {
    let names = [
        "softmax",
        "Pooling",
        "Pooling_v1",
        "BatchNorm",
        "SoftmaxOutput",
        "Convolution",
        "Deconvolution",
    ];
    for case in cases().filter(|case| names.contains(&case.name)) {
        let op = crate::operator(case.name, &case.attrs)?;
        let second = |device| {
            let (cx, inputs) = (Context::default(), case.draw(&mut Rng::seed_from_u64(1)));
            let upload = |(values, shape): &Input| array(values, shape.clone(), DType::F32, device);
            let inputs = inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
            let slope = |cx: &Context, xs: &[NDArray]| {
                let forward = |cx: &Context, xs: &[NDArray]| Ok(cx.call(&op, xs)?.swap_remove(0));
                let (y, pullback) = cx.pullback(xs, forward)?;
                Ok(pullback.back(cx, Some(&y))?.swap_remove(0).unwrap())
            };
            cx.pullback(&inputs, slope)?.1.back(&cx, Some(&inputs[0]))
        };
        for pair in second(GPU)?.iter().flatten().zip(second(Device::Cpu)?.iter().flatten()) {
            assert_eq!(difference(pair.0, pair.1), None, "{} {:?}", case.name, case.attrs);
        }
    }
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}

/// Sizes that take several blocks or passes, empty arrays, ties, and values that are not finite.
pub(super) fn awkward_shapes_match_the_cpu() -> Result<()> {
    use DType::{Bool, F16, F32, F64, I8, I64};
    let long = if stand_ins().is_some() { 20_000 } else { 3_000_000 };
    let shapes: [&[usize]; 7] = [
        &[1, long, 1],
        &[2, 700, 3],
        &[300, 2, 5],
        &[2, 3, 300],
        &[1, 1, 1],
        &[0, 2, 3],
        &[2, 0, 3],
    ];
    let reductions =
        ["sum axis=1", "sum axis=(0,2)", "mean", "max axis=1", "min axis=0", "norm axis=1"];
    let others =
        ["_npi_argmax axis=1", "argmin axis=2", "softmax axis=1", "log_softmax temperature=2"];
    let mut cases: Vec<(&str, DType, Vec<&[usize]>)> = Vec::new();
    for call in reductions.into_iter().chain(others) {
        cases.extend(shapes.map(|shape| (call, F64, vec![shape])));
    }
    for dtype in [F16, F32, F64, I8, I64] {
        cases.extend([
            ("dot", dtype, vec![&[5, 7][..], &[7, 3]]),
            ("dot", dtype, vec![&[4, 0], &[0, 3]]),
            ("dot transpose_a=1", dtype, vec![&[7, 5], &[7, 1]]),
            ("batch_dot transpose_b=1", dtype, vec![&[2, 5, 7], &[2, 3, 7]]),
            ("FullyConnected num_hidden=3", dtype, vec![&[5, 7], &[3, 7], &[3]]),
            ("sum axis=0", dtype, vec![&[70, 3]]),
            ("take axis=1 mode=wrap", dtype, vec![&[2, 3, 2], &[4, 2]]),
        ]);
    }
    cases.extend([
        ("max axis=0", Bool, vec![&[2, 9][..]]),
        ("prod axis=(0,2)", F32, vec![&[2, 9, 3]]),
        ("prod axis=1", F32, vec![&[3, 0]]),
        ("take mode=raise", F32, vec![&[3, 2], &[9]]),
        ("take mode=raise", F32, vec![&[3, 0], &[9]]),
        ("take", F32, vec![&[0, 2], &[2]]),
        ("take", F16, vec![&[1, 2], &[20_000]]),
        ("mean axis=0", I8, vec![&[9000, 3]]),
        ("pick axis=0", F32, vec![&[3, 40], &[40]]),
        ("one_hot depth=3", I64, vec![&[20]]),
        ("transpose axes=(2,0,1)", F32, vec![&[11, 13, 17]]),
    ]);
    let (mut rng, mut faults) = (Rng::seed_from_u64(2), Vec::new());
    for (call, dtype, shapes) in cases {
        let mut draw = |shape: &&[usize]| -> Input {
            let shape = Shape::from(*shape);
            ((0..shape.count()).map(|_| rng.random_range(-4..5).into()).collect(), shape)
        };
        let mut inputs: Vec<Input> = shapes.iter().map(&mut draw).collect();
        if shapes == [[300, 2, 5]] {
            let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e300, -1e-300];
            inputs[0].0.iter_mut().step_by(23).zip(special).for_each(|(x, value)| *x = value);
        }
        let fault = compare(&parse(call)?, &inputs, dtype);
        faults.extend(fault.map(|fault| format!("{call} {dtype} {shapes:?}: {fault}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}

pub(super) fn random_numbers_have_their_distributions() -> Result<()> {
    let cx = &Context { device: GPU, ..Context::default() };
    let cases = [
        ("uniform low=2 high=5", 3.5, 0.75, 2.0..5.0),
        ("uniform dtype=float16", 0.5, 1.0 / 12.0, 0.0..1.0),
        ("normal loc=-1 scale=2 dtype=float64", -1.0, 4.0, -15.0..15.0),
        ("random_randint low=-2 high=3", 0.0, 2.0, -2.0..2.5),
    ];
    for (call, mean, variance, range) in cases {
        let draw = || read(&run(cx, &format!("{call} shape=10000"), &[])?);
        cx.seed(7);
        let (values, next) = (draw()?, draw()?);
        cx.seed(7);
        assert!(draw()? == values && next != values, "{call}");
        assert!(values.iter().all(|x| range.contains(x)), "{call}");
        let standard: Vec<f64> = values.iter().map(|x| (x - mean) / f64::sqrt(variance)).collect();
        let average = |terms: &mut dyn Iterator<Item = f64>| terms.sum::<f64>() / 1e4;
        // Each of these has a standard error of at most 0.015.
        let centre = average(&mut standard.iter().copied());
        let spread = average(&mut standard.iter().map(|x| x * x - 1.0));
        let correlation = average(&mut standard.windows(2).map(|pair| pair[0] * pair[1]));
        assert!([centre, spread, correlation].iter().all(|x| x.abs() < 0.05), "{call}");
    }
    let ones = array(&[1.0; 4000], [2000, 2], DType::F32, GPU)?;
    let (y, pullback) = cx.pullback(&[ones], |cx, x| run(cx, "Dropout p=0.75 axes=1", &[&x[0]]))?;
    let mask = read(&y)?;
    assert_eq!(read(pullback.back(cx, None)?[0].as_ref().unwrap())?, mask);
    let rows = |value| mask.chunks(2).filter(|row| *row == [value; 2]).count();
    assert!((430..570).contains(&rows(4.0)) && rows(0.0) + rows(4.0) == 2000);
    Ok(())
}
