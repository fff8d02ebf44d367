//! Joining arrays along an axis or a new one, and splitting one into equal parts.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::{position, resolve};
use crate::base::{Error, Layout, Result, Shape, Spec};
use crate::kernels::copy;
use crate::ndarray::NDArray;
use crate::operator::{
    AttrReader, Entry, Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, To, Traits,
};
use crate::operator::{expect, known};

/// The most parts of a split: a file must not be able to ask for any amount of memory.
const MOST_PARTS: usize = 1 << 16;

pub(super) const ENTRIES: &[Entry] = &[
    Entry {
        names: &["Concat", "concat"],
        build: |_, attrs| join(attrs, attrs.or("dim", 1)?, false),
    },
    Entry { names: &["stack"], build: |_, attrs| join(attrs, attrs.or("axis", 0)?, true) },
    Entry {
        names: &["SliceChannel", "split"],
        build: |_, attrs| match attrs.required("num_outputs")? {
            count @ 1..=MOST_PARTS => {
                let (axis, squeeze) = (attrs.or("axis", 1)?, attrs.or("squeeze_axis", false)?);
                Ok(Arc::new(Split { count, axis, squeeze }))
            }
            count => Err(Error::argument(format!(
                "attribute num_outputs is {count}, but must be from 1 to {MOST_PARTS}"
            ))),
        },
    },
];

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

fn join(attrs: &AttrReader, axis: isize, stacks: bool) -> Result<Op> {
    match attrs.required("num_args")? {
        0 => Err(Error::argument("attribute num_args must be at least 1")),
        count => Ok(Arc::new(Concat { count, axis, stacks })),
    }
}

struct Concat {
    count: usize,
    axis: isize,
    /// Whether the axis is a new one.
    stacks: bool,
}

impl Concat {
    /// How long an input of this shape is along `axis` of the result.
    fn length(&self, input: &Shape, axis: usize) -> usize {
        input.get(axis).copied().filter(|_| !self.stacks).unwrap_or(1)
    }
}

impl Operator for Concat {
    fn name(&self) -> &str {
        if self.stacks { "stack" } else { "Concat" }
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

struct Split {
    count: usize,
    axis: isize,
    squeeze: bool,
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
        "SliceChannel"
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
        if self.squeeze && dims.len() > 1 {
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
        let concat: Op = Arc::new(Concat { count: self.count, axis: self.axis, stacks: false });
        Ok(vec![Some(
            step.cx.invoke(&concat, &grads.collect::<Result<Vec<_>>>()?, To::New)?.remove(0),
        )])
    }
}
