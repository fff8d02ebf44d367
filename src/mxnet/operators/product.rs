//! Matrix products, and the dense layer.

use std::sync::Arc;

use crate::base::Result;
use crate::builtins::product::{Dense, Dot};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["dot"], build: dot, samples: &[
        Sample::new("", &[&[3, 4], &[4, 5]]),
        Sample::new("transpose_b=true", &[&[3, 4], &[5, 4]]),
        Sample::new("transpose_a=true", &[&[4, 3], &[4, 5]]),
        Sample::new("transpose_a=true; transpose_b=true", &[&[4, 3], &[5, 4]]),
        Sample::new("", &[&[2, 3, 2], &[2]]),
        Sample::new("", &[&[3], &[3]]),
    ] },
    Entry { names: &["batch_dot"], build: dot, samples: &[
        Sample::new("", &[&[2, 3, 4], &[2, 4, 5]]),
        Sample::new("transpose_b=true", &[&[2, 3, 4], &[2, 5, 4]]),
        Sample::new("transpose_a=true", &[&[2, 4, 3], &[2, 4, 5]]),
        Sample::new("transpose_a=true; transpose_b=true", &[&[2, 4, 3], &[2, 5, 4]]),
    ] },
    Entry { names: &["FullyConnected"], build: dense, samples: &[
        Sample::new("num_hidden=4", &[&[2, 3, 2], &[4, 6], &[4]]),
        Sample::new("num_hidden=4; no_bias=1; flatten=0", &[&[2, 3, 2], &[4, 2]]),
    ] },
];

fn dot(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.choice("forward_stype", Some(()), &[("None", ()), ("default", ())])?;
    let transposed = [attrs.or("transpose_a", false)?, attrs.or("transpose_b", false)?];
    Ok(Arc::new(Dot { name, batched: name == "batch_dot", transposed, least_rank: 1 }))
}

fn dense(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (hidden, bias) = (attrs.required("num_hidden")?, !attrs.or("no_bias", false)?);
    Ok(Arc::new(Dense { name, hidden, bias, flatten: attrs.or("flatten", true)? }))
}
