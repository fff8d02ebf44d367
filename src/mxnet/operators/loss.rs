//! MXNet's loss layers. Each returns a prediction, and its gradient is that of the loss: what comes
//! back from later layers is ignored.

use std::sync::Arc;

use smallvec::smallvec;

use crate::base::{Element, Error, Result, Shape, Spec, Tensor, with_dtype, with_float};
use crate::builtins::layers::float_data;
use crate::kernels::cpu::copy::fill;
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cpu::softmax;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::ndarray::NDArray;
use crate::operator::{Backward, Forward, Gradient, Op, Operator, Signature, Slot, Specs, Traits};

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
struct Output {
    name: &'static str,
    scale: f64,
    prediction: Prediction,
}

enum Prediction {
    Linear,
    Logistic,
    Softmax(Classes),
}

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

impl Classes {
    fn lanes(&self, data: &Shape) -> Lanes {
        match self.axes {
            ClassAxes::AllButBatch => Lanes::along(data, 1..data.rank()),
            ClassAxes::Channel => Lanes::along(data, 1..2),
            ClassAxes::Last => Lanes::along(data, data.rank() - 1..data.rank()),
        }
    }

    /// Fills `dx` for probabilities `y` and zero-based `labels`.
    fn gradient<T: Real>(&self, scale: f64, y: Tensor, labels: &[f64], dx: &mut [T]) -> Result<()> {
        let Lanes { outer, len, inner } = self.lanes(y.shape());
        let is_ignored = |label: f64| label.trunc() == self.ignore_label.trunc();
        let count = match self.normalization {
            Normalization::None => inner,
            Normalization::Batch => outer * inner,
            Normalization::Valid => labels.iter().filter(|&&label| !is_ignored(label)).count(),
        };
        let (y, scale) = (y.slice::<T>(), scale / count.max(1) as f64);
        let smoothing = if self.axes == ClassAxes::Channel { 0.0 } else { self.smoothing };
        for (lane, &label) in labels.iter().enumerate() {
            if !(0.0..len as f64).contains(&label) && !is_ignored(label) {
                return Err(Error::argument(format!(
                    "a label is {label}, but the {len} classes are numbered from zero"
                )));
            }
            for class in 0..len {
                let at = (lane / inner * len + class) * inner + lane % inner;
                let is_right = class as f64 == label.trunc();
                let target =
                    if is_right { 1.0 - smoothing } else { smoothing / (len - 1).max(1) as f64 };
                let counts = !(self.use_ignore && is_ignored(label));
                dx[at] = T::from_f64(if counts { (y[at].to_f64() - target) * scale } else { 0.0 });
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

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let (y, label, dy) = (run.output(0), run.input(1), run.out_grad(0).slice::<T>());
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        let (labels, dx) = (numbers(label), dx.slice_mut::<T>());
        let mut difference = |scale: f64| {
            for ((dx, &y), label) in dx.iter_mut().zip(y.slice::<T>()).zip(&labels) {
                *dx = T::from_f64((y.to_f64() - label) * scale);
            }
        };
        let Prediction::Softmax(classes) = &self.prediction else {
            difference(self.scale / Shape::from(&y.shape()[1..]).count() as f64);
            return Ok(());
        };
        if label.shape() == y.shape() {
            difference(self.scale);
        } else {
            classes.gradient(self.scale, y, &labels, dx)?;
        }
        if classes.out_grad {
            dx.iter_mut().zip(dy).for_each(|(dx, &dy)| *dx = *dx * dy);
        }
        Ok(())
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
        Traits::FLOAT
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
        with_float!(data.dtype(), T => {
            let (x, y) = (data.slice::<T>(), run.outputs[0].slice_mut::<T>());
            match &self.prediction {
                Prediction::Linear => y.copy_from_slice(x),
                Prediction::Logistic => y.iter_mut().zip(x).for_each(|(y, x)| *y = 1.0 / (1.0 + (-x).exp())),
                Prediction::Softmax(classes) => softmax::softmax(x, y, classes.lanes(data.shape()), 1.0, false),
            }
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot != Slot::Input(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        with_float!(run.output(0).dtype(), T => self.run_backward::<T>(run))
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        step.queue_backward_for(|index| index == 0 && step.wants(0))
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
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![float_data(inputs, 0)?])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        with_float!(run.inputs[0].dtype(), T => {
            run.outputs[0].slice_mut::<T>().copy_from_slice(run.inputs[0].slice());
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0) && self.normalization == Normalization::Valid
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let count = match self.normalization {
            Normalization::None => 1,
            Normalization::Batch => run.out_grad(0).shape().first().copied().unwrap_or(1),
            Normalization::Valid => {
                numbers(run.input(0)).iter().filter(|&&x| x > self.threshold).count()
            }
        };
        run.in_grads[0].as_mut().map_or(Ok(()), |dx| fill(dx, self.scale / count.max(1) as f64))
    }
}
