//! Sorting, and a detector's choice and pooling of boxes, as ONNX's nodes.

use std::any::Any;

use super::nodes::int;
use super::translate::{Translation, by_type};
use crate::base::{DType, Result};
use crate::builtins::layers::regions::AlignRegions;
use crate::builtins::order::Order;
use crate::lowering::Survivors;
use crate::onnx::model::Attribute;

impl Translation<'_> {
    pub(super) fn selection(&self, op: &dyn Any) -> Option<Result<String>> {
        by_type!(self, op: order, survivors, align_regions)
    }

    /// A vector with the length of one axis of `x`.
    fn side(&self, x: &str, axis: usize) -> String {
        self.nodes.op("Gather", &[&self.nodes.op("Shape", &[x]), &self.nodes.vector([axis as i64])])
    }

    fn order(&self, op: &Order) -> Result<String> {
        let (nodes, x) = (self.nodes, self.x());
        nodes.needs(11, "sorting");
        let keys =
            nodes.cast(&x.name, x.dtype, if x.dtype.is_float() { x.dtype } else { DType::I64 });
        let count = match op.count {
            Some(count) => nodes.vector([count as i64]),
            None => self.side(&keys, x.rank() - 1),
        };
        let inputs = [&*keys, &count];
        Ok(nodes.emit_many("TopK", &inputs, &[("largest", int(op.descending))], 2).swap_remove(1))
    }

    /// ONNX wants a score for each class and box, and lists the survivors.
    fn survivors(&self, op: &Survivors) -> Result<String> {
        let (nodes, [boxes, classes, candidates]) =
            (self.nodes, [0, 1, 2].map(|i| &*self.inputs[i].name));
        nodes.needs(12, "suppressing boxes");
        let (whole, float) = (|x| nodes.number(DType::I64, x), |x| nodes.number(DType::F32, x));
        // ONNX would swap the corners of a box that is inside out, which here is empty.
        let boxes = nodes.cast(boxes, DType::F64, DType::F32);
        let [low, high] = [0, 2].map(|at| {
            nodes.emit("Gather", &[&boxes, &nodes.vector([at, at + 1])], &[("axis", int(2))])
        });
        let boxes =
            nodes.emit("Concat", &[&low, &nodes.op("Max", &[&low, &high])], &[("axis", int(2))]);
        let kinds =
            nodes.emit("Unique", &[&nodes.op("Where", &[candidates, classes, &whole(0.0)])], &[]);
        let is_own =
            nodes.op("Equal", &[&nodes.unsqueeze(classes, [1]), &nodes.unsqueeze(&kinds, [1])]);
        let is_own = nodes.op("And", &[&is_own, &nodes.unsqueeze(candidates, [1])]);
        let count = self.side(classes, 1);
        let ranks = nodes.op(
            "Range",
            &[&nodes.along("Squeeze", &count, &[0], 13, &[]), &whole(0.0), &whole(-1.0)],
        );
        let scores =
            nodes.op("Where", &[&is_own, &nodes.cast(&ranks, DType::I64, DType::F32), &float(0.0)]);
        let kept = nodes.op(
            "NonMaxSuppression",
            &[&boxes, &scores, &count, &float(op.tolerance.into()), &float(0.5)],
        );
        let places = nodes.emit("Gather", &[&kept, &nodes.vector([0, 2])], &[("axis", int(1))]);
        let zeros = nodes.op("Expand", &[&whole(0.0), &nodes.op("Shape", &[classes])]);
        let ones = nodes.op("Expand", &[&whole(1.0), &self.side(&kept, 0)]);
        Ok(nodes.cast(&nodes.op("ScatterND", &[&zeros, &places, &ones]), DType::I64, DType::Bool))
    }

    fn align_regions(&self, op: &AlignRegions) -> Result<String> {
        let (nodes, regions) = (self.nodes, &self.inputs[1]);
        nodes.needs(if op.is_centered { 16 } else { 10 }, "pooling regions");
        let mode =
            Attribute::Text(if op.is_centered { "half_pixel" } else { "output_half_pixel" }.into());
        let mut attributes = vec![
            ("output_height", int(op.cells[0])),
            ("output_width", int(op.cells[1])),
            ("sampling_ratio", int(op.samples)),
            ("spatial_scale", Attribute::Float(op.scale as f32)),
        ];
        attributes
            .extend((nodes.version() >= 16).then_some(("coordinate_transformation_mode", mode)));
        let corners = nodes.cast(&regions.name, regions.dtype, self.y.dtype);
        Ok(nodes.emit("RoiAlign", &[&self.x().name, &corners, &self.inputs[2].name], &attributes))
    }
}
