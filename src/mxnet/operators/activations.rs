//! The activations that are no elementwise formula, and `Dropout`.

use std::sync::Arc;

use crate::base::{DType, Error, Result};
use crate::builtins::axes::at_least;
use crate::builtins::layers::dropout::Dropout;
use crate::builtins::layers::leaky_relu::{Leaky, Negative};
use crate::builtins::softmax::Softmax;
use crate::lowering::map;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{giving, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["softmax"], build: softmax, samples: &[
        SOFTMAX[0],
        SOFTMAX[1],
        Sample::new("axis=1; use_length=True; dtype=float64", &[&[2, 3, 2], &[2, 2]]).indices(1, 4),
    ] },
    Entry { names: &["log_softmax"], build: softmax, samples: SOFTMAX },
    Entry { names: &["SoftmaxActivation"], build: old_softmax, samples: &[
        Sample::unary(""),
        Sample::unary("mode=channel"),
    ] },
    Entry { names: &["Dropout"], build: dropout, samples: &[
        Sample::images(""),
        Sample::images("axes=(1, 3)"),
    ] },
    Entry { names: &["LeakyReLU"], build: leaky, samples: &[
        Sample::images(""),
        Sample::images("act_type=rrelu"),
        Sample::images("act_type=elu"),
        Sample::images("act_type=selu"),
        Sample::images("act_type=gelu"),
        Sample::new("act_type=prelu", &[&[2, 3, 2], &[3]]),
        Sample::new("act_type=prelu", &[&[2, 3, 2], &[1]]),
        Sample::new("act_type=prelu", &[&[2, 3, 2], &[1, 3, 2]]),
    ] },
];

const SOFTMAX: &[Sample] = &[Sample::unary(""), Sample::unary("axis=2; temperature=0.5")];

fn softmax(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let temperature = attrs.or::<Option<f64>>("temperature", None)?.unwrap_or(1.0);
    if !temperature.is_normal() || temperature < 0.0 {
        let message = format!("attribute temperature is {temperature}, but must be positive");
        return Err(Error::argument(message));
    }
    let (axis, log, dtype) =
        (attrs.or("axis", -1)?, name == "log_softmax", attrs.or("dtype", None)?);
    let op: Op = Arc::new(Softmax { name, axis, scale: temperature.recip(), log });
    if attrs.or("use_length", None)? != Some(true) {
        return giving(name, dtype, op);
    } else if log {
        return Err(Error::argument(
            "attribute use_length must be False; only softmax takes lengths",
        ));
    }
    // Each lane has a length, past which its result is zero.
    outline(name, &["data", "length"]).one(move |to, inputs| {
        let (x, axis) = (inputs[0], inputs[0].axis(axis as i64)?);
        let (shape, dtype) = (x.shape(), dtype.unwrap_or(x.dtype()));
        let lengths = inputs[1].expect(&at_least(1, [&shape[..axis], &shape[axis + 1..]].concat().into()))?;
        let lengths = lengths.reshape(&[&shape[..axis], &[1], &shape[axis + 1..]].concat())?.cast(DType::I64)?;
        let (x, place) = (x.cast(x.dtype().promote(dtype))?, to.positions(shape[axis])?.trailing(x.rank() - 1 - axis)?);
        let masked = map!(x, place, lengths => place.lt(lengths).select(x, f64::NEG_INFINITY).only_if(lengths.gt(0.0)))?;
        let y = to.call_op(op.clone(), &[masked])?[0];
        map!(y, place, lengths => y.only_if(place.lt(lengths)))?.cast(dtype)
    })
}

fn old_softmax(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axis = attrs.choice("mode", Some(-1), &[("instance", -1), ("channel", 1)])?;
    Ok(Arc::new(Softmax { name, axis, scale: 1.0, log: false }))
}

fn dropout(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off"]);
    let p = attrs.or("p", 0.5)?;
    if !(0.0..=1.0).contains(&p) {
        return Err(Error::argument(format!("p is {p}, but must lie between 0 and 1")));
    }
    let always = attrs.choice("mode", Some(false), &[("training", false), ("always", true)])?;
    Ok(Arc::new(Dropout { name, p, always, axes: attrs.or("axes", Vec::new())? }))
}

fn leaky(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (slope, low, high) = (
        attrs.or("slope", 0.25)?,
        attrs.or("lower_bound", 0.125)?,
        attrs.or("upper_bound", 0.334)?,
    );
    let kinds = [
        ("leaky", Negative::Leaky { slope }),
        ("prelu", Negative::Parametric),
        ("rrelu", Negative::Random { low, high }),
        ("elu", Negative::Exponential { scale: 1.0, alpha: slope }),
        (
            "selu",
            Negative::Exponential {
                scale: 1.050_700_987_355_480_5,
                alpha: 1.673_263_242_354_377_2,
            },
        ),
        ("gelu", Negative::Gaussian),
    ];
    Ok(Arc::new(Leaky { name, negative: attrs.choice("act_type", Some(kinds[0].1), &kinds)? }))
}
