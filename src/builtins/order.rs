//! The zero-based positions that sort each lane along the last axis.

use smallvec::smallvec;

use super::axes::resolve;
use crate::base::{DType, Result, Spec, with_dtype};
use crate::kernels::cpu::sort::first_positions;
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
                    first_positions(lane, self.descending, positions, &mut room);
                }
            });
        });
        Ok(())
    }
}
