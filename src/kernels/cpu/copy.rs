//! Copying between any two layouts and element types.

use pulp::Arch;

use super::elementwise::{Plan, mover};
use super::rows::Rows;
use super::simd::{copy_row, dispatch};
use super::transpose::transpose_at;
use crate::base::{DType, Element, Error, Result, Tensor, TensorMut, with_dtype};
use crate::pool::{parallel_for, try_parallel_for};

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 16;

/// Rows up to this long are copied an element of each at a time, for so many of them.
const SHORT: usize = 4;
const TOGETHER: usize = 512;

/// Fails at the first value that the integer or `Bool` type `T` cannot hold.
///
/// # Safety
/// Both pointers address `len` elements of their type, `step` apart, and they do not overlap.
unsafe fn narrow_row<S: Element, T: Element>(
    from: *const u8,
    from_step: isize,
    to: *mut u8,
    to_step: isize,
    len: usize,
) -> Result<()> {
    for i in 0..len as isize {
        // SAFETY: the caller's promise.
        let value = unsafe { *from.cast::<S>().offset(i * from_step) }.to_f64();
        let converted = T::from_f64(value);
        // 2^63 saturates to an `i64` that rounds back to 2^63.
        if converted.to_f64() != value || value >= i64::MAX as f64 {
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
    let (types, converts) = ([from.dtype(), to.dtype()], from.dtype() != to.dtype());
    let rows = Rows::new(&[&from.layout().broadcast_to(to.shape())?, to.layout()]);
    let widens =
        !types[0].is_float() && (types[0] == DType::Bool || types[0].size() < types[1].size());
    if converts && (types[1].is_float() || widens) {
        return Plan::converting(types[0], types[1]).run(&[*from], &[], to);
    }
    if !converts && copy_transposed(from, to, &rows) {
        return Ok(());
    }
    let (arch, move_row, starts) = (Arch::new(), mover(types[1]), rows.starts());
    let narrow_row: unsafe fn(_, _, _, _, _) -> _ =
        with_dtype!(types[0], S => with_dtype!(types[1], T => narrow_row::<S, T>));
    let starts = starts.filter(|starts| {
        !converts && (2..=SHORT).contains(&rows.row_len()) && starts.row_len() > SHORT
    });
    let (width, walked) = starts.as_ref().map_or((1, &rows), |starts| (rows.row_len(), starts));
    let (to, count, steps) = (to.as_tensor(), to.shape().count() / width, walked.steps());
    let (sizes, most) = (types.map(|dtype| dtype.size() as isize), PIECE / width);
    try_parallel_for(count.div_ceil(most), |piece| {
        let (mut walk, count) = (walked.walk(piece * most), most.min(count - piece * most));
        let (source, target, mut result) = (from.as_ptr(), to.as_ptr().cast_mut(), Ok(()));
        let place = move |[a, b]: [isize; 2]| {
            (source.wrapping_offset(a * sizes[0]), target.wrapping_offset(b * sizes[1]))
        };
        if converts {
            walk.advance(count, |at, len| {
                let (source, target) = place(at);
                if result.is_ok() {
                    // SAFETY: `Rows` stays inside both layouts, and no two pieces share an element of `to`.
                    result = unsafe { narrow_row(source, steps[0], target, steps[1], len) };
                }
            });
        } else if width == 1 && steps == [1, 1] {
            dispatch!(|simd: _S| walk.advance(
                count,
                #[inline(always)]
                |at, len| {
                    let (source, target) = place(at);
                    // SAFETY: as above.
                    unsafe { copy_row(simd, source, target, len * sizes[0] as usize) }
                }
            ));
        } else {
            let together = if width == 1 { count } else { TOGETHER };
            for done in (0..count).step_by(together) {
                walk.advance(together.min(count - done), |at, len| {
                    for column in 0..width as isize {
                        let (source, target) =
                            place([0, 1].map(|i| at[i] + column * rows.steps()[i]));
                        // SAFETY: as above.
                        unsafe { move_row(arch, source, steps[0], target, steps[1], len) };
                    }
                });
            }
        }
        result
    })
}

/// Sets every element of `to` to `value`, converted as `as` does.
pub(crate) fn fill(to: &mut TensorMut, value: f64) -> Result<()> {
    with_dtype!(to.dtype(), T => {
        let value = T::from_f64(value);
        let scalar = crate::base::Layout::dense([].into());
        // SAFETY: `value` is one element of this type, and outlives the copy.
        let from = unsafe { Tensor::new((&raw const value).cast_mut().cast(), T::DTYPE, &scalar, true) };
        copy(&from, to)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Layout;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn rows_of_any_length_and_direction_match_a_plain_loop() {
        for (len, step) in [1, 2, 3, 4, 5, 8, 9, 17, 33, 1100]
            .into_iter()
            .flat_map(|n| [0, 1, -1, 2].map(|s| (n, s)))
        {
            let height = 40_000 / len;
            let whole = Layout::dense([2, height, 2 * len].into()).slice(0, 1, 2, -1).unwrap();
            let first = if step < 0 { len - 1 } else { 0 };
            let part = match step {
                0 => whole.slice(2, 0, 1, 1),
                _ => whole.slice(2, first, len, step),
            };
            let (part, dense) = (part.unwrap(), Layout::dense([2, height, len].into()));
            let mut values = Vec::from_iter(0..(4 * height * len) as i32);
            let wanted = Vec::from_iter((0..2 * height * len).map(|i| {
                let row = (i / len + height) % (2 * height);
                (row * 2 * len + first) as i32 + (i % len) as i32 * step as i32
            }));
            at_each_level(|| {
                let mut found = vec![-1; wanted.len()];
                // SAFETY: each layout lies inside its vector, which outlives the copy.
                let (from, mut to) = unsafe {
                    let tensor = |values: &mut [i32], layout| {
                        Tensor::new(values.as_mut_ptr().cast(), DType::I32, layout, true)
                    };
                    (tensor(&mut values, &part), TensorMut::new(tensor(&mut found, &dense)))
                };
                copy(&from, &mut to).unwrap();
                assert!(found == wanted, "rows of {len} with the step {step}");
            });
        }
    }
}
