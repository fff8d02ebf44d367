//! Choosing among boxes that overlap.

use std::collections::HashMap;

use smallvec::smallvec;

use super::Value;
use crate::base::{DType, Result, Spec};
use crate::operator::{Forward, Operator, Signature, Specs, Traits, known};

/// The intersection over the union of two boxes, each the lower corner and then the upper.
pub(crate) fn overlap(a: &[f64; 4], b: &[f64; 4]) -> f64 {
    let area =
        |[top, left, bottom, right]: [f64; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(*a) + area(*b) - shared) } else { 0.0 }
}

/// The best `most` of the boxes that score above `floor`, without those that overlap a better one by
/// more than `tolerance`.
pub(crate) fn suppress(
    boxes: &[[f64; 4]],
    scores: &[f64],
    floor: Option<f64>,
    tolerance: f32,
    most: usize,
) -> Vec<usize> {
    let is_candidate = |&at: &usize| floor.is_none_or(|floor| scores[at] > floor);
    let mut order = Vec::from_iter((0..scores.len()).filter(is_candidate));
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut kept: Vec<usize> = Vec::new();
    for at in order {
        if kept.len() == most {
            break;
        }
        // The tolerance has single precision, and an overlap that equals it is allowed.
        if kept.iter().all(|&better| overlap(&boxes[at], &boxes[better]) as f32 <= tolerance) {
            kept.push(at);
        }
    }
    kept
}

/// The operator of [`Value::survivors`].
pub(crate) struct Survivors {
    pub(crate) tolerance: f32,
}

impl Operator for Survivors {
    fn name(&self) -> &str {
        "suppress"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["boxes", "classes", "candidates"])
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, ..Traits::default() }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![known(inputs, 2)?.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (boxes, count) = (run.inputs[0].slice::<f64>().as_chunks().0, run.inputs[0].shape()[1]);
        let (classes, candidates) = (run.inputs[1].slice::<i64>(), run.inputs[2].slice::<bool>());
        let mut groups = HashMap::<_, Vec<usize>>::new();
        for at in (0..boxes.len()).filter(|&at| candidates[at]) {
            groups.entry((at / count, classes[at])).or_default().push(at);
        }
        for group in groups.values() {
            let own = Vec::from_iter(group.iter().map(|&at| boxes[at]));
            let kept = suppress(&own, &vec![0.0; own.len()], None, self.tolerance, usize::MAX);
            kept.into_iter().for_each(|at| run.outputs[0].slice_mut()[group[at]] = true);
        }
        Ok(())
    }
}

impl Value<'_> {
    /// Which of the `candidates` overlap no earlier survivor of their class by more than `tolerance`.
    /// The axes are the images, their boxes, and the four numbers of two corners.
    pub(crate) fn survivors(self, classes: Self, candidates: Self, tolerance: f32) -> Result<Self> {
        let dims: [usize; 2] = candidates.dims()?;
        let boxes = self.expect(&[dims[0], dims[1], 4])?.cast(DType::F64)?;
        let inputs =
            [boxes, classes.expect(&dims)?.cast(DType::I64)?, candidates.cast(DType::Bool)?];
        self.to.call(Survivors { tolerance }, &inputs)
    }
}
