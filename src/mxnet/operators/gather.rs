//! Operators that take indices as an input.

use std::sync::Arc;

use crate::base::{DType, Error, Result};
use crate::builtins::gather::{Form, Gather, OneHot};
use crate::kernels::cuda::gather::Mode;
use crate::lowering::Value;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::outline;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["take"], build: take, samples: &[
        Sample::new("axis=1", &[&[2, 3, 2], &[2, 3]]).indices(1, 3),
    ] },
    Entry { names: &["pick", "choose_element_0index"], build: pick, samples: &[
        Sample::new("axis=1", &[&[2, 3, 2], &[2, 2]]).indices(1, 3),
    ] },
    Entry { names: &["one_hot"], build: one_hot, samples: &[Sample::new("depth=3", &[&[4]]).indices(0, 3)] },
    Entry { names: &["gather_nd"], build: gather_nd, samples: &[Sample::new("", &[&[2, 3, 2], &[2, 4]]).indices(1, 2)] },
];

const MODES: [(&str, Mode); 3] =
    [("clip", Mode::Clip), ("wrap", Mode::Wrap), ("raise", Mode::Raise)];

fn take(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let mode = attrs.choice("mode", Some(Mode::Clip), &MODES)?;
    Ok(Arc::new(Gather { name, axis: attrs.or("axis", 0)?, mode, form: Form::Take }))
}

fn pick(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let mode = attrs.choice("mode", Some(Mode::Clip), &MODES[..2])?;
    let form = Form::Pick { keepdims: attrs.or("keepdims", false)?, least_rank: 1 };
    Ok(Arc::new(Gather { name, axis: attrs.or("axis", -1)?, mode, form }))
}

fn one_hot(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (depth, dtype) = (attrs.required("depth")?, attrs.or("dtype", DType::F32)?);
    let (on, off) = (attrs.or("on_value", 1.0)?, attrs.or("off_value", 0.0)?);
    Ok(Arc::new(OneHot { name, depth, on, off, dtype }))
}

/// The first axis of the indices runs over the leading axes of the data.
fn gather_nd(name: &'static str, _: &AttrReader) -> Result<Op> {
    outline(name, &["data", "indices"]).one(|_, inputs| {
        let (data, indices) = (inputs[0].shape(), inputs[1].shape());
        if indices.rank() < 2 || indices[0] > data.rank() {
            return Err(Error::shape(format!(
                "indices of shape {indices} do not fit data of shape {data}"
            )));
        }
        let offsets =
            Value::offsets(&data[..indices[0]], &inputs[1].cast(DType::I64)?.unstack(0)?)?;
        inputs[0].merged(0..indices[0])?.take(0, offsets)
    })
}
