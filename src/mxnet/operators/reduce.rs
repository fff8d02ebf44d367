//! Reductions, the positions of extremes, and running sums. Only those from NumPy give a scalar.

use std::sync::Arc;

use crate::base::{DType, Result};
use crate::builtins::argmax::Locate;
use crate::builtins::cumsum::Cumsum;
use crate::builtins::reduce::{Axes, Reduce};
use crate::kernels::cpu::reduce::Fold;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{giving, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["sum", "sum_axis"], build: |name, attrs| reduce(name, attrs, Fold::Sum), samples: FOLDS },
    Entry { names: &["mean"], build: |name, attrs| reduce(name, attrs, Fold::Sum), samples: FOLDS },
    Entry { names: &["prod"], build: |name, attrs| reduce(name, attrs, Fold::Product), samples: FOLDS },
    Entry { names: &["max", "max_axis"], build: |name, attrs| reduce(name, attrs, Fold::Max), samples: EXTREMES },
    Entry { names: &["min", "min_axis"], build: |name, attrs| reduce(name, attrs, Fold::Min), samples: EXTREMES },
    Entry { names: &["norm"], build: norm, samples: &[
        FOLDS[0],
        FOLDS[1],
        FOLDS[2],
        Sample::unary("ord=1; axis=0; out_dtype=float64"),
        Sample::unary("ord=1; axis=0"),
    ] },
    Entry { names: &["argmax"], build: locate, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["argmin"], build: locate, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["_npi_argmax"], build: locate, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["_npi_argmin"], build: locate, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["_np_cumsum", "cumsum"], build: cumsum, samples: &[
        Sample::unary(""),
        Sample::unary("axis=2"),
    ] },
];

const FOLDS: &[Sample] = &[
    Sample::unary(""),
    Sample::unary("axis=(0, -1)"),
    Sample::unary("axis=2; keepdims=True"),
    Sample::unary("axis=2; exclude=True"),
];
const EXTREMES: &[Sample] =
    &[FOLDS[0], FOLDS[1], FOLDS[2], FOLDS[3], Sample::unary("axis=2; __share_ties__=True")];

fn reduce(name: &'static str, attrs: &AttrReader, fold: Fold) -> Result<Op> {
    let axes: Vec<isize> = attrs.or::<Option<_>>("axis", None)?.unwrap_or_default();
    let keepdims = attrs.or("keepdims", false)?;
    let exclude = name != "norm" && attrs.or("exclude", false)?;
    // None stands for all, whatever `exclude` says.
    let axes = if exclude || axes.is_empty() { Axes::Except(axes) } else { Axes::Only(axes) };
    // MXNet passes over attributes that are spelled like this.
    let share_ties = matches!(fold, Fold::Max | Fold::Min) && attrs.or("__share_ties__", false)?;
    let mean = name == "mean";
    Ok(Arc::new(Reduce { name, fold, mean, axes, keepdims, share_ties, least_rank: 1 }))
}

fn norm(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let orders = [("1", Fold::Norm1), ("2", Fold::Norm2)];
    let op = reduce(name, attrs, attrs.choice("ord", Some(Fold::Norm2), &orders)?)?;
    giving(name, attrs.or("out_dtype", None)?, op)
}

fn locate(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (axis, keepdims) = (attrs.or("axis", None)?, attrs.or("keepdims", false)?);
    let (dtype, least_rank) =
        if name.starts_with("_npi") { (Some(DType::I64), 0) } else { (None, 1) };
    Ok(Arc::new(Locate { name, largest: name.ends_with("max"), dtype, axis, keepdims, least_rank }))
}

fn cumsum(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let op = Cumsum { name, axis: attrs.or("axis", None)?, backwards: false };
    let Some(dtype) = attrs.or("dtype", None)? else { return Ok(Arc::new(op)) };
    outline(name, &["a"]).one(move |_, x| {
        let terms = if op.axis.is_some() { x[0] } else { x[0].flatten()? }.cast(dtype)?;
        terms.cumsum(terms.axis(op.axis.unwrap_or(0) as i64)?)
    })
}
