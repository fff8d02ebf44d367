//! MXNet's `RNN` as ONNX's recurrent nodes, which take sequences of any length.

use super::nodes::int;
use super::translate::Translation;
use crate::base::{DType, Result};
use crate::graph::Operation;
use crate::mxnet::AttrReader;
use crate::mxnet::recurrent::{Mode, Stack};
use crate::onnx::model::Attribute;

impl Translation<'_> {
    /// `None` for any other operator, and for an LSTM with a projection, which ONNX lacks.
    pub(super) fn of_rnn(&self, operation: &Operation) -> Option<Result<Vec<String>>> {
        let stack = (operation.name == "RNN")
            .then(|| Stack::read(&AttrReader::new(&operation.attrs)))?
            .ok()?;
        stack.projection.is_none().then(|| Ok(self.stack(stack)))
    }

    fn stack(&self, stack: Stack) -> Vec<String> {
        let (nodes, Stack { mode, directions, .. }) = (self.nodes, stack);
        let join = |parts: &[String], axis: usize| {
            nodes.emit(
                "Concat",
                &Vec::from_iter(parts.iter().map(String::as_str)),
                &[("axis", int(axis))],
            )
        };
        let (order, mut end) = (nodes.table([1, stack.rows()], |row| stack.source(row) as i64), 0);
        let pieces = Vec::from_iter(stack.pieces(self.x().shape()[2]).map(|dims| {
            let [rows, columns] = dims.map(|len| len as i64);
            end += rows * columns;
            let piece = self.slice(&self.inputs[1].name, 0, end - rows * columns, end, 1);
            nodes.op(
                "Gather",
                &[&nodes.op("Reshape", &[&piece, &nodes.vector([rows, columns])]), &order],
            )
        }));
        let (op_type, activation, count) = match mode {
            Mode::Relu => ("RNN", Some("Relu"), 1),
            Mode::Tanh => ("RNN", Some("Tanh"), 1),
            Mode::Gru => ("GRU", None, 1),
            Mode::Lstm => ("LSTM", None, 2),
        };
        let direction =
            Attribute::Text(if directions == 2 { "bidirectional" } else { "forward" }.into());
        let mut attributes = vec![("hidden_size", int(stack.units)), ("direction", direction)];
        attributes.extend(activation.map(|name| {
            ("activations", Attribute::Texts(vec![name.to_owned(); directions].into()))
        }));
        attributes.extend((mode == Mode::Gru).then(|| ("linear_before_reset", int(1))));
        let lengths = self.inputs.get(2 + count).map(|x| nodes.cast(&x.name, x.dtype, DType::I32));
        let (mut x, mut states) = (self.x().name.clone(), vec![Vec::new(); count]);
        let (matrices, biases) = pieces.split_at(pieces.len() / 2);
        for (layer, (matrices, biases)) in
            matrices.chunks(2 * directions).zip(biases.chunks(2 * directions)).enumerate()
        {
            let [weight, recurrence] = [0, 1].map(|first| {
                join(&Vec::from_iter(matrices[first..].iter().step_by(2).cloned()), 0)
            });
            let bias =
                nodes.op("Reshape", &[&join(biases, 0), &nodes.vector([directions as i64, -1])]);
            let [first, past] = [layer, layer + 1].map(|layer| (layer * directions) as i64);
            let mut inputs = vec![x, weight, recurrence, bias, lengths.clone().unwrap_or_default()];
            inputs.extend(
                self.inputs[2..2 + count]
                    .iter()
                    .map(|state| self.slice(&state.name, 0, first, past, 1)),
            );
            let outputs = nodes.emit_many(
                op_type,
                &Vec::from_iter(inputs.iter().map(String::as_str)),
                &attributes,
                1 + count,
            );
            x = nodes.op(
                "Reshape",
                &[
                    &nodes.move_axis(&outputs[0], 4, 1, 2),
                    &nodes.vector([0, 0, (directions * stack.units) as i64]),
                ],
            );
            states.iter_mut().zip(&outputs[1..]).for_each(|(all, state)| all.push(state.clone()));
        }
        [x].into_iter().chain(states.iter().map(|all| join(all, 0))).collect()
    }
}
