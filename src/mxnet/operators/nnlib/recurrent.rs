//! `lstm` and `gru`.

use super::{expect, floating, layer, misfit, optional};
use crate::base::Result;
use crate::lowering::{CellKind, Recurrence, Value};
use crate::mxnet::attrs::AttrReader;
use crate::operator::Op;

/// For each of ONNX's gates, whose order `Recurrence` has, its place among Flux's.
pub(crate) fn gate_order(has_cell: bool) -> &'static [usize] {
    if has_cell { &[0, 3, 1, 2] } else { &[1, 0, 2] }
}

pub(super) fn run(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (has_cell, has_state) = (name.ends_with("lstm"), attrs.or("state", false)?);
    let has = [attrs.or("bias", false)?, has_state, has_state && has_cell];
    let outline = layer(name, &["x", "input_weight", "state_weight"]).optional("bias", has[0]);
    let outline = outline.optional("state", has[1]).optional("cell", has[2]);
    floating(
        outline.outputs(&["output", "state", "cell"][..2 + usize::from(has_cell)]),
        move |inputs| {
            let (x, order, [bias, h, c]) =
                (inputs[0], gate_order(has_cell), optional(&inputs[3..], has));
            let (batch, features) = match x.shape()[..] {
                [_, features] => (1, features),
                [batch, _, features] => (batch, features),
                _ => return Err(misfit("x", x, "be (in, length) or (in, length, batch)")),
            };
            let (units, rows) = match inputs[2].shape()[..] {
                [units, rows] if units > 0 && rows == order.len() * units => (units, rows),
                _ => {
                    return Err(misfit(
                        "Wh",
                        inputs[2],
                        format_args!("be ({}out, out)", order.len()),
                    ));
                }
            };
            let sources =
                x.to.table([rows], |row| (order[row / units] * units + row % units) as i64)?;
            let arranged = |w| Value::move_axis(w, Value::rank(w) - 1, 0)?.take(0, sources);
            let zeros = x.to.full(x.dtype(), &[rows], 0.0)?;
            let bias = bias.map_or(Ok(zeros), |b| arranged(expect("b", b, &[rows])?))?;
            let start = |state: Option<_>| match state {
                None => x.to.full(x.dtype(), &[batch, units], 0.0),
                Some(state) => {
                    let dims = &[batch, units][usize::from(Value::rank(state) < 2)..];
                    expect("the state", state, dims)?.broadcast(&[batch, units])
                }
            };
            let recurrence = Recurrence {
                kind: match has_cell {
                    true => CellKind::Memory { peepholes: None, coupled: false, projection: None },
                    false => CellKind::Gated { resets_product: true },
                },
                activations: Vec::new(),
                weights: [
                    arranged(expect("Wi", inputs[1], &[features, rows])?)?,
                    arranged(inputs[2])?,
                ],
                biases: [bias, zeros],
                backwards: false,
            };
            let steps = x.splice(0..x.rank() - 2, &[batch])?.move_axis(1, 0)?;
            let (all, [h, c]) = recurrence.run(steps, [start(h)?, start(c)?], None)?;
            let like_x = |y| Value::splice(y, 0..1, &x.shape()[..x.rank() - 2]);
            [all.move_axis(0, 1)?, h, c].into_iter().map(like_x).collect()
        },
    )
}
