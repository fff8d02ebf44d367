//! An asynchronous tensor engine whose operators can be written in Rust or Julia.
//!
//! Calls return at once and run on the engine's threads, with the results of running them one after
//! another. A failure belongs to the outputs of the call that failed, and every read reports it.

#![warn(missing_docs, unreachable_pub)]
// Much of the crate is reached only through the Julia functions. CI lints with them.
#![cfg_attr(not(feature = "julia"), allow(dead_code, unused_imports))]

// Each module uses only those above it. The blank lines keep rustfmt from sorting them.
mod base;

mod trace;

mod pool;

mod engine;

mod cuda;

mod storage;

mod kernels;

mod ndarray;

mod operator;

mod builtins;

mod lowering;

mod autograd;

mod graph;

mod formats;

mod mxnet;

mod onnx;

mod extension;

mod training;

#[cfg(any(feature = "julia", test))]
mod callback;

#[cfg(feature = "julia")]
mod julia;

#[cfg(test)]
#[path = "../test/rust/gpu/mod.rs"]
mod gpu_tests;

// What is public is promised. docs/interface.md lists these, and a test compares the two.
pub use autograd::Pullback;
pub use base::{Cause, DType, Device, Element, Error, Failure, Phase, Result, Shape, Spec};
pub use base::{Storage, Tensor, TensorMut};
pub use extension::Library;
pub use formats::ArrayList;
pub use graph::Attrs;
pub use half::f16;
pub use mxnet::operator;
pub use ndarray::NDArray;
pub use operator::{Arrays, Backward, Call, Context, Forward, Gradient, Names, Op, Operator};
pub use operator::{Saved, Signature, Slot, Specs, Traits};
pub use storage::{MemoryStats, memory_stats};
pub use trace::{OperatorTime, Trace};
