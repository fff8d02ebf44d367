//! Padding and enlarging: each output is a copy of the input that its position maps to.

use std::sync::Arc;

use smallvec::smallvec;

use super::float_data;
use crate::base::{Element, Error, Result, Shape, Spec, Tensor, TensorMut, with_float};
use crate::kernels::cpu::simd::Real;
use crate::kernels::cuda::resample::{add_enlarged, pad, shrink};
pub(crate) use crate::kernels::layers::Border;
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, Traits, known,
};
use crate::pool::parallel_chunks;

/// Outputs in one piece of parallel work.
const PIECE: usize = 1 << 15;

/// Where the elements of an output come from. A *plane* is what the axes that change span together.
struct Sources {
    /// The elements in a plane of the input and of the output.
    planes: [usize; 2],
    /// Where a row of the input's plane starts, and where a copy of it does in the output's.
    rows: Vec<[usize; 2]>,
    /// The same for neighbours in a row that copy neighbours, and how many they are.
    runs: Vec<[usize; 3]>,
}

impl Sources {
    /// `source(axis, position)` is the input's position that one of the output copies, if any.
    fn new(
        input: &Shape,
        output: &Shape,
        source: impl Fn(usize, usize) -> Option<usize>,
    ) -> Sources {
        let (last, source) = (input.rank() - 1, &source);
        if input.count() == 0 || output.count() == 0 {
            return Sources { planes: [1, 1], rows: Vec::new(), runs: Vec::new() };
        }
        let pairs =
            |axis: usize| (0..output[axis]).filter_map(move |at| Some([source(axis, at)?, at]));
        let (mut planes, mut rows) = ([input[last], output[last]], vec![[0, 0]]);
        for axis in (0..last).rev().take_while(|&axis| input[..=axis] != output[..=axis]) {
            let shifted = |at: [usize; 2]| {
                rows.iter().map(move |row| [0, 1].map(|i| at[i] * planes[i] + row[i]))
            };
            rows = pairs(axis).flat_map(shifted).collect();
            planes = [planes[0] * input[axis], planes[1] * output[axis]];
        }
        let columns = Vec::from_iter(pairs(last));
        let runs = columns.chunk_by(|a, b| a.map(|at| at + 1) == *b);
        Sources { planes, rows, runs: runs.map(|run| [run[0][0], run[0][1], run.len()]).collect() }
    }

    /// Sets `to` to `start` if there is one, and then calls `f` on each output and the input that it
    /// copies. `SIDE` is 0 if `to` is like the input, and 1 if it is like the output.
    fn pair<T: Real, const SIDE: usize>(
        &self,
        from: &[T],
        to: &mut [T],
        start: Option<T>,
        f: impl Fn(&mut T, T) + Sync,
    ) {
        let (own, other) = (self.planes[SIDE], self.planes[1 - SIDE]);
        let together = PIECE.div_ceil(self.planes[1]);
        parallel_chunks(to, together * own, |index, part| {
            start.inspect(|&start| part.fill(start));
            for (to, plane) in part.chunks_exact_mut(own).zip(index * together..) {
                for row in &self.rows {
                    let (to, from) = (&mut to[row[SIDE]..], &from[plane * other + row[1 - SIDE]..]);
                    for run in &self.runs {
                        let (to, from) = (&mut to[run[SIDE]..], &from[run[1 - SIDE]..]);
                        match run[2] {
                            1 => f(&mut to[0], from[0]),
                            len => {
                                to[..len].iter_mut().zip(from).for_each(|(to, &from)| f(to, from))
                            }
                        }
                    }
                }
            }
        });
    }

    /// Fills `dx` with the sum, for each input, of the gradients of its copies.
    fn gradient(&self, dy: &Tensor, dx: &mut TensorMut) -> Result<()> {
        with_float!(dy.dtype(), T => {
            self.pair::<T, 0>(dy.slice(), dx.slice_mut(), Some(0.0), |dx, dy| *dx += dy);
            Ok(())
        })
    }
}

pub(crate) struct Pad {
    pub(crate) name: &'static str,
    pub(crate) border: Border,
    pub(crate) value: f64,
    /// How much goes before and after each axis.
    pub(crate) widths: Vec<usize>,
}

impl Pad {
    fn sources(&self, input: &Shape, output: &Shape) -> Sources {
        Sources::new(input, output, |axis, at| {
            let (before, len) = (self.widths[2 * axis], input[axis]);
            match self.border {
                _ if (before..before + len).contains(&at) => Some(at - before),
                Border::Constant => None,
                Border::Edge => Some(if at < before { 0 } else { len - 1 }),
                Border::Reflect => {
                    Some(if at < before { before - at } else { 2 * (len - 1) - (at - before) })
                }
            }
        })
    }
}

