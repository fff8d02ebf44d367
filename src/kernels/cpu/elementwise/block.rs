//! The operands of one step of a plan, and the forms that a loop over them can take.

use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use elem_simd_math::LengthMismatch;
use pulp::Arch;
use rten_simd::SimdUnaryOp;

use crate::kernels::cpu::simd::vectorise;

pub(super) type Loop = fn(&Block);

/// The operands of one loop.
pub(super) struct Block {
    arch: Arch,
    out: *mut u8,
    args: [*const u8; 4],
    len: usize,
}

impl Block {
    /// # Safety
    /// Each pointer addresses `len` elements of the type that the block's loop was chosen for, and
    /// `out` overlaps none of `args`.
    pub(super) unsafe fn new(arch: Arch, out: *mut u8, args: [*const u8; 4], len: usize) -> Block {
        Block { arch, out, args, len }
    }

    /// Calls `body` with the output and the first three arguments. `()` stands for one that is absent.
    #[inline(always)]
    pub(super) fn with<R, A, B, C>(&self, body: impl FnOnce(&mut [R], &[A], &[B], &[C])) {
        let Block { out, args: [a, b, c, _], len, .. } = *self;
        // SAFETY: the contract of `new`.
        unsafe {
            let (a, b) = (from_raw_parts(a.cast(), len), from_raw_parts(b.cast(), len));
            body(from_raw_parts_mut(out.cast(), len), a, b, from_raw_parts(c.cast(), len));
        }
    }

    /// A loop that is compiled for each instruction set, for a function that vectorises.
    #[inline(always)]
    pub(super) fn map3<R, A: Copy, B: Copy, C: Copy>(&self, f: impl Fn(A, B, C) -> R) {
        vectorise(
            self.arch,
            #[inline(always)]
            || {
                self.with(
                    #[inline(always)]
                    |out: &mut [R], a: &[A], b: &[B], c: &[C]| {
                        let mut i = 0;
                        while i < out.len() {
                            out[i] = f(a[i], b[i], c[i]);
                            i += 1;
                        }
                    },
                )
            },
        );
    }

    #[inline(always)]
    pub(super) fn map2<R, T: Copy>(&self, f: impl Fn(T, T) -> R) {
        self.map3(|a, b, ()| f(a, b));
    }

    #[inline(always)]
    pub(super) fn map1<R, T: Copy>(&self, f: impl Fn(T) -> R) {
        self.map3(|a, (), ()| f(a));
    }

    #[inline(always)]
    pub(super) fn map4<T: Copy>(&self, f: impl Fn(T, T, T, T) -> T) {
        // SAFETY: the contract of `new`.
        let d = unsafe { from_raw_parts(self.args[3].cast::<T>(), self.len) };
        vectorise(
            self.arch,
            #[inline(always)]
            || {
                self.with(
                    #[inline(always)]
                    |out: &mut [T], a: &[T], b: &[T], c: &[T]| {
                        let args = a.iter().zip(b).zip(c.iter().zip(d));
                        for (y, ((&a, &b), (&c, &d))) in out.iter_mut().zip(args) {
                            *y = f(a, b, c, d);
                        }
                    },
                )
            },
        );
    }

    /// The third argument where `holds` of the first two, and otherwise the fourth.
    #[inline(always)]
    pub(super) fn choose<T: Copy>(&self, holds: impl Fn(T, T) -> bool) {
        self.map4(|a, b, then, other| std::hint::select_unpredictable(holds(a, b), then, other));
    }

    /// A loop that all functions of a type share, for those that do not vectorise.
    #[inline(never)]
    pub(super) fn call1<T: Copy>(&self, f: fn(T) -> T) {
        self.with(|out: &mut [T], a: &[T], _: &[()], _: &[()]| {
            out.iter_mut().zip(a).for_each(|(y, &a)| *y = f(a));
        });
    }

    #[inline(never)]
    pub(super) fn call2<T: Copy>(&self, f: fn(T, T) -> T) {
        self.with(|out: &mut [T], a: &[T], b: &[T], _: &[()]| {
            out.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b));
        });
    }

    pub(super) fn slices(&self, f: impl Fn(&[f32], &mut [f32])) {
        self.with(|out, a, _: &[()], _: &[()]| f(a, out));
    }

    pub(super) fn sleef<T>(
        &self,
        f: impl Fn(&[T], &mut [MaybeUninit<T>]) -> Result<(), LengthMismatch>,
    ) {
        self.with(|out, a, _: &[()], _: &[()]| f(a, out).expect("a block has one length"));
    }

    pub(super) fn vecmath(&self, f: impl SimdUnaryOp<f32>) {
        self.with(|out: &mut [MaybeUninit<f32>], a: &[f32], _: &[()], _: &[()]| {
            f.map(a, out);
        });
    }
}
