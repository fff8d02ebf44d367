//! Copying between any two layouts and element types, and filling.

use super::Queue;
use super::map::Operands;
use super::queue::type_name;
use crate::base::{DType, Error, Result, Tensor, TensorMut};

/// Whether converting `from` to `to` can meet a value that is neither kept nor merely rounded.
fn can_be_inexact(from: DType, to: DType) -> bool {
    !to.is_float() && (from.promote(to) != to || (from, to) == (DType::I8, DType::U8))
}

/// Copies `from` into `to`, repeating it as broadcasting does. The two must not overlap.
pub(crate) fn copy(gpu: &Queue, from: &Tensor, to: &mut TensorMut) -> Result<()> {
    let (dtype, count, inputs) = (to.dtype(), to.shape().count(), &[*from][..]);
    if from.dtype() == dtype {
        let whole = from.layout().is_contiguous() && from.shape().count() == count;
        if whole && to.layout().is_contiguous() && count > 0 {
            // SAFETY: both have this many bytes on the device.
            return unsafe {
                gpu.stream.copy(to.as_mut_ptr(), from.as_ptr(), count * dtype.size())
            };
        }
        let operands = Operands { inputs, scalars: &[] };
        return gpu.map("copy", operands, &mut [to], "", || "y0 = x0;".to_owned());
    }
    let convert = || format!("f64 x = f64(x0); y0 = from_f64<{}>(x);", type_name(dtype));
    if !can_be_inexact(from.dtype(), dtype) {
        return gpu.map("convert", Operands { inputs, scalars: &[] }, &mut [to], "", convert);
    }
    let scalars = &[("u64*", gpu.report(move |_, value| Error::Inexact(dtype, value))?)];
    gpu.map("convert exactly", Operands { inputs, scalars }, &mut [to], "", || {
        // 2^63 saturates to an `i64` that rounds back to 2^63.
        convert() + "if (f64(y0) != x || x >= 0x1p63) fail(s0, i, 0, x);"
    })
}

/// Sets every element of `to` to `value`, converted as `as` does.
pub(crate) fn fill(gpu: &Queue, to: &mut TensorMut, value: f64) -> Result<()> {
    let (dtype, count) = (to.dtype(), to.shape().count());
    let word = dtype.word(value);
    if word == 0 && to.layout().is_contiguous() && count > 0 {
        // SAFETY: the array has this many bytes on the device.
        return unsafe { gpu.stream.set(to.as_mut_ptr(), 0, count * dtype.size()) };
    }
    let operands = Operands { inputs: &[], scalars: &[(type_name(dtype), word)] };
    gpu.map("fill", operands, &mut [to], "", || "y0 = s0;".to_owned())
}
