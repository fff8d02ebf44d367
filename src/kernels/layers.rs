//! The kinds of activation and of padding, which both devices have kernels for.

/// What becomes of a negative number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Negative {
    Leaky {
        slope: f64,
    },
    /// The slopes are an argument.
    Parametric,
    /// Each slope is drawn from a range in training, and is its middle otherwise.
    Random {
        low: f64,
        high: f64,
    },
    Exponential {
        scale: f64,
        alpha: f64,
    },
    Gaussian,
}

/// What padding holds. resample.cuh has the same order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Border {
    Constant,
    Edge,
    Reflect,
}
