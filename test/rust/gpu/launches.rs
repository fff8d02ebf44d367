//! Kernels that users write: compiling them, launching them, and their failures.

use super::{GPU, array, assert_fails, read, run, vector};
use crate::base::{DType, Device, Error, Result};
use crate::cuda::{Grid, nvrtc};
use crate::kernels::cuda::{CudaKernel, Number, Number::Float, Number::Int};
use crate::ndarray::NDArray;
use crate::operator::Context;

pub(super) const SOURCE: &str = r#"
    extern "C" __global__ void axpy(const float* x, float* y, float a, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }
    typedef unsigned char byte;
    __global__ void pack(double* y, byte a, double b, short c, bool d, long long e, float f, size_t g) {
        y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e, y[5] = f, y[6] = g;
    }
    template <class T> __global__ void reverse(T* __restrict__ y /* , int unused */) {
        extern __shared__ char bytes[];
        T* held = (T*)bytes;
        held[threadIdx.y] = y[threadIdx.y];
        __syncthreads();
        y[threadIdx.y] = held[blockDim.y - 1 - threadIdx.y];
    }
    struct Pair { int first, second; };
    __global__ void unusual(const void*, float4*, volatile unsigned*, Pair*, Pair) {}
    struct Particle { float x; int id; };
    struct Bytes { char low, high; };
    __global__ void lookalikes(Particle*, Particle, Bytes*, Bytes, char2*, char2, float2) {}
    struct __align__(2) __half { unsigned short bits; };
    struct __align__(4) __half2 { __half x, y; };
    __global__ void vectors(__half*, __half, const __half2*, double4*, ulonglong2*, int3*) {}
    __global__ void stray(float* y, long long at) { y[at] = 1; }
    __global__ void nothing() {}
"#;

