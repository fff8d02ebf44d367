//! Those of Julia's layers whose calls would not fit every length, as ONNX's own operators.

use super::nodes::int;
use super::translate::Translation;
use crate::base::{DType, Result};
use crate::graph::Operation;
use crate::kernels::cpu::reduce::Fold;
use crate::mxnet::AttrReader;
use crate::mxnet::nnlib::{Scatter, Upsample, gate_order};
use crate::onnx::model::Attribute;

impl Translation<'_> {
    pub(super) fn of_nnlib(&self, operation: &Operation) -> Option<Result<Vec<String>>> {
        let attrs = AttrReader::new(&operation.attrs);
        Some(match &*operation.name {
            "_nativeops_lstm" => self.recurrent(true, &attrs),
            "_nativeops_gru" => self.recurrent(false, &attrs),
            "_nativeops_upsample" => Upsample::read(&attrs).map(|op| vec![self.upsample(&op)]),
            "_nativeops_scatter" => Scatter::read(&attrs).map(|op| vec![self.scatter(op)]),
            _ => return None,
        })
    }

    /// An input, in the type of the result.
    fn promoted(&self, index: usize) -> String {
        self.nodes.cast(&self.inputs[index].name, self.inputs[index].dtype, self.y.dtype)
    }

    fn recurrent(&self, has_cell: bool, attrs: &AttrReader) -> Result<Vec<String>> {
        let (nodes, order, units) = (self.nodes, gate_order(has_cell), self.inputs[2].shape()[0]);
        let (is_batch, has_bias) = (self.x().rank() == 3, attrs.or("bias", false)?);
        let x = match is_batch {
            true => nodes.move_axis(&self.promoted(0), 3, 1, 0),
            false => nodes.unsqueeze(&self.promoted(0), [1]),
        };
        let rows = order.len() * units;
        let sources =
            nodes.table([1, rows], |row| (order[row / units] * units + row % units) as i64);
        let arranged = |index: usize| {
            let rank = self.inputs[index].rank();
            nodes.op(
                "Gather",
                &[&nodes.move_axis(&self.promoted(index), rank, rank - 1, 0), &sources],
            )
        };
        let mut inputs = vec![x.clone(), arranged(1), arranged(2), String::new(), String::new()];
        if has_bias {
            let zeros = nodes
                .op("Expand", &[&nodes.number(self.y.dtype, 0.0), &nodes.vector([1, rows as i64])]);
            inputs[3] = nodes.emit("Concat", &[&arranged(3), &zeros], &[("axis", int(1))]);
        }
        for state in 3 + usize::from(has_bias)..self.inputs.len() {
            let batch = nodes.op("Gather", &[&nodes.op("Shape", &[&x]), &nodes.vector([1])]);
            let shape = nodes.emit(
                "Concat",
                &[&nodes.vector([1]), &batch, &nodes.vector([1])],
                &[("axis", int(0))],
            );
            inputs.push(nodes.op("Expand", &[&self.promoted(state), &shape]));
        }
        let mut attributes = vec![("hidden_size", int(units))];
        attributes.extend((!has_cell).then(|| ("linear_before_reset", int(1))));
        let inputs = Vec::from_iter(inputs.iter().map(String::as_str));
        let (op_type, count) = if has_cell { ("LSTM", 3) } else { ("GRU", 2) };
        let outputs = nodes.emit_many(op_type, &inputs, &attributes, count);
        // Each has an axis for the directions before that of the batch.
        let squeeze = |y: &str, axis| {
            nodes.along("Squeeze", y, &[axis, axis + 1][..2 - usize::from(is_batch)], 13, &[])
        };
        let all = nodes.move_axis(&squeeze(&outputs[0], 1), 3, 0, usize::from(is_batch));
        Ok([all].into_iter().chain(outputs[1..].iter().map(|y| squeeze(y, 0))).collect())
    }

    fn upsample(&self, op: &Upsample) -> String {
        let (nodes, x, rank) = (self.nodes, self.promoted(0), self.y.rank());
        let rules = op.rules(rank);
        let rules = [vec![(1.0, 0); rank - rules.len()], rules].concat();
        let old = nodes.cast(&nodes.op("Shape", &[&x]), DType::I64, DType::F64);
        let scaled = nodes.op("Mul", &[&old, &nodes.table([rank], |axis| rules[axis].0)]);
        let terms = nodes.vector(rules.iter().map(|rule| rule.1 as i64));
        let sizes = nodes.op("Add", &[&nodes.cast(&scaled, DType::F64, DType::I64), &terms]);
        let none = if nodes.version() < 13 { nodes.table([0], |_| 0f32) } else { String::new() };
        let places = if op.is_linear && op.aligns_corners { "align_corners" } else { "half_pixel" };
        let words = [
            ("mode", if op.is_linear { "linear" } else { "nearest" }),
            ("coordinate_transformation_mode", places),
        ];
        nodes.emit(
            "Resize",
            &[&x, &none, &none, &sizes],
            &words.map(|(key, word)| (key, Attribute::Text(word.into()))),
        )
    }

    fn scatter(&self, op: Scatter) -> String {
        let (nodes, y, indices) = (self.nodes, &self.y, &self.inputs[1]);
        let (reduction, op_type, version) = match op.fold {
            Fold::Product => ("mul", if op.inverts { "Div" } else { "Mul" }, 16),
            Fold::Max => ("max", "Max", 18),
            Fold::Min => ("min", "Min", 18),
            _ => ("add", if op.inverts { "Sub" } else { "Add" }, 16),
        };
        nodes.needs(version, "scatter");
        let (number, dims) =
            (|x| nodes.number(y.dtype, x), y.shape().iter().map(|&len| len as i64));
        let stacked = |x: &str, slice: Vec<i64>| {
            nodes.op("Reshape", &[x, &nodes.vector([vec![-1], slice].concat())])
        };
        let rows = stacked(&self.promoted(0), dims.clone().skip(1).collect());
        let like_rows = |x: &str| nodes.op("Expand", &[x, &nodes.op("Shape", &[&rows])]);
        let at = nodes.cast(&indices.name, indices.dtype, DType::I64);
        let at = nodes.op("Sub", &[&at, &nodes.number(DType::I64, 1.0)]);
        let at = like_rows(&stacked(&at, vec![1; y.rank() - 1]));
        let start = nodes.op("Expand", &[&number(op.neutral(y.dtype)), &nodes.vector(dims)]);
        let fold = |rows: &str| {
            nodes.emit(
                "ScatterElements",
                &[&start, &at, rows],
                &[("reduction", Attribute::Text(reduction.into()))],
            )
        };
        let mut folded = fold(&rows);
        if op.averages {
            let counts = nodes.op("Max", &[&fold(&like_rows(&number(1.0))), &number(1.0)]);
            folded = nodes.op("Div", &[&folded, &counts]);
        }
        nodes.op(op_type, &[&number(op.init.unwrap_or(op.neutral(y.dtype))), &folded])
    }
}
