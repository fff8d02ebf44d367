//! The gradients of losses that compare a prediction with labels.

use super::function::{Argument, arguments};
use super::fused::FUNCTIONS;
use super::map::Operands;
use super::{Queue, Temporary, reduce};
use crate::base::{DType, Error, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, Lanes};

const SOURCE: &str = include_str!("loss.cuh");

/// The prediction less its target, times `scale` and any `weights`.
pub(crate) struct Difference<'a> {
    pub(crate) prediction: Tensor<'a>,
    pub(crate) weights: Option<Tensor<'a>>,
    pub(crate) scale: f64,
    /// Whether 1 takes the place of the difference.
    pub(crate) is_slope: bool,
}

/// How zero-based labels give the targets of a prediction's lanes.
pub(crate) struct Labelling {
    pub(crate) lanes: Lanes,
    /// The target of the labelled class, and that of the others.
    pub(crate) targets: [f64; 2],
    /// A label that is allowed, but not valid.
    pub(crate) ignored: f64,
    /// Whether a lane with that label gets zeros.
    pub(crate) skips: bool,
    /// Whether the scale is divided by the number of valid labels.
    pub(crate) counts_valid: bool,
    /// The error for a label that is none of some classes.
    pub(crate) outside: fn(f64, usize) -> Error,
}

/// The sum of `Int64` `marks`.
fn count(gpu: &Queue, marks: &Temporary) -> Result<Temporary> {
    let (mut total, marks) = (gpu.temporary(DType::I64, [])?, marks.read());
    reduce(gpu, Fold::Sum, &marks, &vec![true; marks.shape().rank()], &mut total.write(), 1)?;
    Ok(total)
}

impl Difference<'_> {
    fn run(
        &self,
        gpu: &Queue,
        function: &'static str,
        dx: &mut TensorMut,
        rest: &[Argument],
    ) -> Result<()> {
        let (dtype, count) = (dx.dtype(), dx.shape().count());
        let weights = Argument::input(self.weights.as_ref(), dtype);
        let scale = Argument::number(dtype, self.scale);
        let own = arguments![&self.prediction, weights, dx, scale, self.is_slope];
        gpu.for_each((SOURCE, function), count, &[&own, rest].concat())
    }

    /// Fills `dx` for a target of each element.
    pub(crate) fn against(&self, gpu: &Queue, targets: &Tensor, dx: &mut TensorMut) -> Result<()> {
        self.run(gpu, "difference", dx, &arguments![targets])
    }

    /// Fills `dx` for a label of each lane.
    pub(crate) fn against_classes(
        &self,
        gpu: &Queue,
        labels: &Tensor,
        Labelling { lanes, targets, ignored, skips, counts_valid, outside }: Labelling,
        dx: &mut TensorMut,
    ) -> Result<()> {
        let (Lanes { len, inner, .. }, given) = (lanes, labels.shape().count());
        let each_label = || gpu.temporary(DType::I64, [given]);
        let (mut classes, mut marks) = (each_label()?, each_label()?);
        let report = Argument::report(gpu.report(move |_, label| outside(label, len))?);
        let arguments = arguments![
            labels,
            &mut classes.write(),
            &mut marks.write(),
            len,
            ignored,
            skips,
            report
        ];
        gpu.for_each((SOURCE, "read_label"), given, &arguments)?;
        let total = counts_valid.then(|| count(gpu, &marks)).transpose()?;
        let valid = Argument::input(total.as_ref().map(Temporary::read).as_ref(), DType::I64);
        let [right, wrong] = targets.map(|target| Argument::number(dx.dtype(), target));
        let rest = arguments![&classes.read(), valid, len, inner, right, wrong];
        self.run(gpu, "class_difference", dx, &rest)
    }
}

/// Fills `dx` with `scale`, divided by how many elements of `x` exceed `threshold` if any do.
pub(crate) fn share_among_valid(
    gpu: &Queue,
    x: &Tensor,
    [scale, threshold]: [f64; 2],
    dx: &mut TensorMut,
) -> Result<()> {
    let mut marks = gpu.temporary(DType::I64, x.shape().clone())?;
    let operands = Operands { inputs: &[*x], scalars: &[("f64", threshold.to_bits())] };
    gpu.map("is valid", operands, &mut [&mut marks.write()], "", || "y0 = x0 > s0;".to_owned())?;
    let total = count(gpu, &marks)?;
    let operands = Operands { inputs: &[total.read()], scalars: &[("f64", scale.to_bits())] };
    gpu.map("share", operands, &mut [dx], "", || "y0 = s0 / max(x0, 1ll);".to_owned())
}

pub(crate) fn logistic(gpu: &Queue, x: &Tensor, y: &mut TensorMut) -> Result<()> {
    let operands = Operands { inputs: &[*x], scalars: &[] };
    gpu.map("logistic", operands, &mut [y], FUNCTIONS, || "y0 = sigmoid(x0);".to_owned())
}
