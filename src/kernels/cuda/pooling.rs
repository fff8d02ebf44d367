//! The maximum, mean or sum of each window.

use std::sync::Arc;

use super::function::{Argument, arguments};
use super::{Queue, Temporary, find_extreme, reduce};
use crate::base::{DType, Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::pooling::{Divisor, Pool, Pooling};
use crate::kernels::cpu::reduce::{Fold, Lanes};
use crate::kernels::cpu::window::Axis;

const SOURCE: &str = include_str!("pooling.cuh");

/// Windows and strides up to this are compiled in, which unrolls the loops and spares divisions.
const MOST_FIXED: u8 = 3;

/// Where in its plane each maximum was found.
pub(crate) struct Winners(Temporary);

/// What tells the inputs that get a window's gradient. A sum or a mean has neither.
pub(crate) struct Choice<'a> {
    /// The input and the output of a maximum with zeros.
    pub(crate) ties: Option<(Tensor<'a>, Tensor<'a>)>,
    pub(crate) winners: Option<Arc<Winners>>,
}

/// The last arguments of each function: the kind of pooling, and the axes.
fn geometry(Pooling { pool, y, x }: Pooling, with_zeros: bool) -> Vec<Argument> {
    let code = match pool {
        Pool::Max => with_zeros.into(),
        Pool::Sum => 2,
        Pool::Mean(Divisor::Inputs) => 3,
        Pool::Mean(Divisor::Padded) => 4,
        Pool::Mean(Divisor::Kernel) => 5,
    };
    let small = |size: usize| match u8::try_from(size) {
        Ok(size @ ..=MOST_FIXED) => Argument::fixed(size),
        _ => size.into(),
    };
    let axis = |Axis { input, output, kernel, stride, pad, .. }| {
        // No position that a kernel computes lies further out than this.
        let reach = input + 2 * pad + kernel + stride;
        arguments![Argument::reaching(input, reach), output, small(kernel), small(stride), pad]
    };
    [&[Argument::fixed(code)][..], &axis(y), &axis(x)].concat()
}

impl Choice<'_> {
    /// `x`, `y` and `winners` of the source, and what follows them.
    fn arguments(&self, pooling: Pooling, dtype: DType) -> Vec<Argument> {
        let (x, y) = self.ties.unzip();
        let [x, y] = [x, y].map(|array| Argument::input(array.as_ref(), dtype));
        let winners = self.winners.as_ref().map(|winners| winners.0.read());
        let winners = Argument::input(winners.as_ref(), DType::I32);
        [&[x, y, winners][..], &geometry(pooling, self.ties.is_some())].concat()
    }
}

/// Fills `y`. A maximum may count the padding as zeros. If not, it can `remember` its winners.
pub(crate) fn forward(
    gpu: &Queue,
    pooling: Pooling,
    (x, y): (&Tensor, &mut TensorMut),
    [with_zeros, remember]: [bool; 2],
) -> Result<Option<Winners>> {
    let (area, count) = (pooling.y.input * pooling.x.input, y.shape().count());
    let index = if area <= i32::MAX as usize { DType::I32 } else { DType::I64 };
    let remember = remember && pooling.pool == Pool::Max && !with_zeros;
    let mut winners = remember.then(|| gpu.temporary(index, [count])).transpose()?;
    let mut places = winners.as_mut().map(Temporary::write);
    if [pooling.y, pooling.x].iter().all(|axis| (axis.kernel, axis.pad) == (axis.input, 0)) {
        // Many threads share a window that is a whole plane.
        let (fold, divisor) = match pooling.pool {
            Pool::Max => (Fold::Max, 1),
            Pool::Sum => (Fold::Sum, 1),
            Pool::Mean(_) => (Fold::Sum, area),
        };
        let planes = Layout::dense([count, area].into());
        reduce(gpu, fold, &x.view(&planes), &[false, true], y, divisor)?;
        if let Some(places) = &mut places {
            find_extreme(gpu, true, x, Lanes { outer: count, len: area, inner: 1 }, places)?;
        }
    } else {
        let arrays = arguments![x, y, Argument::output(places.as_mut(), index)];
        let arguments = [&arrays[..], &geometry(pooling, with_zeros)].concat();
        gpu.for_each((SOURCE, "pool"), count, &arguments)?;
    }
    Ok(winners.map(Winners))
}

pub(crate) fn backward(
    gpu: &Queue,
    pooling: Pooling,
    choice: Choice,
    dy: &Tensor,
    dx: &mut TensorMut,
) -> Result<()> {
    let count = dx.shape().count();
    let arguments = [&arguments![dy, dx][..], &choice.arguments(pooling, dy.dtype())].concat();
    gpu.for_each((SOURCE, "pool_backward"), count, &arguments)
}

/// Starts each row of `sources` with the offsets of the inputs that get one maximum's gradient.
pub(crate) fn list_sources(
    gpu: &Queue,
    pooling: Pooling,
    choice: Choice,
    sources: &mut TensorMut,
) -> Result<()> {
    let (windows, places) = (sources.shape()[0], sources.shape()[1]);
    // The offsets reach across all planes of the input.
    let inputs =
        windows / (pooling.y.output * pooling.x.output) * pooling.y.input * pooling.x.input;
    let own = arguments![sources, Argument::reaching(places, inputs)];
    let arguments = [&own[..], &choice.arguments(pooling, DType::F32)].concat();
    gpu.for_each((SOURCE, "list_sources"), windows, &arguments)
}
