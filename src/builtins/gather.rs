//! Operators that take zero-based indices as an input.

use std::borrow::Cow;

use smallvec::smallvec;

use super::axes::{at_least, collapse, lanes, mark, resolve};
use crate::base::{DType, Element, Error, Phase, Result, Shape, Spec, Tensor, with_dtype};
use crate::kernels::cpu::copy::fill;
use crate::kernels::cpu::groups::Groups;
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::{best, vectorise};
use crate::kernels::cuda::gather::{Mode, Selection, one_hot};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Operator, Signature, Slot, Specs, To, Traits, only};
use crate::operator::{expect, known};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 16;

/// The elements of `indices`, of any type, rounded towards zero.
fn integers<'a>(indices: &Tensor<'a>) -> Cow<'a, [i64]> {
    if indices.dtype() == DType::I64 {
        return indices.slice().into();
    }
    with_dtype!(indices.dtype(), T => indices.slice::<T>().iter().map(|i| i.to_f64() as i64).collect())
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// Every index selects a whole slice.
    Take,
    /// Every lane has an index of its own. The result has at least `least_rank` dimensions.
    Pick { keepdims: bool, least_rank: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    pub(crate) mode: Mode,
    pub(crate) form: Form,
}

/// The output as runs of `len` elements, each a copy of a run of the input.
struct Runs<'a> {
    len: usize,
    lanes: Lanes,
    positions: Cow<'a, [usize]>,
    form: Form,
}

impl Runs<'_> {
    /// Fills `y` with the output from element `start` on, where each index takes one element of a row.
    fn take_elements<T: Copy>(&self, x: &[T], start: usize, y: &mut [T]) {
        let count = self.positions.len();
        let mut rows = x.chunks_exact(self.lanes.len).skip(start / count);
        let mut fill = |y: &mut [T], positions: &[usize]| {
            let row = rows.next().unwrap_or_default();
            y.iter_mut().zip(positions).for_each(|(y, &at)| *y = row[at]);
        };
        let (first, rest) = y.split_at_mut(y.len().min(count - start % count));
        fill(first, &self.positions[start % count..]);
        rest.chunks_mut(count).for_each(|y| fill(y, &self.positions));
    }

    /// Where in the input run `index` starts.
    fn start(&self, index: usize) -> usize {
        let (Lanes { len, inner, .. }, count) = (self.lanes, self.positions.len());
        match self.form {
            // Most lookups need no division.
            Form::Take if index < count => self.positions[index] * inner,
            Form::Take => (index / count * len + self.positions[index % count]) * inner,
            Form::Pick { .. } => {
                (index / inner * len + self.positions[index]) * inner + index % inner
            }
        }
    }
}

fn outside(index: i64, len: usize) -> Error {
    Error::argument(format!(
        "index {index}, counting from zero, is outside a dimension of length {len}"
    ))
}

impl Gather {
    /// Takes slices along the first axis.
    pub(crate) const ROWS: Gather =
        Gather { name: "take", axis: 0, mode: Mode::Clip, form: Form::Take };

    /// Itself for a gradient, which follows a call that has checked the indices and fails if that has.
    /// A GPU then has no second check to wait for.
    fn unchecked(self) -> Gather {
        Gather { mode: if self.mode == Mode::Raise { Mode::Clip } else { self.mode }, ..self }
    }

    /// The gradient of argument `data` of `step`, which was gathered at argument `indices`.
    pub(crate) fn gradient_of(
        self,
        step: &Gradient,
        data: usize,
        indices: usize,
    ) -> Result<Option<NDArray>> {
        let op = Spread { gather: self.unchecked(), data: step.input_spec(data).clone() };
        let queue = || {
            step.cx
                .invoke(op, &[step.out_grad(0)?, step.input(indices)?.clone()], To::New)
                .map(only)
        };
        step.wants(data).then(queue).transpose()
    }

    fn selection<'a>(&self, data: &Shape, indices: Tensor<'a>) -> Result<Selection<'a>> {
        let (lanes, picks) = (lanes(self.axis, data)?, self.form != Form::Take);
        Ok(Selection { indices, lanes, picks, mode: self.mode, outside })
    }

    fn runs<'a>(&self, data: &Shape, indices: &Tensor<'a>) -> Result<Runs<'a>> {
        let lanes = lanes(self.axis, data)?;
        let n = lanes.len as i64;
        let place = |index: i64| match self.mode {
            _ if (0..n).contains(&index) => Ok(index as usize),
            Mode::Clip if n > 0 => Ok(index.clamp(0, n - 1) as usize),
            Mode::Wrap if n > 0 => Ok(index.rem_euclid(n) as usize),
            _ => Err(outside(index, lanes.len)),
        };
        let indices = integers(indices);
        // The top bit of one of these is set if an index is outside.
        let flags = vectorise(
            best(),
            #[inline(always)]
            || indices.iter().fold(0, |any, &index| any | index | (n - 1).wrapping_sub(index)),
        );
        let positions = match indices {
            Cow::Borrowed(indices) if flags >= 0 => bytemuck::cast_slice(indices).into(),
            _ => indices.iter().copied().map(place).collect::<Result<_>>()?,
        };
        let len = if self.form == Form::Take { lanes.inner.max(1) } else { 1 };
        Ok(Runs { len, lanes, positions, form: self.form })
    }
}

