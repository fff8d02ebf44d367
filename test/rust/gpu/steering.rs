//! What only the stand-in can show: it can be paused, it is small, and it has two devices.

use super::launches::{assert_is_the_fault, axpy, fault};
use super::{GPU, array, assert_fails, difference, open_stand_in, read, run, vector};
use crate::base::{DType, Device, Error, Result, Spec};
use crate::engine::{Blocking, Engine};
use crate::memory_stats;
use crate::ndarray::NDArray;
use crate::operator::Context;

/// Calls one of the functions that steer the stand-in. They ignore arguments that they lack.
pub(super) fn steer(function: &str, first: i32, second: i32) -> u64 {
    // A lookup in this one goes on to the driver, which it links.
    let driver = open_stand_in("libcudnn.so.9");
    // SAFETY: each takes at most these two integers.
    unsafe { driver.get::<extern "C" fn(i32, i32) -> u64>(function).unwrap()(first, second) }
}

pub(super) fn count(what: &str) -> u64 {
    steer(&format!("stand_in_{what}"), 0, 0)
}

fn pause(ordinal: i32, paused: bool) {
    steer("stand_in_pause", ordinal, paused.into());
}

pub(super) fn calls_return_before_the_device_runs() -> Result<()> {
    let (cx, engine) = (&Context::default(), Engine::global()?);
    let (x, mut y) = (vector(&[1.0; 5000])?, vector(&[0.0; 5000])?);
    cx.synchronize()?;
    let waits = count("waits");
    pause(0, true);
    for _ in 0..10 {
        axpy(1.0, &x, &y)?;
        y = run(cx, "abs", &[&y])?;
    }
    engine.barrier(&cx.scope).block()?;
    // Each kernel was compiled once, nothing has waited, and nothing has run.
    assert_eq!([count("modules"), count("waits"), count("backlog")], [2, waits, 30]);

    let (wait, (_, reading)) = (cx.start_wait(&y)?, cx.start_read(&y)?);
    let everything = cx.start_device_wait()?.unwrap();
    while count("waits") == waits {
        std::thread::yield_now();
    }
    // The device's thread is waiting, and the engine's are free.
    assert_eq!(read(&run(cx, "sum", &[&cx.array(&[1.0f32; 9000], [9000])?])?)?, [9000.0]);
    assert!(![wait.signal(), reading.signal(), everything.signal()].iter().any(|s| s.is_raised()));
    pause(0, false);
    wait.block()?.check()?;
    reading.block()?.check()?;
    everything.block()?;
    assert_eq!((count("backlog"), read(&y)?), (0, vec![10.0; 5000]));
    Ok(())
}

/// It is made of calls on constants, some of which are indices.
pub(super) fn a_recurrent_layer_waits_for_nothing() -> Result<()> {
    let cx = &Context::default();
    let layer = |inputs: &[NDArray]| {
        let (_, pullback) =
            cx.pullback(inputs, |cx, x| run(cx, "_nativeops_gru", &[&x[0], &x[1], &x[2]]))?;
        Ok::<_, Error>(pullback.back(cx, None)?.remove(2).unwrap())
    };
    let inputs = |device| {
        let values = [0.5, -1.0, 2.0];
        [[3, 1], [1, 3], [1, 3]].map(|shape| array(&values, shape, DType::F32, device).unwrap())
    };
    let on_gpu = inputs(GPU);
    cx.synchronize()?;
    pause(0, true);
    let grad = layer(&on_gpu)?;
    // Every call ends, though the device has run none of them.
    Engine::global()?.barrier(&cx.scope).block()?;
    pause(0, false);
    assert_eq!(difference(&grad, &layer(&inputs(Device::Cpu))?), None);
    Ok(())
}

pub(super) fn only_indices_that_can_fail_are_checked_and_only_once() -> Result<()> {
    let (cx, table) = (&Context::default(), [vector(&[1.0, 2.0, 3.0])?]);
    for (mode, index, checks, wanted) in [
        ("raise", 1.0, 1, Some([0.0, 1.0, 1.0])),
        ("raise", 3.0, 1, None),
        ("clip", 3.0, 0, Some([0.0, 0.0, 2.0])),
        ("wrap", 3.0, 0, Some([1.0, 0.0, 1.0])),
    ] {
        let (indices, before) = (vector(&[2.0, index])?, count("downloads"));
        let total = |cx: &Context, x: &[NDArray]| {
            run(cx, "sum", &[&run(cx, &format!("take mode={mode}"), &[&x[0], &indices])?])
        };
        let grad = cx.gradient(&table, total)?.remove(0).unwrap();
        let outcome = cx.wait(&grad);
        assert_eq!(count("downloads") - before, checks, "{mode} {index}");
        match wanted {
            Some(wanted) => assert_eq!(read(&grad)?, wanted),
            None => assert_fails(outcome, "index 3, counting from zero, is outside"),
        }
    }
    Ok(())
}

