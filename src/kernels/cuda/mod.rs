//! Kernels for a GPU's memory. They enqueue work and return without waiting for it.
//!
//! Their CUDA C++ is compiled on first use, for the very types and ranks of the call.

pub(crate) mod convolution;
mod copy;
mod fused;
pub(crate) mod gather;
mod lanes;
mod map;
mod matmul;
mod philox;
mod queue;
pub(crate) mod random;
mod reduce;
mod signature;
mod softmax;
mod update;
mod user;

pub(crate) use copy::{copy, fill};
pub(crate) use fused::evaluate;
pub(crate) use matmul::matmul;
pub(crate) use philox::philox_states;
pub(crate) use queue::{Check, Queue};
pub(crate) use reduce::{find_extreme, product_backward, reduce};
pub(crate) use signature::{Number, Parameter};
pub(crate) use softmax::softmax;
pub(crate) use update::update;
pub(crate) use user::CudaKernel;
