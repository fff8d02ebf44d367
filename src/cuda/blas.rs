//! Matrix products by cuBLAS.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::cublas::sys::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t,
    cublasMath_t as Math, cublasOperation_t as Operation, cudaDataType as Type,
};
use cudarc::driver::sys::CUstream;

use super::Stream;
use super::library::{self, MakeRoom, factors, functions};
use crate::base::{DType, Error, Result};

functions!(Cublas {
    cublasCreate_v2(*mut cublasHandle_t);
    cublasSetStream_v2(cublasHandle_t, CUstream);
    cublasSetMathMode(cublasHandle_t, Math);
    cublasGemmStridedBatchedEx(
        cublasHandle_t, Operation, Operation, c_int, c_int, c_int, *const c_void,
        *const u8, Type, c_int, i64, *const u8, Type, c_int, i64, *const c_void,
        *const u8, Type, c_int, i64, c_int, Compute, Algorithm
    );
});

static CUBLAS: LazyLock<Result<Cublas>> = LazyLock::new(|| {
    let names = library::versions("cublas");
    let found = library::installed(&names).next();
    Cublas::load(found.ok_or_else(|| library::missing(&names, "libcublas"))?)
});

const ALLOC_FAILED: c_int = 3;

/// Opens cuBLAS if it is installed.
pub(super) fn preload() {
    LazyLock::force(&CUBLAS);
}

/// A cuBLAS context that enqueues on one device's stream.
pub(super) struct Handle(cublasHandle_t);

/// A batch of column-major matrices on the device.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub(crate) first: *const u8,
    /// Whether the product takes their transposes.
    pub(crate) transposed: bool,
    /// The elements from one column to the next.
    pub(crate) leading: usize,
    /// The elements from one matrix to the next.
    pub(crate) step: usize,
}

impl Stream {
    fn check_blas(&self, call: &str, status: c_int) -> Result<()> {
        let ordinal = self.gpu().ordinal;
        let why = match status {
            0 => return Ok(()),
            ALLOC_FAILED => "it is out of memory".to_owned(),
            _ => format!("status {status}"),
        };
        Err(self.blame(Error::runtime(format!("{call} failed on gpu({ordinal}): {why}"))))
    }

    fn start_blas(&self, cublas: &Cublas, make_room: MakeRoom) -> Result<Handle> {
        let mut handle = null_mut();
        // SAFETY: the context is current, the pointer is to a local, and the stream is never destroyed.
        unsafe {
            // It also says that it is "not initialized" when it lacks memory.
            let create = || (cublas.cublasCreate_v2)(&mut handle);
            self.check_blas("cublasCreate", self.with_room(make_room, |s| s != 0, create)?)?;
            self.check_blas("cublasSetStream", (cublas.cublasSetStream_v2)(handle, self.raw()))?;
            // By default, the parts of a long sum may be added up in the type of the result.
            let math = Math::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            self.check_blas("cublasSetMathMode", (cublas.cublasSetMathMode)(handle, math))?;
        }
        Ok(Handle(handle))
    }

    /// Enqueues `c = a * b`, or `c += a * b`, for `batch` products of `m` by `k` and `k` by `n`.
    /// `Float16` is summed in `Float32`, and nothing is rounded to TF32.
    ///
    /// # Safety
    /// The matrices hold `dtype` on this device, and `c` is not transposed and overlaps neither.
    pub(crate) unsafe fn gemm(
        &self,
        dtype: DType,
        [batch, m, n, k]: [usize; 4],
        [a, b, c]: [Matrices; 3],
        accumulate: bool,
        make_room: MakeRoom,
    ) -> Result<()> {
        let cublas = CUBLAS.as_ref().map_err(Error::clone)?;
        let int = |n: usize| {
            c_int::try_from(n).map_err(|_| Error::argument(format!("{n} is too long for cuBLAS")))
        };
        let [zero, one] = factors(dtype);
        let (kind, compute) = match dtype {
            DType::F16 => (Type::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            DType::F32 => (Type::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F),
            DType::F64 => (Type::CUDA_R_64F, Compute::CUBLAS_COMPUTE_64F),
            _ => return Err(Error::argument(format!("cuBLAS does not multiply {dtype}"))),
        };
        let operation = |x: Matrices| match x.transposed {
            true => Operation::CUBLAS_OP_T,
            false => Operation::CUBLAS_OP_N,
        };
        let (batch, m, n, k) = (int(batch)?, int(m)?, int(n)?, int(k)?);
        let (lda, ldb, ldc) = (int(a.leading)?, int(b.leading)?, int(c.leading)?);
        let mut slot = self.gpu().blas.lock();
        let handle = match &*slot {
            Some(handle) => handle.0,
            None => slot.insert(self.start_blas(cublas, make_room)?).0,
        };
        // SAFETY: the context is current, the lock gives us the handle alone, the factors have the
        // type that `compute` asks for, and the rest is the caller's promise.
        #[rustfmt::skip]
        let multiply = || unsafe {
            (cublas.cublasGemmStridedBatchedEx)(
                handle, operation(a), operation(b), m, n, k, one,
                a.first, kind, lda, a.step as i64,
                b.first, kind, ldb, b.step as i64,
                if accumulate { one } else { zero },
                c.first, kind, ldc, c.step as i64,
                batch, compute, Algorithm::CUBLAS_GEMM_DEFAULT,
            )
        };
        let status = self.with_room(make_room, |status| status == ALLOC_FAILED, multiply)?;
        self.check_blas("cublasGemmStridedBatchedEx", status)
    }
}
