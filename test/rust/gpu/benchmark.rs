//! Launch overhead, elementwise bandwidth and matrix products, beside PyTorch where it is installed.

use std::process::Command;
use std::time::Instant;

use super::launches::{SOURCE, line};
use super::{GPU, parse, run};
use crate::base::Result;
use crate::builtins::Formula;
use crate::kernels::cuda::{CudaKernel, Number};
use crate::ndarray::NDArray;
use crate::operator::Context;

/// It prints `name=seconds` for each case that it has.
const PEER: &str = include_str!("../../../bench/gpu/pytorch.py");

/// The median over nine rounds of the seconds that one of `calls` takes, waiting at the round's end.
fn time(calls: u32, call: &dyn Fn() -> Result<()>) -> Result<f64> {
    let round = |_| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        Context::default().synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    round(0)?;
    let mut rounds = (0..9).map(round).collect::<Result<Vec<f64>>>()?;
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[4])
}

pub(super) fn benchmark() -> Result<()> {
    static FUSED: Formula = Formula::new("fused", |x, _| (x[0] * x[1] + 1.0).max(0.0));
    let cx = &Context { device: GPU, ..Context::default() };
    let random = |attrs: &str| run(cx, &format!("normal shape={attrs}"), &[]);
    let pair = |attrs: &str| Ok([random(attrs)?, random(attrs)?]);
    let apply = |calls, call: &str, inputs: &[NDArray]| {
        let op = parse(call)?;
        time(calls, &|| cx.call(&op, inputs).map(drop))
    };
    let (small, large): ([NDArray; 2], [NDArray; 2]) = (pair("16")?, pair("(16384,4096)")?);
    let (axpy, scalars) = (CudaKernel::new(SOURCE, "axpy")?, [Number::Float(1.0), Number::Int(16)]);
    let launch = || cx.queue_launch(axpy, &small[..1], &small[1..], &scalars, line(1, 32));
    let add = parse("elemwise_add")?;
    let round_trip = || cx.to_vec::<f32>(&cx.call(&add, &small)?[0]).map(drop);
    let array_bytes = 4.0 * 16384.0 * 4096.0;
    // A name, the seconds, and the work in a unit for rates.
    let cases = [
        ("add, 16 elements", apply(10_000, "elemwise_add", &small)?, None),
        ("own kernel, 16 elements", time(10_000, &launch)?, None),
        ("add and read, 16 elements", time(1000, &round_trip)?, None),
        (
            "add, 2^26 elements",
            apply(50, "elemwise_add", &large)?,
            Some((3.0 * array_bytes, "TB/s")),
        ),
        (
            "max(x * y + 1, 0), 2^26 elements",
            time(50, &|| FUSED.apply(cx, &large, &[]).map(drop))?,
            Some((3.0 * array_bytes, "TB/s")),
        ),
        ("sum, 2^26 elements", apply(50, "sum", &large[..1])?, Some((array_bytes, "TB/s"))),
        (
            "softmax, 16384 rows of 4096",
            apply(50, "softmax", &large[..1])?,
            Some((2.0 * array_bytes, "TB/s")),
        ),
        (
            "matmul, 4096 Float32",
            apply(10, "dot", &pair("(4096,4096)")?)?,
            Some((2.0 * 4096f64.powi(3), "TFLOP/s")),
        ),
        (
            "matmul, 4096 Float16",
            apply(50, "dot", &pair("(4096,4096) dtype=float16")?)?,
            Some((2.0 * 4096f64.powi(3), "TFLOP/s")),
        ),
    ];

    let python = std::env::var_os("GPU_PYTHON").unwrap_or("python3".into());
    let peer = Command::new(python).args(["-c", PEER]).output().map(|output| output.stdout);
    let peer = String::from_utf8(peer.unwrap_or_default()).unwrap();
    let answer =
        |name: &str| peer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let version = answer("version").unwrap_or("(not found)");
    eprintln!(
        "| {} | NativeOps | PyTorch {version} |\n|---|--:|--:|",
        crate::cuda::devices()[0].name
    );
    for (name, seconds, work) in cases {
        let show = |seconds: f64| match work {
            None => format!("{:.1} µs", seconds * 1e6),
            Some((work, unit)) => {
                format!("{:.0} µs, {:.2} {unit}", seconds * 1e6, work / seconds / 1e12)
            }
        };
        let theirs = answer(name).map(|seconds| show(seconds.parse().unwrap()));
        eprintln!("| {name} | {} | {} |", show(seconds), theirs.unwrap_or_default());
    }
    Ok(())
}
