//! Sums, means, products, extremes and norms along axes.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::{Marks, at_least, collapse, mark};
use super::elementwise::{Formula, sign};
use crate::base::{DType, Error, Result, Shape, Spec, with_dtype, with_float};
use crate::base::{Element, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, reduce, reduce_f64};
use crate::kernels::cuda;
use crate::ndarray::NDArray;
use crate::operator::{Backward, Context, Forward, Gradient, Op, Operator, To};
use crate::operator::{Slot, Specs, Traits, known};

/// The axes that a reduction runs along.
pub(crate) enum Axes {
    Only(Vec<isize>),
    Except(Vec<isize>),
}

pub(crate) struct Reduce {
    pub(crate) name: &'static str,
    pub(crate) fold: Fold,
    /// Whether a `Sum` or a `Norm1` is divided by the number of its terms.
    pub(crate) mean: bool,
    pub(crate) axes: Axes,
    pub(crate) keepdims: bool,
    /// Whether equal extremes share the gradient. If not, each gets all of it.
    pub(crate) share_ties: bool,
    /// A result with fewer dimensions than this gets leading ones of length 1.
    pub(crate) least_rank: usize,
}

impl Reduce {
    /// A fold along `axes`, or with `mean` their mean, as a part of another operator.
    pub(crate) fn along(fold: Fold, mean: bool, axes: &[usize], keepdims: bool) -> Reduce {
        let axes = Axes::Only(axes.iter().map(|&axis| axis as isize).collect());
        Reduce { name: "reduce", fold, mean, axes, keepdims, share_ties: true, least_rank: 0 }
    }

    pub(crate) fn marks(&self, shape: &Shape) -> Result<Marks> {
        match &self.axes {
            Axes::Only(axes) => mark(axes, shape),
            Axes::Except(axes) => Ok(mark(axes, shape)?.iter().map(|kept| !kept).collect()),
        }
    }
}

/// How many elements make each result.
fn terms(shape: &Shape, marks: &[bool]) -> usize {
    shape.iter().zip(marks).filter(|(_, marked)| **marked).map(|(&n, _)| n).product()
}

/// The means of `x` along the marked axes. Integers are added as `f64`, so that they cannot wrap.
/// So are the `Float32` sums that may have overflowed.
fn mean(fold: Fold, x: &Tensor, marks: &[bool], y: &mut TensorMut) -> Result<()> {
    let count = terms(x.shape(), marks);
    if x.dtype().is_float() || count <= 1 {
        reduce(fold, x, marks, y)?;
        with_dtype!(y.dtype(), T => {
            let sums = y.slice_mut::<T>().iter_mut().filter(|_| count != 1);
            sums.for_each(|y| *y = T::from_f64(y.to_f64() / count as f64));
        });
        // This form of the test vectorises.
        let are_finite = |y: &[f32]| y.iter().fold(true, |all, y| all & y.is_finite());
        if count <= 1 || y.dtype() != DType::F32 || are_finite(y.slice_mut()) {
            return Ok(());
        }
    }
    with_dtype!(y.dtype(), T => {
        let terms: Vec<f64> = x.slice::<T>().iter().map(|x| x.to_f64()).collect();
        let mut sums = vec![0.0; y.shape().count()];
        if !sums.is_empty() {
            reduce_f64(fold, &terms, x.shape(), marks, &mut sums)?;
        }
        let cells = y.slice_mut::<T>().iter_mut().zip(sums);
        let open = cells.filter(|(y, _)| !(T::DTYPE.is_float() && y.to_f64().is_finite()));
        open.for_each(|(y, sum)| *y = T::from_f64(sum / count as f64));
    });
    Ok(())
}

/// Queues `formula`, whose result is like its first input.
fn evaluate(cx: &Context, formula: &Formula, inputs: &[NDArray]) -> Result<NDArray> {
    let result = cx.allocate(inputs[0].spec(), inputs[0].device())?;
    formula.apply_into(cx, &result, inputs, &[])?;
    Ok(result)
}

