//! The functions that the Julia package calls.
//!
//! # Adding one
//!
//! ```text
//! export! {
//!     /// Queues the sum of `x` along `axes`.
//!     fn nativeops_sum(cx, x: NDArray, axes: Vec<usize>) -> NDArray {
//!         cx.invoke(&sum(axes), &[x], To::New).map(only)
//!     }
//! }
//! ```
//!
//! Julia calls it as `@queue sum(x, axes)::NDArray{T,N}`, or with `@native` if it queues nothing
//! (see `julia/ffi/native.jl`). A first parameter without a type is the calling task's `Context`, which
//! Julia passes by itself. The body returns a `Result`; errors and panics become exceptions.
//!
//! Parameters are any [`FromJulia`] type and results any [`ToJulia`] type. Both are checked, and
//! everything is copied. A `Shape` or `Spec` is reversed on the way. Any Rust value can travel as an
//! `Arc<T>`, which Julia holds in a `Handle`.
//!
//! No function here may wait for the engine. It returns a [`waits::Ticket`], and Julia awaits that.

mod algebra;
mod arguments;
mod arrays;
mod bridge;
mod broadcast;
mod checkpoints;
mod cuda;
mod expressions;
mod extensions;
mod files;
mod gradients;
mod graphs;
mod handle;
mod keeper;
mod memory;
mod onnx;
mod operators;
mod reply;
mod sparse;
mod symbols;
mod trace;
mod training;
mod views;
mod waits;
mod wording;

use std::panic::{AssertUnwindSafe, catch_unwind};

use jlrs::data::managed::value::ValueRet;

use crate::base::{Error, Result};
use arguments::{Arguments, FromJulia, Word};
use reply::{Answer, Reply, ToJulia};

/// Defines exported functions. See the module's documentation.
macro_rules! export {
    () => {};
    ($(#[$doc:meta])* fn $name:ident($($arg:ident: $t:ty),* $(,)?) $(-> $result:ty)? $body:block $($rest:tt)*) => {
        $crate::julia::export!(@one [$(#[$doc])*] $name [] [$($arg: $t),*] [$($result)?] $body);
        $crate::julia::export!($($rest)*);
    };
    ($(#[$doc:meta])* fn $name:ident($cx:ident $(, $arg:ident: $t:ty)* $(,)?) $(-> $result:ty)? $body:block $($rest:tt)*) => {
        $crate::julia::export!(@one [$(#[$doc])*] $name [$cx] [$($arg: $t),*] [$($result)?] $body);
        $crate::julia::export!($($rest)*);
    };
    (@one [$(#[$doc:meta])*] $name:ident [$($cx:ident)?] [$($arg:ident: $t:ty),*] [$($result:ty)?] $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            words: *const $crate::julia::Word,
            count: usize,
            answer: &mut $crate::julia::Answer,
        ) -> jlrs::data::managed::value::ValueRet {
            #[allow(unused_parens, clippy::too_many_arguments, clippy::type_complexity)]
            fn run($($cx: $crate::operator::Context,)? $($arg: $t),*) -> $crate::base::Result<($($result)?)> $body
            let call = |arguments: &mut $crate::julia::Arguments| {
                let _context = arguments.next()?;
                $(let $cx = _context.context()?;)?
                $(let $arg = <$t as $crate::julia::FromJulia>::from_julia(arguments)?;)*
                arguments.finish()?;
                Ok($crate::julia::ToJulia::to_julia(run($($cx,)? $($arg),*)?))
            };
            // SAFETY: `julia/ffi/native.jl` is the only caller, and it keeps the words' targets alive.
            unsafe { $crate::julia::boundary(words, count, answer, call) }
        }
    };
}
use export;

export! {
    /// Lets the tests see what becomes of a panic, which no input is known to cause.
    fn nativeops_panic(message: String) {
        panic!("{message}")
    }
}

/// Runs one exported function, and lets no panic out.
///
/// # Safety
/// This is a Julia thread inside a `ccall`, and `words` holds `count` valid words.
#[inline(always)]
unsafe fn boundary(
    words: *const Word,
    count: usize,
    answer: &mut Answer,
    call: impl FnOnce(&mut Arguments) -> Result<Reply>,
) -> ValueRet {
    // SAFETY: the caller's promise.
    let mut arguments = unsafe { Arguments::new(words, count) };
    let result = catch_unwind(AssertUnwindSafe(|| answer.set(call(&mut arguments))));
    let rest = result.unwrap_or_else(|panic| answer.set(Err(Error::from_panic(panic))));
    // SAFETY: the caller's promise.
    unsafe { reply::object(rest) }
}
