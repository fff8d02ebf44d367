//! New arrays of constants or random numbers.

use std::any::Any;
use std::sync::Arc;

use rand::{Rng, RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use smallvec::smallvec;

use crate::base::{DType, Element, Result, Spec, TensorMut, with_dtype};
use crate::kernels::cuda::random;
use crate::kernels::fill;
pub(crate) use crate::kernels::random::Values;
use crate::operator::{Forward, Op, Operator, Signature, Specs, Traits, known};
use crate::pool::parallel_chunks;

/// Elements drawn from one generator. Changing it changes what every seed gives.
const STREAM: usize = 1 << 14;

pub(crate) struct Create {
    pub(crate) name: &'static str,
    /// `None` if the result is like an input.
    pub(crate) spec: Option<Spec>,
    pub(crate) values: Values,
}

/// What `op` makes, if it is one of these operators and takes no input.
pub(crate) fn created_spec(op: &Op) -> Option<&Spec> {
    (&**op as &dyn Any).downcast_ref::<Create>()?.spec.as_ref()
}

/// The operator that makes the values of `op` in an array of `spec`, if `op` is one of these.
pub(crate) fn creating(op: &Op, spec: Spec) -> Option<Op> {
    let &Create { name, values, .. } = (&**op as &dyn Any).downcast_ref()?;
    Some(Arc::new(Create { name, spec: Some(spec), values }))
}

/// Sets each element of `y` to `next(index, generator)`. The generators depend only on `seed` and the
/// position, so a gradient can make the same draws again instead of keeping them.
pub(super) fn draw<T: Element>(
    y: &mut [T],
    seed: u64,
    next: impl Fn(usize, &mut Xoshiro256PlusPlus) -> T + Sync,
) {
    parallel_chunks(y, STREAM, |piece, part| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add(piece as u64));
        part.iter_mut().zip(piece * STREAM..).for_each(|(y, index)| *y = next(index, &mut rng));
    });
}

fn draw_floats<T: Element>(y: &mut TensorMut, seed: u64, values: Values, digits: u32) {
    // With no more bits than the type holds, a draw from [0, 1) cannot round up to 1.
    let unit = 0.5f64.powi(digits as i32);
    draw(y.slice_mut(), seed, |_, rng| match values {
        Values::Normal { mean, deviation } => {
            T::from_f64(mean + deviation * rng.sample::<f64, _>(StandardNormal))
        }
        Values::Uniform { low, high } => T::from_f64(
            low + (high - low) * ((rng.next_u64() >> (64 - digits)) as i64 as f64 * unit),
        ),
        _ => unreachable!("the values are not random floats"),
    });
}

impl Operator for Create {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        if self.spec.is_some() { Signature::new(&[]) } else { Signature::UNARY }
    }

    fn traits(&self) -> Traits {
        let random = !matches!(self.values, Values::Constant(_));
        Traits { differentiable: false, random, strided: !random, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.spec.as_ref().map_or_else(|| known(inputs, 0), Ok)?.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (y, seed) = (&mut run.outputs[0], run.seed);
        if let Some(gpu) = run.gpu {
            return random::generate(gpu, y, seed, self.values);
        }
        match (self.values, y.dtype()) {
            (Values::Constant(value), _) => fill(None, y, value)?,
            (Values::Integers { low, last }, DType::I64) => {
                draw(y.slice_mut(), seed, |_, rng| rng.random_range(low..=last))
            }
            (Values::Integers { low, last }, dtype) => with_dtype!(dtype, T => {
                draw(y.slice_mut(), seed, |_, rng| T::from_f64(rng.random_range(low..=last) as f64));
            }),
            (values, DType::F16) => {
                draw_floats::<half::f16>(y, seed, values, half::f16::MANTISSA_DIGITS)
            }
            (values, DType::F32) => draw_floats::<f32>(y, seed, values, f32::MANTISSA_DIGITS),
            (values, _) => draw_floats::<f64>(y, seed, values, f64::MANTISSA_DIGITS),
        }
        Ok(())
    }
}
