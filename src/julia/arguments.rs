//! Reading the arguments of a call from Julia. Everything is copied into Rust's ownership.

use std::any::Any;
use std::sync::Arc;

use jlrs::memory::gc::gc_safe;
use jlrs::prelude::{Array, JuliaString, Symbol, Value};
use smallvec::SmallVec;

use super::handle::{Borrowed, Content, Handle};
use crate::base::{DType, Device, Error, Result, Shape, Spec, Storage};
use crate::callback::{Request, Root};
use crate::graph::Attrs;
use crate::kernels::expr::Scalar;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

/// One argument, or one item of a list. `julia/ffi/native.jl` has the same numbers.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Word {
    tag: u32,
    count: u32,
    bits: u64,
}

pub(super) mod tag {
    pub(crate) const NOTHING: u32 = 0;
    pub(crate) const INT: u32 = 1;
    pub(crate) const FLOAT: u32 = 2;
    pub(crate) const BOOL: u32 = 3;
    pub(crate) const HANDLE: u32 = 4;
    /// A Julia object: a string, a symbol or an array of numbers.
    pub(crate) const VALUE: u32 = 5;
    /// `count` items, in the words that follow.
    pub(crate) const TUPLE: u32 = 6;
    /// `count` items, in words at the address `bits`. The word before them holds their number.
    pub(crate) const LIST: u32 = 7;
    pub(crate) const ERROR: u32 = 8;
}

#[cold]
fn mismatch(wanted: &str) -> Error {
    Error::argument(format!("expected {wanted}"))
}

impl Word {
    #[inline]
    fn bits(self, tag: u32, wanted: &str) -> Result<u64> {
        if self.tag == tag { Ok(self.bits) } else { Err(mismatch(wanted)) }
    }

    #[inline]
    fn handle(self) -> Result<Option<*const Handle>> {
        let address = self.bits(tag::HANDLE, "an NDArray or another NativeOps object")?;
        Ok((address != 0).then(|| std::ptr::with_exposed_provenance(address as usize)))
    }

    /// The handle, which lives as long as the call.
    #[inline]
    fn live_handle<'call>(self) -> Result<&'call Handle> {
        let handle = self.handle()?.ok_or_else(|| {
            Error::argument(
                "this NDArray or other NativeOps object was made in another process, such as the \
                 one that precompiled a package; make it at run time, for instance in __init__",
            )
        })?;
        // SAFETY: Julia keeps the wrapper of an argument alive during the call.
        Ok(unsafe { &*handle })
    }

    #[inline(always)]
    fn content(self) -> Result<Content> {
        self.live_handle()?.content()
    }

    fn value<'call>(self, wanted: &str) -> Result<Value<'call, 'static>> {
        let address =
            std::ptr::with_exposed_provenance::<u8>(self.bits(tag::VALUE, wanted)? as usize);
        // SAFETY: a `Value` is a transparent pointer to an object, which Julia roots during the call.
        Ok(unsafe { std::mem::transmute::<*const u8, Value<'call, 'static>>(address) })
    }

    /// The context that this word, the calling task's context handle, stands for.
    #[inline(always)]
    pub(super) fn context(self) -> Result<Context> {
        Ok(if self.tag == tag::NOTHING { Context::default() } else { self.inner_context()? })
    }

    fn inner_context(self) -> Result<Context> {
        if let Some(request) = self.live_handle()?.request() {
            return request.context();
        }
        match self.content()? {
            Content::Object(object) => {
                object.downcast_ref().cloned().ok_or_else(|| mismatch("a context"))
            }
            Content::Array(_) => Err(mismatch("a context")),
        }
    }
}

/// The words of a call that have not been read yet.
pub(super) struct Arguments<'call>(&'call [Word]);

impl Arguments<'_> {
    /// # Safety
    /// `words` holds `count` words, which are valid, with all that they point to, while this lives.
    pub(super) unsafe fn new(words: *const Word, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Arguments(unsafe { std::slice::from_raw_parts(words, count) })
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Word> {
        self.0.split_off_first().copied().ok_or_else(|| mismatch("more arguments"))
    }

    #[inline]
    pub(super) fn finish(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(mismatch("fewer arguments")) }
    }

    /// Reads a tuple or a vector with `read`, which gets the number of items.
    #[inline(always)]
    pub(super) fn items<T>(
        &mut self,
        read: impl FnOnce(&mut Arguments, usize) -> Result<T>,
    ) -> Result<T> {
        let word = self.next()?;
        let mut list;
        let items = if word.tag == tag::TUPLE {
            self
        } else {
            let address = word.bits(tag::LIST, "a list")? as usize;
            let start = std::ptr::with_exposed_provenance::<Word>(address);
            // SAFETY: a list is laid out as its tag says, and Julia keeps it alive during the call.
            list = unsafe { Arguments::new(start, (*start.sub(1)).bits as usize) };
            &mut list
        };
        read(items, word.count as usize)
    }

    fn collect<T: FromJulia, C: FromIterator<T>>(&mut self) -> Result<C> {
        self.items(|items, count| (0..count).map(|_| T::from_julia(items)).collect())
    }
}

