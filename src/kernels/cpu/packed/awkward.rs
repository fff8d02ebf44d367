//! The products of plain matrices that are quicker here than in faer, although their operands must be
//! copied for each call. Both kinds have a transposed operand, which faer reads with a wide stride.

use super::{Epilogue, Packed, Product, panel_width};
use crate::base::{Layout, Result};
use crate::kernels::cpu::matmul::Products;
use crate::kernels::cpu::simd::lanes;
use crate::kernels::cpu::transpose::transpose;
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// The most elements that are copied.
const MOST_COPIED: usize = 1 << 23;
/// The rows in one piece of a parallel transposition.
const STRIP: usize = 32;

/// Writes the product and says so, if it is of such a kind. They have been measured with AVX2.
pub(crate) fn try_multiply(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<bool> {
    let Products { batch, m, n, k, transposed } = of;
    if lanes::<f32>() != 8 || batch != 1 || !(256..=8192).contains(&k) || n < 256 {
        return Ok(false);
    }
    match transposed {
        [true, false] if m >= 256 && (m + n) * k <= MOST_COPIED => by_columns(to, lhs, rhs, of)?,
        [false, true] if (5..=16).contains(&m) => few_rows(to, lhs, rhs, of)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// The left operand is stored by columns, as in the gradient of a layer's weights.
pub(super) fn by_columns(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<()> {
    let (Products { m, n, k, .. }, mut left) = (of, Scratch::new(lhs.len())?);
    parallel_chunks(&mut left, STRIP * k, |piece, rows| {
        transpose([k, rows.len() / k], (&lhs[piece * STRIP..], m), (rows, k));
    });
    multiply(to, &left, rhs, &Layout::dense([k, n].into()))
}

/// The right operand is large and stored by columns. Multiplying the other way round reads it in place.
pub(super) fn few_rows(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<()> {
    let (Products { m, n, k, .. }, mut turned) = (of, Scratch::new(to.len())?);
    multiply(&mut turned, rhs, lhs, &Layout::dense([m, k].into()).permute(&[1, 0])?)?;
    transpose([n, m], (&turned, m), (to, n));
    Ok(())
}

fn multiply(to: &mut [f32], left: &[f32], right: &[f32], layout: &Layout) -> Result<()> {
    let right = &Packed::of(right, layout, panel_width())?;
    let starts = &Vec::from_iter((0..left.len()).step_by(right.depth));
    let (pitch, epilogue) = (right.columns, Epilogue::default());
    Product { left, starts, runs: &[0], right, pitch, epilogue, activation: None }.write(to)
}
