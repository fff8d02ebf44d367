//! Where along an axis the largest or the smallest value lies.

use super::reduce::{Lanes, fold_row};
use super::simd::{best, vectorise};
use crate::base::Element;
use crate::pool::parallel_chunks;

/// Elements read by one piece of parallel work.
const PIECE: usize = 1 << 16;
/// The values of a row that are looked at together, and the fewest neighbouring columns in a piece.
const TOGETHER: usize = 64;

/// For each lane of `from`, which has no empty ones, the position of its first largest or smallest
/// value. A NaN counts as both.
pub(crate) fn find_extreme<T: Element>(largest: bool, from: &[T], lanes: Lanes, to: &mut [i64]) {
    let chunk = PIECE.div_ceil(lanes.len).max(lanes.inner.min(TOGETHER));
    parallel_chunks(to, chunk, |index, part| {
        vectorise(
            best(),
            #[inline(always)]
            || match largest {
                true => find(from, lanes, index * chunk, part, |a, b| a >= b),
                false => find(from, lanes, index * chunk, part, |a, b| a <= b),
            },
        )
    });
}

/// Fills `to` for the lanes from `lane` on. A value gives way to a later one unless it `matches` that.
#[inline(always)]
fn find<T: Element>(
    from: &[T],
    Lanes { len, inner, .. }: Lanes,
    mut lane: usize,
    mut to: &mut [i64],
    matches: impl Fn(T, T) -> bool + Copy,
) {
    let stays = |a: T, b: T| matches(a, b) | a.partial_cmp(&a).is_none();
    if inner == 1 {
        for (y, row) in to.iter_mut().zip(from[lane * len..].chunks_exact(len)) {
            let extreme = fold_row(row, row[0], |x| x, |a, b| if stays(a, b) { a } else { b });
            let mut at = 0;
            for values in row.as_chunks::<TOGETHER>().0 {
                if values.iter().fold(false, |any, &x| any | stays(x, extreme)) {
                    break;
                }
                at += TOGETHER;
            }
            *y = (at + row[at..].iter().take_while(|&&x| !stays(x, extreme)).count()) as i64;
        }
        return;
    }
    let mut extremes = Vec::new();
    while let Some(part) = to.split_off_mut(..to.len().min(inner - lane % inner).max(1)) {
        let matrix = &from[lane / inner * len * inner..][..len * inner];
        matrix[lane % inner..][..part.len()].clone_into(&mut extremes);
        part.fill(0);
        for (row, position) in matrix.chunks_exact(inner).zip(0..) {
            for ((y, extreme), &x) in part.iter_mut().zip(&mut extremes).zip(&row[lane % inner..]) {
                if !stays(*extreme, x) {
                    (*y, *extreme) = (position, x);
                }
            }
        }
        lane += part.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn the_first_extreme_or_nan_is_found_along_any_axis() {
        let dims = [5, 70, 131];
        let value = |i: usize| if i % 997 == 500 { f32::NAN } else { (i * i % 89) as f32 };
        let x = Vec::from_iter((0..dims.iter().product()).map(value));
        for (axis, largest) in (0..3).flat_map(|axis| [(axis, true), (axis, false)]) {
            let lanes @ Lanes { outer, len, inner } = Lanes::along(&dims, axis..axis + 1);
            let wanted = Vec::from_iter((0..outer * inner).map(|lane| {
                let at = |i: &usize| x[(lane / inner * len + i) * inner + lane % inner];
                let rank =
                    |i: &usize| (!at(i).is_nan(), at(i) as i32 * if largest { -1 } else { 1 });
                (0..len).min_by_key(rank).unwrap() as i64
            }));
            at_each_level(|| {
                let mut found = vec![-1; wanted.len()];
                find_extreme(largest, &x, lanes, &mut found);
                assert!(found == wanted, "along {axis}");
            });
        }
    }
}
