//! The zero-based positions that sort each lane along the last axis.

use std::cmp::Ordering;

use smallvec::smallvec;

use super::axes::resolve;
use crate::base::{DType, Element, Result, Spec, with_dtype};
use crate::kernels::{copy, cuda};
use crate::operator::{Forward, Operator, Specs, Traits, known};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 12;

/// Equal elements keep their order, and NaN counts as the largest.
pub(crate) struct Order {
    pub(crate) descending: bool,
    /// How many of each lane's first positions it gives, if not all. The lanes have that many.
    pub(crate) count: Option<usize>,
}

impl Order {
    #[inline]
    fn compare<T: Element>(&self, a: T, b: T) -> Ordering {
        let order = a.partial_cmp(&b);
        let order = order.unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()));
        if self.descending { order.reverse() } else { order }
    }

    /// Fills `positions`, which is not empty. `candidates` is room to work in.
    fn sort<T: Element>(&self, lane: &[T], positions: &mut [i64], candidates: &mut Vec<(T, i64)>) {
        let by = |a: &(T, i64), b: &(T, i64)| self.compare(a.0, b.0).then(a.1.cmp(&b.1));
        let (count, mut bar) = (positions.len(), None);
        candidates.clear();
        for (&x, position) in lane.iter().zip(0..) {
            if bar.is_none_or(|bar| self.compare(x, bar).is_lt()) {
                candidates.push((x, position));
                // The better half stays, and a later element must beat the last of those.
                if candidates.len() == 2 * count {
                    bar = Some(candidates.select_nth_unstable_by(count - 1, by).1.0);
                    candidates.truncate(count);
                }
            }
        }
        candidates.sort_unstable_by(by);
        positions.iter_mut().zip(candidates).for_each(|(slot, found)| *slot = found.1);
    }
}

impl Operator for Order {
    fn name(&self) -> &str {
        "sortperm"
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let mut shape = known(inputs, 0)?.shape.clone();
        let last = resolve(-1, &shape)?;
        shape[last] = self.count.unwrap_or(shape[last]);
        Ok(smallvec![Spec::new(DType::I64, shape)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        let last = x.shape().rank() - 1;
        let (len, count) = (x.shape()[last], y.shape()[last]);
        if let Some(gpu) = run.gpu {
            if count == len {
                return cuda::order(gpu, &x, y, self.descending);
            }
            let mut all = gpu.temporary(DType::I64, x.shape().clone())?;
            cuda::order(gpu, &x, &mut all.write(), self.descending)?;
            let all = all.read();
            return copy(run.gpu, &all.view(&all.layout().slice(last, 0, count, 1)?), y);
        }
        let lanes = PIECE.div_ceil(len.max(1));
        with_dtype!(x.dtype(), T => {
            let x = x.slice::<T>();
            parallel_chunks(y.slice_mut::<i64>(), lanes * count, |piece, part| {
                let (mut room, x) = (Vec::new(), x[piece * lanes * len..].chunks_exact(len));
                for (lane, positions) in x.zip(part.chunks_exact_mut(count)) {
                    self.sort(lane, positions, &mut room);
                }
            });
        });
        Ok(())
    }
}
