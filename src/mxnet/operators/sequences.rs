//! Batches of sequences that have lengths of their own. Time and batch are the first two axes.

use crate::base::{DType, Error, Result};
use crate::lowering::{Lowering, Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{Outline, data, expect_shape, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Op, known};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["SequenceMask"], build: mask, samples: &[
        Sample::new("use_sequence_length=True; value=2", &[&[3, 2, 2], &[2]]).indices(1, 4),
        Sample::new("use_sequence_length=True; axis=1", &[&[3, 2], &[3]]).indices(1, 3),
        Sample::unary(""),
    ] },
    Entry { names: &["SequenceLast"], build: last, samples: &[
        Sample::new("use_sequence_length=True; axis=1", &[&[2, 3, 2], &[2]]).ordinals(1, 3),
        Sample::images(""),
    ] },
    Entry { names: &["SequenceReverse"], build: reverse, samples: &[
        Sample::new("use_sequence_length=True", &[&[3, 2, 2], &[2]]).ordinals(1, 3),
        Sample::images(""),
    ] },
    Entry { names: &["CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"], build: ctc, samples: &[
        Sample::new("", &[&[3, 1, 3], &[1, 2]]).indices(1, 3),
        Sample::new("blank_label=last", &[&[3, 2, 3], &[2, 1]]).indices(1, 2),
    ] },
];

/// The operator's outline, and the axis of time.
fn sequences(
    name: &'static str,
    attrs: &AttrReader,
    axes: &[(&str, usize)],
) -> Result<(Outline, usize)> {
    let (axis, has_lengths) =
        (attrs.choice("axis", Some(0), axes)?, attrs.or("use_sequence_length", false)?);
    let outline = outline(name, &["data"]).optional("sequence_length", has_lengths).completing(
        move |inputs| {
            let shape = known(inputs, 0)?.shape.clone();
            if shape.rank() < 2 {
                return Err(Error::shape(format!(
                    "data has shape {shape}, but needs at least 2 dimensions"
                )));
            }
            inputs.get_mut(1).map_or(Ok(()), |lengths| {
                expect_shape(lengths, "sequence_length", [shape[1 - axis]])
            })
        },
    );
    Ok((outline, axis))
}

const EITHER: &[(&str, usize)] = &[("0", 0), ("1", 1)];

fn mask(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let ((outline, axis), filler) = (sequences(name, attrs, EITHER)?, attrs.or("value", 0.0)?);
    outline.one(move |to, inputs| {
        let &[x, lengths] = inputs else { return Ok(inputs[0]) };
        let time = to.positions(x.shape()[axis])?.trailing(x.rank() - 1 - axis)?;
        let (lengths, filler) = (
            lengths.cast(DType::I64)?.trailing(x.rank() - 2 + axis)?,
            to.full(x.dtype(), &[], filler)?,
        );
        map!(x, time, lengths, filler => time.lt(lengths).select(x, filler))
    })
}

fn last(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (outline, axis) = sequences(name, attrs, EITHER)?;
    outline.one(move |to, inputs| {
        let x = inputs[0].move_axis(axis, 0)?;
        let (steps, batch) = (x.shape()[0], x.shape()[1]);
        let Some(lengths) = inputs.get(1) else { return x.at(0, steps.saturating_sub(1)) };
        let lengths = lengths.cast(DType::I64)?;
        let ends = map!(lengths => lengths - 1.0)?.below(steps)?;
        x.merged(0..2)?.take(0, Value::offsets(&[steps, batch], &[ends, to.positions(batch)?])?)
    })
}

fn reverse(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    sequences(name, attrs, &EITHER[..1])?.0.one(|_, inputs| match *inputs {
        [x, lengths] => x.reverse_sequences(lengths.cast(DType::I64)?),
        _ => inputs[0].reverse(0),
    })
}

