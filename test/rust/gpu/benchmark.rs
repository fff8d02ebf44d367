//! Launch overhead, bandwidth, matrix products and training steps, beside PyTorch where it is installed.
//!
//! On the stand-in this is a rehearsal at tiny sizes, with PyTorch on the CPU. Its times mean nothing.

use std::process::Command;
use std::time::Instant;

use super::launches::{SOURCE, line};
use super::networks::Network;
use super::{GPU, parse, provided_by, read, run, stand_ins};
use crate::base::Result;
use crate::builtins::Formula;
use crate::kernels::cuda::{CudaKernel, Number};
use crate::ndarray::NDArray;
use crate::operator::{Context, take_warnings};

/// It takes the sizes as JSON, and prints `name=value` for each case and loss that it has.
const PEER: &str = include_str!("../../../bench/gpu/pytorch.py");

struct Sizes {
    device: &'static str,
    rounds: usize,
    most_calls: u32,
    /// The side of a square matrix, and a quarter of the rows of the large arrays.
    side: usize,
    resnet: [usize; 4],
    transformer: [usize; 4],
}

const FULL: Sizes = Sizes {
    device: "cuda",
    rounds: 9,
    most_calls: u32::MAX,
    side: 4096,
    resnet: [64, 224, 64, 1000],
    transformer: [32, 128, 768, 12],
};

const TINY: Sizes = Sizes {
    device: "cpu",
    rounds: 1,
    most_calls: 1,
    side: 8,
    resnet: [3, 36, 2, 5],
    transformer: [2, 3, 8, 2],
};

/// What is shown of a case besides its time.
enum Measure {
    Time,
    /// How many times as fast as PyTorch it must be.
    Floor(f64),
    /// The work, and a unit for 10^12 of that in a second.
    Rate(f64, &'static str),
}

impl Sizes {
    /// The median over the rounds of the seconds that one of `calls` takes, waiting at a round's end.
    fn time(&self, calls: u32, call: &dyn Fn() -> Result<()>) -> Result<f64> {
        let calls = calls.min(self.most_calls);
        let round = |_| {
            let start = Instant::now();
            (0..calls).try_for_each(|_| call())?;
            Context::default().synchronize()?;
            Ok(start.elapsed().as_secs_f64() / f64::from(calls))
        };
        round(0)?;
        let mut rounds = (0..self.rounds).map(round).collect::<Result<Vec<f64>>>()?;
        rounds.sort_by(f64::total_cmp);
        Ok(rounds[self.rounds / 2])
    }