/// A type that an exported function can take.
pub(super) trait FromJulia: Sized {
    fn from_julia(arguments: &mut Arguments) -> Result<Self>;
}

macro_rules! from_julia {
    ($($(#[$doc:meta])* $t:ty: |$arguments:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        impl FromJulia for $t {
            #[inline(always)]
            fn from_julia($arguments: &mut Arguments) -> Result<Self> {
                $body
            }
        }
    )*};
}

from_julia! {
    /// The bits of an `Int64` or a `UInt64`.
    u64: |a| a.next()?.bits(tag::INT, "an integer");
    i64: |a| Ok(u64::from_julia(a)? as i64);
    isize: |a| Ok(u64::from_julia(a)? as isize);
    usize: |a| {
        let n = i64::from_julia(a)?;
        usize::try_from(n).map_err(|_| Error::argument(format!("a size or an index is negative: {n}")))
    };
    f64: |a| a.next()?.bits(tag::FLOAT, "a floating-point number").map(f64::from_bits);
    bool: |a| Ok(a.next()?.bits(tag::BOOL, "true or false")? != 0);
    DType: |a| DType::from_code(i64::from_julia(a)?).ok_or_else(|| mismatch("an element type"));
    Device: |a| Device::from_code(i64::from_julia(a)?).ok_or_else(|| mismatch("a device"));
    /// Dimensions in Julia's order, with nothing for a length that the data decides.
    Shape: |a| {
        let mut shape = Shape::default();
        a.items(|items, rank| {
            shape = Shape::ones(rank);
            for n in shape.iter_mut().rev() {
                *n = Option::from_julia(items)?.unwrap_or(Shape::UNKNOWN);
            }
            Ok(())
        })?;
        Ok(shape)
    };
    /// An element type, dimensions, and for a sparse array its storage.
    Spec: |a| a.items(#[inline(always)] |items, count| {
        let dense = Spec::new(DType::from_julia(items)?, Shape::from_julia(items)?);
        Ok(if count > 2 { dense.stored_as(Storage::from_julia(items)?) } else { dense })
    });
    Attrs: |a| a.collect::<(String, String), _>();
    /// A slot of the root table, which Rust takes over.
    Root: |a| u64::from_julia(a).map(Root::new);
    Borrowed: |a| a.next()?.handle().map(Borrowed);
    /// If its size is not known yet, Julia waits for that and makes the call again.
    NDArray: |a| AnySize::from_julia(a)?.0.sized();
    AnySize: |a| match a.next()?.content()? {
        Content::Array(array) => Ok(AnySize(array)),
        _ => Err(mismatch("an NDArray")),
    };
    Op: |a| Arc::<Op>::from_julia(a).map(Arc::unwrap_or_clone);
    Taken: |a| a.next()?.live_handle()?.request().map(Taken).ok_or_else(|| mismatch("a request"));
    /// A `String` or a `Symbol`, which need not be UTF-8.
    std::path::PathBuf: |a| {
        use std::os::unix::ffi::OsStringExt;
        Ok(std::ffi::OsString::from_vec(text(a)?).into())
    };
    /// A `String` or a `Symbol`.
    String: |a| String::from_utf8(text(a)?).map_err(|error| {
        Error::argument(format!("{:?} is not valid UTF-8", String::from_utf8_lossy(error.as_bytes())))
    });
    Scalar: |a| match a.0.first() {
        Some(word) if word.tag == tag::INT => i64::from_julia(a).map(Scalar::Int),
        _ => f64::from_julia(a).map(Scalar::Float),
    };
    Interned: |a| {
        let value: Value<'static, 'static> = a.next()?.value("a symbol")?;
        // SAFETY: the cast follows its check, and Julia never frees a symbol.
        let bytes = value.is::<Symbol>().then(|| unsafe { value.cast_unchecked::<Symbol>() }.as_bytes());
        bytes.map(Interned).ok_or_else(|| mismatch("a symbol"))
    };
    Bulk: |a| {
        let value = a.next()?.value("an Array")?;
        if !value.is::<Array>() {
            return Err(mismatch("an Array"));
        }
        // SAFETY: the type was just checked.
        let array = unsafe { value.cast_unchecked::<Array>() };
        // SAFETY: the pointer is used only during the call, while Julia roots the array.
        Ok(Bulk { data: unsafe { array.data_ptr() }.cast(), len: array.length() * array.element_size() })
    };
}