impl Operator for Gather {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(if self.form == Form::Take { &["a", "indices"] } else { &["data", "index"] })
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = known(inputs, 0)?.clone();
        let Form::Pick { keepdims, least_rank } = self.form else {
            let (axis, indices) = (resolve(self.axis, &shape)?, &known(inputs, 1)?.shape);
            return Ok(smallvec![Spec::new(
                dtype,
                [&shape[..axis], indices, &shape[axis + 1..]].concat()
            )]);
        };
        let marks = mark(&[self.axis], &shape)?;
        let without_axis = |keep| at_least(least_rank, collapse(&shape, &marks, keep));
        let (index_type, kept) = (inputs[1].as_ref())
            .map_or((dtype, false), |index| (index.dtype, index.shape.rank() == shape.rank()));
        expect(&mut inputs[1], "index", Spec::new(index_type, without_axis(kept)))?;
        Ok(smallvec![Spec::new(dtype, without_axis(keepdims))])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let (Some(gpu), &[x, indices]) = (run.gpu, run.inputs) {
            return self.selection(x.shape(), indices)?.gather(gpu, &x, &mut run.outputs[0]);
        }
        let runs = self.runs(run.inputs[0].shape(), &run.inputs[1])?;
        let group = PIECE.div_ceil(runs.len.max(4));
        with_dtype!(run.inputs[0].dtype(), T => {
            let x = run.inputs[0].slice::<T>();
            parallel_chunks(run.outputs[0].slice_mut::<T>(), group * runs.len, |piece, part| {
                if runs.form == Form::Take && runs.lanes.inner == 1 {
                    return runs.take_elements(x, piece * group, part);
                }
                for (y, index) in part.chunks_exact_mut(runs.len).zip(piece * group..) {
                    match y {
                        [y] => *y = x[runs.start(index)],
                        _ => y.copy_from_slice(&x[runs.start(index)..][..runs.len]),
                    }
                }
            });
        });
        Ok(())
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(1)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Ok(vec![self.gradient_of(step, 0, 1)?, None])
    }
}

/// The gradient of `gather`: adds each element to the place in `data` that it came from. Its own
/// gradient is `gather` again.
pub(crate) struct Spread {
    pub(crate) gather: Gather,
    pub(crate) data: Spec,
}

impl Operator for Spread {
    fn name(&self) -> &str {
        self.gather.name()
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["gradient", "indices"])
    }

    fn traits(&self) -> Traits {
        Traits { phase: Phase::Backward, ..self.gather.traits() }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.data.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (dy, indices, dx) = (run.inputs[0], run.inputs[1], &mut run.outputs[0]);
        if let Some(gpu) = run.gpu {
            return self.gather.selection(dx.shape(), indices)?.scatter(gpu, &dy, dx);
        }
        let runs = self.gather.runs(dx.shape(), &indices)?;
        if runs.form == Form::Take {
            let groups = Groups::new(&runs.positions, runs.lanes.len);
            with_dtype!(dy.dtype(), T => groups.add_up::<T>(dy.slice(), dx.slice_mut(), runs.lanes));
            return Ok(());
        }
        fill(dx, 0.0)?;
        with_dtype!(dy.dtype(), T => {
            let dx = dx.slice_mut::<T>();
            dy.slice().iter().enumerate().for_each(|(index, &dy)| dx[runs.start(index)] = dy);
        });
        Ok(())
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(1)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let queue = || {
            step.cx
                .invoke(
                    self.gather.unchecked(),
                    &[step.out_grad(0)?, step.input(1)?.clone()],
                    To::New,
                )
                .map(only)
        };
        Ok(vec![step.wants(0).then(queue).transpose()?, None])
    }
}

/// Finds the extremes among the rows of a matrix that have the same one of `len` indices. Each is given
/// as the row-major position of its first occurrence, or -1 if no row has the index.
pub(crate) struct FindExtremes {
    pub(crate) largest: bool,
    pub(crate) len: usize,
}

impl Operator for FindExtremes {
    fn name(&self) -> &str {
        "scatter"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["rows", "indices"])
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(DType::I64, [self.len, known(inputs, 0)?.shape[1]])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, indices, y) = (run.inputs[0], run.inputs[1], &mut run.outputs[0]);
        if let Some(gpu) = run.gpu {
            return Gather::ROWS.selection(y.shape(), indices)?.find_extremes(
                gpu,
                self.largest,
                &x,
                y,
            );
        }
        let Runs { positions, lanes, .. } = Gather::ROWS.runs(y.shape(), &indices)?;
        let groups = Groups::new(&positions, self.len);
        with_dtype!(x.dtype(), T => groups.find_extremes::<T>(self.largest, x.slice(), y.slice_mut(), lanes));
        Ok(())
    }
}

/// An index outside `0..depth` gives a row with no `on`.
pub(crate) struct OneHot {
    pub(crate) name: &'static str,
    pub(crate) depth: usize,
    pub(crate) on: f64,
    pub(crate) off: f64,
    pub(crate) dtype: DType,
}

impl Operator for OneHot {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["indices"])
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(self.dtype, [&known(inputs, 0)?.shape[..], &[self.depth]].concat())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let Some(gpu) = run.gpu {
            return one_hot(gpu, &run.inputs[0], &mut run.outputs[0], self.on, self.off);
        }
        fill(&mut run.outputs[0], self.off)?;
        let indices = integers(&run.inputs[0]);
        let rows = indices.iter().copied().enumerate();
        let hits = rows.filter(|(_, index)| usize::try_from(*index).is_ok_and(|i| i < self.depth));
        with_dtype!(self.dtype, T => {
            let y = run.outputs[0].slice_mut::<T>();
            hits.for_each(|(row, index)| y[row * self.depth + index as usize] = T::from_f64(self.on));
        });
        Ok(())
    }
}
