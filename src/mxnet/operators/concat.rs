//! Joining and splitting.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::builtins::concat::{Concat, Split};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::MOST_PARTS;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Concat", "concat"], build: concat, samples: &[
        Sample::new("num_args=3", &[&[2, 3, 2], &[2, 0, 2], &[2, 1, 2]]),
    ] },
    Entry { names: &["_rnn_param_concat"], build: concat, samples: &[Sample::new("num_args=2; dim=0", &[&[3], &[2]])] },
    Entry { names: &["stack"], build: concat, samples: &[
        Sample::new("num_args=2; axis=-2", &[&[2, 3, 2], &[2, 3, 2]]),
    ] },
    Entry { names: &["SliceChannel", "split"], build: split, samples: &[
        Sample::unary("num_outputs=2; axis=0"),
        Sample::unary("num_outputs=3; axis=2; squeeze_axis=1"),
    ] },
];

fn concat(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let stacks = name == "stack";
    let axis = if stacks { attrs.or("axis", 0)? } else { attrs.or("dim", 1)? };
    match attrs.required("num_args")? {
        0 => Err(Error::argument("attribute num_args must be at least 1")),
        count => Ok(Arc::new(Concat { name, count, axis, stacks })),
    }
}

fn split(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let count = attrs.required("num_outputs")?;
    if !(1..=MOST_PARTS).contains(&count) {
        return Err(Error::argument(format!(
            "attribute num_outputs is {count}, but must be from 1 to {MOST_PARTS}"
        )));
    }
    let (axis, squeeze) = (attrs.or("axis", 1)?, attrs.or("squeeze_axis", false)?);
    Ok(Arc::new(Split { name, count, axis, squeeze, least_rank: 1 }))
}
