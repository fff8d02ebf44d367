//! Devices, and kernels that users write.

use std::sync::Arc;

use jlrs::memory::gc::gc_safe;
use smallvec::SmallVec;

use super::export;
use crate::base::{Error, Result};
use crate::cuda::{self, Gpu, Grid, nvrtc};
use crate::kernels::cuda::{CudaKernel, Number};
use crate::kernels::expr::Scalar;
use crate::operator::{Arrays, take_warnings};

/// A launch's lengths along x, y and z, of which the last may be left out.
fn extent(name: &str, lengths: &[i64]) -> Result<[u32; 3]> {
    let mut extent = [1; 3];
    let fits = |(slot, &n): (&mut u32, &i64)| u32::try_from(n).map(|n| *slot = n).is_ok();
    if (1..=3).contains(&lengths.len()) && extent.iter_mut().zip(lengths).all(fits) {
        return Ok(extent);
    }
    Err(Error::argument(format!("{name} must be one to three lengths, not {lengths:?}")))
}

export! {
    fn nativeops_cuda_functional() -> bool {
        Ok(!cuda::devices().is_empty() && nvrtc::require().is_ok())
    }

    fn nativeops_has_nvrtc() -> bool {
        Ok(nvrtc::require().is_ok())
    }

    fn nativeops_has_used_gpu() -> bool {
        Ok(Gpu::started().next().is_some())
    }

    fn nativeops_take_warnings() -> Vec<String> {
        Ok(take_warnings())
    }

    fn nativeops_cuda_kernel(source: String, name: String) -> Arc<CudaKernel> {
        // SAFETY: compiling has no access to Julia.
        unsafe { gc_safe(|| CudaKernel::new(&source, &name)) }.map(Arc::new)
    }

    /// Each scalar comes with whether its bits are those of a `UInt64`.
    fn nativeops_launch(
        cx,
        kernel: Arc<CudaKernel>,
        inputs: Arrays,
        outputs: Arrays,
        scalars: SmallVec<[(Scalar, bool); 4]>,
        blocks: SmallVec<[i64; 3]>,
        threads: SmallVec<[i64; 3]>,
        shared_bytes: i64,
    ) {
        let grid = || {
            let shared_bytes = u32::try_from(shared_bytes)
                .map_err(|_| Error::argument(format!("shared_memory cannot be {shared_bytes} bytes")))?;
            Ok(Grid { blocks: extent("grid", &blocks)?, threads: extent("block", &threads)?, shared_bytes })
        };
        let grid = grid().map_err(|error: Error| error.at(&kernel.0.name))?;
        let number = |scalar: &(Scalar, bool)| match *scalar {
            (Scalar::Int(bits), true) => Number::Int(bits.cast_unsigned().into()),
            (Scalar::Int(value), false) => Number::Int(value.into()),
            (Scalar::Float(value), _) => Number::Float(value),
        };
        let scalars: SmallVec<[Number; 4]> = scalars.iter().map(number).collect();
        cx.queue_launch(*kernel, &inputs, &outputs, &scalars, grid)
    }
}
