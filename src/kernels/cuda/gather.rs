//! Selecting elements by zero-based indices of any type, and the gradients of that.

use super::Queue;
use super::copy::{copy, fill};
use super::map::Operands;
use super::queue::type_name;
use crate::base::{DType, Error, Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::Lanes;

/// Threads that keep any device busy.
const ENOUGH: usize = 1 << 16;

/// What happens to an index outside its axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Clip,
    Wrap,
    Raise,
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
    /// Runs `statements` for each `i` below `count`. They see `from` and `to`, the sizes `len`,
    /// `inner`, `taken` and `groups`, and `row(at)`: where index `at` points, or -1 if nowhere.
    fn run(
        &self,
        gpu: &Queue,
        (from, to): (&Tensor, &mut TensorMut),
        [count, groups]: [usize; 2],
        statements: &'static str,
    ) -> Result<()> {
        let Selection { indices, lanes: Lanes { len, inner, .. }, mode, outside, .. } = *self;
        let mode = if len == 0 { Mode::Raise } else { mode };
        let report = match mode {
            Mode::Raise => gpu.report(move |_, index| outside(index as i64, len))?,
            _ => 0,
        };
        let [x, y, at] =
            [from.as_ptr(), to.as_mut_ptr(), indices.as_ptr()].map(|a| ("void*", a as u64));
        let sizes = [len, inner, indices.shape().count(), groups].map(|size| ("i64", size as u64));
        let scalars = &[[x, y, at, ("u64*", report)], sizes].concat();
        let (kind, index) = (type_name(from.dtype()), type_name(indices.dtype()));
        let operands = Operands { inputs: &[], scalars };
        gpu.each_index((statements, kind, index, mode), &[count].into(), operands, || {
            let place = match mode {
                Mode::Clip => "return max(0ll, min(index, len - 1));",
                Mode::Wrap => "return (index % len + len) % len;",
                Mode::Raise => {
                    "if (0 <= index && index < len) return index;
                    fail(s3, at, 0, f64(index)); return -1;"
                }
            };
            format!(
                "typedef {kind} T; const T* from = (const T*)s0; T* to = (T*)s1;
                const i64 len = s4, inner = s5, taken = s6, groups = s7;
                auto row = [&](i64 at) -> i64 {{
                    const i64 index = from_f64<i64>(f64(((const {index}*)s2)[at]));
                    {place}
                }};
                {statements}"
            )
        })
    }

    /// Fills `y` with the selected elements of `x`.
    pub(crate) fn gather(&self, gpu: &Queue, x: &Tensor, y: &mut TensorMut) -> Result<()> {
        let statements = match self.picks {
            true => {
                "if (i64 j = row(i); j >= 0) to[i] = from[(i / inner * len + j) * inner + i % inner];"
            }
            false => {
                "if (i64 j = row(i / inner % taken); j >= 0)
                to[i] = from[(i / inner / taken * len + j) * inner + i % inner];"
            }
        };
        let count = y.shape().count();
        self.run(gpu, (x, y), [count, 1], statements)
    }

    /// Fills `dx` with the gradient of `gather`.
    pub(crate) fn scatter(&self, gpu: &Queue, dy: &Tensor, dx: &mut TensorMut) -> Result<()> {
        let Lanes { outer, len, inner } = self.lanes;
        if self.picks {
            fill(gpu, dx, 0.0)?;
            let statements = "if (i64 j = row(i); j >= 0) to[(i / inner * len + j) * inner + i % inner] = from[i];";
            return self.run(gpu, (dy, dx), [outer * inner, 1], statements);
        }
        // A narrow running sum stops growing, so the sums are `f64`.
        let (dense, count) = (Layout::dense(dx.shape().clone()), dx.shape().count());
        let buffer = gpu.workspace(count * DType::F64.size());
        // SAFETY: the buffer is ours, and holds the elements of `dense`.
        let sums = &mut unsafe {
            TensorMut::new(Tensor::new(buffer.address()?, DType::F64, &dense, false))
        };
        fill(gpu, sums, 0.0)?;
        // Atomic additions would round differently in each run. So each thread owns some rows of a
        // lane, and goes through the indices in order.
        let groups = (ENOUGH / (outer * inner).max(1)).min(len).max(1);
        let statements = "const i64 matrix = i / inner / groups, group = i / inner % groups;
            for (i64 at = 0; at < taken; ++at)
                if (const i64 j = row(at); j >= 0 && u32(j) % u32(groups) == group)
                    ((f64*)to)[(matrix * len + j) * inner + i % inner] +=
                        f64(from[(matrix * taken + at) * inner + i % inner]);";
        self.run(gpu, (dy, sums), [outer * groups * inner, groups], statements)?;
        copy(gpu, &sums.as_tensor(), dx)
    }
}

/// Writes `values` to the vector `y` at the `Int64` `offsets`, which are distinct and inside it.
pub(crate) fn put(gpu: &Queue, offsets: &Tensor, values: &Tensor, y: &mut TensorMut) -> Result<()> {
    let kind = type_name(y.dtype());
    let scalars = &[("void*", y.as_mut_ptr() as u64)];
    let operands = Operands { inputs: &[*offsets, *values], scalars };
    gpu.each_index(("put", kind), values.shape(), operands, || format!("(({kind}*)s0)[x0] = x1;"))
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
