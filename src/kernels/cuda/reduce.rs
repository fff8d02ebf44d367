//! Reductions along any axes, as passes that each fold short parts of one run of axes.
//!
//! The form of the tree depends on the shape alone, so a result is the same in every run.

use smallvec::SmallVec;

use super::copy::{copy, fill};
use super::function::{Argument, arguments};
use super::lanes::chunk;
use super::map::Operands;
use super::queue::type_name;
use super::{Queue, Temporary};
use crate::base::{DType, Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, Lanes};

const SOURCE: &str = include_str!("reduce.cuh");

/// Room for any fold's running value.
const PARTIAL_BYTES: usize = 16;

/// `function` is an instance of the source's `pass`. `from`, seen with `dims`, is not empty.
fn passes(
    gpu: &Queue,
    function: &'static str,
    from: &Tensor,
    (dims, reduced): (&[usize], &[bool]),
    to: &mut TensorMut,
    divisor: f64,
) -> Result<()> {
    let mut dims: SmallVec<[usize; 4]> = dims.into();
    let mut partial: Option<Temporary> = None;
    loop {
        let end = (0..dims.len()).rfind(|&a| reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let start = (0..end).rfind(|&a| !reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let lanes = Lanes::along(&dims, start..end);
        let parts = lanes.len.div_ceil(chunk(lanes));
        let count = lanes.outer * parts * lanes.inner;
        let (first, last) = (partial.is_none(), count == to.shape().count());
        let mut next = gpu.temporary(DType::U8, [if last { 0 } else { count }, PARTIAL_BYTES])?;
        let earlier = Argument::input(partial.as_ref().map(Temporary::read).as_ref(), DType::U8);
        let arguments =
            arguments![from, &mut *to, earlier, &mut next.write(), divisor, first, last];
        gpu.for_parts((SOURCE, function), lanes, chunk(lanes), &arguments)?;
        if last {
            return Ok(());
        }
        dims[start..end].fill(1);
        (dims[end - 1], partial) = (parts, Some(next));
    }
}

/// As on the CPU, and then divides each result by `divisor`.
pub(crate) fn reduce(
    gpu: &Queue,
    fold: Fold,
    from: &Tensor,
    reduced: &[bool],
    to: &mut TensorMut,
    divisor: usize,
) -> Result<()> {
    if from.shape().count() == 0 {
        return fill(gpu, to, f64::from(u8::from(fold == Fold::Product)) / divisor as f64);
    }
    let fold = match fold {
        Fold::Sum if divisor > 1 => "pass<WideSum>",
        Fold::Sum => "pass<Sum>",
        Fold::Product => "pass<Product>",
        Fold::Max => "pass<Max>",
        Fold::Min => "pass<Min>",
        Fold::Norm1 if divisor > 1 => "pass<WideNorm1>",
        Fold::Norm1 => "pass<Norm1>",
        Fold::Norm2 => "pass<Norm2>",
    };
    passes(gpu, fold, from, (from.shape(), reduced), to, divisor as f64)
}

/// Fills `to` with `√(offset + weight * s)`, where `s` sums the squares along the `reduced` axes of
/// `from`, which is not empty.
pub(crate) fn root_of_squares(
    gpu: &Queue,
    (from, reduced): (&Tensor, &[bool]),
    to: &mut TensorMut,
    [offset, weight]: [f64; 2],
) -> Result<()> {
    let count = to.shape().count();
    let mut sums = gpu.temporary(DType::F64, [count])?;
    passes(gpu, "pass<Squares>", from, (from.shape(), reduced), &mut sums.write(), 1.0)?;
    gpu.for_each((SOURCE, "weighted_root"), count, &arguments![&sums.read(), to, offset, weight])
}

/// For each lane of `from`, which has no empty ones, the position of its first largest or smallest
/// value, in the type of `to`.
pub(crate) fn find_extreme(
    gpu: &Queue,
    largest: bool,
    from: &Tensor,
    Lanes { outer, len, inner }: Lanes,
    to: &mut TensorMut,
) -> Result<()> {
    if from.shape().count() == 0 {
        return Ok(());
    }
    let fold = if largest { "pass<ArgMax>" } else { "pass<ArgMin>" };
    passes(gpu, fold, from, (&[outer, len, inner], &[false, true, false]), to, 1.0)
}

/// The gradient of a product along the `reduced` axes: each factor gets the product of the others.
pub(crate) fn product_backward(
    gpu: &Queue,
    x: &Tensor,
    reduced: &[bool],
    dy: &Tensor,
    dx: &mut TensorMut,
) -> Result<()> {
    // With the reduced axes first, each result's factors are a column, and a thread walks down it.
    let mut axes: Vec<usize> = (0..reduced.len()).collect();
    axes.sort_by_key(|&axis| !reduced[axis]);
    let permuted = Layout::dense(x.shape().clone()).permute(&axes)?;
    let like_x = || gpu.temporary(x.dtype(), permuted.shape().clone());
    let (mut factors, mut grads, kind) = (like_x()?, like_x()?, type_name(x.dtype()));
    copy(gpu, &x.view(&permuted), &mut factors.write())?;
    let addresses = [factors.read().as_ptr() as u64, grads.write().as_mut_ptr() as u64];
    let scalars =
        &[("void*", addresses[0]), ("void*", addresses[1]), ("u64", x.shape().count() as u64)];
    gpu.each_index(
        ("product backward", kind),
        dy.shape(),
        Operands { inputs: &[*dy], scalars },
        || {
            format!(
                "{kind} *factors = ({kind}*)s0, *grads = ({kind}*)s1, before = x0, after = 1;
            u64 at = i;
            for (; at < s2; at += count) {{ grads[at] = before; before *= factors[at]; }}
            while (at > i) {{ at -= count; grads[at] *= after; after *= factors[at]; }}"
            )
        },
    )?;
    copy(gpu, &grads.read(), &mut dx.view(&permuted))
}
