//! Selecting elements by zero-based indices of any type, and the gradients of that.

use super::function::{Argument, arguments};
use super::map::Operands;
use super::queue::type_name;
use super::{Queue, Temporary, fill, order};
use crate::base::{DType, Error, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::Lanes;

const SOURCE: &str = include_str!("gather.cuh");

/// What happens to an index outside its axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Clip,
    Wrap,
    Raise,
    /// There is none, so a GPU has no check to wait for.
    Absent,
}

/// Indices into the lanes of an array.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub(crate) indices: Tensor<'a>,
    pub(crate) lanes: Lanes,
    /// Whether each lane has one index of its own. If not, every index selects from every lane.
    pub(crate) picks: bool,
    pub(crate) mode: Mode,
    /// The error for an index that is outside a lane of some length.
    pub(crate) outside: fn(i64, usize) -> Error,
}

impl Selection<'_> {
    /// Runs `function` for each `i` below `count`, with `arguments` and then those of `find_row`.
    fn run(
        &self,
        gpu: &Queue,
        function: &'static str,
        count: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let Selection { indices, lanes: Lanes { len, .. }, mode, outside, .. } = *self;
        let mode = if len == 0 { Mode::Raise } else { mode };
        let report = match mode {
            Mode::Raise => gpu.report(move |_, index| outside(index.to_bits() as i64, len))?,
            _ => 0,
        };
        let rest = arguments![len, &indices, Argument::fixed(mode as u8), Argument::report(report)];
        gpu.for_each((SOURCE, function), count, &[arguments, &rest].concat())
    }

    /// Where each index points.
    fn rows(&self, gpu: &Queue) -> Result<Temporary> {
        let taken = self.indices.shape().count();
        let mut rows = gpu.temporary(DType::I64, [taken])?;
        self.run(gpu, "list_rows", taken, &arguments![&mut rows.write()])?;
        Ok(rows)
    }

    /// Fills `y` with the selected elements of `x`.
    pub(crate) fn gather(&self, gpu: &Queue, x: &Tensor, y: &mut TensorMut) -> Result<()> {
        let (count, taken, inner) =
            (y.shape().count(), self.indices.shape().count(), self.lanes.inner);
        match self.picks {
            true => self.run(gpu, "pick", count, &arguments![x, y, false, inner]),
            // Nothing is selected, but an index may still be outside.
            false if count == 0 => self.rows(gpu).map(drop),
            false => self.run(gpu, "take", count, &arguments![x, y, taken, inner]),
        }
    }

    /// Fills `dx` with the gradient of `gather`.
    pub(crate) fn scatter(&self, gpu: &Queue, dy: &Tensor, dx: &mut TensorMut) -> Result<()> {
        let (Lanes { outer, len, inner }, taken) = (self.lanes, self.indices.shape().count());
        if self.picks {
            fill(gpu, dx, 0.0)?;
            return self.run(gpu, "pick", taken, &arguments![dy, dx, true, inner]);
        }
        // Atomic additions would round differently in each run. So each element adds up its own terms.
        let [sorted, counts] = self.groups(gpu)?;
        let arguments = arguments![dy, dx, &sorted.read(), &counts.read(), taken, inner, len];
        gpu.for_each((SOURCE, "add_taken"), outer * len * inner, &arguments)
    }

    /// Fills the matrix `y` as `Groups::find_extremes` does.
    pub(crate) fn find_extremes(
        &self,
        gpu: &Queue,
        largest: bool,
        x: &Tensor,
        y: &mut TensorMut,
    ) -> Result<()> {
        let ([sorted, counts], Lanes { len, inner, .. }) = (self.groups(gpu)?, self.lanes);
        let arguments = arguments![x, y, &sorted.read(), &counts.read(), inner, largest];
        gpu.for_each((SOURCE, "find_extreme_taken"), len * inner, &arguments)
    }

    /// The order that sorts the indices, and how many of them point before each row and before the end.
    fn groups(&self, gpu: &Queue) -> Result<[Temporary; 2]> {
        let (len, taken) = (self.lanes.len, self.indices.shape().count());
        let integers = |count| gpu.temporary(DType::I64, [count]);
        let (rows, mut sorted, mut counts) =
            (self.rows(gpu)?, integers(taken)?, integers(len + 1)?);
        order(gpu, &rows.read(), &mut sorted.write(), false)?;
        let arguments = arguments![&rows.read(), &sorted.read(), &mut counts.write(), taken];
        gpu.for_each((SOURCE, "count_before"), len + 1, &arguments)?;
        Ok([sorted, counts])
    }
}

/// Writes the elements or rows of `values` to `y` at the `Int64` `offsets`, which are distinct and inside it.
pub(crate) fn put(gpu: &Queue, offsets: &Tensor, values: &Tensor, y: &mut TensorMut) -> Result<()> {
    let kind = type_name(y.dtype());
    let len = y.shape()[1..].iter().product::<usize>() as u64;
    let scalars = &[
        ("void*", y.as_mut_ptr() as u64),
        ("const i64*", offsets.as_ptr() as u64),
        ("Index", len),
    ];
    gpu.each_index(("put", kind), values.shape(), Operands { inputs: &[*values], scalars }, || {
        format!("(({kind}*)s0)[s1[i / s2] * s2 + i % s2] = x0;")
    })
}

/// Gives each index a row of `y`, with `on` at that index and `off` elsewhere.
pub(crate) fn one_hot(
    gpu: &Queue,
    indices: &Tensor,
    y: &mut TensorMut,
    on: f64,
    off: f64,
) -> Result<()> {
    let (index, depth) = (type_name(indices.dtype()), y.shape()[y.shape().rank() - 1]);
    let [on, off] = [on, off].map(|value| (type_name(y.dtype()), y.dtype().word(value)));
    let scalars = &[("const void*", indices.as_ptr() as u64), ("i64", depth as u64), on, off];
    gpu.map(("one_hot", index), Operands { inputs: &[], scalars }, &mut [y], "", || {
        format!("y0 = from_f64<i64>(f64(((const {index}*)s0)[i / s1])) == i64(i) % s1 ? s2 : s3;")
    })
}
