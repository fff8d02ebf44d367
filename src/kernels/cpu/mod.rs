//! Kernels for host memory.

mod along;
pub(crate) mod attention;
pub(crate) mod channels;
pub(crate) mod conv;
pub(crate) mod copy;
pub(crate) mod divisive;
pub(crate) mod elementwise;
#[cfg(any(test, feature = "julia"))]
pub(crate) mod factor;
pub(crate) mod gaussian;
pub(crate) mod groups;
pub(crate) mod layer_norm;
pub(crate) mod locate;
pub(crate) mod matmul;
pub(crate) mod packed;
pub(crate) mod pooling;
pub(crate) mod reduce;
pub(crate) mod rows;
pub(crate) mod series;
pub(crate) mod simd;
pub(crate) mod softmax;
pub(crate) mod sort;
pub(crate) mod squares;
pub(crate) mod transpose;
pub(crate) mod update;
pub(crate) mod window;
mod work;
