//! Building the result of a call, or its exception, for Julia.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use jlrs::data::managed::simple_vector::SimpleVector;
use jlrs::data::managed::value::ValueRet;
use jlrs::memory::target::unrooted::Unrooted;
use jlrs::prelude::{JuliaString, LocalScope, Managed, Target, Value};
use jlrs::weak_handle_unchecked;
use smallvec::SmallVec;

use super::arguments::tag;
use super::handle::{Content, Handle};
use super::keeper::leak;
use crate::base::{DType, Device, Error, Phase, Result, Shape, Spec, Storage};
use crate::callback::{NoBackward, Thrown};
use crate::ndarray::{NDArray, Unsized};
use crate::operator::Op;

/// A result on its way to Julia, where a list becomes a `Vector{Any}`.
pub(super) enum Reply {
    Nothing,
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    List(Vec<Reply>),
    Handle(Box<Handle>),
}

/// A type that an exported function can return.
pub(super) trait ToJulia {
    fn to_julia(self) -> Reply;
}

macro_rules! to_julia {
    ($($(#[$doc:meta])* $t:ty: |$value:pat_param| $body:expr;)*) => {$(
        $(#[$doc])*
        impl ToJulia for $t {
            #[inline(always)]
            fn to_julia(self) -> Reply {
                let $value = self;
                $body
            }
        }
    )*};
}

to_julia! {
    Reply: |reply| reply;
    (): |()| Reply::Nothing;
    i64: |n| Reply::Int(n);
    u64: |n| Reply::Int(n as i64);
    usize: |n| Reply::Int(n as i64);
    f64: |x| Reply::Float(x);
    bool: |flag| Reply::Bool(flag);
    String: |text| Reply::Text(text);
    &str: |text| Reply::Text(text.to_owned());
    Phase: |phase| Reply::Text(phase.to_string());
    DType: |dtype| Reply::Int(dtype as i64);
    Device: |device| Reply::Int(device.code());
    /// Dimensions in Julia's order, with nothing for a length that the data decides.
    Shape: |shape| {
        Reply::List(shape.iter().rev().map(|&n| (n != Shape::UNKNOWN).then_some(n).to_julia()).collect())
    };
    Spec: |spec| match spec.storage {
        Storage::Dense => (spec.dtype, spec.shape).to_julia(),
        sparse => (spec.dtype, spec.shape, sparse as i64).to_julia(),
    };
    NDArray: |array| Reply::Handle(Handle::new(Content::Array(array)));
    Op: |op| Arc::new(op).to_julia();
}

impl<T: Any + Send + Sync> ToJulia for Arc<T> {
    fn to_julia(self) -> Reply {
        Reply::Handle(Handle::new(Content::Object(self)))
    }
}

impl<T: ToJulia> ToJulia for Option<T> {
    fn to_julia(self) -> Reply {
        self.map_or(Reply::Nothing, T::to_julia)
    }
}

impl<T: ToJulia> ToJulia for Vec<T> {
    fn to_julia(self) -> Reply {
        Reply::List(self.into_iter().map(T::to_julia).collect())
    }
}

impl<T: ToJulia, const N: usize> ToJulia for SmallVec<[T; N]> {
    fn to_julia(self) -> Reply {
        Reply::List(self.into_iter().map(T::to_julia).collect())
    }
}

macro_rules! tuple_to_julia {
    ($($($t:ident $index:tt)*;)*) => {$(
        impl<$($t: ToJulia),*> ToJulia for ($($t,)*) {
            fn to_julia(self) -> Reply {
                Reply::List(vec![$(self.$index.to_julia()),*])
            }
        }
    )*};
}

tuple_to_julia!(A 0 B 1; A 0 B 1 C 2; A 0 B 1 C 2 D 3; A 0 B 1 C 2 D 3 E 4;);

/// A list that starts with the kind of error. `julia/ffi/errors.jl` makes the exception.
impl ToJulia for Error {
    fn to_julia(self) -> Reply {
        match self {
            Error::Shape(message) => ("shape", message).to_julia(),
            Error::Argument(message) => ("argument", message).to_julia(),
            Error::Runtime(message) => ("runtime", message).to_julia(),
            Error::Inexact(dtype, value) => ("inexact", dtype, value).to_julia(),
            Error::Domain(_, value) => ("domain", value, self.to_string()).to_julia(),
            Error::Divide => vec!["divide"].to_julia(),
            Error::Singular(pivot) => ("singular", pivot).to_julia(),
            Error::NotPositiveDefinite(pivot) => ("indefinite", pivot).to_julia(),
            Error::Busy => ("busy", self.to_string()).to_julia(),
            Error::OutOfMemory(..) => vec!["memory"].to_julia(),
            // The handle keeps the exception or the operator rooted until Julia has looked it up.
            Error::Foreign(cause) => {
                if let Some(thrown) = cause.downcast_ref::<Thrown>() {
                    ("thrown", thrown.root.id(), Arc::new(cause)).to_julia()
                } else if let Some(missing) = cause.downcast_ref::<NoBackward>() {
                    ("no backward", missing.root, Arc::new(cause)).to_julia()
                } else if let Some(Unsized(array)) = cause.downcast_ref() {
                    ("unsized", array.clone()).to_julia()
                } else {
                    ("runtime", cause.to_string()).to_julia()
                }
            }
            Error::Operator(f) => {
                ("operator", (f.op.clone(), f.phase), f.cause.clone(), f).to_julia()
            }
        }
    }
}

/// Where a call leaves a result that needs no Julia object, and says what kind it has.
#[repr(C)]
pub(super) struct Answer {
    tag: u32,
    /// Whether the caller should wait for the queue or collect garbage before it goes on.
    attention: u32,
    bits: u64,
}

impl Answer {
    /// Fills this in, and gives back a result that needs a Julia object.
    #[inline(always)]
    pub(super) fn set(&mut self, result: Result<Reply>) -> Option<Box<Reply>> {
        let mut rest = None;
        (self.tag, self.bits) = match result {
            Ok(Reply::Nothing) => (tag::NOTHING, 0),
            Ok(Reply::Int(n)) => (tag::INT, n as u64),
            Ok(Reply::Float(x)) => (tag::FLOAT, x.to_bits()),
            Ok(Reply::Bool(flag)) => (tag::BOOL, flag.into()),
            Ok(Reply::Handle(handle)) => (tag::HANDLE, leak(handle).expose_provenance() as u64),
            Ok(reply) => {
                rest = Some(Box::new(reply));
                (tag::VALUE, 0)
            }
            Err(error) => {
                rest = Some(Box::new(error.to_julia()));
                (tag::ERROR, 0)
            }
        };
        self.attention = super::memory::needs_attention().into();
        rest
    }
}

/// What a call returns: the Julia form of `reply`, or `nothing`.
///
/// # Safety
/// This is a Julia thread inside a `ccall`, which roots the result before it allocates again.
pub(super) unsafe fn object(reply: Option<Box<Reply>>) -> ValueRet {
    // SAFETY: the caller's promise.
    let julia = unsafe { weak_handle_unchecked!() };
    match reply {
        None => Value::nothing(&julia).as_weak().leak(),
        Some(reply) => build(julia.unrooted(), *reply),
    }
}

/// The Julia form of `reply`, not yet rooted: lists are `SimpleVector`s and handles are pointers.
fn build(julia: Unrooted, reply: Reply) -> ValueRet {
    match reply {
        Reply::Nothing => Value::nothing(&julia).as_weak().leak(),
        Reply::Int(n) => Value::new(julia, n).leak(),
        Reply::Float(x) => Value::new(julia, x).leak(),
        Reply::Bool(flag) => Value::new(julia, flag).leak(),
        Reply::Handle(handle) => Value::new(julia, leak(handle).cast::<c_void>()).leak(),
        // SAFETY: the string is only converted, with no allocation in between.
        Reply::Text(text) => unsafe { JuliaString::new(julia, text).as_value() }.as_weak().leak(),
        Reply::List(items) => julia.local_scope::<_, 1>(|mut frame| {
            let list = SimpleVector::with_capacity(&mut frame, items.len());
            for (index, item) in items.into_iter().enumerate() {
                // SAFETY: the list is new and rooted, and it takes the item before any allocation.
                let stored = unsafe { list.data().set(index, Some(build(julia, item).as_value())) };
                debug_assert!(stored.is_ok());
            }
            list.as_value().as_weak().leak()
        }),
    }
}
