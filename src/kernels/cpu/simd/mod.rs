//! Vectors of `f32` or `f64`, in the widest registers that the running processor has.

mod bundle;
mod intrinsics;
#[cfg(target_arch = "aarch64")]
pub(super) mod neon;

use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::Pod;
use pulp::{Arch, Simd};

use crate::base::Element;
pub(crate) use bundle::Bundle;
pub(crate) use intrinsics::Mask;

/// `f32` or `f64`. The `raw_` methods are what [`Vector`] is made of.
pub(crate) trait Real: Element + Pod + num_traits::Float + AddAssign {
    type Raw<S: Simd>: Pod;
    /// A value whose bits are `index`, so that indices can travel in the same vectors as numbers.
    fn from_index(index: u32) -> Self;
    fn to_index(self) -> usize;
    fn raw_splat<S: Simd>(simd: S, value: Self) -> Self::Raw<S>;
    fn raw_total<S: Simd>(simd: S, values: Self::Raw<S>) -> Self;
    fn raw_store_part<S: Simd>(simd: S, to: &mut [Self], values: Self::Raw<S>);
    fn raw_add<S: Simd>(simd: S, values: [Self::Raw<S>; 2]) -> Self::Raw<S>;
    fn raw_sub<S: Simd>(simd: S, values: [Self::Raw<S>; 2]) -> Self::Raw<S>;
    fn raw_mul<S: Simd>(simd: S, values: [Self::Raw<S>; 2]) -> Self::Raw<S>;
    fn raw_mul_add<S: Simd>(simd: S, values: [Self::Raw<S>; 3]) -> Self::Raw<S>;
    /// `if a <= b { c } else { d }` in each lane.
    fn raw_select<S: Simd>(simd: S, values: [Self::Raw<S>; 4]) -> Self::Raw<S>;
}

