//! Combining the slices of an array that have equal indices.

use std::hint::select_unpredictable;

use super::reduce::Lanes;
use super::simd::{best, each, vectorise};
use super::sort::sort_key;
use crate::base::Element;
use crate::pool::parallel_chunks;

/// Elements, read and written, in one piece of parallel work.
const PIECE: usize = 1 << 16;

/// A list of indices, grouped by their values.
pub(crate) struct Groups {
    /// The places in the list, sorted by the index that each has.
    members: Vec<usize>,
    /// Each distinct index, in order, and where its members start and end.
    groups: Vec<[usize; 3]>,
}

impl Groups {
    /// The `indices` are below `len`.
    pub(crate) fn new(indices: &[usize], len: usize) -> Groups {
        let mut members = Vec::from_iter(0..indices.len());
        // Counting is quicker than sorting, unless most of the counts are zero.
        if len / 8 > indices.len() {
            members.sort_by_key(|&member| indices[member]);
        } else {
            let (mut next, mut total) = (vec![0; len], 0);
            indices.iter().for_each(|&index| next[index] += 1);
            next.iter_mut().for_each(|count| total += std::mem::replace(count, total));
            for (member, &index) in indices.iter().enumerate() {
                members[next[index]] = member;
                next[index] += 1;
            }
        }
        let mut end = 0;
        let groups = members.chunk_by(|&a, &b| indices[a] == indices[b]).map(|group| {
            end += group.len();
            [indices[group[0]], end - group.len(), end]
        });
        Groups { groups: groups.collect(), members }
    }

    /// Fills `to`, which has `lanes`, with `nothing`. Then it calls `body(room, first, members, slice)`
    /// for each slice that has members. `first` is the first slice of their matrix, and `room` is as
    /// long as a slice.
    #[inline(always)]
    fn fill<T: Copy + Send + Sync, S: Copy + Default>(
        &self,
        (to, nothing): (&mut [T], T),
        Lanes { len, inner, .. }: Lanes,
        body: impl Fn(&mut [S], usize, &[usize], &mut [T]) + Sync,
    ) {
        let count = self.members.len();
        let slices = PIECE.div_ceil((inner + inner * count / len.max(1)).max(1));
        parallel_chunks(to, slices * inner, |piece, mut part| {
            let mut room = vec![S::default(); inner];
            let (mut matrix, mut low) = (piece * slices / len, piece * slices % len);
            part.fill(nothing);
            vectorise(
                best(),
                #[inline(always)]
                || {
                    while let Some(to) =
                        part.split_off_mut(..part.len().min((len - low) * inner).max(1))
                    {
                        let skipped = if low == 0 {
                            0
                        } else {
                            self.groups.partition_point(|group| group[0] < low)
                        };
                        for &[index, start, end] in &self.groups[skipped..] {
                            let at = (index - low) * inner;
                            let Some(slice) = to.get_mut(at..at + inner) else { break };
                            body(&mut room, matrix * count, &self.members[start..end], slice);
                        }
                        (matrix, low) = (matrix + 1, 0);
                    }
                },
            )
        });
    }

    /// Fills each slice of `to`, which has `lanes`, with the sum of the slices of `from` that have its
    /// index. Several are added in `f64`, since a narrow running sum stops growing.
    pub(crate) fn add_up<T: Element>(&self, from: &[T], to: &mut [T], lanes: Lanes) {
        let (inner, to) = (lanes.inner, (to, T::default()));
        if inner == 1 {
            return self.fill(
                to,
                Lanes { inner: 1, ..lanes },
                #[inline(always)]
                |_: &mut [()], first, members, to| {
                    to[0] = match members {
                        [only] => from[first + only],
                        _ => T::from_f64(
                            members.iter().fold(0.0, |sum, at| sum + from[first + at].to_f64()),
                        ),
                    }
                },
            );
        }
        self.fill(
            to,
            lanes,
            #[inline(always)]
            |sums: &mut [f64], first, members, to| {
                let slice = |member: &usize| &from[(first + member) * inner..][..inner];
                if let [only] = members {
                    return to.copy_from_slice(slice(only));
                }
                for terms in members.iter().map(slice) {
                    for (sum, term) in sums.iter_mut().zip(terms) {
                        *sum += term.to_f64();
                    }
                }
                for (to, sum) in to.iter_mut().zip(sums) {
                    *to = T::from_f64(std::mem::take(sum));
                }
            },
        );
    }

    /// As `add_up`, but gives where in `from` the first largest or smallest of those elements is, or -1
    /// if there is none. A NaN counts as both.
    pub(crate) fn find_extremes<T: Element>(
        &self,
        largest: bool,
        from: &[T],
        to: &mut [i64],
        lanes: Lanes,
    ) {
        let (inner, flip) = (lanes.inner, if largest { 0 } else { -1 });
        self.fill(
            (to, -1),
            lanes,
            #[inline(always)]
            |bars: &mut [i64], first, members, to| {
                let key = |x: T| if x.to_f64().is_nan() { i64::MAX } else { sort_key(x) ^ flip };
                let (to, bars) = (&mut to[..inner], &mut bars[..inner]);
                for (turn, member) in members.iter().enumerate() {
                    let start = (first + member) * inner;
                    let slice = &from[start..][..inner];
                    each!(i in inner, {
                        let wins = (turn == 0) | (key(slice[i]) > bars[i]);
                        to[i] = select_unpredictable(wins, (start + i) as i64, to[i]);
                        bars[i] = select_unpredictable(wins, key(slice[i]), bars[i]);
                    });
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn any_lanes_match_a_plain_loop() {
        let shapes = [
            [1, 5, 0, 3],
            [2, 4, 3, 0],
            [1, 0, 2, 0],
            [900, 37, 1, 90],
            [3, 9000, 5, 400],
            [2, 50, 700, 130],
        ];
        for [outer, len, inner, count] in shapes {
            let lanes = Lanes { outer, len, inner };
            let indices = Vec::from_iter((0..count).map(|i| i * i % len));
            let x = Vec::from_iter((0..outer * count * inner).map(|i| (i * 7 % 11) as f32));
            let (mut sums, mut leaders) =
                (vec![0.0; outer * len * inner], vec![-1; outer * len * inner]);
            for (i, &value) in x.iter().enumerate() {
                let at = (i / inner / count * len + indices[i / inner % count]) * inner + i % inner;
                sums[at] += value;
                if leaders[at] < 0 || value < x[leaders[at] as usize] {
                    leaders[at] = i as i64;
                }
            }
            at_each_level(|| {
                let (mut totals, mut found) = (vec![9.0; sums.len()], vec![9; sums.len()]);
                let groups = Groups::new(&indices, len);
                groups.add_up(&x, &mut totals, lanes);
                groups.find_extremes(false, &x, &mut found, lanes);
                assert!(totals == sums && found == leaders, "{lanes:?}");
            });
        }
    }
}
