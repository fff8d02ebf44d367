//! The zero-based position of the largest or smallest value along an axis.

use smallvec::smallvec;

use super::axes::{at_least, collapse, resolve};
use crate::base::{DType, Element, Error, Result, Shape, Spec, with_dtype};
use crate::kernels::cpu::locate::find_extreme;
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cuda;
use crate::operator::{Forward, Operator, Specs, Traits, known};
use crate::storage::Scratch;

pub(crate) struct Locate {
    pub(crate) name: &'static str,
    pub(crate) largest: bool,
    /// The type of the result, if it is not the input's.
    pub(crate) dtype: Option<DType>,
    /// `None` stands for all, as one.
    pub(crate) axis: Option<isize>,
    pub(crate) keepdims: bool,
    /// A result with fewer dimensions than this gets leading ones of length 1.
    pub(crate) least_rank: usize,
}

impl Locate {
    fn axes(&self, shape: &Shape) -> Result<std::ops::Range<usize>> {
        self.axis.map_or(Ok(0..shape.rank()), |axis| resolve(axis, shape).map(|at| at..at + 1))
    }
}

impl Operator for Locate {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = known(inputs, 0)?;
        let axes = self.axes(shape)?;
        if shape[axes.clone()].contains(&0) {
            return Err(Error::argument(format!(
                "there is nothing to choose from in shape {shape}"
            )));
        }
        let marks: Vec<bool> = (0..shape.rank()).map(|axis| axes.contains(&axis)).collect();
        let shape = collapse(shape, &marks, self.keepdims);
        Ok(smallvec![Spec::new(self.dtype.unwrap_or(*dtype), at_least(self.least_rank, shape))])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        let lanes = Lanes::along(x.shape(), self.axes(x.shape())?);
        if let Some(gpu) = run.gpu {
            return cuda::find_extreme(gpu, self.largest, &x, lanes, y);
        }
        let mut found = Scratch::new(y.shape().count())?;
        with_dtype!(x.dtype(), T => find_extreme(self.largest, x.slice::<T>(), lanes, &mut found));
        with_dtype!(y.dtype(), T => {
            let pairs = y.slice_mut::<T>().iter_mut().zip(found.iter());
            pairs.for_each(|(y, &position)| *y = T::from_f64(position as f64));
        });
        Ok(())
    }
}
