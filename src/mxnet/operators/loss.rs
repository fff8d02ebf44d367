//! MXNet's loss layers. Each returns a prediction, and its gradient is that of the loss: what comes
//! back from later layers is ignored.

use std::sync::Arc;

use smallvec::smallvec;

use crate::base::{Element, Error, Phase, Result, Shape, Spec, Tensor, with_dtype, with_float};
use crate::builtins::Formula;
use crate::builtins::layers::float_data;
use crate::builtins::softmax::Softmax;
use crate::engine::StepId;
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cpu::softmax;
use crate::kernels::cuda::loss::{self as on_gpu, Difference, Labelling};
use crate::kernels::cuda::{self, Queue};
use crate::kernels::expr::Func;
use crate::kernels::{copy, fill};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Op, Operator, Saved, Signature, Slot, Specs, To, Traits, only,
};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["SoftmaxOutput", "Softmax"], build: softmax, samples: &[
        Sample::new("", &[&[2, 3], &[2]]).indices(1, 3).unchecked(LOSS),
    ] },
    Entry { names: &["LinearRegressionOutput"], build: linear, samples: &[
        Sample::new("", &[&[2, 3], &[2, 3]]).unchecked(LOSS),
    ] },
    Entry { names: &["LogisticRegressionOutput"], build: logistic, samples: &[
        Sample::new("", &[&[2, 1], &[2]]).unchecked(LOSS),
    ] },
    Entry { names: &["MakeLoss"], build: make_loss, samples: &[Sample::images("").unchecked(LOSS)] },
    Entry { names: &["make_loss"], build: unscaled_loss, samples: &[Sample::images("").unchecked(LOSS)] },
];

const LOSS: &str = "it is the gradient of a loss that the layer does not return";

/// What the gradient is divided by.
#[derive(Clone, Copy, PartialEq)]
enum Normalization {
    None,
    Batch,
    Valid,
}

fn normalization(attrs: &AttrReader) -> Result<Normalization> {
    use Normalization::*;
    attrs.choice("normalization", Some(None), &[("null", None), ("batch", Batch), ("valid", Valid)])
}

/// A layer that compares its prediction with a label.
#[derive(Clone, Copy)]
struct Output {
    name: &'static str,
    scale: f64,
    prediction: Prediction,
}

#[derive(Clone, Copy)]
enum Prediction {
    Linear,
    Logistic,
    Softmax(Classes),
}

#[derive(Clone, Copy)]
struct Classes {
    axes: ClassAxes,
    ignore_label: f64,
    use_ignore: bool,
    normalization: Normalization,
    /// Whether the gradient is multiplied by the output's after all.
    out_grad: bool,
    smoothing: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum ClassAxes {
    AllButBatch,
    Channel,
    Last,
}

fn linear(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    output(name, attrs, Prediction::Linear)
}

fn logistic(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    output(name, attrs, Prediction::Logistic)
}

fn softmax(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let classes = Classes {
        axes: match (attrs.or("multi_output", false)?, attrs.or("preserve_shape", false)?) {
            (true, _) => ClassAxes::Channel,
            (false, true) => ClassAxes::Last,
            (false, false) => ClassAxes::AllButBatch,
        },
        ignore_label: attrs.or("ignore_label", -1.0)?,
        use_ignore: attrs.or("use_ignore", false)?,
        normalization: normalization(attrs)?,
        out_grad: attrs.or("out_grad", false)?,
        smoothing: attrs.or("smooth_alpha", 0.0)?,
    };
    output(name, attrs, Prediction::Softmax(classes))
}

fn output(name: &'static str, attrs: &AttrReader, prediction: Prediction) -> Result<Op> {
    Ok(Arc::new(Output { name, scale: attrs.or("grad_scale", 1.0)?, prediction }))
}

fn numbers(array: Tensor) -> Vec<f64> {
    with_dtype!(array.dtype(), T => array.slice::<T>().iter().map(|&x| x.to_f64()).collect())
}

fn outside(label: f64, len: usize) -> Error {
    Error::argument(format!("a label is {label}, but the {len} classes are numbered from zero"))
}

impl Classes {
    fn lanes(&self, data: &Shape) -> Lanes {
        match self.axes {
            ClassAxes::AllButBatch => Lanes::along(data, 1..data.rank()),
            ClassAxes::Channel => Lanes::along(data, 1..2),
            ClassAxes::Last => Lanes::along(data, data.rank() - 1..data.rank()),
        }
    }

