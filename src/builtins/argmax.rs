//! The zero-based position of the largest or smallest value along an axis.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::{at_least_1d, collapse, resolve};
use crate::base::{DType, Element, Error, Result, Shape, Spec, with_dtype};
use crate::kernels::cpu::reduce::{Lanes, find_extreme};
use crate::kernels::cuda;
use crate::operator::{AttrReader, Entry, Forward, Op, Operator, Specs, Traits, known};
use crate::storage::Scratch;

pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["argmax"], build },
    Entry { names: &["argmin"], build },
    Entry { names: &["_npi_argmax"], build },
    Entry { names: &["_npi_argmin"], build },
];

fn build(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (axis, keepdims) = (attrs.or("axis", None)?, attrs.or("keepdims", false)?);
    let (largest, numpy) = (name.ends_with("max"), name.starts_with("_npi"));
    Ok(Arc::new(Locate { name, largest, numpy, axis, keepdims }))
}

struct Locate {
    name: &'static str,
    largest: bool,
    /// Whether the result is an `Int64`, and may be a scalar. Otherwise it has the input's type.
    numpy: bool,
    /// `None` stands for all, as one.
    axis: Option<isize>,
    keepdims: bool,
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
        Ok(smallvec![match self.numpy {
            true => Spec::new(DType::I64, shape),
            false => Spec::new(*dtype, at_least_1d(shape)),
        }])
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