macro_rules! real {
    ($t:ty, $raw:ident, $splat:ident, $add:ident, $sub:ident, $mul:ident, $mul_add:ident,
     $at_most:ident, $select:ident, $total:ident, $store:ident) => {
        impl Real for $t {
            type Raw<S: Simd> = S::$raw;
            #[inline(always)]
            fn from_index(index: u32) -> Self {
                <$t>::from_bits(index.into())
            }
            #[inline(always)]
            fn to_index(self) -> usize {
                self.to_bits() as usize
            }
            #[inline(always)]
            fn raw_splat<S: Simd>(simd: S, value: Self) -> S::$raw {
                simd.$splat(value)
            }
            #[inline(always)]
            fn raw_total<S: Simd>(simd: S, values: S::$raw) -> Self {
                simd.$total(values)
            }
            #[inline(always)]
            fn raw_store_part<S: Simd>(simd: S, to: &mut [Self], values: S::$raw) {
                simd.$store(to, values)
            }
            #[inline(always)]
            fn raw_add<S: Simd>(simd: S, [a, b]: [S::$raw; 2]) -> S::$raw {
                simd.$add(a, b)
            }
            #[inline(always)]
            fn raw_sub<S: Simd>(simd: S, [a, b]: [S::$raw; 2]) -> S::$raw {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn raw_mul<S: Simd>(simd: S, [a, b]: [S::$raw; 2]) -> S::$raw {
                simd.$mul(a, b)
            }
            #[inline(always)]
            fn raw_mul_add<S: Simd>(simd: S, [a, b, c]: [S::$raw; 3]) -> S::$raw {
                simd.$mul_add(a, b, c)
            }
            #[inline(always)]
            fn raw_select<S: Simd>(simd: S, [a, b, c, d]: [S::$raw; 4]) -> S::$raw {
                simd.$select(simd.$at_most(a, b), c, d)
            }
        }
    };
}

real! {
    f32, f32s, splat_f32s, add_f32s, sub_f32s, mul_f32s, mul_add_e_f32s,
    less_than_or_equal_f32s, select_f32s, reduce_sum_f32s, partial_store_f32s
}
real! {
    f64, f64s, splat_f64s, add_f64s, sub_f64s, mul_f64s, mul_add_e_f64s,
    less_than_or_equal_f64s, select_f64s, reduce_sum_f64s, partial_store_f64s
}

/// One register of `T`s. Code that uses it must be inlined into the body of a [`dispatch`].
#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Simd, T: Real>(S, T::Raw<S>);

impl<S: Simd, T: Real> Vector<S, T> {
    pub(crate) const LANES: usize = size_of::<T::Raw<S>>() / size_of::<T>();

    #[inline(always)]
    pub(crate) fn splat(simd: S, value: T) -> Self {
        Vector(simd, T::raw_splat(simd, value))
    }

    /// # Safety
    /// `from` points to `LANES` values that may be read.
    #[inline(always)]
    pub(crate) unsafe fn read(simd: S, from: *const T) -> Self {
        // SAFETY: the caller's promise.
        Vector(simd, unsafe { from.cast::<T::Raw<S>>().read_unaligned() })
    }

    /// # Safety
    /// `to` points to `LANES` values that may be written.
    #[inline(always)]
    pub(crate) unsafe fn write(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<T::Raw<S>>().write_unaligned(self.1) }
    }

    #[inline(always)]
    pub(crate) fn load(simd: S, from: &[T], at: usize) -> Self {
        // SAFETY: the slice has `LANES` values.
        unsafe { Self::read(simd, from[at..at + Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    pub(crate) fn store(self, to: &mut [T], at: usize) {
        // SAFETY: the slice has `LANES` values.
        unsafe { self.write(to[at..at + Self::LANES].as_mut_ptr()) }
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub(crate) fn total(self) -> T {
        T::raw_total(self.0, self.1)
    }

    /// `self * factor + addend`, fused where the processor can.
    #[inline(always)]
    pub(crate) fn mul_add(self, factor: Self, addend: Self) -> Self {
        Vector(self.0, T::raw_mul_add(self.0, [self.1, factor.1, addend.1]))
    }

    /// `if self <= limit { then } else { otherwise }` in each lane.
    #[inline(always)]
    pub(crate) fn if_at_most(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Vector(self.0, T::raw_select(self.0, [self.1, limit.1, then.1, otherwise.1]))
    }
}

/// Copies `len` bytes. A call of the C library would take longer than a short row itself.
///
/// # Safety
/// As for `copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy_row<S: Simd>(simd: S, from: *const u8, to: *mut u8, len: usize) {
    let width = size_of::<Vector<S, f32>>();
    // SAFETY: the caller's promise. No vector reaches past the end, since the last overlaps the others.
    unsafe {
        if !(width..=4096).contains(&len) {
            return to.copy_from_nonoverlapping(from, len);
        }
        // The compiler would otherwise make the loop a call again.
        macro_rules! copy {
            ($at:expr) => {
                Vector::<S, f32>::read(simd, from.add($at).cast())
                    .settled()
                    .write(to.add($at).cast())
            };
        }
        let mut at = 0;
        while at + 2 * width <= len {
            copy!(at);
            copy!(at + width);
            at += 2 * width;
        }
        while at < len {
            copy!(at.min(len - width));
            at += width;
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $raw:ident),*) => {$(
        impl<S: Simd, T: Real> $trait for Vector<S, T> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Vector(self.0, T::$raw(self.0, [self.1, other.1]))
            }
        }
    )*};
}

arithmetic!(Add add raw_add, Sub sub raw_sub, Mul mul raw_mul);

/// Runs `$body` for each `$i` below the constant `$count`. A loop over an iterator would do, but is
/// several times slower in an unoptimised build.
macro_rules! each {
    ($i:ident in $count:expr, $body:block) => {{
        let mut $i = 0;
        while $i < $count {
            $body
            $i += 1;
        }
    }};
}

/// Evaluates `|simd: S| body` with the best instructions of this processor. The body is compiled once
/// for each set of instructions, with `S` naming it, and takes what it uses by value.
macro_rules! dispatch {
    (|$simd:tt: $set:ident| $body:expr) => {
        match $crate::kernels::cpu::simd::best() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(simd) => dispatch!(simd, pulp::x86::V4, $simd, $set, $body),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(simd) => dispatch!(simd, pulp::x86::V3, $simd, $set, $body),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon(simd) => dispatch!(simd, pulp::aarch64::Neon, $simd, $set, $body),
            _ => dispatch!(pulp::Scalar, pulp::Scalar, $simd, $set, $body),
        }
    };
    ($value:expr, $type:ty, $simd:tt, $set:ident, $body:expr) => {{
        type $set = $type;
        let $simd: $set = $value;
        pulp::Simd::vectorize(
            $value,
            $crate::kernels::cpu::simd::once(
                #[inline(always)]
                move || $body,
            ),
        )
    }};
}

pub(crate) use {dispatch, each};

/// Makes a closure an `FnOnce` and nothing more. pulp would call any other through a shim, which the
/// compiler may leave out of line, and so without the wider instructions.
#[inline(always)]
pub(crate) fn once<R, F: FnOnce() -> R>(body: F) -> F {
    body
}

/// Runs an `#[inline(always)]` closure with `arch`'s instructions, for loops that vectorise by themselves.
#[inline(always)]
pub(crate) fn vectorise<R>(arch: Arch, body: impl FnOnce() -> R) -> R {
    arch.dispatch(body)
}

/// The instructions that [`dispatch`] uses.
pub(crate) fn best() -> Arch {
    #[cfg(test)]
    if let Some(level) = LEVEL.get() {
        return level;
    }
    Arch::new()
}

#[cfg(test)]
thread_local! {
    /// The instructions that this thread uses instead of the best.
    static LEVEL: std::cell::Cell<Option<Arch>> = const { std::cell::Cell::new(None) };
}

/// Runs `test` once for each set of instructions that this processor has.
#[cfg(test)]
pub(crate) fn at_each_level(mut test: impl FnMut()) {
    #[cfg(target_arch = "x86_64")]
    let levels = [pulp::x86::V3::try_new().map(Arch::V3), pulp::x86::V4::try_new().map(Arch::V4)];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(Arch::new())];
    for level in levels.into_iter().flatten().chain([Arch::Scalar]) {
        println!("with {level:?}");
        LEVEL.set(Some(level));
        test();
    }
    LEVEL.set(None);
}

/// How many `T`s a [`Vector`] holds under [`dispatch`].
pub(crate) fn lanes<T: Real>() -> usize {
    dispatch!(|_: S| Vector::<S, T>::LANES)
}

/// Starts to fetch the cache line at any address, on processors where that can be asked for.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, which never faults and changes no value.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(_address.cast()) }
    }
    #[cfg(target_arch = "aarch64")]
    neon::prefetch(_address.cast());
}

#[cfg(all(test, target_arch = "aarch64"))]
#[test]
fn kernels_use_the_32_registers_of_neon() {
    assert_eq!((lanes::<f32>(), lanes::<f64>()), (4, 2));
    // Six rows of four vectors are 24 sums, which leaves registers for a term's operands.
    assert_eq!(super::packed::panel_width(), 16);
}
