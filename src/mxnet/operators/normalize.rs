//! The normalising layers.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::builtins::layers::batch_norm::{BatchNorm, Spread};
use crate::builtins::layers::normalize::{Divisive, LayerNorm};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Names, Op, Signature};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["BatchNorm", "CuDNNBatchNorm"], build: batch, samples: &[
        Sample::new("fix_gamma=False", &[&[2, 3, 4], &[3], &[3], &[3], &[3]]).within(4, 0.5, 2.0),
        Sample::new("axis=-1", &[&[5, 3], &[3], &[3], &[3], &[3]]).within(4, 0.5, 2.0),
        Sample::new("fix_gamma=False; use_global_stats=True", &[&[2, 3, 2], &[3], &[3], &[3], &[3]]).within(4, 0.5, 2.0),
    ] },
    Entry { names: &["BatchNorm_v1"], build: batch, samples: &[
        Sample::new("", &[&[4, 3], &[3], &[3], &[3], &[3]]).within(4, 0.5, 2.0),
    ] },
    Entry { names: &["_contrib_SyncBatchNorm"], build: synchronized, samples: &[
        Sample::new("key=a; fix_gamma=False; use_global_stats=True", &[&[2, 3, 2, 1], &[3], &[3], &[3], &[3]]).within(4, 0.5, 2.0),
    ] },
    Entry { names: &["LayerNorm"], build: layer, samples: &[
        Sample::new("axis=1", &[&[2, 3, 2], &[3], &[3]]),
    ] },
    Entry { names: &["L2Normalization"], build: l2, samples: &[
        Sample::images(""),
        Sample::images("mode=channel"),
        Sample::images("mode=spatial"),
    ] },
    Entry { names: &["LRN"], build: local_response, samples: &[Sample::images("nsize=3; alpha=0.5")] },
];

fn batch(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off", "min_calib_range", "max_calib_range"]);
    let spread = if name == "BatchNorm" { Spread::Precision } else { Spread::Variance };
    let signature = Signature::new(&["data", "gamma", "beta"]);
    let mut op = BatchNorm {
        name,
        signature: signature.auxiliary(Names::Fixed(&["moving_mean", "moving_var"])),
        eps: attrs.or("eps", 1e-3)?,
        momentum: attrs.or("momentum", 0.9)?,
        fix_gamma: attrs.or("fix_gamma", true)?,
        use_global_stats: attrs.or("use_global_stats", false)?,
        statistics: attrs.or("output_mean_var", false)?.then_some(spread),
        axis: attrs.or("axis", 1)?,
    };
    if op.statistics.is_some() {
        op.signature.outputs = Names::Fixed(&["output", "mean", "var"]);
    }
    Ok(Arc::new(op))
}

/// It takes the statistics of one device's batch.
fn synchronized(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["key", "ndev"]);
    batch(name, attrs)
}

fn layer(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (axis, eps) = (attrs.or("axis", -1)?, attrs.or("eps", 1e-5)?);
    Ok(Arc::new(LayerNorm {
        name,
        axis,
        eps,
        returns_statistics: attrs.or("output_mean_var", false)?,
    }))
}

fn l2(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let modes = [("instance", (1, true)), ("channel", (1, false)), ("spatial", (2, true))];
    let (axes, offset) = (attrs.choice("mode", Some((1, true)), &modes)?, attrs.or("eps", 1e-10)?);
    Ok(Arc::new(Divisive { name, axes, radius: None, offset, weight: 1.0, power: 0.5 }))
}

fn local_response(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let size: usize = attrs.required("nsize")?;
    if size.is_multiple_of(2) {
        return Err(Error::argument(format!("nsize is {size}, but must be odd")));
    }
    Ok(Arc::new(Divisive {
        name,
        axes: (1, false),
        radius: Some(size / 2),
        offset: attrs.or("knorm", 2.0)?,
        weight: attrs.or("alpha", 1e-4)? / size as f64,
        power: attrs.or("beta", 0.75)?,
    }))
}
