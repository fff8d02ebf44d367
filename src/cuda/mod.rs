//! The CUDA driver and its libraries, loaded at run time. It knows nothing of arrays or the engine.
//!
//! # The rules that it keeps
//!
//! - **Order.** Each device has one stream, and everything goes on it: kernels, copies, and taking
//!   and freeing memory. Work that was enqueued earlier, from whichever thread, runs earlier. So a
//!   block may be handed out again as soon as its last user has been *enqueued*.
//! - **The current context** belongs to a thread. A [`Stream`] pushes the device's primary context
//!   and pops it when dropped, so any thread can enqueue, and other users of CUDA are undisturbed.
//! - **Waiting** happens on the device's own thread ([`Gpu::defer`]), and on an event.
//! - **A fault is sticky.** Once a kernel has faulted, every call on every device fails for the rest
//!   of the process. The first failing call records the fault, and every later one reports it.

mod blame;
pub(crate) mod blas;
pub(crate) mod cudnn;
mod device;
mod driver;
mod fault;
mod library;
pub(crate) mod nvrtc;
mod stream;

pub(crate) use device::{Function, Gpu};
pub(crate) use driver::devices;
pub(crate) use stream::Grid;
pub(crate) use stream::Stream;
