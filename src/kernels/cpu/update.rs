//! Optimiser steps: one pass over a parameter, its gradient and its state.

use half::f16;
use num_traits::{AsPrimitive, Float};
use smallvec::SmallVec;

use super::simd::{best, vectorise};
use crate::base::{DType, Element, Tensor, TensorMut};
use crate::kernels::update::Update;
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
pub(crate) const PIECE: usize = 1 << 15;

/// Applies `rule` to floating-point `weights`. `moments` holds `v`, or `m` and `v`, as the rule
/// needs. They have the weights' type, except that they are `f32` for `f16`.
pub(crate) fn update(
    rule: Update,
    weights: &mut TensorMut,
    grad: &Tensor,
    moments: &mut [TensorMut],
) {
    match weights.dtype() {
        DType::F16 => split::<f16, f32>(rule, weights, grad, moments),
        DType::F32 => split::<f32, f32>(rule, weights, grad, moments),
        _ => split::<f64, f64>(rule, weights, grad, moments),
    }
}

/// `R` is the type of the state and the arithmetic.
fn split<W: Element + AsPrimitive<R>, R: Element + Float + AsPrimitive<W>>(
    rule: Update,
    weights: &mut TensorMut,
    grad: &Tensor,
    moments: &mut [TensorMut],
) {
    let mut moments = moments.iter_mut().map(TensorMut::slice_mut::<R>);
    let [mut m, mut v] = [(); 2].map(|()| moments.next().unwrap_or_default().chunks_mut(PIECE));
    let pairs = weights.slice_mut::<W>().chunks_mut(PIECE).zip(grad.slice::<W>().chunks(PIECE));
    let pieces = pairs.map(|(w, g)| (w, g, m.next(), v.next()));
    parallel_chunks(&mut SmallVec::<[_; 1]>::from_iter(pieces), 1, |_, piece| {
        let (w, g, m, v) = &mut piece[0];
        let [m, v] = [m, v].map(|moment| moment.take().unwrap_or_default());
        vectorise(
            best(),
            #[inline(always)]
            || apply::<W, R>(rule, w, g, m, v),
        );
    });
}

#[inline(always)]
fn apply<W: Element + AsPrimitive<R>, R: Element + Float + AsPrimitive<W>>(
    rule: Update,
    w: &mut [W],
    g: &[W],
    first: &mut [R],
    second: &mut [R],
) {
    let real = R::from_f64;
    let pairs = w.iter_mut().zip(g);
    match rule {
        Update::Descent { lr, decay } => {
            let (lr, decay) = (real(lr), real(decay));
            for (w, g) in pairs {
                *w = R::as_(w.as_() - lr * decayed(g.as_(), decay, w.as_()));
            }
        }
        Update::Momentum { lr, decay, momentum } => {
            let (lr, decay, momentum) = (real(lr), real(decay), real(momentum));
            for ((w, g), v) in pairs.zip(first) {
                *v = momentum * *v + decayed(g.as_(), decay, w.as_());
                *w = R::as_(w.as_() - lr * *v);
            }
        }
        Update::Adam { lr, shrink, rates, scale, eps } => {
            let (lr, shrink, scale, eps) = (real(lr), real(shrink), real(scale), real(eps));
            let (kept, rates) = (real(1.0 - rates[1]), rates.map(real));
            for (((w, g), m), v) in pairs.zip(first).zip(second) {
                let g = g.as_();
                *m = *m + rates[0] * (g - *m);
                *v = kept * *v + rates[1] * g * g;
                *w = R::as_(shrink * w.as_() - lr * *m / (scale * v.sqrt() + eps));
            }
        }
    }
}

/// Without decay, an infinite weight (a mask, say) must stay as it is and not become NaN.
#[inline(always)]
fn decayed<T: Float>(grad: T, decay: T, weight: T) -> T {
    if decay.is_zero() { grad } else { grad + decay * weight }
}
