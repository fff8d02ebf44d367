//! Moving the elements of values about. Axes and positions count from zero, in row-major order.

use std::sync::Arc;

use super::{Value, check_steps};
use crate::base::{DType, Error, Layout, Result, Shape};
use crate::builtins::concat::{Concat, Split};
use crate::builtins::rearrange::{self, Plan};

impl<'a> Value<'a> {
    fn rearrange(self, plan: impl Fn() -> Plan + Send + Sync + 'static) -> Result<Self> {
        Ok(self.to.call_op(rearrange::unary("rearrange", move |_| Ok(plan()))?, &[self])?[0])
    }

    pub(crate) fn reshape(self, dims: &[usize]) -> Result<Self> {
        let shape = Shape::from(dims);
        if shape == self.shape() {
            return Ok(self);
        }
        self.rearrange(move || Plan::Reshape(shape.clone()))
    }

    pub(crate) fn flatten(self) -> Result<Self> {
        self.reshape(&[self.count()])
    }

    /// Reshapes, with `dims` in place of the dimensions at `axes`.
    pub(crate) fn splice(self, axes: std::ops::Range<usize>, dims: &[usize]) -> Result<Self> {
        let shape = self.shape();
        match (shape.get(..axes.start), shape.get(axes.end..)) {
            (Some(before), Some(after)) => self.reshape(&[before, dims, after].concat()),
            _ => Err(Error::shape(format!("an array of shape {shape} has too few dimensions"))),
        }
    }

    /// Adds a dimension of length 1 at `axis`.
    pub(crate) fn unsqueeze(self, axis: usize) -> Result<Self> {
        self.splice(axis..axis, &[1])
    }

    /// Adds `count` last dimensions of length 1, so that it broadcasts along them.
    pub(crate) fn trailing(self, count: usize) -> Result<Self> {
        self.splice(self.rank()..self.rank(), &vec![1; count])
    }

    /// Axis `i` of the result is axis `axes[i]`.
    pub(crate) fn permute(self, axes: &[usize]) -> Result<Self> {
        let layout = Layout::dense(self.shape()).permute(axes)?;
        if layout.is_contiguous() {
            return self.reshape(layout.shape());
        }
        let axes = axes.to_vec();
        self.rearrange(move || Plan::Permute(axes.clone()))
    }

