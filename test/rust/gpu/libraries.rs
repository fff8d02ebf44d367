//! Which of NVIDIA's libraries and headers are found, and what they are asked for.

use super::steering::steer;
use super::{GPU, array, read, run, vector};
use crate::base::{DType, Result};
use crate::kernels::cuda::CudaKernel;
use crate::operator::Context;

pub(super) fn headers_are_found() -> Result<()> {
    let source = "#include <cuda_fp16.h>
        #include <cuda/std/cstdint>
        __global__ void twice(__half* y, cuda::std::int32_t i) { y[i] = __hadd(y[i], y[i]); }";
    CudaKernel::new(source, "twice").map(drop)
}

/// Runs a kernel with this driver and device. Both would need PTX from NVRTC 13.
fn kernels_run_with(driver: i32, architecture: i32) -> Result<()> {
    steer("stand_in_pretend", driver, architecture);
    assert_eq!(read(&run(&Context::default(), "negative", &[&vector(&[2.0])?])?)?, [-2.0]);
    Ok(())
}

pub(super) fn nvrtc_suits_an_old_device() -> Result<()> {
    kernels_run_with(13090, 71)
}

pub(super) fn nvrtc_suits_an_old_driver() -> Result<()> {
    kernels_run_with(13000, 76)
}

pub(super) fn halves_are_summed_in_single_precision() -> Result<()> {
    // Each half of the sum is far beyond `Float16`.
    const LEN: usize = 1 << 14;
    let terms = Vec::from_iter((0..LEN).map(|i| if i <= LEN / 2 { 32.0 } else { -32.0 }));
    let row = array(&terms, [1, LEN], DType::F16, GPU)?;
    let column = array(&[1.0; LEN], [LEN, 1], DType::F16, GPU)?;
    assert_eq!(read(&run(&Context::default(), "dot", &[&row, &column])?)?, [64.0]);
    Ok(())
}
