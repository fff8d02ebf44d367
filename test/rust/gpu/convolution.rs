//! Convolution through cuDNN.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::operators::{Input, compare};
use super::steering::{count, steer};
use super::{GPU, array, assert_fails, difference, parse, read, stand_ins};
use crate::base::DType::{self, F16, F32, F64};
use crate::base::{Device, Result, Shape, Spec, TensorMut};
use crate::builtins::layers::convolution::Convolution;
use crate::cuda::cudnn::{Descriptors, Pass};
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cuda::Queue;
use crate::kernels::cuda::convolution::{convolve, problem};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, take_warnings};

/// Calls, and the shapes of their data.
#[rustfmt::skip]
const FORMS: &[(&str, &[usize])] = &[
    ("Convolution kernel=(3,3) num_filter=4 pad=(1,1)", &[3, 2, 5, 4]),
    ("Convolution kernel=(1,1) num_filter=3 stride=(2,2) no_bias=1", &[2, 5, 4, 5]),
    ("Convolution kernel=(2,3) num_filter=6 num_group=2 stride=(2,1) dilate=(1,2) pad=(0,2)", &[2, 4, 5, 6]),
    ("Convolution kernel=(3,3) num_filter=3 num_group=3 pad=(4,1)", &[2, 3, 2, 3]),
    ("Convolution kernel=3 num_filter=2 stride=3 dilate=2 pad=1", &[2, 3, 11]),
    ("Convolution kernel=(2,2) num_filter=2", &[0, 2, 3, 3]),
    ("Convolution kernel=(2,3,2) num_filter=4 num_group=2 stride=(2,1,1) pad=(1,1,0) dilate=(2,1,1)", &[2, 2, 4, 3, 3]),
    ("Deconvolution kernel=(3,2) num_filter=4 num_group=2 stride=(2,3) adj=(1,2) pad=(1,0) no_bias=0", &[2, 4, 3, 2]),
    ("Deconvolution kernel=3 num_filter=2 dilate=2 stride=2", &[3, 3, 4]),
    ("Deconvolution kernel=(3,4) num_filter=2 target_shape=(4,3) no_bias=0", &[3, 2, 3, 3]),
    ("Deconvolution kernel=(3,3) num_filter=2 stride=(2,1) target_shape=(6,5)", &[2, 1, 3, 3]),
    ("Deconvolution kernel=(2,2,2) num_filter=2 stride=(2,1,2) pad=(1,0,0) adj=(1,0,0)", &[1, 2, 2, 2, 2]),
];

/// Layers of real networks, for which a real cuDNN has other algorithms.
#[rustfmt::skip]
const LARGE: &[(&str, &[usize])] = &[
    ("Convolution kernel=(7,7) num_filter=64 stride=(2,2) pad=(3,3) no_bias=1", &[2, 3, 64, 64]),
    ("Convolution kernel=(3,3) num_filter=64 pad=(1,1)", &[8, 64, 14, 14]),
    ("Convolution kernel=(3,3) num_filter=96 num_group=96 stride=(2,2) pad=(1,1)", &[4, 96, 28, 28]),
    ("Deconvolution kernel=(4,4) num_filter=32 stride=(2,2) pad=(1,1)", &[4, 64, 8, 8]),
];

/// The operator, and small multiples of 1/8 for its inputs, so that sums hardly round.
fn prepared(call: &str, data: &[usize]) -> Result<(Op, Vec<Input>)> {
    let (op, mut rng) = (parse(call)?, Rng::seed_from_u64(4));
    let mut specs = vec![None; op.signature().arguments.len()];
    specs[0] = Some(Spec::new(F32, data));
    op.infer(&mut specs)?;
    let mut draw = |spec: Spec| {
        let values = (0..spec.shape.count()).map(|_| f64::from(rng.random_range(-2..3)) / 8.0);
        (values.collect(), spec.shape)
    };
    Ok((op, specs.into_iter().flatten().map(&mut draw).collect()))
}

/// Nothing for a convolution of volumes, which is made of one of images.
fn geometry(op: &Op, data: &[usize]) -> Option<Geometry> {
    let op: &Convolution = (&**op as &dyn std::any::Any).downcast_ref()?;
    Some(op.geometry(&Shape::from(data)).unwrap())
}

pub(super) fn every_form_matches_the_cpu() -> Result<()> {
    let large = if stand_ins().is_some() { &[] } else { LARGE };
    for &(call, data) in FORMS.iter().chain(large) {
        let (op, inputs) = prepared(call, data)?;
        // Volumes need many kernels, which differ between types only in their typedefs.
        let dtypes =
            if data.len() == 5 && stand_ins().is_some() { &[F32][..] } else { &[F16, F32, F64] };
        for &dtype in dtypes {
            assert_eq!(compare(&op, &inputs, dtype), None, "{call} {dtype}");
        }
    }
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}

/// The values on the GPU, at an address that is aligned for one element only.
fn misaligned((values, shape): &Input) -> Result<NDArray> {
    let longer = array(&[&[9.0], &values[..]].concat(), [values.len() + 1], F32, GPU)?;
    let rest = longer.view(longer.layout().slice(0, 1, values.len(), 1)?);
    Context::default().reshape(&rest, shape.clone())
}

