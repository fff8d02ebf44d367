//! The activations that are no elementwise formula, and `Dropout`.

use std::sync::Arc;

use crate::base::{DType, Error, Result};
use crate::builtins::layers::dropout::Dropout;
use crate::builtins::layers::leaky_relu::{Leaky, Negative};
use crate::builtins::softmax::Softmax;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["softmax"], build: softmax, samples: SOFTMAX },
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
    if attrs.or::<Option<DType>>("dtype", None)?.is_some() {
        return Err(Error::argument("attribute dtype must be None; add a Cast"));
    }
    if attrs.or("use_length", None)? == Some(true) {
        return Err(Error::argument("attribute use_length must be False; mask with -Inf instead"));
    }
    let (axis, log) = (attrs.or("axis", -1)?, name == "log_softmax");
    Ok(Arc::new(Softmax { name, axis, scale: temperature.recip(), log }))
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
