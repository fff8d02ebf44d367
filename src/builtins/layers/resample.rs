//! Padding and enlarging: each output is a copy of the input that its position maps to.

use std::sync::Arc;

use smallvec::smallvec;

use super::float_data;
use crate::base::{Error, Result, Shape, Spec, TensorMut, with_float};
use crate::kernels::cpu::copy::fill;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cuda::resample::{add_enlarged, pad, shrink};
pub(crate) use crate::kernels::layers::Border;
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, Traits, known,
};

/// For each axis of an output, the input position that each of its positions copies, if any.
struct Sources(Vec<Vec<Option<usize>>>);

impl Sources {
    fn new(output: &Shape, source: impl Fn(usize, usize) -> Option<usize>) -> Sources {
        let along = |(axis, &len): (usize, &usize)| (0..len).map(|at| source(axis, at)).collect();
        Sources(if output.count() == 0 {
            vec![vec![]]
        } else {
            output.iter().enumerate().map(along).collect()
        })
    }

    /// Calls `visit(output index, input index)` for each output that has a source.
    fn each(&self, input: &Shape, mut visit: impl FnMut(usize, usize)) {
        let (last, outer) = self.0.split_last().expect("the operators refuse scalars");
        let rows = if last.is_empty() { 0 } else { outer.iter().map(Vec::len).product() };
        'rows: for row in 0..rows {
            let (mut rest, mut start, mut stride) = (row, 0, input[outer.len()]);
            for (axis, sources) in outer.iter().enumerate().rev() {
                let Some(source) = sources[rest % sources.len()] else { continue 'rows };
                (rest, start, stride) =
                    (rest / sources.len(), start + source * stride, stride * input[axis]);
            }
            for (at, source) in last.iter().enumerate() {
                source.inspect(|source| visit(row * last.len() + at, start + source));
            }
        }
    }

    /// Fills `dx` with the sum, for each input, of the gradients of its copies.
    fn gradient<T: Real>(&self, dy: &[T], dx: &mut TensorMut) -> Result<()> {
        fill(dx, 0.0)?;
        let (shape, dx) = (dx.shape(), dx.slice_mut::<T>());
        self.each(shape, |output, input| dx[input] += dy[output]);
        Ok(())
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
        Sources::new(output, |axis, at| {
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
        fill(output, self.value)?;
        with_float!(data.dtype(), T => {
            let (x, y) = (data.slice::<T>(), output.slice_mut::<T>());
            sources.each(data.shape(), |output, input| y[output] = x[input]);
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
        with_float!(dy.dtype(), T => self.sources(dx.shape(), dy.shape()).gradient::<T>(dy.slice(), dx))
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
        Sources::new(output, |axis, at| match axis {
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
                    sources.each(data.shape(), |to, from| y[to] += x[from]);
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
                    let sources = self.sources(dx.shape(), first, dy.shape());
                    with_float!(dy.dtype(), T => sources.gradient::<T>(dy.slice(), dx))?;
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