/// One where an element equals the extreme.
static EQUAL: Formula = Formula::new("extreme", |x, _| x[0].eq(x[1]));
/// The same, where a NaN is the extreme that it makes.
static TIED: Formula = Formula::new("extreme", |x, _| x[0].eq(x[1]) | x[0].ne(x[0]));
/// The gradient where an element was selected. A product would let an Inf or a NaN reach the others.
static SELECTED: Formula = Formula::new("extreme", |x, _| x[1].only_if(x[0].ne(0.0)));
static SHARE: Formula = Formula::new("extreme", |x, _| x[0] / x[1]);
static SCALED: Formula = Formula::new("mean", |x, s| x[0] * s[0]);
static SIGNED: Formula = Formula::new("norm", |x, _| sign(x[0]) * x[1]);
/// A zero norm becomes one, which makes the gradient there zero.
static DIRECTED: Formula = Formula::new("norm", |x, _| x[0] / (x[1] + x[1].eq(0.0)) * x[2]);

impl Operator for Reduce {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = known(inputs, 0)?;
        let marks = self.marks(shape)?;
        match self.fold {
            Fold::Max | Fold::Min if terms(shape, &marks) == 0 => Err(Error::argument(format!(
                "reducing over an empty collection is not allowed: the shape is {shape}"
            ))),
            Fold::Sum if *dtype == DType::Bool => {
                Err(Error::argument("cannot add in Bool; convert the array to Int64"))
            }
            Fold::Norm1 | Fold::Norm2 if !dtype.is_float() => {
                Err(Error::argument(format!("needs floating-point elements, not {dtype}")))
            }
            _ => {
                let shape = collapse(shape, &marks, self.keepdims);
                Ok(smallvec![Spec::new(*dtype, at_least(self.least_rank, shape))])
            }
        }
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (&run.inputs[0], &mut run.outputs[0]);
        let marks = self.marks(x.shape())?;
        if let Some(gpu) = run.gpu {
            let divisor = if self.mean { terms(x.shape(), &marks) } else { 1 };
            return cuda::reduce(gpu, self.fold, x, &marks, y, divisor);
        }
        if self.mean { mean(self.fold, x, &marks, y) } else { reduce(self.fold, x, &marks, y) }
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        match self.fold {
            Fold::Sum => false,
            Fold::Product | Fold::Norm1 => slot == Slot::Input(0),
            Fold::Max | Fold::Min | Fold::Norm2 => true,
        }
    }

    /// For a product: each factor gets the product of the others. Dividing the whole by the factor
    /// would fail at a zero.
    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (x, dy) = (run.input(0), run.out_grad(0));
        if let (Some(gpu), Some(dx)) = (run.gpu, &mut run.in_grads[0]) {
            return cuda::product_backward(gpu, &x, &self.marks(x.shape())?, &dy, dx);
        }
        let kept = collapse(x.shape(), &self.marks(x.shape())?, true);
        let spread = crate::base::Layout::dense(kept).broadcast_to(x.shape())?;
        let rows = crate::kernels::cpu::rows::Rows::new(&[x.layout(), &spread]);
        let mut results = Vec::with_capacity(x.shape().count());
        if x.shape().count() > 0 {
            rows.walk(0).advance(x.shape().count(), |[_, at], len| {
                results.extend((0..len).map(|i| at as usize + i * rows.steps()[1] as usize));
            });
        }
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        with_float!(x.dtype(), T => {
            let (x, dx) = (x.slice::<T>(), dx.slice_mut::<T>());
            let mut running = dy.slice::<T>().to_vec();
            for (i, &result) in results.iter().enumerate() {
                dx[i] = running[result];
                running[result] *= x[i];
            }
            running.fill(1.0);
            for (i, &result) in results.iter().enumerate().rev() {
                dx[i] *= running[result];
                running[result] *= x[i];
            }
            Ok(())
        })
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (cx, shape) = (step.cx, &step.input_spec(0).shape);
        let marks = self.marks(shape)?;
        let kept = collapse(shape, &marks, true);
        let dy = cx.reshape(&step.out_grad(0)?, kept.clone())?;
        let count = terms(shape, &marks) as f64;
        let dy = if self.mean { SCALED.apply(cx, &[dy], &[count.recip()])? } else { dy };
        let y = || cx.reshape(step.output(0)?, kept.clone());
        let dx = match self.fold {
            Fold::Product => return step.queue_backward(),
            Fold::Sum => dy.view(dy.layout().broadcast_to(shape)?),
            Fold::Max | Fold::Min => {
                let test = if self.share_ties { &TIED } else { &EQUAL };
                let hits = evaluate(cx, test, &[step.input(0)?.clone(), y()?])?;
                let share = match self.share_ties {
                    true => SHARE.apply(cx, &[dy, sum_to(cx, &hits, &kept)?], &[])?,
                    false => dy,
                };
                evaluate(cx, &SELECTED, &[hits, share])?
            }
            Fold::Norm1 => SIGNED.apply(cx, &[step.input(0)?.clone(), dy], &[])?,
            Fold::Norm2 => DIRECTED.apply(cx, &[step.input(0)?.clone(), y()?, dy], &[])?,
        };
        Ok(vec![Some(dx)])
    }

    /// For a product: multiplies the factors in pairs, with their tangents, until one is left.
    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        static TIMES: Formula = Formula::new("prod", |x, _| x[0] * x[1]);
        static MOVES: Formula = Formula::new("prod", |x, _| x[0] * x[3] + x[1] * x[2]);
        let (cx, x, spec) = (step.cx, step.input(0)?, &step.record.outputs[0].0);
        let marks = self.marks(x.shape())?;
        let mut len = terms(x.shape(), &marks);
        let Some(direction) = along[0].as_ref().filter(|_| len > 0) else {
            return Ok(vec![cx.full(spec.clone(), x.device(), 0.0)?]);
        };
        let mut order: Vec<usize> = (0..marks.len()).collect();
        order.sort_by_key(|&axis| !marks[axis]);
        let rows = |array: &NDArray| {
            cx.reshape(
                &array.view(array.layout().permute(&order)?),
                [len, spec.shape.count()].into(),
            )
        };
        let (mut values, mut tangents) = (rows(x)?, rows(direction)?);
        while len > 1 {
            let (pairs, left) = (len / 2, len.div_ceil(2));
            let part =
                |a: &NDArray, start, count| a.layout().slice(0, start, count, 1).map(|l| a.view(l));
            let [a, b] = [0, left].map(|start| part(&values, start, pairs));
            let [da, db] = [0, left].map(|start| part(&tangents, start, pairs));
            let factors = [a?, b?, da?, db?];
            (values, tangents) =
                (cx.copy(&part(&values, 0, left)?)?, cx.copy(&part(&tangents, 0, left)?)?);
            TIMES.apply_into(cx, &part(&values, 0, pairs)?, &factors[..2], &[])?;
            MOVES.apply_into(cx, &part(&tangents, 0, pairs)?, &factors, &[])?;
            len = left;
        }
        Ok(vec![cx.reshape(&tangents, spec.shape.clone())?])
    }
}

/// Sums `grad` over the dimensions along which an array of `shape` was broadcast to its shape.
/// If there are none, the result shares `grad`'s storage.
pub(crate) fn sum_to(cx: &Context, grad: &NDArray, shape: &Shape) -> Result<NDArray> {
    if grad.shape() == shape {
        return Ok(grad.clone());
    }
    let dims = grad.shape().iter().enumerate().rev();
    let wanted = shape.iter().rev().chain(std::iter::repeat(&1));
    let axes: Vec<isize> =
        dims.zip(wanted).filter(|((_, n), m)| n != m).map(|((axis, _), _)| axis as isize).collect();
    if axes.is_empty() {
        return cx.reshape(grad, shape.clone());
    }
    let op: Op = Arc::new(Reduce {
        name: "sum",
        fold: Fold::Sum,
        mean: false,
        axes: Axes::Only(axes),
        keepdims: true,
        share_ties: false,
        least_rank: 0,
    });
    cx.reshape(&cx.invoke(&op, std::slice::from_ref(grad), To::New)?.remove(0), shape.clone())
}
