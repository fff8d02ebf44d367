//! Transposing a block, which lets a kernel put channels side by side in its vectors.

#[cfg(target_arch = "x86_64")]
use super::simd::lanes;
use super::simd::{Real, dispatch, each};

/// `to[column * to_stride + row] = from[row * from_stride + column]`.
pub(crate) fn transpose<T: Real>(
    [rows, columns]: [usize; 2],
    (from, from_stride): (&[T], usize),
    (to, to_stride): (&mut [T], usize),
) {
    if rows == 0 || columns == 0 {
        return;
    }
    let from = &from[..(rows - 1) * from_stride + columns];
    let to = &mut to[..(columns - 1) * to_stride + rows];
    // SAFETY: the slices were just cut to the size of the block.
    unsafe {
        transpose_at([rows, columns], (from.as_ptr(), from_stride), (to.as_mut_ptr(), to_stride))
    }
}

/// Like [`transpose`], where other threads may be writing between the rows.
///
/// # Safety
/// Both blocks are valid memory, and they do not overlap.
pub(super) unsafe fn transpose_at<T: Real>(
    [rows, columns]: [usize; 2],
    from: (*const T, usize),
    to: (*mut T, usize),
) {
    #[cfg(target_arch = "x86_64")]
    {
        if lanes::<T>() == 16 && rows >= 16 && columns >= 8 {
            // SAFETY: only `f32` has 16 lanes, and only with AVX-512.
            return unsafe { avx::transpose_wide([rows, columns], from, to) };
        }
        if rows.min(columns) >= 32 / size_of::<T>() && is_x86_feature_detected!("avx") {
            // SAFETY: the processor has AVX.
            return unsafe { avx::transpose([rows, columns], from, to) };
        }
    }
    #[cfg(target_arch = "aarch64")]
    if rows.min(columns) >= 16 / size_of::<T>() {
        // SAFETY: the caller's promise.
        return unsafe { super::simd::neon::transpose([rows, columns], from, to) };
    }
    // SAFETY: the caller's promise.
    let put = |row: usize, column: usize| unsafe {
        *to.0.add(column * to.1 + row) = *from.0.add(row * from.1 + column);
    };
    if columns == 3 && from.1 == 3 {
        // The colours of an image, which vectorise when their stride is known.
        dispatch!(|_: _S| each!(row in rows, {
            // SAFETY: the caller's promise.
            each!(column in 3, { unsafe { *to.0.add(column * to.1 + row) = *from.0.add(3 * row + column) } })
        }));
    } else if rows == 3 {
        // The colours of an image, whose loop is unrolled.
        (0..columns).for_each(|column| (0..3).for_each(|row| put(row, column)));
    } else if rows > columns {
        (0..columns).for_each(|column| (0..rows).for_each(|row| put(row, column)));
    } else {
        (0..rows).for_each(|row| (0..columns).for_each(|column| put(row, column)));
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    /// Covers the block with squares one register wide, of which the last ones may overlap.
    ///
    /// # Safety
    /// Both blocks are valid memory, at least 32 bytes each way, and `T` has four bytes or eight.
    #[target_feature(enable = "avx")]
    pub(super) unsafe fn transpose<T>(
        [rows, columns]: [usize; 2],
        (from, from_stride): (*const T, usize),
        (to, to_stride): (*mut T, usize),
    ) {
        let side = 32 / size_of::<T>();
        let half = side / 2;
        for row in 0..rows.div_ceil(side) {
            let row = (row * side).min(rows - side);
            for column in 0..2 * columns.div_ceil(side) {
                let column = (column * half).min(columns - half);
                // SAFETY: `side` rows from `row` and `half` columns from `column` lie in the block.
                unsafe {
                    let from = from.add(row * from_stride + column);
                    let to = to.add(column * to_stride + row);
                    let at = |row: usize| from.add(row * from_stride);
                    let load = |row| _mm256_loadu2_m128(at(row + half).cast(), at(row).cast());
                    let store = |column: usize, values: __m256| {
                        _mm256_storeu_ps(to.add(column * to_stride).cast(), values)
                    };
                    let (a, b) = (load(0), load(1));
                    if side == 4 {
                        store(0, _mm256_shuffle_ps::<0x44>(a, b));
                        store(1, _mm256_shuffle_ps::<0xee>(a, b));
                        continue;
                    }
                    let (c, d) = (load(2), load(3));
                    let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                    let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                    store(0, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                    store(1, _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                    store(2, _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                    store(3, _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
                }
            }
        }
    }

    /// Covers the block with parts of 16 rows by 8 columns, of which the last ones may overlap.
    ///
    /// # Safety
    /// Both blocks are valid memory, at least as large as a part, and `T` has four bytes.
    #[target_feature(enable = "avx512f,avx512dq")]
    pub(super) unsafe fn transpose_wide<T>(
        [rows, columns]: [usize; 2],
        (from, from_stride): (*const T, usize),
        (to, to_stride): (*mut T, usize),
    ) {
        let low = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27);
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(4));
        for row in 0..rows.div_ceil(16) {
            let row = (row * 16).min(rows - 16);
            for column in 0..columns.div_ceil(8) {
                let column = (column * 8).min(columns - 8);
                // SAFETY: 16 rows from `row` and 8 columns from `column` lie in the block.
                unsafe {
                    let from = from.add(row * from_stride + column);
                    let to = to.add(column * to_stride + row);
                    let half = |row: usize| _mm256_loadu_ps(from.add(row * from_stride).cast());
                    let load = |row| {
                        _mm512_insertf32x8::<1>(_mm512_castps256_ps512(half(row)), half(row + 8))
                    };
                    // Transposes each square of four by four that lies in four registers.
                    let squares = |row: usize| {
                        let (a, b, c, d) = (load(row), load(row + 1), load(row + 2), load(row + 3));
                        let (ab_low, ab_high) =
                            (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                        let (cd_low, cd_high) =
                            (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                        [
                            _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                            _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                            _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                            _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
                        ]
                    };
                    let (top, bottom) = (squares(0), squares(4));
                    for i in 0..4 {
                        let at = |column: usize| to.add(column * to_stride).cast();
                        _mm512_storeu_ps(at(i), _mm512_permutex2var_ps(top[i], low, bottom[i]));
                        _mm512_storeu_ps(
                            at(i + 4),
                            _mm512_permutex2var_ps(top[i], high, bottom[i]),
                        );
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Real>(rows: usize, columns: usize, gap: usize) {
        let (from_stride, to_stride) = (columns + gap, rows + 1);
        let from: Vec<T> = (0..rows * from_stride).map(|i| T::from_f64(i as f64 + 1.0)).collect();
        let mut to = vec![T::zero(); columns * to_stride];
        transpose([rows, columns], (&from, from_stride), (&mut to, to_stride));
        for (i, value) in to.into_iter().enumerate() {
            let (column, row) = (i / to_stride, i % to_stride);
            let wanted = if row < rows { from[row * from_stride + column] } else { T::zero() };
            assert_eq!(value, wanted, "{rows} by {columns}");
        }
    }

    #[test]
    fn blocks_of_every_size_transpose_and_leave_the_gaps_alone() {
        super::super::simd::at_each_level(|| {
            for (rows, columns, gap) in (0..1400).map(|i| (i / 40, i % 20, i / 20 % 2 * 3)) {
                check::<f32>(rows, columns, gap);
                check::<f64>(rows, columns, gap);
            }
        });
    }
}
