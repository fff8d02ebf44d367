//! Sorting. Equal elements keep their order.

use crate::base::{DType, Element, Error, Result, with_dtype};
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::outline;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["topk"], build: top, samples: &[
        Sample::images("k=2"),
        Sample::images("k=2; axis=1; ret_typ=both; is_ascend=True; dtype=float64"),
        Sample::images("k=4; axis=None; ret_typ=value"),
        Sample::images("axis=1; ret_typ=mask"),
    ] },
    Entry { names: &["sort"], build: |name, attrs| sort(name, attrs, 0, true, Gives::Values), samples: SORTS },
    Entry { names: &["argsort"], build: |name, attrs| sort(name, attrs, 0, true, Gives::Indices), samples: SORTS },
];

const SORTS: &[Sample] = &[Sample::images("axis=-1"), Sample::images("axis=1; is_ascend=False")];

#[derive(Clone, Copy, PartialEq)]
enum Gives {
    Values,
    Indices,
    Both,
    Mask,
}

fn top(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let kinds = [
        ("value", Gives::Values),
        ("indices", Gives::Indices),
        ("both", Gives::Both),
        ("mask", Gives::Mask),
    ];
    sort(
        name,
        attrs,
        attrs.or("k", 1)?,
        false,
        attrs.choice("ret_typ", Some(Gives::Indices), &kinds)?,
    )
}

/// Takes the first `k` of each lane, or all if that is not positive.
fn sort(name: &'static str, attrs: &AttrReader, k: i64, ascends: bool, gives: Gives) -> Result<Op> {
    let (axis, ascends) = (attrs.or("axis", Some(-1))?, attrs.or("is_ascend", ascends)?);
    let dtype = if name == "sort" { DType::I64 } else { attrs.or("dtype", DType::F32)? };
    let outputs: &[&str] = if gives == Gives::Both { &["output0", "output1"] } else { &["output"] };
    outline(name, &["data"]).outputs(outputs).many(move |_, inputs| {
        let x = if axis.is_some() { inputs[0] } else { inputs[0].flatten()? };
        let axis = x.axis(axis.unwrap_or(0))?;
        let (len, wanted) = (x.shape()[axis], (k > 0).then_some(k as usize));
        let first = x.order_first(axis, !ascends, wanted)?;
        Ok(match gives {
            Gives::Values => vec![x.pick(axis, first)?],
            Gives::Indices => vec![as_indices(first, len, dtype)?],
            Gives::Both => vec![x.pick(axis, first)?, as_indices(first, len, dtype)?],
            Gives::Mask => {
                let ranks = x.order(axis, !ascends)?.order(axis, false)?;
                let count = wanted.unwrap_or(len) as f64;
                vec![
                    map!(ranks; count => ranks.lt(count))?
                        .cast(x.dtype())?
                        .reshape(&inputs[0].shape())?,
                ]
            }
        })
    })
}

/// Positions below `len` in `dtype`, which must be able to tell them apart.
pub(super) fn as_indices(positions: Value, len: usize, dtype: DType) -> Result<Value> {
    let holds = |n: usize| with_dtype!(dtype, T => T::from_f64(n as f64).to_f64() == n as f64);
    if !(len.saturating_sub(2)..len).all(holds) {
        return Err(Error::argument(format!(
            "{dtype} cannot hold {len} indices; set dtype to a wider type"
        )));
    }
    positions.cast(dtype)
}