/// A batch of over 2^31 elements goes to cuDNN in parts. Here a part is two images.
pub(super) fn views_and_parts_match_the_cpu() -> Result<()> {
    let cx = &Context::default();
    let calls = [
        "Convolution kernel=(3,1) num_filter=3 no_bias=1",
        "Deconvolution kernel=(3,4) num_filter=3 target_shape=(4,3)",
    ];
    for call in calls {
        let (op, inputs) = prepared(call, &[5, 1, 3, 3])?;
        let on_cpu = |(values, shape): &Input| array(values, shape.clone(), F32, Device::Cpu);
        let arguments = inputs.iter().map(on_cpu).collect::<Result<Vec<_>>>()?;
        let (y, pullback) = cx.pullback(&arguments, |cx, xs| cx.call_one(&op, xs))?;
        let grads = Vec::from_iter(pullback.back(cx, Some(&y))?.into_iter().flatten());
        let mut given = [&arguments[0], &arguments[1], &y];
        let mut wanted = [&grads[0], &grads[1], &y];
        if call.starts_with("Deconvolution") {
            given.reverse();
            wanted.reverse();
        }
        let geometry = geometry(&op, &inputs[0].1).unwrap();
        let most = 2 * given[0].shape().count().max(given[2].shape().count()) / 5;
        for pass in [Pass::Input, Pass::Weight, Pass::Output] {
            let upload = |x: &NDArray| misaligned(&(read(x)?, x.shape().clone()));
            let mut others = given.into_iter().map(upload).collect::<Result<Vec<_>>>()?;
            let result = others.remove(pass as usize);
            cx.fill(&result, 7.0)?;
            cx.synchronize()?;
            // SAFETY: nothing is queued on the arrays, and they are apart.
            let (a, b, mut to) = unsafe {
                (others[0].tensor()?, others[1].tensor()?, TensorMut::new(result.tensor()?))
            };
            assert!(!a.as_ptr().addr().is_multiple_of(16));
            convolve(&Queue::new(0)?, (&geometry, pass), [&a, &b], &mut to, most)?;
            assert_eq!(difference(&result, wanted[pass as usize]), None, "{call} {pass:?}");
        }
    }
    Ok(())
}

pub(super) fn an_algorithm_is_chosen_once() -> Result<()> {
    for (data, searches) in [([1, 1, 3], 3), ([1, 1, 3], 3), ([1, 1, 4], 6), ([1, 1, 3], 6)] {
        let (op, inputs) = prepared("Convolution kernel=2 num_filter=1 no_bias=1", &data)?;
        assert_eq!((compare(&op, &inputs, F32), count("searches")), (None, searches));
    }
    Ok(())
}

fn is_staged_with(driver: i32, architecture: i32, advice: &str) -> Result<()> {
    steer("stand_in_pretend", driver, architecture);
    let (op, inputs) = prepared(FORMS[0].0, FORMS[0].1)?;
    assert_eq!([F16, F32].map(|dtype| compare(&op, &inputs, dtype)), [None, None]);
    let warnings = take_warnings();
    assert!(matches!(&warnings[..], [one] if one.starts_with("Convolution has no cuDNN")));
    assert!(warnings[0].contains(advice) && count("searches") == 0, "{warnings:?}");
    Ok(())
}

pub(super) fn it_is_staged_if_cudnn_is_too_new_for_the_driver() -> Result<()> {
    is_staged_with(12090, 76, "install conda-forge's cudnn with cuda-version=12")
}

pub(super) fn it_is_staged_if_cudnn_is_too_new_for_the_device() -> Result<()> {
    is_staged_with(13090, 71, "install conda-forge's cudnn=9.10")
}

/// `Descriptors::new` compares the real cuDNN's shape of the output with ours.
pub(super) fn cudnn_agrees_about_shapes() -> Result<()> {
    let (mut rng, mut checked) = (Rng::seed_from_u64(5), 0);
    let mut forms =
        Vec::from_iter(FORMS.iter().chain(LARGE).map(|(c, d)| (c.to_string(), d.to_vec())));
    for index in 0..600 {
        let (rank, groups) = (1 + index % 2, rng.random_range(1..4));
        let mut sizes = |from, to| Vec::from_iter((0..rank).map(|_| rng.random_range(from..to)));
        let data = [vec![2, 2 * groups], sizes(1, 12)].concat();
        let mut attr = |key, from, to| format!("{key}={:?}", sizes(from, to)).replace(' ', "");
        let window = [attr("kernel", 1, 5), attr("stride", 1, 4), attr("dilate", 1, 3)].join(" ");
        let kind = match index % 3 {
            0 => format!("Convolution {}", attr("pad", 0, 5)),
            1 => format!("Deconvolution {} {}", attr("pad", 0, 3), attr("adj", 0, 2)),
            _ => format!("Deconvolution {}", attr("target_shape", 1, 9)),
        };
        forms.push((format!("{kind} {window} num_group={groups} num_filter={}", 3 * groups), data));
    }
    for (call, data) in forms.iter().filter(|(_, data)| data[0] > 0) {
        let Some(geometry) = prepared(call, data).ok().and_then(|(op, _)| geometry(&op, data))
        else {
            continue;
        };
        for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_float()) {
            let mut problem = problem(&geometry, dtype);
            Descriptors::new(&problem).map_err(|error| error.at(call))?;
            problem.shapes[2][3] += 1;
            assert_fails(Descriptors::new(&problem), "cuDNN gives");
        }
        checked += 1;
    }
    assert!(checked > 400, "only {checked} of the calls were valid");
    Ok(())
}
