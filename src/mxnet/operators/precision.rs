//! The casts that automatic mixed precision adds. They change only `Float16` and `Float32` arrays.

use crate::base::{DType, Result};
use crate::lowering::Value;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{numbered, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["amp_cast"], build: one, samples: &[Sample::unary("dtype=float32")] },
    Entry { names: &["amp_multicast"], build: all, samples: &[Sample::new("num_outputs=2", &[&[2, 3], &[2]])] },
];

fn convert(x: Value, dtype: DType) -> Result<Value> {
    if matches!(x.dtype(), DType::F16 | DType::F32) { x.cast(dtype) } else { Ok(x) }
}

fn one(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let dtype = attrs.required("dtype")?;
    outline(name, &["data"]).one(move |_, x| convert(x[0], dtype))
}

fn all(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (count, narrows) = (attrs.required("num_outputs")?, attrs.or("cast_narrow", false)?);
    let [best, other] = if narrows { [DType::F16, DType::F32] } else { [DType::F32, DType::F16] };
    outline(name, &numbered("data_", count)?).outputs(&numbered("output", count)?).many(
        move |_, inputs| {
            let dtype = if inputs.iter().any(|x| x.dtype() == best) { best } else { other };
            inputs.iter().map(|&x| convert(x, dtype)).collect()
        },
    )
}
