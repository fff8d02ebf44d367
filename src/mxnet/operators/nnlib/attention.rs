//! `batched_mul`, and the two halves of `dot_product_attention`, between which the user's dropout goes.

use super::{as_floats, expect, expect_within, floating, layer, misfit};
use crate::base::{DType, Error, Result, Shape};
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::operator::Op;

pub(super) fn product(name: &'static str, _: &AttrReader) -> Result<Op> {
    layer(name, &["a", "b"]).one(|_, inputs| {
        let [a, b] = [inputs[0].shape(), inputs[1].shape()];
        let fits = match (&a[..], &b[..]) {
            ([left @ .., columns, _], [right @ .., _, rows]) => {
                columns == rows && Shape::from(left).broadcast(&right.into()).is_ok()
            }
            _ => false,
        };
        if !fits {
            let message = format!("cannot multiply the matrices in arrays of sizes {a} and {b}");
            return Err(Error::shape(message));
        }
        // As in Base, a sum of products of `Bool`s is an integer.
        let dtype = inputs[0].dtype().promote(inputs[1].dtype());
        let dtype = if dtype == DType::Bool { DType::I64 } else { dtype };
        inputs[1].cast(dtype)?.matmul(inputs[0])
    })
}

/// Puts an axis for the heads before those of the positions and the features.
fn split<'a>(name: &str, x: Value<'a>, heads: usize) -> Result<Value<'a>> {
    let rank = x.rank();
    if rank < 2 || x.shape()[rank - 1].checked_rem(heads) != Some(0) {
        let must = format_args!("be (features, length, batch...), with features for {heads} heads");
        return Err(misfit(name, x, must));
    }
    x.grouped(rank - 1, heads)?.move_axis(rank - 1, rank - 2)
}

pub(super) fn scores(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (heads, has) =
        (attrs.or("nheads", 1)?, [attrs.or("bias", false)?, attrs.or("mask", false)?]);
    layer(name, &["q", "k"]).optional("bias", has[0]).optional("mask", has[1]).many(
        move |_, inputs| {
            // The mask has no say in the type.
            let (numbers, mask) = inputs.split_at(2 + usize::from(has[0]));
            as_floats(numbers, |numbers| {
                let (bias, mask) = (numbers.get(2).copied(), mask.first().copied());
                Ok(vec![weights(numbers[0], numbers[1], heads, bias, mask)?])
            })
        },
    )
}

fn weights<'a>(
    queries: Value<'a>,
    keys: Value<'a>,
    heads: usize,
    bias: Option<Value<'a>>,
    mask: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let (q, k, mut wanted) =
        (split("q", queries, heads)?, split("k", keys, heads)?, queries.shape());
    wanted[queries.rank() - 2] = keys.shape()[keys.rank() - 2];
    expect("k", keys, &wanted)?;
    let scale = (q.shape()[q.rank() - 1] as f64).sqrt().recip();
    let mut scores = map!(q; scale => q * scale)?.product(k, [false, true])?;
    let mut added = None;
    if let Some(bias) = bias {
        added = Some(expect_within("bias", bias, &scores.shape())?);
        scores = map!(scores, bias => scores + bias)?;
    }
    if let Some(mask) = mask {
        let mask = expect_within("mask", mask, &scores.shape())?.cast(DType::Bool)?;
        let hide = |x: Value<'a>| map!(mask, x => mask.select(x, f64::NEG_INFINITY));
        added = Some(hide(added.map_or_else(|| q.to.full(q.dtype(), &[], 0.0), Ok)?)?);
        scores = hide(scores)?;
    }
    scores.attention_weights(
        added.map(|x| x.splice(0..0, &vec![1; q.rank() - x.rank()])).transpose()?,
    )
}

pub(super) fn attend(name: &'static str, _: &AttrReader) -> Result<Op> {
    floating(layer(name, &["weights", "v"]), |inputs| {
        let (weights, values) = (inputs[0], inputs[1]);
        let [batch @ .., heads, _, keys] = &weights.shape()[..] else {
            return Err(misfit("α", weights, "be (kv_len, q_len, nheads, batch...)"));
        };
        let (v, axis) = (split("v", values, *heads)?, batch.len());
        expect("v", values, &[batch, &[*keys, values.shape()[values.rank() - 1]]].concat())?;
        Ok(vec![weights.matmul(v)?.move_axis(axis, axis + 1)?.merged(axis + 1..axis + 3)?])
    })
}
