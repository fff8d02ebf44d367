//! Kernels for a GPU's memory. They enqueue work and return without waiting for it.
//!
//! Their CUDA C++ is compiled on first use, for the very types and ranks of the call.

pub(crate) mod convolution;
mod copy;
mod function;
mod fused;
pub(crate) mod gather;
mod lanes;
pub(crate) mod leaky;
pub(crate) mod loss;
mod map;
mod matmul;
pub(crate) mod normalize;
mod philox;
pub(crate) mod pooling;
mod queue;
pub(crate) mod random;
mod reduce;
pub(crate) mod regions;
pub(crate) mod resample;
pub(crate) mod scan;
mod signature;
mod softmax;
mod sort;
mod temporary;
mod update;
mod user;

pub(crate) use copy::{copy, fill};
pub(crate) use fused::evaluate;
pub(crate) use matmul::matmul;
pub(crate) use philox::philox_states;
pub(crate) use queue::{Check, Queue};
pub(crate) use reduce::{find_extreme, product_backward, reduce, root_of_squares};
pub(crate) use signature::{Number, Parameter};
pub(crate) use softmax::softmax;
pub(crate) use sort::order;
pub(crate) use temporary::Temporary;
pub(crate) use update::update;
pub(crate) use user::CudaKernel;
