//! Describing a convolution to cuDNN. It needs no GPU.

use std::ffi::c_int;
use std::ptr::null_mut;

use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnDataType_t::{CUDNN_DATA_DOUBLE, CUDNN_DATA_FLOAT, CUDNN_DATA_HALF};
use cudarc::cudnn::sys::cudnnMathType_t as Math;
use cudarc::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;

use super::Problem;
use super::api::{Raw, cudnn};
use crate::base::{DType, Error, Result};

/// A descriptor, and the function that destroys it.
pub(super) struct Descriptor(pub(super) Raw, unsafe extern "C" fn(Raw) -> c_int);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { (self.1)(self.0) };
    }
}

pub(crate) struct Descriptors {
    pub(super) input: Descriptor,
    pub(super) weight: Descriptor,
    pub(super) output: Descriptor,
    pub(super) convolution: Descriptor,
}

fn ints<const N: usize>(sizes: [usize; N]) -> Result<[c_int; N]> {
    match sizes.iter().find(|size| c_int::try_from(**size).is_err()) {
        Some(size) => Err(Error::argument(format!("{size} is too long for cuDNN"))),
        None => Ok(sizes.map(|size| size as c_int)),
    }
}

impl Descriptors {
    /// It fails unless cuDNN agrees with the problem about the shape of the output.
    pub(crate) fn new(problem: &Problem) -> Result<Descriptors> {
        let (cudnn, Problem { dtype, shapes, pad, stride, dilation, groups }) =
            (cudnn()?, *problem);
        // `Float16` is summed in `Float32`. For `Float32`, only this kind of math rules out TF32.
        let (stored, summed, math) = match dtype {
            DType::F16 => (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, Math::CUDNN_TENSOR_OP_MATH),
            DType::F32 => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, Math::CUDNN_FMA_MATH),
            DType::F64 => (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, Math::CUDNN_DEFAULT_MATH),
            _ => return Err(Error::argument(format!("cuDNN does not convolve {dtype}"))),
        };
        let new = |create: unsafe extern "C" fn(*mut Raw) -> c_int, destroy| {
            let mut raw = null_mut();
            // SAFETY: the pointer is to a local.
            cudnn.check("creating a cuDNN descriptor", unsafe { create(&mut raw) })?;
            Ok::<_, Error>(Descriptor(raw, destroy))
        };
        let tensor = || new(cudnn.cudnnCreateTensorDescriptor, cudnn.cudnnDestroyTensorDescriptor);
        let (input, output) = (tensor()?, tensor()?);
        let weight = new(cudnn.cudnnCreateFilterDescriptor, cudnn.cudnnDestroyFilterDescriptor)?;
        let convolution =
            new(cudnn.cudnnCreateConvolutionDescriptor, cudnn.cudnnDestroyConvolutionDescriptor)?;

        let ([py, px], [sy, sx], [dy, dx]) = (ints(pad)?, ints(stride)?, ints(dilation)?);
        let (raw, mut theirs) = (convolution.0, [0; 4]);
        macro_rules! call {
            ($name:ident($($argument:expr),*)) => {
                cudnn.check(stringify!($name), (cudnn.$name)($($argument),*))?
            };
        }
        // SAFETY: each descriptor is of the kind that its function takes, and `theirs` has room.
        #[rustfmt::skip]
        unsafe {
            for (tensor, shape) in [(&input, shapes[0]), (&output, shapes[2])] {
                let [n, c, h, w] = ints(shape)?;
                call!(cudnnSetTensor4dDescriptor(tensor.0, CUDNN_TENSOR_NCHW, stored, n, c, h, w));
            }
            let [k, c, h, w] = ints(shapes[1])?;
            call!(cudnnSetFilter4dDescriptor(weight.0, stored, CUDNN_TENSOR_NCHW, k, c, h, w));
            let mode = CUDNN_CROSS_CORRELATION;
            call!(cudnnSetConvolution2dDescriptor(raw, py, px, sy, sx, dy, dx, mode, summed));
            call!(cudnnSetConvolutionGroupCount(raw, ints([groups])?[0]));
            call!(cudnnSetConvolutionMathType(raw, math));
            call!(cudnnGetConvolutionNdForwardOutputDim(raw, input.0, weight.0, 4, theirs.as_mut_ptr()));
        };
        if theirs != ints(shapes[2])? {
            return Err(Error::runtime(format!("cuDNN gives {theirs:?} for {problem:?}")));
        }
        Ok(Descriptors { input, weight, output, convolution })
    }
}
