//! Reading and writing the elements of values at indices. A negative index counts from the end, and
//! one outside its axis is an error of the run.

use std::collections::HashMap;

use super::{Value, map};
use crate::base::{DType, Error, Layout, Result, Spec};
use crate::builtins::gather::{Form, Gather, Spread};
use crate::builtins::order::Order;
use crate::builtins::scatter::Scatter;
use crate::kernels::cuda::gather::Mode;

fn gather(axis: usize) -> Gather {
    Gather { name: "gather", axis: axis as isize, mode: Mode::Raise, form: Form::Take }
}

impl<'a> Value<'a> {
    /// The slices along `axis` at `indices`, whose dimensions take the place of that axis.
    pub(crate) fn gather(self, axis: usize, indices: Self) -> Result<Self> {
        if indices.dtype().is_float() {
            return Err(Error::argument(format!("indices are integers, not {}", indices.dtype())));
        }
        let len = self.to.table([], |_| self.shape()[axis] as i64)?;
        self.take(
            axis,
            map!(indices, len => {
                (indices.lt(0.0) & indices.ge(-len)).select(indices + len, indices)
            })?,
        )
    }

    /// Like `gather`, for indices that are not negative.
    pub(crate) fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let inside = 0..self.shape().get(axis).map_or(0, |&len| len as i64);
        let known = indices.known().constant;
        let is_safe = known.is_some_and(|known| known.ints().iter().all(|at| inside.contains(at)));
        let mode = if is_safe { Mode::Absent } else { Mode::Raise };
        self.to.call(Gather { mode, ..gather(axis) }, &[self, indices])
    }

    /// Its elements as integers. One that is negative or not below `limit` is an error of the run.
    pub(crate) fn below(self, limit: usize) -> Result<Self> {
        self.to.positions(limit)?.take(0, self)
    }

    /// The row-major positions, in an array of `dims`, that have `indices` along its axes. They
    /// broadcast together.
    pub(crate) fn offsets(dims: &[usize], indices: &[Self]) -> Result<Self> {
        Spec::new(DType::U8, dims).bytes()?;
        let layout = Layout::dense(dims.into());
        let mut sum = None;
        for ((&len, &stride), &index) in dims.iter().zip(layout.strides()).zip(indices) {
            // Looking each term up checks its index.
            let term = index.to.table([len], |i| i as i64 * stride as i64)?.gather(0, index)?;
            sum = Some(sum.map_or(Ok(term), |sum| map!(sum, term => sum + term))?);
        }
        sum.ok_or_else(|| Error::shape("an array without dimensions has no indices"))
    }

    /// The row-major position of each element of `indices`, with its value as its index along `axis`.
    pub(crate) fn offsets_along(self, axis: usize, indices: Self) -> Result<Self> {
        let (shape, rank) = (indices.shape(), self.rank());
        if shape.rank() != rank {
            let message =
                format!("indices of shape {shape} need {rank} dimensions, as the data has");
            return Err(Error::shape(message));
        }
        let index = |other: usize| match other == axis {
            true => Ok(indices),
            false => self.to.positions(shape[other])?.trailing(rank - 1 - other),
        };
        Value::offsets(&self.shape(), &(0..rank).map(index).collect::<Result<Vec<_>>>()?)
    }

    /// For each element of `indices`, the element of its lane along `axis` that it names.
    pub(crate) fn pick(self, axis: usize, indices: Self) -> Result<Self> {
        // The offsets are made of indices that have been checked.
        let op = Gather { mode: Mode::Absent, ..gather(0) };
        self.to.call(op, &[self.flatten()?, self.offsets_along(axis, indices)?])
    }

    /// Itself with `updates` at the row-major `offsets`, which have their shape and lie inside it.
    /// The last of equal offsets wins, in the gradient too.
    pub(crate) fn put(self, offsets: Self, updates: Self) -> Result<Self> {
        let (to, updates) = (self.to, updates.expect(&offsets.shape())?);
        if updates.count() == 0 {
            return Ok(self);
        }
        let nobody = to.full(DType::I64, &[self.count()], -1.0)?;
        let writers = [nobody, offsets.flatten()?, to.positions(offsets.count())?];
        let (old, writer) = (self, to.call(Scatter, &writers)?.reshape(&self.shape())?);
        let new = updates.flatten()?.take(0, map!(writer => writer.max(0.0))?)?;
        map!(writer, old, new => writer.lt(0.0).select(old, new))
    }

    /// Like `put`, but each update is combined with what is there, in their order.
    pub(crate) fn put_with(
        self,
        offsets: Self,
        updates: Self,
        combine: impl Fn(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        let updates = updates.expect(&offsets.shape())?.flatten()?;
        // No offset occurs twice in one round.
        let (mut seen, mut rounds) = (HashMap::new(), Vec::<Vec<i64>>::new());
        for (offset, position) in offsets.read()?.ints().into_iter().zip(0..) {
            let round: &mut usize = seen.entry(offset).or_default();
            rounds.resize(rounds.len().max(*round + 1), Vec::new());
            rounds[*round].push(position);
            *round += 1;
        }
        rounds.iter().try_fold(self, |x, round| {
            let round = self.to.vector(round)?;
            let offsets = offsets.flatten()?.take(0, round)?;
            x.put(offsets, combine(x.flatten()?.take(0, offsets)?, updates.take(0, round)?)?)
        })
    }

    /// Reads the row-major positions of the elements that are not zero.
    pub(crate) fn nonzero(self) -> Result<Vec<i64>> {
        let marks = self.cast(DType::Bool)?.read()?;
        Ok((0..).zip(marks.bytes()).filter(|(_, mark)| **mark != 0).map(|(at, _)| at).collect())
    }

    /// Reverses the first `lengths` steps of each sequence. The first two axes are time and batch.
    pub(crate) fn reverse_sequences(self, lengths: Self) -> Result<Self> {
        let (steps, batch) = (self.shape()[0], self.shape()[1]);
        let (time, lengths) = (self.to.positions(steps)?.trailing(1)?, lengths.expect(&[batch])?);
        let source = map!(time, lengths => time.lt(lengths).select(lengths - 1.0 - time, time))?;
        let offsets = Value::offsets(&[steps, batch], &[source, self.to.positions(batch)?])?;
        self.merged(0..2)?.take(0, offsets)
    }

    /// An array of `dims` that has at each row-major offset the sum of the elements that name it.
    pub(crate) fn add_at(self, offsets: Self, dims: &[usize]) -> Result<Self> {
        let len = crate::base::Shape::from(dims).count();
        let op = Spread { gather: gather(0), data: Spec::new(self.dtype(), [len]) };
        self.to.call(op, &[self.expect(&offsets.shape())?, offsets])?.reshape(dims)
    }

    /// The indices that sort each lane along `axis`. Equal elements keep their order.
    pub(crate) fn order(self, axis: usize, descending: bool) -> Result<Self> {
        self.order_first(axis, descending, None)
    }

    /// The first `count` of those indices, or all.
    pub(crate) fn order_first(
        self,
        axis: usize,
        descending: bool,
        count: Option<usize>,
    ) -> Result<Self> {
        let (last, len) = (self.rank() - 1, self.shape()[axis]);
        if let Some(k) = count.filter(|&k| k > len) {
            return Err(Error::shape(format!(
                "k is {k}, but there are only {len} elements to take from"
            )));
        }
        let op = Order { descending, count };
        self.to.call(op, &[self.move_axis(axis, last)?])?.move_axis(last, axis)
    }
}
