//! Setting a random share of the elements to zero.

use rand::RngExt;
use smallvec::smallvec;

use super::float_data;
use crate::base::{Result, Spec, Tensor, TensorMut, with_float};
use crate::builtins::axes::{collapse, mark};
use crate::builtins::create::draw;
use crate::kernels::copy;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cuda::{Queue, random};
use crate::ndarray::NDArray;
use crate::operator::{Backward, Forward, Gradient, Operator, Slot, Specs, Traits};
use crate::storage::Scratch;

pub(crate) struct Dropout {
    pub(crate) name: &'static str,
    /// The share that is dropped, from 0 to 1.
    pub(crate) p: f64,
    /// Whether it drops outside training too.
    pub(crate) always: bool,
    /// The axes along which elements are kept or dropped together.
    pub(crate) axes: Vec<isize>,
}

impl Dropout {
    /// Multiplies by the mask of `seed`, which is both the operator and its gradient.
    fn apply<T: Real>(
        &self,
        gpu: Option<&Queue>,
        is_train: bool,
        seed: u64,
        from: Tensor,
        to: &mut TensorMut,
    ) -> Result<()> {
        let shape = from.shape();
        if !(is_train || self.always) || self.p == 0.0 || shape.count() == 0 {
            return copy(gpu, &from, to);
        }
        let mask_shape = collapse(shape, &mark(&self.axes, shape)?, true);
        if let Some(gpu) = gpu {
            return random::dropout(gpu, &from, to, mask_shape, seed, self.p);
        }
        let (from, to) = (from.slice::<T>(), to.slice_mut::<T>());
        let factors = [T::zero(), T::from_f64((1.0 - self.p).recip())];
        let factor = |uniform: f64| factors[usize::from(uniform >= self.p)];
        if self.axes.is_empty() {
            draw(to, seed, |index, rng| from[index] * factor(rng.random()));
            return Ok(());
        }
        let mut mask = Scratch::<T>::new(mask_shape.count())?;
        draw(&mut mask, seed, |_, rng| factor(rng.random()));
        let (last, len) = (shape.rank() - 1, shape[shape.rank() - 1]);
        for (row, (to, from)) in to.chunks_exact_mut(len).zip(from.chunks_exact(len)).enumerate() {
            let (mut rest, mut start, mut stride) = (row, 0, mask_shape[last]);
            for axis in (0..last).rev() {
                start += rest % shape[axis] % mask_shape[axis] * stride;
                (rest, stride) = (rest / shape[axis], stride * mask_shape[axis]);
            }
            let factors = mask[start..][..mask_shape[last]].iter().cycle();
            to.iter_mut()
                .zip(from)
                .zip(factors)
                .for_each(|((to, &from), &factor)| *to = from * factor);
        }
        Ok(())
    }
}

impl Operator for Dropout {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { random: true, gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(inputs, 0)?;
        mark(&self.axes, &data.shape)?;
        Ok(smallvec![data])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let x = run.inputs[0];
        with_float!(x.dtype(), T => self.apply::<T>(run.gpu, run.is_train, run.seed, x, &mut run.outputs[0]))
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let dy = run.out_grad(0);
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        with_float!(dy.dtype(), T => self.apply::<T>(run.gpu, run.is_train, run.seed, dy, dx))
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        step.diagonal(along)
    }
}
