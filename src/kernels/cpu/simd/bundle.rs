//! Several vectors of `f32` that go through a formula side by side. One alone would keep the processor
//! waiting for each step's result.

use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

use super::{Vector, each};

const VECTORS: usize = 4;

/// Code that uses it must be inlined into the body of a [`dispatch`](super::dispatch).
#[derive(Clone, Copy)]
pub(crate) struct Bundle<S: Simd>(S, [S::f32s; VECTORS]);

/// A bundle, or a number that stands for one that is full of it.
pub(crate) trait Operand<S: Simd>: Copy {
    fn vector(self, simd: S, index: usize) -> S::f32s;
}

impl<S: Simd> Operand<S> for Bundle<S> {
    #[inline(always)]
    fn vector(self, _: S, index: usize) -> S::f32s {
        self.1[index]
    }
}

impl<S: Simd> Operand<S> for f32 {
    #[inline(always)]
    fn vector(self, simd: S, _: usize) -> S::f32s {
        simd.splat_f32s(self)
    }
}

/// Methods that apply `$body` to each vector of the bundle and of the operands.
macro_rules! methods {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($simd:ident, $x:ident $(, $other:ident: $type:ty)*) $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name(mut self $(, $other: $type)*) -> Self {
            each!(i in VECTORS, {
                let ($simd, $x) = (self.0, self.1[i]);
                $(let $other = $other.vector($simd, i);)*
                self.1[i] = $body;
            });
            self
        }
    )*};
}

impl<S: Simd> Bundle<S> {
    const LEN: usize = size_of::<[S::f32s; VECTORS]>() / size_of::<f32>();

    /// Sets `y` to `formula` of itself and of the inputs.
    #[inline(always)]
    pub(crate) fn update<const N: usize>(
        simd: S,
        y: &mut [f32],
        inputs: [&[f32]; N],
        formula: impl Fn(Self, [Self; N]) -> Self,
    ) {
        assert!(inputs.iter().all(|x| x.len() >= y.len()));
        let zero = Bundle(simd, [simd.splat_f32s(0.0); VECTORS]);
        let (mut at, mut xs) = (0, [zero; N]);
        while at + Self::LEN <= y.len() {
            // SAFETY: every slice has a whole bundle from `at`.
            unsafe {
                let to = y.as_mut_ptr().add(at).cast::<[S::f32s; VECTORS]>();
                each!(i in N, { xs[i].1 = inputs[i].as_ptr().add(at).cast::<[_; _]>().read_unaligned() });
                to.write_unaligned(formula(Bundle(simd, to.read_unaligned()), xs).1);
            }
            at += Self::LEN;
        }
        if at < y.len() {
            each!(i in N, { xs[i] = zero.starting_with(&inputs[i][at..y.len()]) });
            let (last, y) = (formula(zero.starting_with(&y[at..]), xs), &mut y[at..]);
            y.copy_from_slice(&bytemuck::cast_slice(&last.1)[..y.len()]);
        }
    }

    #[inline(always)]
    fn starting_with(mut self, values: &[f32]) -> Self {
        bytemuck::cast_slice_mut(&mut self.1)[..values.len()].copy_from_slice(values);
        self
    }

    /// The polynomial with these coefficients, lowest first.
    #[inline(always)]
    pub(crate) fn polynomial<const N: usize>(self, coefficients: &[f64; N]) -> Self {
        let mut total = self.filled(coefficients[N - 1] as f32);
        each!(i in N - 1, { total = total.mul_add(self, coefficients[N - 2 - i] as f32) });
        total
    }

    methods! {
        pub(crate) fn filled(_simd, _x, value: f32) { value }

        pub(crate) fn mul_add(simd, x, factor: impl Operand<S>, addend: impl Operand<S>) {
            // The compiler would otherwise put the steps of each vector together again.
            Vector::<S, f32>(simd, simd.mul_add_f32s(x, factor, addend)).settled().1
        }

        pub(crate) fn abs(simd, x) { simd.abs_f32s(x) }

        /// For numbers without a sign: those with the signs of `like`.
        pub(crate) fn signed(simd, x, like: Self) {
            simd.or_f32s(x, simd.and_f32s(like, simd.splat_f32s(-0.0)))
        }

        /// `if self < limit { then } else { otherwise }` in each lane.
        pub(crate) fn if_below(simd, x, limit: impl Operand<S>, then: impl Operand<S>, otherwise: impl Operand<S>) {
            simd.select_f32s(simd.less_than_f32s(x, limit), then, otherwise)
        }

        /// `power`, which is a power of two, times two to the whole number in the low bits.
        pub(crate) fn doublings_of(simd, x, power: f32) {
            let shifted = simd.wrapping_dyn_shl_u32s(bytemuck::cast(x), simd.splat_u32s(23));
            bytemuck::cast(simd.add_u32s(shifted, bytemuck::cast(power)))
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $raw:ident),*) => {$(
        impl<S: Simd, O: Operand<S>> $trait<O> for Bundle<S> {
            type Output = Self;
            methods! { fn $method(simd, x, other: O) { simd.$raw(x, other) } }
        }
    )*};
}

arithmetic!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);