    /// What the gradient is divided by, unless that is the number of valid labels.
    fn divisor(&self, Lanes { outer, inner, .. }: Lanes) -> Option<usize> {
        match self.normalization {
            Normalization::None => Some(inner.max(1)),
            Normalization::Batch => Some((outer * inner).max(1)),
            Normalization::Valid => None,
        }
    }

    /// The probability that the right one of `len` classes should have, and that of each other one.
    fn targets(&self, len: usize) -> [f64; 2] {
        let smoothing = if self.axes == ClassAxes::Channel { 0.0 } else { self.smoothing };
        [1.0 - smoothing, smoothing / (len.max(2) - 1) as f64]
    }

    /// Fills `dx` for probabilities `y` and zero-based `labels`, from the `error` of each probability.
    fn gradient<T: Real>(
        &self,
        (scale, error): (f64, impl Fn(T, f64) -> f64),
        y: Tensor,
        labels: &[f64],
        dx: &mut [T],
    ) -> Result<()> {
        let lanes @ Lanes { len, inner, .. } = self.lanes(y.shape());
        let is_ignored = |label: f64| label.trunc() == self.ignore_label.trunc();
        let valid = || labels.iter().filter(|&&label| !is_ignored(label)).count().max(1);
        let (y, scale) = (y.slice::<T>(), scale / self.divisor(lanes).unwrap_or_else(valid) as f64);
        let [right, wrong] = self.targets(len);
        for (lane, &label) in labels.iter().enumerate() {
            if !(0.0..len as f64).contains(&label) && !is_ignored(label) {
                return Err(outside(label, len));
            }
            for class in 0..len {
                let at = (lane / inner * len + class) * inner + lane % inner;
                let target = if class as f64 == label.trunc() { right } else { wrong };
                let counts = !(self.use_ignore && is_ignored(label));
                dx[at] = T::from_f64(if counts { error(y[at], target) * scale } else { 0.0 });
            }
        }
        Ok(())
    }
}

impl Output {
    /// The shape of the label for `data`, unless another is given.
    fn label_shape(&self, data: &Shape) -> Shape {
        match (&self.prediction, &data[..]) {
            (Prediction::Softmax(classes), _) => match classes.axes {
                ClassAxes::AllButBatch => [data[0]].into(),
                ClassAxes::Channel => [data[0], classes.lanes(data).inner].into(),
                ClassAxes::Last => data[..data.rank() - 1].into(),
            },
            (_, &[batch, 1]) => [batch].into(),
            _ => data.clone(),
        }
    }

    fn heeds_out_grad(&self) -> bool {
        matches!(self.prediction, Prediction::Softmax(Classes { out_grad: true, .. }))
    }