pub(super) fn line(blocks: u32, threads: u32) -> Grid {
    Grid { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
}

pub(super) fn launch(
    name: &str,
    [inputs, outputs]: [&[&NDArray]; 2],
    scalars: &[Number],
    grid: Grid,
) -> Result<()> {
    let [inputs, outputs] =
        [inputs, outputs].map(|list| list.iter().copied().cloned().collect::<Vec<_>>());
    Context::default().queue_launch(
        CudaKernel::new(SOURCE, name)?,
        &inputs,
        &outputs,
        scalars,
        grid,
    )
}

pub(super) fn axpy(a: f64, x: &NDArray, y: &NDArray) -> Result<()> {
    let count = x.shape().count() as u32;
    launch("axpy", [&[x], &[y]], &[Float(a), Int(count.into())], line(count.div_ceil(32), 32))
}

pub(super) fn signatures_come_from_the_compiler() -> Result<()> {
    for (name, wanted) in [
        ("axpy", "const float*, float*, float, int"),
        (
            "pack",
            "double*, unsigned char, double, short, bool, long long, float, unsigned long long",
        ),
        ("reverse<signed char>", "signed char*"),
        ("unusual", "const void*, float*, unsigned int*, struct*, struct"),
        ("lookalikes", "struct*, struct, struct*, struct, signed char*, struct, struct"),
        ("vectors", "__half*, __half, const __half*, double*, unsigned long long*, int*"),
        ("nothing", ""),
    ] {
        let kernel = CudaKernel::new(SOURCE, name)?;
        let given: Vec<String> = kernel.0.parameters.iter().map(ToString::to_string).collect();
        assert_eq!(given.join(", "), wanted);
        assert!(std::ptr::eq(kernel.0, CudaKernel::new(SOURCE, name)?.0));
    }
    let macros = "#define T float\n#define P 3\n__global__ void put(T* y) { y[0] = P; }";
    assert_eq!(CudaKernel::new(macros, "put")?.0.parameters[0].to_string(), "float*");
    assert_eq!(nvrtc::compile(SOURCE, &["axpy"], &[], 90)?.symbols, [c"axpy".to_owned()]);
    Ok(())
}

pub(super) fn bad_source_gives_the_log() -> Result<()> {
    let source = "\n__global__ void broken(float* y) { y[0] = missing; }";
    assert_fails(
        CudaKernel::new(source, "broken"),
        "(2): error: identifier \"missing\" is undefined",
    );
    let log = CudaKernel::new(source, "broken").err().map(|error| error.to_string());
    assert!(log.as_ref().is_some_and(|log| !log.contains("warning")), "{log:?}");
    assert_fails(CudaKernel::new(SOURCE, "absent"), "\"absent\" is undefined");
    assert_fails(CudaKernel::new("\0", "nul"), "NUL");
    Ok(())
}

pub(super) fn kernels_run_in_order() -> Result<()> {
    let cx = &Context::default();
    let (x, y) = (vector(&[1.0; 100])?, vector(&[0.0; 100])?);
    for _ in 0..3 {
        axpy(2.0, &x, &y)?;
        crate::builtins::add_into(cx, &x, &x, &y)?;
    }
    assert_eq!((read(&x)?, read(&y)?), (vec![41.0; 100], vec![30.0; 100]));
    axpy(1.0, &vector(&[])?, &vector(&[])?)?;

    // A strided view goes through a copy, and an input that overlaps an output has its old values.
    let z = vector(&[1.0, 2.0, 3.0, 4.0])?;
    axpy(10.0, &z.view(z.layout().slice(0, 0, 2, 1)?), &z.view(z.layout().slice(0, 1, 2, 2)?))?;
    assert_eq!(read(&z)?, [1.0, 12.0, 3.0, 24.0]);
    let grid = Grid { blocks: [1; 3], threads: [1, 4, 1], shared_bytes: 50_000 };
    launch("reverse<float>", [&[], &[&z]], &[], grid)?;
    assert_eq!(read(&z)?, [24.0, 3.0, 12.0, 1.0]);

    let packed = array(&[0.0; 7], [7], DType::F64, GPU)?;
    let scalars = [Int(255), Float(0.1), Int(-3), Int(1), Int(-1 << 40), Int(7), Int(1 << 63)];
    launch("pack", [&[], &[&packed]], &scalars, line(1, 1))?;
    assert_eq!(read(&packed)?, [255.0, 0.1, -3.0, 1.0, -(2f64.powi(40)), 7.0, 2f64.powi(63)]);
    cx.synchronize()
}

pub(super) fn arguments_are_checked() -> Result<()> {
    let (x, doubles) = (&vector(&[1.0; 8])?, &array(&[1.0], [1], DType::F64, GPU)?);
    let host = &array(&[1.0], [1], DType::F32, Device::Cpu)?;
    let good = [Float(1.0), Int(1)];
    type Case<'a> = ([&'a [&'a NDArray]; 2], &'a [Number], &'a str);
    let cases: [Case; 9] = [
        (
            [&[x], &[x]],
            &good[..1],
            "has 4 parameters (const float*, float*, float, int), but got 3",
        ),
        (
            [&[doubles], &[x]],
            &good,
            "parameter 1 is const float*, but input 1 is an array of Float64",
        ),
        ([&[], &[x, x]], &good, "parameter 1 is const float*, but output 1 must be writable"),
        ([&[x], &[x, x]], &good[1..], "parameter 3 is float, but output 2 is an array of Float32"),
        ([&[x], &[]], &[Int(0); 3], "parameter 2 is float*, but scalar 1 is a number"),
        ([&[x], &[x]], &[Float(1.0); 2], "parameter 4 is int, but scalar 2 is the floating-point"),
        ([&[x], &[x]], &[Int(1 << 31); 2], "scalar 2 is 2147483648, which it cannot hold"),
        ([&[host], &[x]], &good, "got arrays on cpu() and on gpu(0)"),
        ([&[host], &[host]], &good, "axpy: runs on a GPU"),
    ];
    for (arrays, scalars, message) in cases {
        assert_fails(launch("axpy", arrays, scalars, line(1, 1)), message);
    }
    let shifted = &x.view(x.layout().slice(0, 1, 4, 1)?);
    assert_fails(
        launch("reverse<float4>", [&[], &[shifted]], &[], line(1, 1)),
        "aligned to 16 bytes",
    );
    assert_fails(launch("nothing", [&[], &[]], &[], line(1, 1)), "needs at least one array");
    let kernel = CudaKernel::new(SOURCE, "axpy")?;
    let recorded = Context::default().pullback(std::slice::from_ref(x), |cx, xs| {
        let y = vector(&[0.0])?;
        cx.queue_launch(kernel, xs, std::slice::from_ref(&y), &good, line(1, 1)).map(|()| y)
    });
    assert_fails(recorded, "a kernel has no gradient");
    assert_eq!(read(x)?, [1.0; 8]);
    Ok(())
}

pub(super) fn a_refused_launch_fails_its_outputs() -> Result<()> {
    let (cx, x, y) = (&Context::default(), vector(&[1.0])?, vector(&[2.0])?);
    launch("axpy", [&[&x], &[&y]], &[Float(1.0), Int(1)], line(1, 4096))?;
    for result in [read(&y).map(drop), cx.wait(&y), cx.wait(&run(cx, "negative", &[&y])?)] {
        assert_fails(
            result,
            "axpy failed in forward: launching grid (1, 1, 1), block (4096, 1, 1)",
        );
    }
    // The device and the input are unharmed, and overwriting the output makes it good.
    cx.fill(&y, 5.0)?;
    axpy(1.0, &x, &y)?;
    assert_eq!(read(&y)?, [6.0]);
    cx.synchronize()
}

/// Launches a kernel that faults between two that do not, and gives its output.
pub(super) fn fault(device: Device) -> Result<NDArray> {
    let [x, y, z] = [(); 3].map(|()| array(&[1.0], [1], DType::F32, device));
    let (x, y, z) = (x?, y?, z?);
    Context::default().synchronize()?;
    axpy(1.0, &x, &z)?;
    launch("stray", [&[], &[&y]], &[Int(1 << 44)], line(1, 1))?;
    axpy(1.0, &x, &z)?;
    Ok(y)
}

#[track_caller]
pub(super) fn assert_is_the_fault<T>(result: Result<T>) {
    let Err(Error::Operator(failure)) = result else { panic!("it gave {:?}", result.err()) };
    assert_eq!(failure.op, "stray");
    assert_fails::<()>(
        Err(failure.cause.clone()),
        "ILLEGAL_ADDRESS); the arrays on every GPU are lost",
    );
}

pub(super) fn a_fault_fails_every_read() -> Result<()> {
    let (cx, earlier) = (&Context::default(), vector(&[1.0])?);
    let y = fault(GPU)?;
    assert_is_the_fault(cx.wait(&y));
    assert_is_the_fault(read(&y));
    assert_is_the_fault(read(&earlier));
    assert_is_the_fault(read(&run(cx, "negative", &[&vector(&[1.0; 5000])?])?));
    assert_eq!(read(&run(cx, "negative", &[&cx.array(&[1.0f32], [1])?])?)?, [-1.0]);
    cx.synchronize()
}

pub(super) fn synchronize_reports_a_fault_once() -> Result<()> {
    drop(fault(GPU)?);
    assert_is_the_fault(Context::default().synchronize());
    Context::default().synchronize()
}
