//! Copying between the image and a band, a vector at a time.

use super::{Move, Stage};
use crate::kernels::cpu::simd::{Mask, Real, Vector, dispatch, prefetch};
use crate::kernels::cpu::window::Axis;

impl Stage {
    /// Stages a band of as many channels of `image` as `staged` holds.
    pub(in crate::kernels::cpu::conv) fn fill<T: Real>(
        &self,
        band: usize,
        image: &[T],
        staged: &mut [T],
    ) {
        dispatch!(|simd: S| {
            assert_eq!(self.lanes, Vector::<S, T>::LANES);
            let ((moves, origin), area, stride) =
                (self.moves(band), self.area(), self.x.axis.stride);
            for (channel, staged) in staged.chunks_exact_mut(self.channel).enumerate() {
                let from = image[channel * area..][..area].as_ptr().wrapping_add(origin);
                let to = staged.as_mut_ptr();
                // The processor does not foresee so many short runs.
                let ahead = from.wrapping_add(4 * area);
                for &Move { staged, image, mask } in moves {
                    prefetch(ahead.wrapping_add(image));
                    // SAFETY: a move lies inside a staged channel, and its mask inside a plane of the image.
                    unsafe {
                        Vector::read_spaced(simd, from.wrapping_add(image), stride, mask)
                            .write(to.add(staged))
                    };
                }
            }
        });
    }

    /// The reverse of `fill`: adds a staged band into `image`, dropping the padding.
    pub(in crate::kernels::cpu::conv) fn add_back<T: Real>(
        &self,
        band: usize,
        staged: &[T],
        image: &mut [T],
    ) {
        let (Axis { stride, input: width, .. }, y) = (self.x.axis, self.y.axis);
        if stride == 1 {
            return self.add_back_vectors(band, staged, image);
        }
        let patches = self.patches(band);
        for (channel, staged) in staged.chunks_exact(self.channel).enumerate() {
            for patch in &patches {
                for row in 0..patch.rows {
                    let to =
                        &mut image[(channel * y.input + row * y.stride) * width + patch.image..];
                    let from = &staged[patch.staged + row * self.pitch..][..patch.len];
                    to.iter_mut().step_by(stride).zip(from).for_each(|(to, &from)| *to += from);
                }
            }
        }
    }

    /// Adds back a band whose horizontal stride is one.
    fn add_back_vectors<T: Real>(&self, band: usize, staged: &[T], image: &mut [T]) {
        dispatch!(|simd: S| {
            let ((moves, origin), area, lanes) = (self.moves(band), self.area(), self.lanes);
            assert_eq!(lanes, Vector::<S, T>::LANES);
            // Channels are the inner loop, since a load must wait for an overlapping store.
            for step in moves.iter().filter(|step| step.mask != Mask::NONE) {
                for (channel, staged) in staged.chunks_exact(self.channel).enumerate() {
                    let at = (channel * area + origin).wrapping_add(step.image);
                    let from = &staged[step.staged..][..lanes];
                    if let Some(to) = image.get_mut(at..at.wrapping_add(lanes)) {
                        // SAFETY: `from` has a value for every lane.
                        let values = unsafe { Vector::read_masked(simd, from.as_ptr(), step.mask) };
                        (Vector::load(simd, to, 0) + values).store(to, 0);
                    } else {
                        for lane in (0..lanes).filter(|&lane| step.mask.has(lane)) {
                            image[at.wrapping_add(lane)] += from[lane];
                        }
                    }
                }
            }
        });
    }

    /// The moves that write all of a channel of a band.
    fn plan(&self, band: usize) -> Vec<Move> {
        let (lanes, Axis { stride, input: width, .. }) = (self.lanes, self.x.axis);
        let mut moves: Vec<Move> = Vec::with_capacity(2 * self.channel / lanes);
        let end = |moves: &[Move]| moves.last().map_or(0, |last| last.staged + lanes);
        for patch in self.patches(band) {
            for row in 0..patch.rows {
                let first = patch.staged + row * self.pitch;
                let source = patch.image + row * self.y.axis.stride * width;
                let image_at = |staged: usize| {
                    source.wrapping_add(staged.wrapping_sub(first).wrapping_mul(stride))
                };
                let mut next = first;
                while next < first + patch.len {
                    let covered = end(&moves);
                    match moves.last_mut() {
                        Some(last) if next < covered && last.image == image_at(last.staged) => {
                            let stop = covered.min(first + patch.len);
                            last.mask |=
                                Mask::spaced(next - last.staged..stop - last.staged, stride);
                            next = stop;
                        }
                        _ => {
                            let staged = next.min(covered);
                            moves.push(Move { staged, image: image_at(staged), mask: Mask::NONE });
                        }
                    }
                }
            }
        }
        while end(&moves) < self.channel {
            let staged = end(&moves).min(self.channel - lanes);
            moves.push(Move { staged, image: 0, mask: Mask::NONE });
        }
        moves
    }

    /// The moves of a band, and the element of a plane of the image that they count from.
    fn moves(&self, band: usize) -> (&[Move], usize) {
        let like = if self.inner.contains(&band) { self.inner.start } else { band };
        let origin = (band - like) * self.band * self.y.axis.stride * self.x.axis.input;
        (self.moves[like].get_or_init(|| self.plan(like)), origin)
    }

    fn area(&self) -> usize {
        self.y.axis.input * self.x.axis.input
    }
}