fn ctc(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let has = [attrs.or("use_data_lengths", false)?, attrs.or("use_label_lengths", false)?];
    let is_first = attrs.choice("blank_label", Some(true), &[("first", true), ("last", false)])?;
    let outline = outline(name, &["data", "label"])
        .optional("data_lengths", has[0])
        .optional("label_lengths", has[1]);
    let outline = outline.outputs(&["out"]).completing(|inputs| {
        let ((_, [_, batch, _]), labels) = (data(inputs)?, known(inputs, 1)?.shape.last().copied());
        expect_shape(&mut inputs[1], "label", [batch, labels.unwrap_or(1)])?;
        inputs[2..]
            .iter_mut()
            .try_for_each(|lengths| expect_shape(lengths, "a vector of lengths", [batch]))
    });
    outline.one(move |to, inputs| {
        let ([steps, batch, classes], labels) = (inputs[0].dims()?, inputs[1].cast(DType::I64)?);
        let durations = match has[0] {
            true => inputs[2].below(steps + 1)?,
            false => to.full(DType::I64, &[batch], steps as f64)?,
        };
        let (blank, padding) = if is_first { (0.0, 0.0) } else { (classes as f64 - 1.0, -1.0) };
        let counts = if has[1] {
            inputs[inputs.len() - 1].below(labels.shape()[1] + 1)?
        } else {
            let ended = map!(labels; padding => labels.eq(padding).cast(DType::I64))?.cumsum(1)?;
            map!(ended => ended.eq(0.0).cast(DType::I64))?.sum(&[1], false)?
        };
        let scores = inputs[0].widen()?.softmax(2, true)?;
        alignment_cost(to, scores, labels, [durations.trailing(1)?, counts.trailing(1)?], blank)?
            .cast(inputs[0].dtype())
    })
}

/// Minus the logarithm of the probability that the first `counts` labels are spelled in `durations`
/// steps, by Graves's forward recursion. It is zero if the steps are too few.
fn alignment_cost<'a>(
    to: &'a Lowering,
    scores: Value<'a>,
    labels: Value<'a>,
    [durations, counts]: [Value<'a>; 2],
    blank: f64,
) -> Result<Value<'a>> {
    // Minus infinity would make the gradient NaN.
    const NEVER: f64 = -1e30;
    let ([steps, batch, classes], most) = (scores.dims()?, labels.shape()[1]);
    let (place, blanks) = (to.positions(most)?, to.full(DType::I64, &[batch, most], blank)?);
    let labels = map!(labels, place, counts, blanks => place.lt(counts).select(labels, blanks))?;
    // The states are the labels, with a blank on either side of each.
    let states =
        Value::stack(&[blanks, labels.below(classes)?], 2)?.merged(1..3)?.pad(1, [0, 1], blank)?;
    let (before, width) = (states.pad(1, [2, -2], blank)?, 2 * most + 1);
    let may_skip = map!(states, before; blank => states.ne(blank) & states.ne(before))?;
    let emitted = scores.pick(2, states.broadcast(&[steps, batch, width])?)?;
    let mut stay =
        to.full(scores.dtype(), &[batch, 1], 0.0)?.pad(1, [0, 2 * most as i64], NEVER)?;
    for (time, emitted) in emitted.unstack(0)?.into_iter().enumerate() {
        let (step, skip, time) =
            (stay.pad(1, [1, -1], NEVER)?, stay.pad(1, [2, -2], NEVER)?, time as f64);
        stay = map!(stay, step, skip, may_skip, emitted, durations; time => {
            let skip = may_skip.select(skip, NEVER);
            let top = stay.max(step).max(skip);
            let sum = top + ((stay - top).exp() + (step - top).exp() + (skip - top).exp()).log();
            durations.gt(time).select((sum + emitted).max(NEVER), stay)
        })?;
    }
    let state = to.positions(width)?;
    let ends = map!(stay, state, counts => (state.eq(2.0 * counts) | state.eq(2.0 * counts - 1.0)).select(stay, NEVER))?;
    let total = ends.logsumexp(&[1], false)?;
    map!(total => total.lt(NEVER / 2.0).select(0.0, -total))
}
