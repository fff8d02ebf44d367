//! Transfers, memory, threads, staging and extension libraries.

use std::process::Command;
use std::sync::Arc;

use super::{GPU, array, assert_fails, read, run, stand_ins, vector};
use crate::base::{DType, Device, Error, Result, Spec};
use crate::graph::Attrs;
use crate::operator::{Backward, Context, Forward, Names, Op, Operator, Signature, take_warnings};
use crate::{Library, memory_stats};

pub(super) fn a_missing_gpu_is_explained() -> Result<()> {
    assert!(crate::cuda::devices().is_empty());
    assert_fails(vector(&[1.0]), "gpu(0) is not available: the NVIDIA driver");
    assert_fails(memory_stats(GPU), "gpu(0) is not available");
    Context::default().synchronize()
}

pub(super) fn arrays_move_between_devices() -> Result<()> {
    let (cx, values) = (&Context::default(), [0.0, 1.0, 1.0, 1.0, 0.0, 0.0]);
    for dtype in DType::ALL {
        assert_eq!(read(&array(&values, [2, 3], dtype, GPU)?)?, values);
        assert_eq!(read(&array(&[], [0, 3], dtype, GPU)?)?.len(), 0);
    }
    // Both ends may be strided, and may differ in type.
    let host = array(&[1.0, 2.0, 3.0, 4.0], [2, 2], DType::I64, Device::Cpu)?;
    let target = cx.full(Spec::new(DType::F32, [2, 3]), GPU, 9.0)?;
    let part = target.view(target.layout().slice(1, 0, 2, 2)?);
    cx.assign(&part, &host.view(host.layout().permute(&[1, 0])?))?;
    assert_eq!(read(&target)?, [1.0, 9.0, 3.0, 2.0, 9.0, 4.0]);
    assert_eq!(read(&part)?, [1.0, 3.0, 2.0, 4.0]);
    assert_fails(cx.assign(&target, &host), "must have");

    let x = array(&[1.0, 2.0], [2], DType::F32, Device::Cpu)?;
    let square =
        |cx: &Context, x: &[_]| run(cx, "sum", &[&run(cx, "square", &[&cx.copy_to(&x[0], GPU)?])?]);
    let grad = cx.gradient(std::slice::from_ref(&x), square)?.remove(0).unwrap();
    assert_eq!((grad.device(), read(&grad)?), (Device::Cpu, vec![2.0, 4.0]));

    assert_fails(run(cx, "elemwise_add", &[&x, &vector(&[1.0, 2.0])?]), "on cpu() and on gpu(0)");
    assert_fails(cx.copy_to(&x, Device::Gpu(999)), "gpu(999) is not available");
    cx.synchronize()
}

pub(super) fn memory_is_pooled_and_counted() -> Result<()> {
    const MIB: usize = 1 << 20;
    let cx = &Context::default();
    let zeros = |bytes: usize| cx.full(Spec::new(DType::U8, [bytes]), GPU, 0.0);
    let counts = || memory_stats(GPU).map(|stats| [stats.live, stats.pooled, stats.peak]);
    let first = zeros(MIB)?;
    let address = first.buffer().address()?;
    assert_eq!(counts()?, [MIB, 0, MIB]);
    drop(first);
    assert_eq!(counts()?, [0, MIB, MIB]);
    assert_eq!(zeros(MIB)?.buffer().address()?, address);
    assert!(matches!(zeros(1 << 44), Err(Error::OutOfMemory(GPU, _))));
    assert_eq!(counts()?, [0, 0, MIB]);
    assert_eq!(read(&zeros(3)?)?, [0.0; 3]);
    cx.synchronize()
}

