//! cuDNN's functions, and whether the installed one will do.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use cudarc::cudnn::sys::{
    cudnnConvolutionMode_t as Mode, cudnnDataType_t as Type, cudnnHandle_t as Handle,
    cudnnMathType_t as Math, cudnnTensorFormat_t as Format,
};
use cudarc::driver::sys::CUstream;

use crate::base::{Error, Result};
use crate::cuda::library::{self, functions};
use crate::cuda::{blas, driver};

/// Any kind of descriptor. With one type for them, the three passes have the same signatures.
pub(super) type Raw = *mut c_void;

/// What the heuristics say of one algorithm, for any pass. cudarc's structs hold enums instead, which
/// a newer cuDNN could fill with values that they lack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Verdict {
    pub(super) algorithm: c_int,
    pub(super) status: c_int,
    time: f32,
    memory: usize,
    pub(super) is_deterministic: c_int,
    math: c_int,
    reserved: [c_int; 3],
}

const _: () = {
    use std::mem::offset_of;

    use cudarc::cudnn::sys::cudnnConvolutionFwdAlgoPerfStruct as Theirs;
    assert!(size_of::<Verdict>() == size_of::<Theirs>());
    assert!(offset_of!(Verdict, status) == offset_of!(Theirs, status));
    assert!(offset_of!(Verdict, is_deterministic) == offset_of!(Theirs, determinism));
};

pub(super) const OUT_OF_DEVICE_MEMORY: c_int = 4004;

pub(super) fn is_unsupported(status: c_int) -> bool {
    (3000..4000).contains(&status)
}

functions!(pub(super) Cudnn {
    cudnnGetVersion() -> usize;
    cudnnGetCudartVersion() -> usize;
    cudnnGetErrorString(c_int) -> *const c_char;
    cudnnCreate(*mut Handle);
    cudnnSetStream(Handle, CUstream);

    cudnnCreateTensorDescriptor(*mut Raw);
    cudnnCreateFilterDescriptor(*mut Raw);
    cudnnCreateConvolutionDescriptor(*mut Raw);
    cudnnDestroyTensorDescriptor(Raw);
    cudnnDestroyFilterDescriptor(Raw);
    cudnnDestroyConvolutionDescriptor(Raw);
    cudnnSetTensor4dDescriptor(Raw, Format, Type, c_int, c_int, c_int, c_int);
    cudnnSetFilter4dDescriptor(Raw, Type, Format, c_int, c_int, c_int, c_int);
    cudnnSetConvolution2dDescriptor(Raw, c_int, c_int, c_int, c_int, c_int, c_int, Mode, Type);
    cudnnSetConvolutionGroupCount(Raw, c_int);
    cudnnSetConvolutionMathType(Raw, Math);
    cudnnGetConvolutionNdForwardOutputDim(Raw, Raw, Raw, c_int, *mut c_int);

    cudnnGetConvolutionForwardAlgorithm_v7(
        Handle, Raw, Raw, Raw, Raw, c_int, *mut c_int, *mut Verdict
    );
    cudnnGetConvolutionBackwardDataAlgorithm_v7(
        Handle, Raw, Raw, Raw, Raw, c_int, *mut c_int, *mut Verdict
    );
    cudnnGetConvolutionBackwardFilterAlgorithm_v7(
        Handle, Raw, Raw, Raw, Raw, c_int, *mut c_int, *mut Verdict
    );
    cudnnGetConvolutionForwardWorkspaceSize(Handle, Raw, Raw, Raw, Raw, c_int, *mut usize);
    cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Raw, Raw, Raw, Raw, c_int, *mut usize);
    cudnnGetConvolutionBackwardFilterWorkspaceSize(Handle, Raw, Raw, Raw, Raw, c_int, *mut usize);
    cudnnConvolutionForward(
        Handle, *const c_void, Raw, *const u8, Raw, *const u8, Raw, c_int, *mut u8, usize,
        *const c_void, Raw, *mut u8
    );
    cudnnConvolutionBackwardData(
        Handle, *const c_void, Raw, *const u8, Raw, *const u8, Raw, c_int, *mut u8, usize,
        *const c_void, Raw, *mut u8
    );
    cudnnConvolutionBackwardFilter(
        Handle, *const c_void, Raw, *const u8, Raw, *const u8, Raw, c_int, *mut u8, usize,
        *const c_void, Raw, *mut u8
    );
});

/// Only the first that is found is tried: its parts load each other by name, and stay loaded.
static CUDNN: LazyLock<Result<Cudnn>> = LazyLock::new(|| {
    let names = ["libcudnn.so.9".to_owned()];
    let found = library::installed(&names).next();
    let cudnn = Cudnn::load(found.ok_or_else(|| library::missing(&names, "cudnn"))?)?;
    // SAFETY: these take nothing.
    let (version, cuda) = unsafe { ((cudnn.cudnnGetVersion)(), (cudnn.cudnnGetCudartVersion)()) };
    let (name, cuda) = (format!("cuDNN 9.{}", version / 100 % 100), (cuda / 1000) as i32);
    if let Some(major) = driver::version().map(|driver| driver / 1000).filter(|m| *m < cuda) {
        return Err(Error::argument(format!(
            "{name} is for CUDA {cuda}, but the driver is for CUDA {major}; install conda-forge's \
             cudnn with cuda-version={major}"
        )));
    }
    if version >= 91100 && driver::has_old_device() {
        return Err(Error::argument(format!(
            "{name} needs compute capability 7.5; install conda-forge's cudnn=9.10, or hide older \
             devices with CUDA_VISIBLE_DEVICES"
        )));
    }
    // cuDNN opens a part of cuBLAS by its name alone, which finds one that is open already.
    blas::preload();
    Ok(cudnn)
});

pub(super) fn cudnn() -> Result<&'static Cudnn> {
    CUDNN.as_ref().map_err(Error::clone)
}

impl Cudnn {
    pub(super) fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any status.
        let why = unsafe { CStr::from_ptr((self.cudnnGetErrorString)(status)) };
        Err(Error::runtime(format!("{call} failed: {}", why.to_string_lossy())))
    }
}