    /// What PyTorch prints. That is nothing if it is missing or finds no GPU.
    fn ask_peer(&self) -> String {
        let Sizes { device, rounds, most_calls, side, resnet, transformer } = self;
        let sizes = serde_json::json!([device, rounds, most_calls, side, resnet, transformer]);
        let python = match stand_ins() {
            Some(_) => provided_by("deps/setup.sh", Some("torch")).into(),
            None => std::env::var_os("GPU_PYTHON").unwrap_or("python3".into()),
        };
        let Ok(output) = Command::new(python).args(["-c", PEER, &sizes.to_string()]).output()
        else {
            return String::new();
        };
        let printed = String::from_utf8(output.stdout).unwrap();
        let never_began = printed.is_empty() && stand_ins().is_none();
        assert!(
            output.status.success() || never_began,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        printed
    }
}

type Case = (String, f64, Measure);

fn single_calls(sizes: &Sizes) -> Result<Vec<Case>> {
    use Measure::{Floor, Rate, Time};
    static FUSED: Formula = Formula::new("fused", |x, _| (x[0] * x[1] + 1.0).max(0.0));
    let (cx, side) = (&Context { device: GPU, ..Context::default() }, sizes.side);
    let random = |attrs: &str| run(cx, &format!("normal shape={attrs}"), &[]);
    let pair = |attrs: &str| Ok([random(attrs)?, random(attrs)?]);
    let apply = |calls, call: &str, inputs: &[NDArray]| {
        let op = parse(call)?;
        sizes.time(calls, &|| cx.call(&op, inputs).map(drop))
    };
    let (small, large): ([NDArray; 2], [NDArray; 2]) =
        (pair("16")?, pair(&format!("({},{side})", 4 * side))?);
    let (axpy, scalars) = (CudaKernel::new(SOURCE, "axpy")?, [Number::Float(1.0), Number::Int(16)]);
    let launch = || cx.queue_launch(axpy, &small[..1], &small[1..], &scalars, line(1, 32));
    let add = parse("elemwise_add")?;
    let round_trip = || cx.to_vec::<f32>(&cx.call(&add, &small)?[0]).map(drop);
    let fused = || FUSED.apply(cx, &large, &[]).map(drop);
    let product =
        |calls, dtype| apply(calls, "dot", &pair(&format!("({side},{side}) dtype={dtype}"))?);
    let traffic = |arrays: usize| Rate((arrays * 16 * side * side) as f64, "TB/s");
    let arithmetic = || Rate(2.0 * (side as f64).powi(3), "TFLOP/s");
    let cases = [
        ("launch of add, 16 elements", apply(10_000, "elemwise_add", &small)?, Floor(2.0)),
        ("launch of own kernel, 16 elements", sizes.time(10_000, &launch)?, Time),
        ("add and read, 16 elements", sizes.time(1000, &round_trip)?, Time),
        ("add, 2^26 elements", apply(50, "elemwise_add", &large)?, traffic(3)),
        ("max(x * y + 1, 0), 2^26 elements", sizes.time(50, &fused)?, traffic(3)),
        ("sum, 2^26 elements", apply(50, "sum", &large[..1])?, traffic(1)),
        ("softmax, 16384 rows of 4096", apply(50, "softmax", &large[..1])?, traffic(2)),
        ("matmul, 4096 Float32", product(10, "float32")?, arithmetic()),
        ("matmul, 4096 Float16", product(50, "float16")?, arithmetic()),
    ];
    Ok(cases.into_iter().map(|(name, seconds, measure)| (name.into(), seconds, measure)).collect())
}

pub(super) fn benchmark() -> Result<()> {
    let sizes = if stand_ins().is_some() { &TINY } else { &FULL };
    // PyTorch goes first, while the device's memory is free.
    let peer = sizes.ask_peer();
    let answer =
        |name: &str| peer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let number = |name: &str| answer(name).map(|text| text.parse::<f64>().unwrap());

    let (mut cases, mut losses) = (single_calls(sizes)?, Vec::new());
    for (name, network) in [
        ("ResNet-18 step, batch 64", Network::resnet(sizes.resnet)?),
        ("transformer layer step", Network::transformer(sizes.transformer)?),
    ] {
        cases.push((name.into(), sizes.time(10, &|| network.step())?, Measure::Floor(1.0)));
        for (step, loss) in network.losses.borrow().iter().enumerate().take(2) {
            losses.push((format!("{name}, loss {step}"), read(loss)?[0]));
        }
    }

    let (device, version) =
        (&crate::cuda::devices()[0].name, answer("version").unwrap_or("(not found)"));
    eprintln!(
        "| {device} | NativeOps | PyTorch {version} | Speed-up | Floor |\n|---|--:|--:|--:|---|"
    );
    for (name, seconds, measure) in cases {
        let show = |seconds: f64| match measure {
            Measure::Rate(work, unit) => {
                format!("{:.0} µs, {:.2} {unit}", seconds * 1e6, work / seconds / 1e12)
            }
            _ => format!("{:.1} µs", seconds * 1e6),
        };
        let (theirs, ratio) =
            (number(&name).map(show), number(&name).map(|theirs| theirs / seconds));
        let floor = match (&measure, ratio) {
            (Measure::Floor(floor), Some(ratio)) if ratio < *floor => format!("{floor}×, missed"),
            (Measure::Floor(floor), Some(_)) => format!("{floor}×, met"),
            (Measure::Floor(floor), None) => format!("{floor}×, not checked"),
            _ => String::new(),
        };
        let (theirs, ratio) =
            (theirs.unwrap_or_default(), ratio.map_or(String::new(), |r| format!("{r:.2}×")));
        eprintln!("| {name} | {} | {theirs} | {ratio} | {floor} |", show(seconds));
    }

    // The times compare like with like only if both sides train the same networks on the device.
    assert_eq!(take_warnings(), [""; 0]);
    for (name, ours) in losses.into_iter().filter(|_| !peer.is_empty()) {
        let theirs = number(&name).unwrap();
        eprintln!("{name}: {ours:.5}, and {theirs:.5} in PyTorch");
        assert!((ours - theirs).abs() < 1e-3 * theirs);
    }
    Ok(())
}
