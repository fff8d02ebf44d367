//! The layers' kernels against the CPU's, at the settings and sizes that the registry's samples miss.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::operators::{Input, compare, results};
use super::{GPU, array, difference, parse, read, run, stand_ins};
use crate::base::{DType, Device, Result, Shape};
use crate::builtins::gather::FindExtremes;
use crate::builtins::recurrence::Recurrence;
use crate::builtins::reduce::Reduce;
use crate::kernels::cpu::reduce::Fold;
use crate::operator::{Context, Op, take_warnings};

/// An operator with its attributes, and after a colon the shape of each input. The values are whole
/// numbers from -4 to 4, so that there are ties. With `+` they are from 0 to 2, and with `!` some are
/// not finite. `N` is a length that takes several blocks and passes.
const CASES: &str = "
    Pooling kernel=(3,3) stride=(2,2) pad=(1,1): 2x3x9x8!
    Pooling kernel=(2,5) stride=(3,4) pad=(3,1) pooling_convention=full: 2x1x4x11
    Pooling kernel=(2,5) stride=(3,4) pad=(3,1) pooling_convention=full pool_type=avg: 2x1x4x11
    Pooling kernel=(4,) pad=(2,) pool_type=avg count_include_pad=0: 1x2x300
    Pooling kernel=(3,3) stride=(2,2) pad=(1,1): 0x3x4x4
    Pooling global_pool=1: 3x9x3x5!
    Pooling global_pool=1: 1x2xNx1
    Pooling global_pool=1 pool_type=avg: 2x2x40x3
    Pooling_v1 kernel=(2,5) stride=(3,4) pad=(3,1) pooling_convention=full: 2x2x4x11
    Pooling_v1 kernel=(2,5) stride=(3,4) pad=(3,1) pool_type=avg: 2x1x4x11
    BatchNorm fix_gamma=0 output_mean_var=1: 3x5x4x7 5 5 5 5+
    BatchNorm fix_gamma=0: 1x1xN 1 1 1 1+
    BatchNorm fix_gamma=0: 1100x40 40 40 40 40+
    BatchNorm fix_gamma=0: 2x70x3! 70 70 70 70+
    BatchNorm fix_gamma=0: 0x3x2 3 3 3 3+
    BatchNorm fix_gamma=0: 2x0x2 0 0 0 0
    BatchNorm_v1 output_mean_var=1: 1x3 3 3 3 3+
    BatchNorm_v1 output_mean_var=1 use_global_stats=1: 4x3 3 3 3 3+
    LayerNorm output_mean_var=1: 7x3x70 70 70
    LayerNorm: 1100x33 33 33
    LayerNorm: 1xN N N
    LayerNorm axis=1: 3x5x40 5 5
    LayerNorm: 100x3! 3 3
    LayerNorm output_mean_var=1: 2x0 0 0
    LayerNorm: 0x3 3 3
    mean_of_sizes: 3x70x2
    largest_rows: 70x40! 70+
    smallest_rows: 70x40! 70+
    _nativeops_groupnorm groups=1: 1x1xN
    _nativeops_layernorm axis=(0,): 100x30!
    L2Normalization: 3x700
    L2Normalization: 9x20!
    LRN nsize=3: 2x9x5x4!
    L2Normalization mode=channel: 2x9x40
    LRN nsize=5 alpha=0.5: 2x9x5x4
    LRN nsize=99 alpha=0.5: 2x3x1x1
    LeakyReLU: 300!
    LeakyReLU act_type=selu: 300!
    LeakyReLU act_type=gelu: 1100
    LeakyReLU act_type=prelu: 9x5x30 5
    LeakyReLU act_type=prelu: 0x5x3 5
    Pad mode=constant constant_value=7 pad_width=(1,0,0,0,2,3): 2x3x50
    Pad mode=constant constant_value=7 pad_width=(1,1,2,0): 2x0
    Pad mode=edge pad_width=(2,3,0,0,4,1): 1x3x50
    Pad mode=reflect pad_width=(2,2,0,0,3,1): 3x2x50
    Pad mode=reflect pad_width=(0,0): 3
    UpSampling scale=3 sample_type=nearest num_args=2: 2x2x4x2 2x3x2x3
    UpSampling scale=3 sample_type=nearest num_args=2 multi_input_mode=sum: 2x2x4x2 2x2x2x3
    UpSampling scale=2 sample_type=nearest num_args=1: 0x2x4x2
    _contrib_ROIAlign pooled_size=(2,3) spatial_scale=2.3: 3x2x4x6 40x5+
    _contrib_ROIAlign pooled_size=(3,1) spatial_scale=3.1 aligned=1 sample_ratio=2: 3x2x5x4! 40x5+
    _contrib_ROIAlign pooled_size=(2,3) spatial_scale=2.3 aligned=1: 3x1x4x6 40x5+
    _contrib_ROIAlign pooled_size=(2,3) spatial_scale=1: 2x1x4x6 40x5+
    _contrib_ROIAlign pooled_size=(2,3) spatial_scale=1e9: 3x1x4x6 40x5+
    _contrib_ROIAlign pooled_size=(2,3) spatial_scale=1: 3x1x4x6 0x5
    cumsum: N
    cumsum axis=1: 2x70x3!
    cumsum axis=1: 2x0x3
    recurrence: 3x7x2 3x6x2
    recurrence: 3x1x2 3x0x2
    argsort: 3x700!
    sort is_ascend=0 axis=0: 17x20!
    argsort: 3x1
    argsort: 3x0
    take mode=clip: 700x3 900
    take mode=wrap axis=1: 2x3x2 0
    SoftmaxOutput: 90x3 90+
    SoftmaxOutput: 90x3 90
    SoftmaxOutput: 4x3 4x3
    SoftmaxOutput use_ignore=1 ignore_label=1 normalization=valid smooth_alpha=0.1: 90x3 90+
    SoftmaxOutput ignore_label=2 normalization=valid grad_scale=3: 90x2 90+
    SoftmaxOutput multi_output=1 normalization=batch out_grad=1: 2x3x9 2x9+
    SoftmaxOutput preserve_shape=1 normalization=valid: 0x2x3 0x2
    LinearRegressionOutput grad_scale=2: 90x3 90x3
    LogisticRegressionOutput: 90x3! 90x3
    MakeLoss normalization=valid valid_thresh=1: 90x3
    MakeLoss normalization=valid valid_thresh=9: 2x3
    MakeLoss normalization=batch grad_scale=2: 5x3";

