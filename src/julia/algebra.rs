//! Solves, determinants, Cholesky factors and running products.

use super::export;
use crate::builtins::cumsum::Cumprod;
use crate::builtins::linear_algebra::{Cholesky, LogDeterminant, Solve};
use crate::builtins::recurrence::Recurrence;
use crate::ndarray::NDArray;
use crate::operator::{Arrays, To, only};

export! {
    /// Julia's `a \ b` for two matrices.
    fn nativeops_solve(cx, a: NDArray, b: NDArray) -> NDArray {
        cx.invoke(Solve, &[a, b], To::New).map(only)
    }

    fn nativeops_log_determinant(cx, a: NDArray) -> Arrays {
        cx.invoke(LogDeterminant, &[a], To::New)
    }

    /// What Julia sees as the upper factor.
    fn nativeops_cholesky(cx, a: NDArray) -> NDArray {
        cx.invoke(Cholesky, &[a], To::New).map(only)
    }

    /// Julia's `cumprod(x; dims)`, with no gradient.
    fn nativeops_cumprod(cx, x: NDArray, dims: usize) -> NDArray {
        cx.invoke(Cumprod { axis: -(dims as isize) }, &[x], To::New).map(only)
    }

    /// The running products along the middle of three dimensions: `terms` has the first factors and
    /// then zeros, and `links` has the other factors.
    fn nativeops_recurrence(cx, terms: NDArray, links: NDArray) -> NDArray {
        let op = Recurrence { name: "cumprod", axis: 1, backwards: false };
        cx.invoke(op, &[terms, links], To::New).map(only)
    }
}
