//! The operators that a graph's passes put in place of others. They have no name in a registry, run
//! on the CPU, and except for `View` have no gradient.

mod attention;
mod channels_last;
mod convolution;
mod packing;
mod product;
mod sequence;
mod view;

pub(crate) use attention::{Adjustment, Attention};
pub(crate) use channels_last::{CHANNELS_FIRST, CHANNELS_LAST, PoolingChannelsLast, permuted};
pub(crate) use convolution::FusedConvolution;
pub(crate) use product::FusedProduct;
pub(crate) use sequence::{Operand, Part, Place, Sequence};
pub(crate) use view::View;