    /// The prediction again, from operators whose gradient is their derivative.
    fn predict(&self, step: &Gradient, data: &NDArray) -> Result<NDArray> {
        static LOGISTIC: Formula = Formula::new("loss", |x, _| x[0].map(Func::Sigmoid));
        let cx = step.cx;
        match self.prediction {
            Prediction::Linear => Ok(data.clone()),
            Prediction::Logistic => LOGISTIC.apply(cx, std::slice::from_ref(data), &[]),
            Prediction::Softmax(classes) => {
                let Lanes { outer, len, inner } = classes.lanes(data.shape());
                let softmax = Softmax { name: self.name, axis: 1, scale: 1.0, log: false };
                let y =
                    cx.invoke(softmax, &[cx.reshape(data, [outer, len, inner].into())?], To::New)?;
                cx.reshape(&only(y), data.shape().clone())
            }
        }
    }
}

impl Operator for Output {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "label"])
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(
            inputs,
            if matches!(self.prediction, Prediction::Softmax(_)) { 2 } else { 1 },
        )?;
        data.bytes()?;
        let wanted = self.label_shape(&data.shape);
        let given = &inputs[1].get_or_insert_with(|| Spec::new(data.dtype, wanted.clone())).shape;
        // Labels may be arranged in any way within each sample, or give the whole prediction.
        if *given != data.shape
            && (given.first(), given.count()) != (wanted.first(), wanted.count())
        {
            return Err(Error::shape(format!(
                "label has shape {given}, but data of shape {} needs {wanted}",
                data.shape
            )));
        }
        Ok(smallvec![data])
    }

    fn is_label(&self, index: usize) -> bool {
        index == 1
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let data = run.inputs[0];
        if let (Some(gpu), [y]) = (run.gpu, &mut *run.outputs) {
            return match self.prediction {
                Prediction::Linear => cuda::copy(gpu, &data, y),
                Prediction::Logistic => on_gpu::logistic(gpu, &data, y),
                Prediction::Softmax(classes) => {
                    cuda::softmax(gpu, (&data, None), y, classes.lanes(data.shape()), 1.0, false)
                }
            };
        }
        with_float!(data.dtype(), T => {
            let (x, y) = (data.slice::<T>(), run.outputs[0].slice_mut::<T>());
            match &self.prediction {
                Prediction::Linear => y.copy_from_slice(x),
                Prediction::Logistic => y.iter_mut().zip(x).for_each(|(y, x)| *y = 1.0 / (1.0 + (-x).exp())),
                Prediction::Softmax(classes) => softmax::softmax(x, y, classes.lanes(data.shape()), 1.0, false)?,
            }
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot != Slot::Input(0)
    }

    fn keeps_if_nested(&self, _: Slot) -> bool {
        true
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        if !step.wants(0) {
            return Ok(Vec::new());
        }
        let saved = step.record.saved.clone().filter(|_| self.heeds_out_grad());
        let pass = saved.as_ref().and_then(|saved| saved.get::<StepId>());
        if pass.is_some_and(|pass| *pass == step.cx.step) {
            return Err(Error::argument(
                "with out_grad, it has no second derivative where its prediction is used too; compute the prediction with softmax",
            ));
        }
        // An outer gradient must not go back through this layer, which would give it the loss's.
        let y = match step.input(0) {
            Ok(data) => self.predict(step, data)?,
            Err(_) => step.output(0)?.clone(),
        };
        let residual = Residual { layer: *self, part: Part::Whole, saved };
        Ok(vec![Some(residual.queue(step, [y, step.input(1)?.clone(), step.out_grad(0)?])?)])
    }
}

/// The gradient of an [`Output`], from its prediction, its label and the prediction's gradient.
#[derive(Clone)]
struct Residual {
    layer: Output,
    part: Part,
    /// With `out_grad`, where it notes the backward pass that differentiates it. If the prediction's
    /// gradient depends on the prediction, that pass goes on through the layer, which must refuse.
    saved: Option<Arc<Saved>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    /// What `out_grad` multiplies by the prediction's gradient.
    Unweighted,
    /// The slope of that in the prediction, which is a constant.
    Slope,
}

impl Residual {
    fn queue(self, step: &Gradient, inputs: [NDArray; 3]) -> Result<NDArray> {
        step.cx.invoke(self, &inputs, To::New).map(only)
    }

    fn enqueue(&self, gpu: &Queue, run: &mut Forward) -> Result<()> {
        let ([y, label, dy], dx) = ([0, 1, 2].map(|i| run.inputs[i]), &mut run.outputs[0]);
        let difference = |divisor: usize| Difference {
            prediction: y,
            weights: (self.part == Part::Whole && self.layer.heeds_out_grad()).then_some(dy),
            scale: self.layer.scale / divisor as f64,
            is_slope: self.part == Part::Slope,
        };
        match self.layer.prediction {
            Prediction::Softmax(_) if label.shape() == y.shape() => {
                difference(1).against(gpu, &label, dx)
            }
            Prediction::Softmax(classes) => {
                let lanes = classes.lanes(y.shape());
                let labelling = Labelling {
                    lanes,
                    targets: classes.targets(lanes.len),
                    ignored: classes.ignore_label,
                    skips: classes.use_ignore,
                    counts_valid: classes.normalization == Normalization::Valid,
                    outside,
                };
                difference(classes.divisor(lanes).unwrap_or(1))
                    .against_classes(gpu, &label, labelling, dx)
            }
            _ => difference(Shape::from(&y.shape()[1..]).count()).against(gpu, &label, dx),
        }
    }

    fn run<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let (Output { scale, prediction, .. }, [y, label, dy]) =
            (self.layer, [0, 1, 2].map(|i| run.inputs[i]));
        let (labels, dx) = (numbers(label), run.outputs[0].slice_mut::<T>());
        let error =
            |y: T, target: f64| if self.part == Part::Slope { 1.0 } else { y.to_f64() - target };
        let mut difference = |scale: f64| {
            for ((dx, &y), &label) in dx.iter_mut().zip(y.slice::<T>()).zip(&labels) {
                *dx = T::from_f64(error(y, label) * scale);
            }
        };
        match prediction {
            Prediction::Softmax(_) if label.shape() == y.shape() => difference(scale),
            Prediction::Softmax(classes) => classes.gradient((scale, error), y, &labels, dx)?,
            _ => difference(scale / Shape::from(&y.shape()[1..]).count() as f64),
        }
        if self.part == Part::Whole && self.layer.heeds_out_grad() {
            dx.iter_mut().zip(dy.slice::<T>()).for_each(|(dx, &dy)| *dx = *dx * dy);
        }
        Ok(())
    }
}

