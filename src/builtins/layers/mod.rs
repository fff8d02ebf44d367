//! The layers of neural networks.

pub(crate) mod batch_norm;
pub(crate) mod convolution;
mod dropout;
mod embedding;
mod fused;
mod leaky_relu;
mod loss;
mod normalize;
pub(crate) mod pooling;
mod resample;
#[cfg(test)]
pub(super) mod tests;
pub(crate) mod window;

use crate::base::{Error, Result, Spec};
use crate::operator::{Entry, known};
pub(crate) use fused::{FusedConvolution, writes_state};

pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["BatchNorm", "CuDNNBatchNorm"], build: batch_norm::build },
    Entry { names: &[batch_norm::V1], build: batch_norm::build },
    Entry { names: &["Convolution", "Convolution_v1"], build: convolution::convolution },
    Entry { names: &["Deconvolution"], build: convolution::deconvolution },
    Entry { names: &["Dropout"], build: dropout::build },
    Entry { names: &["Embedding"], build: embedding::build },
    Entry { names: &["L2Normalization"], build: normalize::l2 },
    Entry { names: &["LayerNorm"], build: normalize::layer },
    Entry { names: &["LeakyReLU"], build: leaky_relu::build },
    Entry { names: &["LinearRegressionOutput"], build: loss::linear },
    Entry { names: &["LogisticRegressionOutput"], build: loss::logistic },
    Entry { names: &["LRN"], build: normalize::local_response },
    Entry { names: &["MakeLoss"], build: loss::make_loss },
    Entry { names: &["make_loss"], build: loss::unscaled_loss },
    Entry { names: &["Pad", "pad"], build: resample::pad },
    Entry { names: &["Pooling"], build: pooling::build },
    Entry { names: &[pooling::V1], build: pooling::build },
    Entry { names: &["SoftmaxOutput", "Softmax"], build: loss::softmax },
    Entry { names: &["UpSampling"], build: resample::upsampling },
];

/// The spec of the first input, which must hold floats and have at least `rank` dimensions.
fn float_data(inputs: &[Option<Spec>], rank: usize) -> Result<Spec> {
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
