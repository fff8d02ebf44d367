//! The products of GluonNLP's attention. Their inputs have the axes position, batch and feature, and
//! each head's features are those of its query, key and value in turn.

use crate::base::{Error, Result};
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::outline;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["_contrib_div_sqrt_dim"], build: |name, _| outline(name, &["data"]).one(|_, x| scaled(x[0])), samples: &[
        Sample::unary(""),
    ] },
    Entry { names: &["_contrib_interleaved_matmul_selfatt_qk"], build: |name, attrs| scores(name, attrs, &["queries_keys_values"]), samples: &[
        Sample::new("heads=2", &[&[2, 1, 12]]),
    ] },
    Entry { names: &["_contrib_interleaved_matmul_encdec_qk"], build: |name, attrs| scores(name, attrs, &["queries", "keys_values"]), samples: &[
        Sample::new("heads=2", &[&[1, 2, 4], &[2, 2, 8]]),
    ] },
    Entry { names: &["_contrib_interleaved_matmul_selfatt_valatt"], build: |name, attrs| attend(name, attrs, "queries_keys_values", 3), samples: &[
        Sample::new("heads=2", &[&[2, 2, 6], &[4, 2, 2]]),
    ] },
    Entry { names: &["_contrib_interleaved_matmul_encdec_valatt"], build: |name, attrs| attend(name, attrs, "keys_values", 2), samples: &[
        Sample::new("heads=2", &[&[3, 1, 8], &[2, 2, 3]]),
    ] },
];

fn scaled(x: Value) -> Result<Value> {
    let root = (x.shape()[x.axis(-1)?] as f64).sqrt();
    map!(x; root => x / root)
}

/// Part `index` of the `parts` that each head has, with the axes batch, head, position and feature.
fn part(x: Value, heads: usize, index: usize, parts: usize) -> Result<Value> {
    let [_, _, features] = x.dims()?;
    if features.checked_rem(heads.saturating_mul(parts)) != Some(0) {
        return Err(Error::shape(format!(
            "{features} features do not make {parts} equal parts for each of {heads} heads"
        )));
    }
    x.grouped(2, heads)?.grouped(3, parts)?.at(3, index)?.move_axis(0, 2)
}

fn scores(name: &'static str, attrs: &AttrReader, arguments: &[&str]) -> Result<Op> {
    let heads = attrs.required("heads")?;
    outline(name, arguments).one(move |_, inputs| {
        let (queries, keys) = match *inputs {
            [queries, others] => (part(queries, heads, 0, 1)?, part(others, heads, 0, 2)?),
            _ => (part(inputs[0], heads, 0, 3)?, part(inputs[0], heads, 1, 3)?),
        };
        let [batch, _, _, features] = queries.dims()?;
        let keys = keys.expect(&[batch, heads, keys.shape()[2], features])?;
        scaled(queries)?.product(keys, [false, true])?.merged(0..2)
    })
}

fn attend(name: &'static str, attrs: &AttrReader, first: &str, parts: usize) -> Result<Op> {
    let heads = attrs.required("heads")?;
    outline(name, &[first, "attention"]).one(move |_, inputs| {
        let (values, [_, queries, _]) =
            (part(inputs[0], heads, parts - 1, parts)?, inputs[1].dims()?);
        let [batch, _, keys, _] = values.dims()?;
        let weights = inputs[1]
            .expect(&[batch.saturating_mul(heads), queries, keys])?
            .splice(0..1, &[batch, heads])?;
        weights.matmul(values)?.move_axis(2, 0)?.merged(2..4)
    })
}
