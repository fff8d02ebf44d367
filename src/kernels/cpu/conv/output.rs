//! How sums reach a convolution's output.

use crate::kernels::cpu::simd::Real;

/// What happens to each sum on its way to the output, in this order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish<'a, T> {
    /// A factor and an offset for each output channel.
    pub(crate) affine: Option<&'a [[T; 2]]>,
    /// Values to add, laid out like the output.
    pub(crate) addend: Option<&'a [T]>,
    /// The least and the greatest result. NaN passes.
    pub(crate) bounds: Option<[T; 2]>,
}

impl<T: Real> Finish<'_, T> {
    /// Finishes `sums` of `channel` into `to`, which starts at element `at` of the output.
    #[inline(always)]
    pub(super) fn apply(&self, channel: usize, sums: &[T], at: usize, to: &mut [T]) {
        let [factor, offset] = self.affine.map_or([T::one(), T::zero()], |table| table[channel]);
        let [least, greatest] = self.bounds.unwrap_or([T::neg_infinity(), T::infinity()]);
        let bound = |value: T| {
            let value = if value < least { least } else { value };
            if value > greatest { greatest } else { value }
        };
        let pairs = to.iter_mut().zip(sums);
        match self.addend {
            None => pairs.for_each(|(y, &sum)| *y = bound(sum * factor + offset)),
            Some(addend) => (pairs.zip(&addend[at..]))
                .for_each(|((y, &sum), &addend)| *y = bound(sum * factor + offset + addend)),
        }
    }
}