impl Operator for Residual {
    fn name(&self) -> &str {
        self.layer.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["prediction", "label", "gradient"])
    }

    fn traits(&self) -> Traits {
        Traits {
            phase: Phase::Backward,
            differentiable: self.part != Part::Slope,
            ..self.layer.traits()
        }
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        match run.gpu {
            Some(gpu) => self.enqueue(gpu, run),
            None => with_float!(run.inputs[0].dtype(), T => self.run::<T>(run)),
        }
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(_))
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        static TIMES: Formula = Formula::new("loss", |x, _| x[0] * x[1]);
        static NEGATED: Formula = Formula::new("loss", |x, _| -x[0]);
        let (cx, [y, label, dy]) = (step.cx, [step.input(0)?, step.input(1)?, step.input(2)?]);
        self.saved.iter().for_each(|saved| saved.set(cx.step));
        let weighted = |part| {
            let values = Residual { part, ..self.clone() }
                .queue(step, [y, label, dy].map(NDArray::clone))?;
            TIMES.apply(cx, &[values, step.out_grad(0)?], &[])
        };
        let (mut by_y, mut by_dy) = (weighted(Part::Slope)?, None);
        if self.part == Part::Whole && self.layer.heeds_out_grad() {
            (by_y, by_dy) =
                (TIMES.apply(cx, &[by_y, dy.clone()], &[])?, Some(weighted(Part::Unweighted)?));
        }
        let names_classes =
            matches!(self.layer.prediction, Prediction::Softmax(_)) && label.shape() != y.shape();
        let by_label = (step.wants(1) && !names_classes).then(|| {
            let grad =
                cx.convert(&NEGATED.apply(cx, std::slice::from_ref(&by_y), &[])?, label.dtype())?;
            cx.reshape(&grad, label.shape().clone())
        });
        let by_label = by_label.transpose()?;
        Ok(vec![Some(by_y), by_label, by_dy])
    }
}

/// Declares that each element of its input is a loss.
struct MakeLoss {
    name: &'static str,
    scale: f64,
    normalization: Normalization,
    /// The elements above this are the valid ones.
    threshold: f64,
}

fn make_loss(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (scale, threshold) = (attrs.or("grad_scale", 1.0)?, attrs.or("valid_thresh", 0.0)?);
    Ok(Arc::new(MakeLoss { name, scale, threshold, normalization: normalization(attrs)? }))
}

/// MXNet's `make_loss` accepts the attributes of `MakeLoss`, and heeds none of them.
fn unscaled_loss(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["grad_scale", "valid_thresh", "normalization"]);
    Ok(Arc::new(MakeLoss { name, scale: 1.0, threshold: 0.0, normalization: Normalization::None }))
}

impl Operator for MakeLoss {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![float_data(inputs, 0)?])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        copy(run.gpu, &run.inputs[0], &mut run.outputs[0])
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0) && self.normalization == Normalization::Valid
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (kept, Some(dx)) = (run.inputs[0], &mut run.in_grads[0]) else { return Ok(()) };
        let count = match (kept.filter(|_| self.normalization == Normalization::Valid), run.gpu) {
            (Some(x), Some(gpu)) => {
                return on_gpu::share_among_valid(gpu, &x, [self.scale, self.threshold], dx);
            }
            (Some(x), None) => numbers(x).iter().filter(|&&x| x > self.threshold).count(),
            _ if self.normalization == Normalization::Batch => {
                dx.shape().first().copied().unwrap_or(1)
            }
            _ => 1,
        };
        fill(run.gpu, dx, self.scale / count.max(1) as f64)
    }

    /// The gradient is a constant, so no outer gradient need follow it.
    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Gradient { cx: &step.cx.unrecorded(), ..*step }.queue_backward()
    }
}