pub(super) fn threads_share_the_device() -> Result<()> {
    let (cx, total) = (&Context::default(), &vector(&[0.0; 100])?);
    let work = |thread: f64| -> Result<()> {
        for step in 0..20 {
            let x = run(cx, &format!("_plus_scalar scalar={step}"), &[&vector(&[thread; 100])?])?;
            crate::builtins::add_into(cx, total, total, &x)?;
            assert_eq!(read(&x)?, [thread + f64::from(step); 100]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [1.0, 2.0, 3.0, 4.0].map(|thread| scope.spawn(move || work(thread)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(read(total)?, [20.0 * 10.0 + 4.0 * 190.0; 100]);
    Ok(())
}

/// Multiplies by its state, which forward and backward each then raise by one.
struct Counting;

impl Operator for Counting {
    fn name(&self) -> &str {
        "counting"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::UNARY.auxiliary(Names::Fixed(&["count"]))
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, count) = (run.inputs[0].slice::<f32>()[0], &mut run.aux[0].slice_mut::<f32>()[0]);
        if x < 0.0 {
            return Err(Error::argument("it is negative"));
        }
        run.outputs[0].slice_mut()[0] = x * *count;
        *count += 1.0;
        Ok(())
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (dy, count) =
            (run.out_grad(0).slice::<f32>()[0], &mut run.aux[0].slice_mut::<f32>()[0]);
        run.in_grads[0].as_mut().unwrap().slice_mut()[0] = dy * *count;
        *count += 1.0;
        Ok(())
    }
}

pub(super) fn other_operators_are_staged() -> Result<()> {
    let (cx, op, count) = (&Context::default(), Arc::new(Counting) as Op, vector(&[2.0])?);
    let call =
        |cx: &Context, x: &[_]| cx.call_one(&op, &[x, std::slice::from_ref(&count)].concat());
    let (y, pullback) = cx.pullback(&[vector(&[5.0])?], call)?;
    assert_eq!((y.device(), read(&y)?, read(&count)?), (GPU, vec![10.0], vec![3.0]));
    // Backward sees the state as it is now, and its own change stays.
    cx.fill(&count, 7.0)?;
    let grad = pullback.back(cx, None)?.remove(0).unwrap();
    assert_eq!((grad.device(), read(&grad)?, read(&count)?), (GPU, vec![7.0], vec![8.0]));
    assert_fails(
        cx.wait(&call(cx, &[vector(&[-1.0])?])?),
        "counting failed in forward: it is negative",
    );
    let warnings = take_warnings();
    assert!(
        warnings.len() == 1 && warnings[0].starts_with("counting has no GPU kernel"),
        "{warnings:?}"
    );
    Ok(())
}

pub(super) fn library_operators_get_the_stream() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (source, path) = (folder.path().join("library.cu"), folder.path().join("library.so"));
    std::fs::write(&source, include_str!("../../../test/cuda/library.cu")).unwrap();
    let built = match stand_ins() {
        Some(stand_ins) => Command::new("c++")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&path)
            .args([
                "-Wl,--no-as-needed".as_ref(),
                stand_ins.join("libcuda.so").as_os_str(),
                "-xc++".as_ref(),
            ])
            .arg(&source)
            .status(),
        None => Command::new("nvcc")
            .args(["-shared", "-arch=native", "-Xcompiler=-fPIC", "-o"])
            .args([&path, &source])
            .status(),
    };
    if stand_ins().is_none() && built.is_err() {
        eprintln!("skipped: there is no nvcc to build the library with");
        return Ok(());
    }
    assert!(built.unwrap().success());
    // SAFETY: it is the project's own library.
    let op = unsafe { Library::load(&path, 10901) }?.operator("rotate", &Attrs::new())?;
    let cx = &Context::default();
    cx.seed(0);
    let once = cx.call(&op, &[run(cx, "negative", &[&vector(&[1.0, 2.0, 3.0, 4.0])?])?])?;
    let twice = cx.call(&op, &once[..1])?;
    assert_eq!(read(&run(cx, "negative", &[&twice[0]])?)?, [3.0, 4.0, 1.0, 2.0]);
    // Philox4x32-10's published answer for a key and a counter of zero.
    let answer = [0x6627_e8d5u32, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8].map(u32::cast_signed);
    assert_eq!(cx.to_vec::<i32>(&twice[1])?, [[0; 4], answer, [0; 4], [0; 4]].concat());
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}

pub(super) fn a_graphs_constants_follow_its_data() -> Result<()> {
    use crate::graph::tests::{add, constant, variable};
    use crate::graph::{Host, Run};
    let graph = add(&variable("x"), &constant("c", &[1.0, 2.0]));
    let data = vec![Some(vector(&[10.0, 20.0])?)];
    let sum = Run::new(&Context::default(), &graph, data, Host::default())?.queue()?.remove(0);
    assert_eq!((sum.device(), read(&sum)?), (GPU, vec![11.0, 22.0]));
    Ok(())
}

pub(super) fn a_staged_operator_sets_the_size_of_its_result() -> Result<()> {
    let op: Op = Arc::new(crate::builtins::nonzero::NonZero { name: "nonzero" });
    for (values, expected) in [([0.0, 2.0, 3.0], &[1.0, 2.0][..]), ([0.0; 3], &[])] {
        let y = Context::default().call_one(&op, &[vector(&values)?])?;
        assert_eq!((y.device(), &read(&y)?[..]), (GPU, expected));
    }
    Context::default().synchronize()
}