fn text(arguments: &mut Arguments) -> Result<Vec<u8>> {
    let value = arguments.next()?.value("a string")?;
    // SAFETY: each cast follows its check.
    unsafe {
        if value.is::<Symbol>() {
            Ok(value.cast_unchecked::<Symbol>().as_bytes().to_vec())
        } else if value.is::<JuliaString>() {
            Ok(value.cast_unchecked::<JuliaString>().as_bytes().to_vec())
        } else {
            Err(mismatch("a string"))
        }
    }
}

/// An array that may be unsized, for a function that needs only its variable or its device.
pub(super) struct AnySize(pub(super) NDArray);

/// The name of a `Symbol`. Equal names have one address.
pub(super) struct Interned(pub(super) &'static [u8]);

/// A request that Julia has taken from the channel. It must not outlive the call.
pub(super) struct Taken(&'static Request);

impl std::ops::Deref for Taken {
    type Target = Request;
    fn deref(&self) -> &Request {
        self.0
    }
}

/// The bytes of a Julia `Array` of numbers, passed as `Bulk(array)`. It must not outlive the call.
pub(super) struct Bulk {
    data: *mut u8,
    len: usize,
}

impl Bulk {
    /// Runs `copy` on the bytes, of which there must be `len`. Other threads can collect garbage
    /// during a long copy.
    pub(super) fn with<T>(self, len: usize, copy: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        if len != self.len {
            return Err(Error::shape(format!(
                "expected an Array of {len} bytes, not {}",
                self.len
            )));
        }
        let bytes = if len == 0 {
            &mut []
        } else {
            // SAFETY: Julia roots the array during the call, and its collector never moves one.
            unsafe { std::slice::from_raw_parts_mut(self.data, len) }
        };
        // SAFETY: `copy` has no access to Julia.
        Ok(if len < 1 << 16 { copy(bytes) } else { unsafe { gc_safe(|| copy(bytes)) } })
    }
}

impl<T: Any + Send + Sync> FromJulia for Arc<T> {
    fn from_julia(arguments: &mut Arguments) -> Result<Self> {
        let wrong = || mismatch(std::any::type_name::<T>());
        match arguments.next()?.content()? {
            Content::Object(object) => object.downcast().map_err(|_| wrong()),
            _ => Err(wrong()),
        }
    }
}

impl<T: FromJulia> FromJulia for Option<T> {
    #[inline]
    fn from_julia(arguments: &mut Arguments) -> Result<Self> {
        match arguments.0.first() {
            Some(word) if word.tag == tag::NOTHING => arguments.next().map(|_| None),
            _ => T::from_julia(arguments).map(Some),
        }
    }
}

impl<T: FromJulia> FromJulia for Vec<T> {
    fn from_julia(arguments: &mut Arguments) -> Result<Self> {
        arguments.collect()
    }
}

impl<T: FromJulia, const N: usize> FromJulia for SmallVec<[T; N]> {
    #[inline(always)]
    fn from_julia(arguments: &mut Arguments) -> Result<Self> {
        let mut list = SmallVec::new();
        arguments.items(|items, count| {
            for _ in 0..count {
                list.push(T::from_julia(items)?);
            }
            Ok(())
        })?;
        Ok(list)
    }
}

macro_rules! tuple_from_julia {
    ($($count:literal: $($t:ident)*;)*) => {$(
        impl<$($t: FromJulia),*> FromJulia for ($($t,)*) {
            #[inline]
            fn from_julia(arguments: &mut Arguments) -> Result<Self> {
                arguments.items(|items, count| match count {
                    $count => Ok(($($t::from_julia(items)?,)*)),
                    _ => Err(mismatch(concat!($count, " items"))),
                })
            }
        }
    )*};
}

tuple_from_julia!(2: A B; 3: A B C; 4: A B C D; 5: A B C D E;);
