//! The layers of neural networks.

pub(crate) mod batch_norm;
pub(crate) mod convolution;
pub(crate) mod dropout;
pub(crate) mod leaky_relu;
pub(crate) mod normalize;
pub(crate) mod pooling;
pub(crate) mod regions;
pub(crate) mod resample;
pub(crate) mod root_mean_square;
pub(crate) mod window;

use crate::base::{Error, Result, Spec};
use crate::operator::known;

/// The spec of the first input, which must hold floats and have at least `rank` dimensions.
pub(crate) fn float_data(inputs: &[Option<Spec>], rank: usize) -> Result<Spec> {
    let Spec { dtype, shape, .. } = known(inputs, 0)?;
    if !dtype.is_float() {
        return Err(Error::argument(format!(
            "data holds {dtype}; convert it to a floating-point type"
        )));
    }
    if shape.rank() < rank {
        return Err(Error::shape(format!(
            "data has shape {shape}, but needs at least {rank} dimensions"
        )));
    }
    Ok(Spec::new(*dtype, shape.clone()))
}