impl Operator for Pad {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = float_data(inputs, 1)?;
        if self.widths.len() != 2 * shape.rank() {
            return Err(Error::shape(format!(
                "the padding has {} widths, but needs two for each dimension of data of shape {shape}",
                self.widths.len()
            )));
        }
        let padded = |(&len, &[before, after]): (&usize, &[usize; 2])| match (
            self.border,
            before.max(after),
        ) {
            (Border::Reflect, most @ 1..) if most >= len => Err(Error::shape(format!(
                "data of shape {shape} is too small to reflect by {most}"
            ))),
            (Border::Edge, 1..) if len == 0 => {
                Err(Error::shape(format!("data of shape {shape} has no edge to repeat")))
            }
            _ => Ok(len.saturating_add(before).saturating_add(after)),
        };
        let padded = shape.iter().zip(self.widths.as_chunks().0).map(padded);
        Ok(smallvec![Spec::new(dtype, padded.collect::<Result<Shape>>()?)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (data, output) = (run.inputs[0], &mut run.outputs[0]);
        if let Some(gpu) = run.gpu {
            return pad(gpu, (&data, output), (self.border, &self.widths), Some(self.value));
        }
        let sources = self.sources(data.shape(), output.shape());
        with_float!(data.dtype(), T => {
            let (x, y) = (data.slice::<T>(), output.slice_mut::<T>());
            let border = (self.border == Border::Constant).then(|| T::from_f64(self.value));
            sources.pair::<T, 1>(x, y, border, |y, x| *y = x);
            Ok(())
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let dy = run.out_grad(0);
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        if let Some(gpu) = run.gpu {
            return pad(gpu, (&dy, dx), (self.border, &self.widths), None);
        }
        self.sources(dx.shape(), dy.shape()).gradient(&dy, dx)
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let with_zeros: Op = Arc::new(Pad { value: 0.0, widths: self.widths.clone(), ..*self });
        step.linear(&with_zeros, along)
    }
}

/// Enlarges its first input by `scale`, and the others to the same size.
pub(crate) struct Nearest {
    pub(crate) name: &'static str,
    pub(crate) scale: usize,
    pub(crate) inputs: usize,
    /// Whether the results are added, rather than joined along the channels.
    pub(crate) sums: bool,
}

impl Nearest {
    /// The sources of an input whose channels start at `first` if they are joined.
    fn sources(&self, input: &Shape, first: usize, output: &Shape) -> Sources {
        Sources::new(input, output, |axis, at| match axis {
            1 if !self.sums => at.checked_sub(first).filter(|channel| *channel < input[1]),
            _ => Some(at / (output[axis] / input[axis])),
        })
    }
}

impl Operator for Nearest {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("arg", self.inputs))
    }

    fn traits(&self) -> Traits {
        Traits { overwrites: false, gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let mut output = float_data(inputs, 4)?;
        output.shape[2..].iter_mut().for_each(|side| *side = side.saturating_mul(self.scale));
        let (first, mut channels) = (output.clone(), 0usize);
        for index in 0..inputs.len() {
            let input @ Spec { dtype, shape, .. } = known(inputs, index)?;
            let shared = 1 + usize::from(self.sums);
            let fits = (*dtype, shape.rank()) == (first.dtype, first.shape.rank())
                && shape[..shared] == first.shape[..shared]
                && first.shape[2..]
                    .iter()
                    .zip(&shape[2..])
                    .all(|(side, &part)| side.is_multiple_of(part));
            if !fits {
                return Err(Error::shape(format!(
                    "input {} is {input}, which no whole factor enlarges to match {first}",
                    index + 1
                )));
            }
            channels = channels.saturating_add(shape[1]);
        }
        if !self.sums {
            output.shape[1] = channels;
        }
        Ok(smallvec![output])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (output, mut first) = (&mut run.outputs[0], 0);
        run.saved
            .inspect(|saved| saved.set(Vec::from_iter(run.inputs.iter().map(|x| x.shape()[1]))));
        for data in run.inputs {
            match run.gpu {
                Some(gpu) => add_enlarged(gpu, data, output, first)?,
                None => with_float!(data.dtype(), T => {
                    let sources = self.sources(data.shape(), first, output.shape());
                    let (x, y) = (data.slice::<T>(), output.slice_mut::<T>());
                    sources.pair::<T, 1>(x, y, None, |y, x| *y += x);
                    Ok(())
                })?,
            }
            first += if self.sums { 0 } else { data.shape()[1] };
        }
        Ok(())
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (dy, mut first) = (run.out_grad(0), 0);
        let channels = run.saved.get::<Vec<usize>>().expect("forward saves the inputs' channels");
        for (dx, channels) in run.in_grads.iter_mut().zip(&*channels) {
            match (dx, run.gpu) {
                (None, _) => {}
                (Some(dx), Some(gpu)) => shrink(gpu, &dy, dx, first)?,
                (Some(dx), None) => {
                    self.sources(dx.shape(), first, dy.shape()).gradient(&dy, dx)?
                }
            }
            first += if self.sums { 0 } else { *channels };
        }
        Ok(())
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        step.linear(&step.record.op, along)
    }
}
