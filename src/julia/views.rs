//! Views of arrays, their single elements, and what else Julia's array functions call directly.
//! Dimensions come in Julia's order, and count from zero.

use smallvec::SmallVec;

use super::arguments::Bulk;
use super::export;
use crate::base::{Device, Result, Shape, Spec};
use crate::builtins::nonzero::NonZero;
use crate::builtins::rearrange::{Plan, unary};
use crate::engine::{Blocking, Engine};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, To, only};

/// `x` under `shape`. Where strides cannot express that, it is a copy that refuses writes, which
/// the caller would expect `x` to see.
fn reshape(cx: &Context, x: &NDArray, shape: Shape) -> Result<NDArray> {
    let y = cx.reshape(x, shape)?;
    Ok(if y.shares_storage(x) { y } else { y.read_only() })
}

export! {
    fn nativeops_reshape(cx, x: NDArray, shape: Shape) -> NDArray {
        reshape(&cx, &x, shape)
    }

    fn nativeops_is_contiguous(x: NDArray) -> bool {
        Ok(x.layout().is_contiguous())
    }

    /// A number that two arrays share exactly when they share storage.
    fn nativeops_storage_id(x: NDArray) -> u64 {
        Ok(x.var().id() as u64)
    }

    fn nativeops_permute(x: NDArray, order: SmallVec<[usize; 4]>) -> NDArray {
        let last = order.len().wrapping_sub(1);
        let axes: SmallVec<[usize; 4]> = order.iter().rev().map(|&d| last.wrapping_sub(d)).collect();
        Ok(x.view(x.layout().permute(&axes)?))
    }

    /// The part that a start, a length and a step for each dimension select, under `shape`.
    fn nativeops_select(cx, x: NDArray, ranges: SmallVec<[(usize, usize, isize); 4]>, shape: Shape) -> NDArray {
        let mut layout = x.layout().clone();
        for (axis, (start, len, step)) in ranges.into_iter().rev().enumerate() {
            layout = layout.slice(axis, start, len, step)?;
        }
        reshape(&cx, &x.view(layout), shape)
    }

    /// `x`, seen with the shape `from`, is broadcast to `to`, and seen with the shape `result`.
    fn nativeops_repeat(cx, x: NDArray, from: Shape, to: Shape, result: Shape) -> NDArray {
        let plan = move |_: &Shape| Ok(Plan::Repeat { from: from.clone(), to: to.clone(), result: result.clone() });
        cx.invoke(&unary("repeat", plan)?, &[x], To::New).map(only)
    }

    fn nativeops_element(x: NDArray, index: usize) -> NDArray {
        Ok(x.view(x.layout().element(index)?))
    }

    /// The bits of an element, if it can be read here and now.
    fn nativeops_peek(cx, x: NDArray, index: usize) -> Option<u64> {
        let engine = Engine::global()?;
        if x.device() != Device::Cpu || cx.tracks(&x) || !engine.is_settled(&cx.scope, x.var())? {
            return Ok(None);
        }
        let reading = engine.read(&cx.scope, x.var())?;
        if !reading.signal().is_raised() {
            return Ok(None);
        }
        reading.check()?;
        let element = x.view(x.layout().element(index)?);
        // SAFETY: `reading` holds the variable until this function returns.
        let bytes = unsafe { element.tensor() }?.bytes();
        let mut bits = [0; 8];
        bits[..bytes.len()].copy_from_slice(bytes);
        Ok(Some(u64::from_le_bytes(bits)))
    }

    /// Writes `value` to the element at `index`, or to all of them.
    fn nativeops_fill(cx, x: NDArray, index: Option<usize>, value: f64) {
        match index {
            Some(index) => cx.fill(&x.view(x.layout().element(index)?), value),
            None => cx.fill(&x, value),
        }
    }

    fn nativeops_assign(cx, target: NDArray, source: NDArray) {
        cx.assign(&target, &source)
    }

    /// Writes `values` to runs of `len` elements. They start at `positions`, which are `Int64`s that
    /// count from one.
    fn nativeops_scatter(cx, target: NDArray, positions: Bulk, len: usize, values: NDArray) {
        let positions: Vec<usize> = positions.with(size_of::<i64>() * values.shape().count() / len, |bytes| {
            bytes.as_chunks().0.iter().map(|&bytes| usize::from_ne_bytes(bytes).wrapping_sub(1)).collect()
        })?;
        crate::builtins::scatter(&cx, &target, (&positions, len), &values)
    }

    /// The zero-based positions at which the vector `mask` is true, as a matrix of one column.
    fn nativeops_true_positions(cx, mask: NDArray) -> NDArray {
        cx.invoke(NonZero { name: "findall" }, &[mask], To::New).map(only)
    }

    /// The address of a word that changes whenever a write is queued, on any array.
    fn nativeops_write_counter() -> usize {
        Ok(crate::engine::WRITES.as_ptr() as usize)
    }

    fn nativeops_full(cx, spec: Spec, device: Device, value: f64) -> NDArray {
        cx.full(spec, device, value)
    }

    /// Queues an operator that has no inputs on `device`.
    fn nativeops_create(cx, op: Op, device: Device) -> NDArray {
        Context { device, ..cx }.invoke(&op, &[], To::New).map(only)
    }

    /// Julia's `a * b` for a matrix and a matrix or a vector, perhaps written to `target`.
    fn nativeops_multiply(cx, a: NDArray, b: NDArray, target: Option<NDArray>) -> Option<NDArray> {
        let (op, factors) = crate::builtins::dot_of(&b, &a);
        match target {
            Some(target) => cx.invoke(&op, &factors, To::These(&[target])).map(|_| None),
            None => cx.invoke(&op, &factors, To::New).map(only).map(Some),
        }
    }
}
