//! Operators that only move elements. Each is one strided copy, which it describes as a `Plan`.

use std::sync::Arc;

use smallvec::smallvec;

use super::sum_to;
use crate::base::{DType, Layout, Result, Shape, Spec};
use crate::kernels::copy;
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Op, Operator, Signature, Slot, Specs, Traits, known};

/// How the output's elements come from the input's.
pub(crate) enum Plan {
    /// In the same order, under this shape.
    Reshape(Shape),
    /// Axis `i` of the output is axis `axes[i]` of the input.
    Permute(Vec<usize>),
    /// They are this part of the input's dense layout.
    Select(Layout),
    /// The input, seen with shape `from`, is broadcast to `to`, and seen with shape `result`.
    Repeat { from: Shape, to: Shape, result: Shape },
}

impl Plan {
    /// The output's elements in order, within the dense layout of `input`, and the output's shape.
    fn source(self, input: &Shape) -> Result<(Layout, Shape)> {
        let dense = Layout::dense(input.clone());
        let whole = |layout: Layout| (layout.clone(), layout.shape().clone());
        Ok(match self {
            Plan::Reshape(shape) => {
                Spec::new(DType::U8, shape.clone()).bytes()?;
                dense.reshape(shape.clone())?;
                (dense, shape)
            }
            Plan::Permute(axes) => whole(dense.permute(&axes)?),
            Plan::Select(layout) => whole(layout),
            Plan::Repeat { from, to, result } => {
                Spec::new(DType::U8, to.clone()).bytes()?;
                (Layout::dense(from).broadcast_to(&to)?, result)
            }
        })
    }
}

/// Makes a plan from the shapes of the first and the last input.
pub(crate) type Planner = dyn Fn(&Shape, &Shape) -> Result<Plan> + Send + Sync;

pub(crate) struct Rearrange {
    pub(crate) name: &'static str,
    /// A second one only lends its shape.
    pub(crate) arguments: &'static [&'static str],
    pub(crate) planner: Box<Planner>,
}

/// Python's `begin:end:step` along `axis`: negative ends count from the back, and both are clamped.
pub(crate) fn cut(
    layout: &Layout,
    axis: usize,
    ends: [Option<isize>; 2],
    step: isize,
) -> Result<Layout> {
    let n = layout.shape()[axis] as isize;
    let (first, past) = if step > 0 { (0, n) } else { (n - 1, -1) };
    let place = |i: isize| if i < 0 { i + n } else { i }.clamp(first.min(past), first.max(past));
    let (begin, end) = (ends[0].map_or(first, place), ends[1].map_or(past, place));
    let span = ((end - begin) * step.signum()).max(0).unsigned_abs();
    layout.slice(axis, begin.max(0).unsigned_abs(), span.div_ceil(step.unsigned_abs()), step)
}

pub(crate) fn unary(
    name: &'static str,
    plan: impl Fn(&Shape) -> Result<Plan> + Send + Sync + 'static,
) -> Result<Op> {
    let planner = Box::new(move |shape: &Shape, _: &Shape| plan(shape));
    Ok(Arc::new(Rearrange { name, arguments: &["data"], planner }))
}

impl Operator for Rearrange {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(self.arguments)
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (data, last) = (known(inputs, 0)?, known(inputs, inputs.len() - 1)?);
        let (_, shape) = (self.planner)(&data.shape, &last.shape)?.source(&data.shape)?;
        Ok(smallvec![Spec::new(data.dtype, shape)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (data, last) = (run.inputs[0], run.inputs[run.inputs.len() - 1]);
        let (source, _) = (self.planner)(data.shape(), last.shape())?.source(data.shape())?;
        let target = Layout::dense(source.shape().clone());
        copy(run.gpu, &data.view(&source), &mut run.outputs[0].view(&target))
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let mut grads = vec![None; self.arguments.len()];
        if !step.wants(0) {
            return Ok(grads);
        }
        let (cx, data, dy) = (step.cx, step.input_spec(0), step.out_grad(0)?);
        let dx = match (self.planner)(&data.shape, &step.input_spec(grads.len() - 1).shape)? {
            Plan::Reshape(_) => dy,
            Plan::Permute(axes) => {
                let mut inverse = vec![0; axes.len()];
                axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
                dy.view(dy.layout().permute(&inverse)?)
            }
            Plan::Select(layout) => {
                let dx = cx.full(data.clone(), dy.device(), 0.0)?;
                cx.assign(&dx.view(layout), &dy)?;
                dx
            }
            Plan::Repeat { from, to, .. } => sum_to(cx, &cx.reshape(&dy, to)?, &from)?,
        };
        grads[0] = Some(cx.reshape(&dx, data.shape.clone())?);
        Ok(grads)
    }
}
