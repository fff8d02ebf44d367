//! Padding and enlarging, and their gradients.

use super::function::{Argument, arguments};
use super::map::Operands;
use super::{Queue, Temporary, copy, fill, reduce};
use crate::base::{Layout, Result, Shape, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, Lanes};
use crate::kernels::layers::Border;

const SOURCE: &str = include_str!("resample.cuh");

/// Pads `from` to the shape of `to`, one axis after another. `widths` has what goes before and after
/// each. Without a `value` for a constant border, this is the gradient instead, from the padded shape.
pub(crate) fn pad(
    gpu: &Queue,
    (from, to): (&Tensor, &mut TensorMut),
    (border, widths): (Border, &[usize]),
    value: Option<f64>,
) -> Result<()> {
    let (dtype, goal, mut shape) = (to.dtype(), to.shape(), from.shape().clone());
    let Some(last) = (0..shape.rank()).rfind(|&axis| shape[axis] != goal[axis]) else {
        return copy(gpu, from, to);
    };
    let mut done: Option<Temporary> = None;
    for axis in (0..=last).filter(|&axis| from.shape()[axis] != goal[axis]) {
        let Lanes { len, inner, .. } = Lanes::along(&shape, axis..axis + 1);
        shape[axis] = goal[axis];
        let mut next = (axis < last).then(|| gpu.temporary(dtype, shape.clone())).transpose()?;
        let source = done.as_ref().map_or(*from, Temporary::read);
        let target =
            next.as_mut().map_or(Argument::from(&mut *to), |next| (&mut next.write()).into());
        let (sizes, border) =
            ([len.min(goal[axis]), len.max(goal[axis])], Argument::fixed(border as u8));
        let mut arguments =
            arguments![&source, target, sizes[0], sizes[1], inner, widths[2 * axis], border]
                .to_vec();
        arguments.extend(value.map(|value| Argument::number(dtype, value)));
        let function = if value.is_some() { "pad" } else { "pad_backward" };
        gpu.for_each((SOURCE, function), shape.count(), &arguments)?;
        done = next;
    }
    Ok(())
}

/// The channels of a `large` batch from `first` on, with each side split into that of the `small` batch
/// and a factor. Then `small` itself, with ones for the factors.
fn blocks(small: &Shape, large: &Shape, first: usize) -> Result<[Layout; 2]> {
    let split = |leading: &[usize], factor: &dyn Fn(usize) -> usize| {
        let sides = (2..small.rank()).flat_map(|axis| [small[axis], factor(axis)]);
        Layout::dense(leading.iter().copied().chain(sides).collect())
    };
    let whole = split(&large[..2], &|axis| large[axis] / small[axis]);
    Ok([whole.slice(1, first, small[1], 1)?, split(&small[..2], &|_| 1)])
}

/// Repeats each pixel of `x` to the size of `y`, and adds that to its channels from `first` on.
pub(crate) fn add_enlarged(gpu: &Queue, x: &Tensor, y: &mut TensorMut, first: usize) -> Result<()> {
    if x.shape().count() == 0 || y.shape().count() == 0 {
        return Ok(());
    }
    let [large, small] = blocks(x.shape(), y.shape(), first)?;
    let y = &mut y.view(&large);
    // SAFETY: the kernel reads each element before it writes that same one.
    let operands = Operands { inputs: &[x.view(&small), unsafe { y.alias() }], scalars: &[] };
    gpu.map("enlarge", operands, &mut [y], "", || "y0 = x1 + x0;".to_owned())
}

/// Fills `dx` with the gradient of `add_enlarged`.
pub(crate) fn shrink(gpu: &Queue, dy: &Tensor, dx: &mut TensorMut, first: usize) -> Result<()> {
    if dx.shape().count() == 0 || dy.shape().count() == 0 {
        return fill(gpu, dx, 0.0);
    }
    let [large, _] = blocks(dx.shape(), dy.shape(), first)?;
    let factors = Vec::from_iter((0..large.shape().rank()).map(|axis| axis > 1 && axis % 2 == 1));
    if large.is_contiguous() {
        return reduce(gpu, Fold::Sum, &dy.view(&large), &factors, dx, 1);
    }
    let mut own = gpu.temporary(dy.dtype(), large.shape().clone())?;
    copy(gpu, &dy.view(&large), &mut own.write())?;
    reduce(gpu, Fold::Sum, &own.read(), &factors, dx, 1)
}
