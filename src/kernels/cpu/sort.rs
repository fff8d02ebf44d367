//! Putting the elements of a lane in order.

use std::any::Any;

use super::simd::{best, vectorise};
use crate::base::Element;

/// The elements that are compared with the bar at once.
const GLANCE: usize = 16;

/// An integer that is greater for a greater `x`, which is not NaN. A negative zero is below zero.
#[inline(always)]
pub(super) fn sort_key<T: Element>(x: T) -> i64 {
    let bits = x.to_f64().to_bits() as i64;
    (&x as &dyn Any).downcast_ref().copied().unwrap_or(bits ^ (bits >> 63 & i64::MAX))
}

/// Fills `positions`, which is not empty, with those of the first elements of `lane` in order. Equal
/// ones keep their order, and NaN counts as the largest. `room` is to work in.
pub(crate) fn first_positions<T: Element>(
    lane: &[T],
    descending: bool,
    positions: &mut [i64],
    room: &mut Vec<i128>,
) {
    let (count, flip) = (positions.len(), if descending { -1 } else { 0 });
    let key = |x: T| match x.to_f64() {
        0.0 => flip,
        x if x.is_nan() => i64::MAX ^ flip,
        _ => sort_key(x) ^ flip,
    };
    let entry = |(&x, position): (&T, u64)| i128::from(key(x)) << 64 | i128::from(position);
    let (first, rest) = lane.split_at(lane.len().min(2 * count));
    room.clear();
    room.extend(first.iter().zip(0..).map(entry));
    let mut bar = (0, T::default());
    vectorise(
        best(),
        #[inline(always)]
        || {
            for (part, start) in rest.chunks(GLANCE).zip((first.len() as u64..).step_by(GLANCE)) {
                // The better ones stay, and a later element must beat the last of those.
                if room.len() >= 2 * count {
                    let last = *room.select_nth_unstable(count - 1).1;
                    bar = (last, lane[last as u64 as usize]);
                    room.truncate(count);
                }
                let is_beaten = |x: T| if descending { x <= bar.1 } else { x >= bar.1 };
                let mut others = match part.as_array::<GLANCE>() {
                    Some(part) => {
                        (0..GLANCE).fold(0u16, |bits, i| bits | u16::from(!is_beaten(part[i])) << i)
                    }
                    None => (1 << part.len()) - 1,
                };
                while others != 0 {
                    let i = others.trailing_zeros();
                    room.extend(
                        Some(entry((&part[i as usize], start + u64::from(i))))
                            .filter(|&it| it < bar.0),
                    );
                    others &= others - 1;
                }
            }
        },
    );
    room.sort_unstable();
    positions.iter_mut().zip(room).for_each(|(slot, found)| *slot = *found as i64);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    fn check<T: Element>(values: &[T]) {
        let lane = Vec::from_iter((0..203).map(|i| values[i * i / 5 % values.len()]));
        let is_nan = |i: usize| lane[i].to_f64().is_nan();
        let order =
            |a: usize, b: usize| lane[a].partial_cmp(&lane[b]).unwrap_or(is_nan(a).cmp(&is_nan(b)));
        for descending in [false, true] {
            let mut wanted = Vec::from_iter(0..lane.len());
            wanted.sort_by(|&a, &b| if descending { order(b, a) } else { order(a, b) });
            for count in [1, 2, 7, 40, 101, 102, 203] {
                at_each_level(|| {
                    let mut found = vec![-1; count];
                    first_positions(&lane, descending, &mut found, &mut vec![5]);
                    assert!(
                        found.iter().zip(&wanted).all(|(&a, &b)| a == b as i64),
                        "{count} of {values:?}"
                    );
                });
            }
        }
    }

    #[test]
    fn the_first_positions_are_those_of_a_stable_sort() {
        check(&[f32::NAN, 0.0, -0.0, -f32::NAN, 1e-45, -3.0, f32::INFINITY, -f32::INFINITY, 2.0]);
        check(&Vec::from_iter((0..97).map(|i| f64::from(i).sin())));
        check(&[i64::MAX, i64::MAX - 1, 0, i64::MIN + 1, i64::MIN, -1, 1]);
        check(&[true, false]);
    }
}
