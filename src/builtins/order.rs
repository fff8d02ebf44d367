//! The zero-based positions that sort each lane along the last axis.

use smallvec::smallvec;

use super::axes::resolve;
use crate::base::{DType, Element, Result, Spec, with_dtype};
use crate::kernels::cuda;
use crate::operator::{Forward, Operator, Specs, Traits, known};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 12;

/// Equal elements keep their order, and NaN counts as the largest.
pub(crate) struct Order {
    pub(crate) descending: bool,
}

impl Order {
    fn sort<T: Element>(&self, lane: &[T], positions: &mut [i64]) {
        positions.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
        positions.sort_by(|&i, &j| {
            let (a, b) = (lane[i as usize], lane[j as usize]);
            let order = a.partial_cmp(&b);
            let order = order.unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()));
            if self.descending { order.reverse() } else { order }
        });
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
        let shape = &known(inputs, 0)?.shape;
        resolve(-1, shape)?;
        Ok(smallvec![Spec::new(DType::I64, shape.clone())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let x = run.inputs[0];
        if let Some(gpu) = run.gpu {
            return cuda::order(gpu, &x, &mut run.outputs[0], self.descending);
        }
        let len = x.shape()[x.shape().rank() - 1].max(1);
        let chunk = PIECE.next_multiple_of(len);
        with_dtype!(x.dtype(), T => {
            let x = x.slice::<T>();
            parallel_chunks(run.outputs[0].slice_mut::<i64>(), chunk, |piece, part| {
                let lanes = x[piece * chunk..].chunks_exact(len).zip(part.chunks_exact_mut(len));
                lanes.for_each(|(lane, positions)| self.sort(lane, positions));
            });
        });
        Ok(())
    }
}