pub(super) fn a_constant_is_uploaded_once_and_holds_nothing_up() -> Result<()> {
    use crate::graph::tests::{add, constant, variable};
    use crate::graph::{Host, Run};
    let (cx, x) = (&Context::default(), vector(&[10.0, 20.0])?);
    let graph = add(&variable("x"), &constant("c", &[1.0, 2.0]));
    let sum =
        || Ok(Run::new(cx, &graph, vec![Some(x.clone())], Host::default())?.queue()?.remove(0));
    cx.synchronize()?;
    pause(0, true);
    let sums = [sum(), sum(), sum()].into_iter().collect::<Result<Vec<_>>>()?;
    drop(graph);
    Engine::global()?.barrier(&cx.scope).block()?;
    assert_eq!(count("backlog"), 1 + 3);
    pause(0, false);
    sums.iter().try_for_each(|sum| read(sum).map(|sum| assert_eq!(sum, [11.0, 22.0])))
}

pub(super) fn a_freed_block_outlives_its_kernels() -> Result<()> {
    let cx = &Context::default();
    let spec = || Spec::new(DType::F32, [64]);
    let total = cx.full(spec(), GPU, 0.0)?;
    pause(0, true);
    // The second array takes the first one's block, and then the pool gives that block back.
    for value in [1.0, 2.0] {
        axpy(1.0, &cx.full(spec(), GPU, value)?, &total)?;
    }
    assert!(cx.full(Spec::new(DType::U8, [1 << 30]), GPU, 0.0).is_err());
    assert_eq!(memory_stats(GPU).map(|stats| (stats.pooled, stats.peak))?, (0, 512));
    pause(0, false);
    assert_eq!(read(&total)?, [3.0; 64]);
    Ok(())
}

pub(super) fn running_out_of_memory_empties_the_pool() -> Result<()> {
    let cx = &Context::default();
    for device in [GPU, Device::Gpu(1)] {
        let zeros =
            |mebibytes: usize| cx.full(Spec::new(DType::U8, [mebibytes << 20]), device, 0.0);
        drop(zeros(112)?);
        assert_eq!(memory_stats(device)?.pooled, 112 << 20);
        let large = zeros(160)?;
        assert_eq!(memory_stats(device)?.pooled, 0);
        assert!(matches!(zeros(112), Err(Error::OutOfMemory(on, _)) if on == device));
        cx.wait(&large)?;
    }
    Ok(())
}

pub(super) fn devices_are_apart() -> Result<()> {
    let (cx, other) = (&Context::default(), Device::Gpu(1));
    let (x, y) = (vector(&[1.0, 2.0])?, array(&[10.0, 20.0], [2], DType::F32, other)?);
    assert_fails(axpy(1.0, &x, &y), "got arrays on gpu(0) and on gpu(1)");
    axpy(1.0, &cx.copy_to(&x, other)?, &y)?;
    axpy(1.0, &cx.copy_to(&y, GPU)?, &x)?;
    assert_eq!(read(&x)?, [12.0, 24.0]);
    Ok(())
}

pub(super) fn a_fault_ends_every_device() -> Result<()> {
    let (cx, x) = (&Context::default(), vector(&[1.0])?);
    let y = fault(Device::Gpu(1))?;
    while steer("stand_in_backlog", 1, 0) > 0 {
        std::thread::yield_now();
    }
    // The innocent device is the first to notice.
    assert_is_the_fault(read(&x));
    assert_is_the_fault(cx.wait(&y));
    cx.synchronize()
}

pub(super) fn a_fault_is_reported_once_for_all_devices() -> Result<()> {
    drop((vector(&[1.0])?, fault(Device::Gpu(1))?));
    assert_is_the_fault(Context::default().synchronize());
    Context::default().synchronize()
}

pub(super) fn a_library_that_lacks_memory_empties_the_pool() -> Result<()> {
    let cx = &Context::default();
    let zeros = |mebibytes: usize| cx.full(Spec::new(DType::U8, [mebibytes << 20]), GPU, 0.0);
    let x = array(&[3.0], [1, 1, 1], DType::F32, GPU)?;
    let _held = [zeros(128)?, zeros(64)?];
    for (call, idle) in
        [("batch_dot", [56, 4]), ("Convolution kernel=1 num_filter=1 no_bias=1", [48, 4])]
    {
        drop([zeros(idle[0])?, zeros(idle[1])?]);
        assert!(memory_stats(GPU)?.pooled >= 52 << 20);
        assert_eq!(read(&run(cx, call, &[&x, &x])?)?, [9.0]);
        assert!(memory_stats(GPU)?.pooled < 1 << 20);
    }
    Ok(())
}
