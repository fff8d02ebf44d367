//! Reductions along any axes, as passes that each fold short parts of one run of axes.
//!
//! The form of the tree depends on the shape alone, so a result is the same in every run.

use smallvec::SmallVec;

use super::Queue;
use super::copy::{copy, fill};
use super::lanes::chunk;
use super::map::Operands;
use super::queue::type_name;
use crate::base::{Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, Lanes};

const SOURCE: &str = include_str!("reduce.cuh");

/// Room for any fold's running value.
const PARTIAL_BYTES: usize = 16;

/// `fold` names a template of the source. `from`, seen with `dims`, is not empty.
fn passes(
    gpu: &Queue,
    fold: &str,
    from: &Tensor,
    (dims, reduced): (&[usize], &[bool]),
    to: &mut TensorMut,
    divisor: f64,
) -> Result<()> {
    let (element, result) = (type_name(from.dtype()), type_name(to.dtype()));
    let mut dims: SmallVec<[usize; 4]> = dims.into();
    let (mut source, mut partial) = (from.as_ptr(), None);
    loop {
        let end = (0..dims.len()).rfind(|&a| reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let start = (0..end).rfind(|&a| !reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let lanes = Lanes::along(&dims, start..end);
        let parts = lanes.len.div_ceil(chunk(lanes));
        let count = lanes.outer * parts * lanes.inner;
        let (first, last) = (partial.is_none(), count == to.shape().count());
        let next = gpu.workspace(count * PARTIAL_BYTES);
        let target = if last { to.as_mut_ptr() } else { next.address()? };
        let text = || {
            format!(
                "typedef {element} T; typedef {result} R; constexpr bool FIRST = {first}, LAST = {last};
                #define FOLD {fold}\n{SOURCE}"
            )
        };
        let key = ("reduce", fold, element, result, first, last);
        let arguments = [source as u64, target as u64, divisor.to_bits()];
        // SAFETY: those are the parameters of `run`.
        unsafe { gpu.along(key, text, lanes, chunk(lanes), &arguments) }?;
        if last {
            return Ok(());
        }
        dims[start..end].fill(1);
        (dims[end - 1], source, partial) = (parts, target, Some(next));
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
        Fold::Sum if divisor > 1 && !from.dtype().is_float() => "WideSum",
        Fold::Sum => "Sum",
        Fold::Product => "Product",
        Fold::Max => "Max",
        Fold::Min => "Min",
        Fold::Norm1 => "Norm1",
        Fold::Norm2 => "Norm2",
    };
    passes(gpu, fold, from, (from.shape(), reduced), to, divisor as f64)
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
    let fold = if largest { "ArgMax" } else { "ArgMin" };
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
    let (dense, count) = (Layout::dense(permuted.shape().clone()), x.shape().count());
    let buffers = [(); 2].map(|()| gpu.workspace(count * x.dtype().size()));
    let (factors, grads) = (buffers[0].address()?, buffers[1].address()?);
    // SAFETY: the buffers are ours, and hold the elements of `dense`.
    let tensor =
        |address| unsafe { TensorMut::new(Tensor::new(address, x.dtype(), &dense, false)) };
    copy(gpu, &x.view(&permuted), &mut tensor(factors))?;
    let kind = type_name(x.dtype());
    let scalars = &[("void*", factors as u64), ("void*", grads as u64), ("u64", count as u64)];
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
    copy(gpu, &tensor(grads).as_tensor(), &mut dx.view(&permuted))
}