    /// Makes axis `from` axis `to`, and keeps the order of the others.
    pub(crate) fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        let mut axes = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        axes.insert(to.min(axes.len()), from);
        self.permute(&axes)
    }

    /// The elements at `part`, which `select` derives from the layout of all of them.
    pub(crate) fn part(self, select: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        let whole = Layout::dense(self.shape());
        let part = select(whole.clone())?;
        if part == whole { Ok(self) } else { self.rearrange(move || Plan::Select(part.clone())) }
    }

    /// The `len` slices along `axis` from `start` on.
    pub(crate) fn slice(self, axis: usize, start: usize, len: usize) -> Result<Self> {
        self.part(|whole| whole.slice(axis, start, len, 1))
    }

    /// One slice, without `axis`.
    pub(crate) fn at(self, axis: usize, position: usize) -> Result<Self> {
        self.slice(axis, position, 1)?.splice(axis..axis + 1, &[])
    }

    /// Every slice along `axis`, without that axis.
    pub(crate) fn unstack(self, axis: usize) -> Result<Vec<Self>> {
        let count = self.shape()[axis];
        check_steps(count)?;
        let op = Split { name: "split", count, axis: axis as isize, squeeze: true, least_rank: 0 };
        if count == 0 { Ok(Vec::new()) } else { self.to.call_op(Arc::new(op), &[self]) }
    }

    /// `N` equal parts along `axis`.
    pub(crate) fn chunks<const N: usize>(self, axis: usize) -> Result<[Self; N]> {
        let op =
            Split { name: "split", count: N, axis: axis as isize, squeeze: false, least_rank: 0 };
        let parts = self.to.call_op(Arc::new(op), &[self])?;
        Ok(std::array::from_fn(|index| parts[index]))
    }

    /// Makes two axes of `axis`, of which the first has length `groups`.
    pub(crate) fn grouped(self, axis: usize, groups: usize) -> Result<Self> {
        self.splice(axis..axis + 1, &[groups, self.shape()[axis] / groups.max(1)])
    }

    /// Makes one axis of `axes`.
    pub(crate) fn merged(self, axes: std::ops::Range<usize>) -> Result<Self> {
        let len = Shape::from(self.shape().get(axes.clone()).unwrap_or_default()).count();
        self.splice(axes, &[len])
    }

    pub(crate) fn reverse(self, axis: usize) -> Result<Self> {
        self.part(|whole| rearrange::cut(&whole, axis, [None, None], -1))
    }

    /// Repeats the elements to fill `dims`, aligned on the last dimensions.
    pub(crate) fn broadcast(self, dims: &[usize]) -> Result<Self> {
        self.repeat_as(self.shape(), dims.into(), dims.into())
    }

    /// Reshapes to `from`, broadcasts to `to`, and reshapes to `result`.
    pub(crate) fn repeat_as(self, from: Shape, to: Shape, result: Shape) -> Result<Self> {
        if from == to {
            return self.reshape(&result);
        }
        self.rearrange(move || Plan::Repeat {
            from: from.clone(),
            to: to.clone(),
            result: result.clone(),
        })
    }

    /// Has each slice along `axis` `times` in a row.
    pub(crate) fn repeat_each(self, axis: usize, times: usize) -> Result<Self> {
        let (shape, mut result) = (self.shape(), self.shape());
        let with = |n| Shape::from([&shape[..=axis], &[n], &shape[axis + 1..]].concat());
        result[axis] = result[axis].saturating_mul(times);
        self.repeat_as(with(1), with(times), result)
    }

    fn join(parts: &[Self], axis: usize, stacks: bool) -> Result<Self> {
        let dtype = parts.iter().map(|part| part.dtype()).reduce(DType::promote);
        let dtype = dtype.ok_or_else(|| Error::argument("there is nothing to join"))?;
        let parts = parts.iter().map(|part| part.cast(dtype)).collect::<Result<Vec<_>>>()?;
        if let (&[only], false) = (&parts[..], stacks) {
            return Ok(only);
        }
        let op = Concat { name: "concat", count: parts.len(), axis: axis as isize, stacks };
        parts[0].to.call(op, &parts)
    }

    pub(crate) fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        Value::join(parts, axis, false)
    }

    /// Joins along a new axis.
    pub(crate) fn stack(parts: &[Self], axis: usize) -> Result<Self> {
        Value::join(parts, axis, true)
    }

    /// Adds slices of the one element of `filler` before and after `axis`. A negative width removes
    /// slices.
    pub(crate) fn pad_with(self, axis: usize, widths: [i64; 2], filler: Self) -> Result<Self> {
        if widths[0].signum() * widths[1].signum() < 0 {
            // What is removed may include some of what is added.
            let padded = self.pad_with(axis, widths.map(|width| width.max(0)), filler)?;
            return padded.pad_with(axis, widths.map(|width| width.min(0)), filler);
        }
        let [front, back] = widths.map(|width| width.min(0).unsigned_abs() as usize);
        let Some(kept) = self.shape()[axis].checked_sub(front.saturating_add(back)) else {
            let shape = self.shape();
            return Err(Error::shape(format!("an array of shape {shape} is too small to crop")));
        };
        let mut parts = vec![self.slice(axis, front, kept)?];
        for (side, width) in widths.into_iter().enumerate().filter(|&(_, width)| width > 0) {
            let mut shape = self.shape();
            shape[axis] = width as usize;
            let border =
                filler.expect_one()?.reshape(&[])?.cast(self.dtype())?.broadcast(&shape)?;
            parts.insert(side * parts.len(), border);
        }
        Value::concat(&parts, axis)
    }

    /// Pads with the slices that `source` names, given a position outside `0..len` and `len`.
    pub(crate) fn pad_from(
        self,
        axis: usize,
        widths: [i64; 2],
        source: fn(i64, i64) -> i64,
    ) -> Result<Self> {
        let kept = self.pad(axis, widths.map(|width| width.min(0)), 0.0)?;
        let (len, [before, after]) = (kept.shape()[axis] as i64, widths.map(|width| width.max(0)));
        if before == 0 && after == 0 {
            return Ok(kept);
        } else if len == 0 {
            return Err(Error::shape("there is nothing to pad with"));
        }
        let total = len.saturating_add(before).saturating_add(after) as usize;
        kept.take(axis, self.to.table([total], |at| source(at as i64 - before, len))?)
    }

    /// Pads with a number.
    pub(crate) fn pad(self, axis: usize, widths: [i64; 2], filler: f64) -> Result<Self> {
        self.pad_with(axis, widths, self.to.full(self.dtype(), &[], filler)?)
    }
}
