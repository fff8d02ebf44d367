//! Copying between any two layouts and element types.

use pulp::Arch;

use super::elementwise::mover;
use super::rows::Rows;
use crate::base::{Element, Error, Result, Tensor, TensorMut, with_dtype};
use crate::pool::{parallel_chunks, try_parallel_for};

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 16;

/// # Safety
/// Both pointers address `len` elements of their type, `step` apart, and they do not overlap.
unsafe fn convert_row<S: Element, T: Element>(
    from: *const u8,
    from_step: isize,
    to: *mut u8,
    to_step: isize,
    len: usize,
) -> Result<()> {
    let checked = !T::DTYPE.is_float();
    for i in 0..len as isize {
        // SAFETY: the caller's promise.
        let value = unsafe { *from.cast::<S>().offset(i * from_step) }.to_f64();
        let converted = T::from_f64(value);
        // 2^63 saturates to an `i64` that rounds back to 2^63.
        if checked && (converted.to_f64() != value || value >= i64::MAX as f64) {
            return Err(Error::Inexact(T::DTYPE, value));
        }
        // SAFETY: the caller's promise.
        unsafe { *to.cast::<T>().offset(i * to_step) = converted };
    }
    Ok(())
}

/// Copies `from` into `to`, repeating it as broadcasting does. The two must not overlap. A value that
/// an integer or `Bool` target cannot hold is an error, as in Julia's `convert`.
pub(crate) fn copy(from: &Tensor, to: &mut TensorMut) -> Result<()> {
    let (arch, copy_row, converts) = (Arch::new(), mover(to.dtype()), from.dtype() != to.dtype());
    let convert_row: unsafe fn(_, _, _, _, _) -> _ =
        with_dtype!(from.dtype(), S => with_dtype!(to.dtype(), T => convert_row::<S, T>));
    let rows = Rows::new(&[&from.layout().broadcast_to(to.shape())?, to.layout()]);
    let (to, count, steps) = (to.as_tensor(), to.shape().count(), rows.steps());
    try_parallel_for(count.div_ceil(PIECE), |piece| {
        rows.for_each(piece * PIECE..count.min((piece + 1) * PIECE), |at, len| {
            // SAFETY: `Rows` stays inside both layouts, and no two pieces share an element of `to`.
            unsafe {
                let source = from.as_ptr().offset(at[0] * from.dtype().size() as isize);
                let target = to.as_ptr().offset(at[1] * to.dtype().size() as isize);
                if converts {
                    return convert_row(source, steps[0], target.cast_mut(), steps[1], len);
                }
                copy_row(arch, source, steps[0], target.cast_mut(), steps[1], len);
            }
            Ok(())
        })
    })
}

/// Sets every element of `to` to `value`, converted as `as` does.
pub(crate) fn fill(to: &mut TensorMut, value: f64) -> Result<()> {
    with_dtype!(to.dtype(), T => {
        let value = T::from_f64(value);
        if to.layout().is_contiguous() {
            parallel_chunks(to.slice_mut::<T>(), 4 * PIECE, |_, chunk| chunk.fill(value));
            return Ok(());
        }
        let scalar = crate::base::Layout::dense([].into());
        // SAFETY: `value` is one element of this type, and outlives the copy.
        let from = unsafe { Tensor::new((&raw const value).cast_mut().cast(), T::DTYPE, &scalar, true) };
        copy(&from, to)
    })
}
