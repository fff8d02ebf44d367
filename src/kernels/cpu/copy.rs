//! Copying between any two layouts and element types.

use pulp::Arch;

use super::elementwise::mover;
use super::rows::Rows;
use super::transpose::transpose_at;
use crate::base::{Element, Error, Result, Tensor, TensorMut, with_dtype};
use crate::pool::{parallel_chunks, parallel_for, try_parallel_for};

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

/// Copies in tiles if the elements that are neighbours in `from` lie in different rows of `to`, and
/// says whether it did. Row by row, each would take a cache line of its own.
fn copy_transposed(from: &Tensor, to: &mut TensorMut, rows: &Rows) -> bool {
    const TILE: usize = 64;
    let (height, size) = (rows.row_len(), to.dtype().size());
    let dims: Vec<_> = match rows.steps() {
        &[step, 1] if step > 1 && size >= 4 && to.shape().count() >= TILE * TILE => {
            rows.dims().collect()
        }
        _ => return false,
    };
    let Some(across) = dims.iter().position(|(_, steps)| steps[0] == 1 && steps[1] > 0) else {
        return false;
    };
    let (width, [from_stride, to_stride]) =
        (dims[across].0, [dims[0].1[0], dims[across].1[1]].map(isize::cast_unsigned));
    // A thin tile is made longer, so that each is the same work.
    let (tall, wide) = (TILE * TILE / width.min(TILE), TILE * TILE / height.min(TILE));
    let (down, along) = (height.div_ceil(tall), width.div_ceil(wide));
    let (tiles, to) = (to.shape().count() / (height * width) * down * along, to.as_tensor());
    let group = PIECE / (height.min(tall) * width.min(wide));
    parallel_for(tiles.div_ceil(group), |piece| {
        for tile in piece * group..tiles.min((piece + 1) * group) {
            let (row, column) = (tile % down * tall, tile / down % along * wide);
            let mut at = [row * from_stride + column, column * to_stride + row].map(|n| n as isize);
            let mut rest = tile / (down * along);
            for (_, (n, steps)) in dims.iter().enumerate().skip(1).filter(|(d, _)| *d != across) {
                (0..2).for_each(|side| at[side] += (rest % n) as isize * steps[side]);
                rest /= n;
            }
            let block = [tall.min(height - row), wide.min(width - column)];
            // SAFETY: the tile lies inside both layouts, no two tiles share an element of `to`, and any
            // four or eight bytes are a float.
            unsafe {
                let source = from.as_ptr().offset(at[0] * size as isize);
                let target = to.as_ptr().offset(at[1] * size as isize).cast_mut();
                match size {
                    4 => transpose_at::<f32>(
                        block,
                        (source.cast(), from_stride),
                        (target.cast(), to_stride),
                    ),
                    _ => transpose_at::<f64>(
                        block,
                        (source.cast(), from_stride),
                        (target.cast(), to_stride),
                    ),
                }
            }
        }
    });
    true
}

/// Copies `from` into `to`, repeating it as broadcasting does. The two must not overlap. A value that
/// an integer or `Bool` target cannot hold is an error, as in Julia's `convert`.
pub(crate) fn copy(from: &Tensor, to: &mut TensorMut) -> Result<()> {
    let (arch, copy_row, converts) = (Arch::new(), mover(to.dtype()), from.dtype() != to.dtype());
    let convert_row: unsafe fn(_, _, _, _, _) -> _ =
        with_dtype!(from.dtype(), S => with_dtype!(to.dtype(), T => convert_row::<S, T>));
    let rows = Rows::new(&[&from.layout().broadcast_to(to.shape())?, to.layout()]);
    if !converts && copy_transposed(from, to, &rows) {
        return Ok(());
    }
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