fn draw(text: &str, rng: &mut Rng) -> Input {
    let long = if stand_ins().is_some() { 17_000 } else { 300_000 };
    let lengths = text.trim_end_matches(['+', '!']).split('x');
    let shape: Shape =
        lengths.map(|len| if len == "N" { long } else { len.parse().unwrap() }).collect();
    let range = if text.ends_with('+') { 0..3 } else { -4..5 };
    let mut values =
        Vec::from_iter((0..shape.count()).map(|_| rng.random_range(range.clone()).into()));
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    if text.ends_with('!') {
        values.iter_mut().skip(4).step_by(41).zip(special).for_each(|(x, value)| *x = value);
    }
    (values, shape)
}

pub(super) fn layers_match_the_cpu() -> Result<()> {
    let (mut rng, mut faults) = (Rng::seed_from_u64(4), Vec::new());
    for case in CASES.lines().skip(1) {
        let (call, shapes) = case.trim().split_once(": ").unwrap();
        let op = match call {
            "recurrence" => {
                Arc::new(Recurrence { name: "cumprod", axis: 1, backwards: false }) as Op
            }
            "mean_of_sizes" => Arc::new(Reduce::along(Fold::Norm1, true, &[1], true)),
            "largest_rows" => Arc::new(FindExtremes { largest: true, len: 4 }),
            "smallest_rows" => Arc::new(FindExtremes { largest: false, len: 4 }),
            _ => parse(call)?,
        };
        let inputs = Vec::from_iter(shapes.split(' ').map(|text| draw(text, &mut rng)));
        // The rounding of long sums of `Float32` depends on their order by more than the tolerance.
        let is_short = inputs.iter().all(|(values, _)| values.len() < 10_000);
        let others = match call {
            "cumsum" | "argsort" => &[DType::F32, DType::I64][..],
            _ if is_short => &[DType::F32],
            _ => &[],
        };
        for &dtype in [DType::F64].iter().chain(others) {
            faults.extend(
                compare(&op, &inputs, dtype).map(|fault| format!("{case} {dtype}: {fault}")),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}

pub(super) fn a_large_mean_does_not_drown_the_variance() -> Result<()> {
    let (cx, len) = (&Context { is_train: true, ..Context::default() }, 20_000);
    let signs = Vec::from_iter((0..len).map(|i| if i % 7 < 3 { 1.0 } else { -1.0 }));
    let mean = signs.iter().sum::<f64>() / len as f64;
    let x = Vec::from_iter(signs.iter().map(|sign| 1000.0 + sign));
    let x = array(&x, [1, 1, len], DType::F32, GPU)?;
    let full = |value, len| array(&vec![value; len], [len], DType::F32, GPU);
    let parameters = [full(1.0, 1)?, full(0.0, 1)?, full(0.0, 1)?, full(1.0, 1)?];
    for y in [
        run(cx, "BatchNorm eps=0", &Vec::from_iter([&x].into_iter().chain(&parameters)))?,
        run(cx, "LayerNorm eps=0", &[&x, &full(1.0, len)?, &full(0.0, len)?])?,
    ] {
        let wanted = signs.iter().map(|sign| (sign - mean) / (1.0 - mean * mean).sqrt());
        assert!(read(&y)?.iter().zip(wanted).all(|(y, wanted)| (y - wanted).abs() < 1e-3));
    }
    Ok(())
}

/// The squares of these are beyond `Float32`, so both devices are held to the CPU's `Float64`.
pub(super) fn huge_and_tiny_data_are_normalised() -> Result<()> {
    let (mut rng, mut faults) = (Rng::seed_from_u64(5), Vec::new());
    for (call, shapes) in [
        ("BatchNorm fix_gamma=0 eps=0 output_mean_var=1", "3x5x4x7 5 5 5 5+"),
        ("BatchNorm fix_gamma=0 eps=0", "1100x2 2 2 2 2+"),
        ("LayerNorm eps=0 output_mean_var=1", "3x70 70 70"),
        ("_nativeops_layernorm axis=(0,2) gamma=1 beta=1 eps=0", "3x4x70 4x1 70"),
        ("_nativeops_layernorm axis=(0,) eps=0", "40x3"),
        ("_nativeops_groupnorm groups=2 gamma=1 beta=1 eps=0", "2x4x600+ 4 4"),
        ("L2Normalization eps=0", "3x70"),
        ("LRN nsize=9 alpha=0.5 knorm=0 beta=0.5", "2x9x2x2"),
        ("LRN nsize=5 alpha=0.5", "2x9x2x2"),
    ] {
        for scale in [120, 60, -80, -110].map(|power| 2f64.powi(power)) {
            let mut inputs = Vec::from_iter(shapes.split(' ').map(|text| draw(text, &mut rng)));
            inputs[0].0.iter_mut().for_each(|x| *x *= scale);
            let values = |dtype, device| {
                results(&parse(call)?, &inputs, dtype, device)?
                    .iter()
                    .map(read)
                    .collect::<Result<Vec<_>>>()
            };
            let wanted = values(DType::F64, Device::Cpu)?;
            for device in [GPU, Device::Cpu] {
                for (index, (given, wanted)) in
                    values(DType::F32, device)?.iter().zip(&wanted).enumerate()
                {
                    let largest = wanted.iter().fold(0.0, |most, x| x.abs().max(most));
                    let allowed = 1e-5 * largest.max(f32::MIN_POSITIVE.into());
                    let agree = |a: f64, b: f64| (a - b).abs() <= allowed || a as f32 == b as f32;
                    let fault = given.iter().zip(wanted).find(|(a, b)| !agree(**a, **b));
                    faults.extend(fault.map(|pair| {
                        format!("{call} at {scale:e} on {device}: result {index} has {pair:?}")
                    }));
                }
            }
        }
        // Squares that are beyond `Float64` too must not give numbers.
        let mut inputs = Vec::from_iter(shapes.split(' ').map(|text| draw(text, &mut rng)));
        inputs[0].0.iter_mut().for_each(|x| *x = (*x + 0.5) * 1e200);
        for device in [GPU, Device::Cpu] {
            let y = read(&results(&parse(call)?, &inputs, DType::F64, device)?[0])?;
            assert!(y.iter().all(|y| y.is_nan()), "{call} on {device}");
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

pub(super) fn random_slopes_are_those_of_the_gradient() -> Result<()> {
    let (cx, call) = (&Context::default(), "LeakyReLU act_type=rrelu lower_bound=1 upper_bound=3");
    let x = array(&[-1.0; 2000], [2000], DType::F32, GPU)?;
    assert_eq!(read(&run(cx, call, &[&x])?)?, [-2.0; 2000]);
    let (y, pullback) = cx.pullback(&[x], |cx, x| run(cx, call, &[&x[0]]))?;
    let slopes = read(pullback.back(cx, None)?[0].as_ref().unwrap())?;
    assert!(read(&y)?.iter().zip(&slopes).all(|(y, slope)| -y == *slope));
    let below = |limit| slopes.iter().filter(|&&slope| slope < limit).count();
    assert!(below(1.0) == 0 && (430..570).contains(&below(1.5)) && below(3.01) == 2000);
    Ok(())
}

/// The operators that the passes make for the CPU have no kernels, and must stay out of it.
pub(super) fn a_plan_keeps_to_the_device() -> Result<()> {
    use crate::graph::tests::run_every_pattern;
    let ((given, plan), (wanted, tuned)) =
        (run_every_pattern(GPU)?, run_every_pattern(Device::Cpu)?);
    assert_eq!(difference(&given, &wanted), None);
    assert!(tuned.contains("attention"), "{tuned}");
    assert_eq!(plan, "convolution relu pooling view matmul gelu matmul softmax matmul broadcast");
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}
