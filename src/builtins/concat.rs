//! Joining arrays along an axis or a new one, and splitting one into equal parts.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::{position, resolve};
use crate::base::{Error, Layout, Result, Shape, Spec};
use crate::kernels::copy;
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, To, Traits};
use crate::operator::{expect, known};

/// The consecutive parts of `whole` that have `lengths` along `axis`.
fn parts(
    whole: &Layout,
    axis: usize,
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Result<Layout>> {
    lengths.scan(0, move |end, len| {
        *end += len;
        Some(whole.slice(axis, *end - len, len, 1))
    })
}

pub(crate) struct Concat {
    pub(crate) name: &'static str,
    pub(crate) count: usize,
    pub(crate) axis: isize,
    /// Whether the axis is a new one.
    pub(crate) stacks: bool,
}

impl Concat {
    /// How long an input of this shape is along `axis` of the result.
    fn length(&self, input: &Shape, axis: usize) -> usize {
        input.get(axis).copied().filter(|_| !self.stacks).unwrap_or(1)
    }
}

impl Operator for Concat {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("arg", self.count))
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let mut whole = known(inputs, 0)?.clone();
        if self.stacks {
            for (index, input) in inputs.iter_mut().enumerate() {
                expect(input, &format!("input {}", index + 1), whole.clone())?;
            }
            let mut dims = whole.shape.to_vec();
            dims.insert(position(self.axis, dims.len() + 1, &whole.shape)?, self.count);
            return Ok(smallvec![Spec::new(whole.dtype, dims)]);
        }
        let axis = resolve(self.axis, &whole.shape)?;
        for index in 1..inputs.len() {
            let mut wanted = whole.clone();
            wanted.shape[axis] = known(inputs, index)?.shape.get(axis).copied().unwrap_or(1);
            whole.shape[axis] = whole.shape[axis].saturating_add(wanted.shape[axis]);
            expect(&mut inputs[index], &format!("input {}", index + 1), wanted)?;
        }
        Ok(smallvec![whole])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let whole = Layout::dense(run.outputs[0].shape().clone());
        let axis = resolve(self.axis, whole.shape())?;
        let parts = parts(&whole, axis, run.inputs.iter().map(|x| self.length(x.shape(), axis)));
        parts.zip(run.inputs).try_for_each(|(part, x)| {
            let part = part?;
            let source = Layout::dense(part.shape().clone());
            copy(run.gpu, &x.view(&source), &mut run.outputs[0].view(&part))
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let dy = step.out_grad(0)?;
        let axis = resolve(self.axis, dy.shape())?;
        let shapes = (0..self.count).map(|index| &step.input_spec(index).shape);
        let parts = parts(dy.layout(), axis, shapes.clone().map(|shape| self.length(shape, axis)));
        let gradient = |(part, shape): (Result<Layout>, &Shape)| {
            let part = dy.view(part?);
            if self.stacks { step.cx.reshape(&part, shape.clone()) } else { Ok(part) }.map(Some)
        };
        parts.zip(shapes).map(gradient).collect()
    }
}

pub(crate) struct Split {
    pub(crate) name: &'static str,
    pub(crate) count: usize,
    pub(crate) axis: isize,
    pub(crate) squeeze: bool,
    /// Squeezing leaves a part at least this many dimensions.
    pub(crate) least_rank: usize,
}

impl Split {
    /// The axis, and the shape of each part before it is squeezed.
    fn part(&self, whole: &Shape) -> Result<(usize, Shape)> {
        let (axis, mut part) = (resolve(self.axis, whole)?, whole.clone());
        part[axis] /= self.count;
        if part[axis] * self.count != whole[axis] || (self.squeeze && part[axis] != 1) {
            let size = if self.squeeze { "of length 1" } else { "of one length" };
            return Err(Error::shape(format!(
                "axis {} of shape {whole} does not split into {} parts {size}",
                self.axis, self.count
            )));
        }
        Ok((axis, part))
    }
}

impl Operator for Split {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::UNARY.outputs(Names::Numbered("output", self.count))
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = known(inputs, 0)?;
        let (axis, part) = self.part(&data.shape)?;
        let mut dims = part.to_vec();
        if self.squeeze && dims.len() > self.least_rank {
            dims.remove(axis);
        }
        Ok(smallvec![Spec::new(data.dtype, dims); self.count])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let whole = Layout::dense(run.inputs[0].shape().clone());
        let (axis, part) = self.part(whole.shape())?;
        let sources = parts(&whole, axis, std::iter::repeat_n(part[axis], self.count));
        let target = Layout::dense(part);
        sources.zip(run.outputs.iter_mut()).try_for_each(|(source, y)| {
            copy(run.gpu, &run.inputs[0].view(&source?), &mut y.view(&target))
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (_, part) = self.part(&step.input_spec(0).shape)?;
        let grads = (0..self.count).map(|i| step.cx.reshape(&step.out_grad(i)?, part.clone()));
        let concat: Op =
            Arc::new(Concat { name: self.name, count: self.count, axis: self.axis, stacks: false });
        Ok(vec![Some(
            step.cx.invoke(&concat, &grads.collect::<Result<Vec<_>>>()?, To::New)?.remove(0),
        )])
    }
}
