//! The channel to Julia, and the operator that posts to it.
//!
//! Engine threads never enter Julia. They post a message and ring a bell; Julia drains the
//! channel on its own thread, runs each callback and finishes its call.

mod channel;
#[cfg(feature = "julia")]
mod errand;
#[cfg(all(test, nativeops_loom))]
mod models;
#[cfg(feature = "julia")]
mod operator;
#[cfg(feature = "julia")]
mod request;
#[cfg(feature = "julia")]
mod root;

#[cfg(feature = "julia")]
pub(crate) use {
    errand::{adopt_errand, start_errand},
    operator::{CallOrder, CallbackOp, INBOX, Message, NoBackward},
    request::{Derivative, Request},
    root::{Root, Thrown},
};
