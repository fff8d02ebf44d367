//! Linear systems and factorisations, by faer. They work in `f64`, on one thread.

use faer::linalg::solvers::{ColPivQr, Llt, LltError, PartialPivLu, Solve};
use faer::{Accum, Mat, MatRef, Side};

use super::matmul::matmul;
use crate::base::{Error, Result};

type Matrix<'a> = MatRef<'a, f64>;

fn is_upper_triangular(a: Matrix) -> bool {
    (0..a.ncols()).all(|j| (j + 1..a.nrows()).all(|i| a[(i, j)] == 0.0))
}

/// Fails at the first of `n` pivots that `is_lost`.
fn check_pivots(n: usize, is_lost: impl Fn(usize) -> bool) -> Result<()> {
    (0..n).find(|&k| is_lost(k)).map_or(Ok(()), |k| Err(Error::Singular(k)))
}

/// Fails if a pivot is zero, or no more than the rounding error of the subtractions that gave it.
fn lu(a: Matrix) -> Result<PartialPivLu<f64>> {
    let lu = PartialPivLu::new(a);
    let (l, u) = (lu.L(), lu.U());
    check_pivots(a.nrows(), |k| {
        let subtracted: f64 = (0..k).map(|j| (l[(k, j)] * u[(j, k)]).abs()).sum();
        subtracted.is_finite() && u[(k, k)].abs() <= 4.0 * f64::EPSILON * subtracted
    })?;
    Ok(lu)
}

fn product(a: Matrix, b: Matrix) -> Mat<f64> {
    let mut y = Mat::zeros(a.nrows(), b.ncols());
    matmul(y.as_mut(), Accum::Replace, a, b);
    y
}

/// The `x` that solves `a x = b`: in the sense of least squares if `a` is tall, and the shortest one
/// if it is wide. Such an `a` must have full rank, at the precision `epsilon` of its elements.
pub(crate) fn solve(a: Matrix, mut b: Mat<f64>, epsilon: f64) -> Result<Mat<f64>> {
    let (m, n) = a.shape();
    if m == 0 || n == 0 {
        return Ok(Mat::zeros(n, b.ncols()));
    }
    if m != n {
        return least_squares(a, b.as_ref(), epsilon);
    }
    if is_upper_triangular(a) {
        check_pivots(n, |k| a[(k, k)] == 0.0)?;
        a.solve_upper_triangular_in_place(b.as_mut());
    } else if is_upper_triangular(a.transpose()) {
        check_pivots(n, |k| a[(k, k)] == 0.0)?;
        a.solve_lower_triangular_in_place(b.as_mut());
    } else {
        lu(a)?.solve_in_place(b.as_mut());
    }
    Ok(b)
}

fn least_squares(a: Matrix, b: Matrix, epsilon: f64) -> Result<Mat<f64>> {
    let is_tall = a.nrows() > a.ncols();
    let qr = ColPivQr::new(if is_tall { a } else { a.transpose() });
    let (q, r, (order, places)) = (qr.compute_thin_Q(), qr.thin_R(), qr.P().arrays());
    let rank = r.nrows();
    check_pivots(rank, |k| r[(k, k)].abs() <= rank as f64 * epsilon * r[(0, 0)].abs())?;
    if is_tall {
        let mut y = product(q.transpose(), b);
        r.solve_upper_triangular_in_place(y.as_mut());
        return Ok(Mat::from_fn(rank, b.ncols(), |i, j| y[(places[i], j)]));
    }
    let mut y = Mat::from_fn(rank, b.ncols(), |i, j| b[(order[i], j)]);
    r.transpose().solve_lower_triangular_in_place(y.as_mut());
    Ok(product(q.as_ref(), y.as_ref()))
}

/// The logarithm of the determinant's size, and its sign. They are -∞ and 0 if `a` is singular.
pub(crate) fn log_determinant(a: Matrix) -> (f64, f64) {
    let Ok(lu) = lu(a) else { return (f64::NEG_INFINITY, 0.0) };
    let (mut order, mut log, mut sign) = (lu.P().arrays().0.to_vec(), 0.0, 1.0);
    for k in 0..order.len() {
        let pivot = lu.U()[(k, k)];
        (log, sign) = (log + pivot.abs().ln(), sign * pivot.signum());
        while order[k] != k {
            let other = order[k];
            order.swap(k, other);
            sign = -sign;
        }
    }
    (log, sign)
}

/// The lower triangular `l` for which `a = l lᵀ`.
pub(crate) fn cholesky(a: Matrix) -> Result<Mat<f64>> {
    if (0..a.ncols()).any(|j| (0..j).any(|i| a[(i, j)] != a[(j, i)])) {
        return Err(Error::NotPositiveDefinite(None));
    }
    match Llt::new(a, Side::Lower) {
        Ok(llt) => Ok(llt.L().to_owned()),
        Err(LltError::NonPositivePivot { index }) => Err(Error::NotPositiveDefinite(Some(index))),
    }
}
