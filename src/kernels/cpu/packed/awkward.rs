//! The products of plain matrices that are quicker here than in faer, although their operands must be
//! copied for each call. Those are stacks of small ones, shallow ones, and some with a transposed operand,
//! which faer reads with a wide stride.

use super::{Epilogue, Packed, Product, panel_width};
use crate::base::{Layout, Result};
use crate::kernels::cpu::matmul::Products;
use crate::kernels::cpu::simd::lanes;
use crate::kernels::cpu::transpose::transpose;
use crate::kernels::cpu::work::{Shared, in_parallel};
use crate::pool::{parallel_chunks, threads};
use crate::storage::Scratch;

/// The most elements that are copied.
const MOST_COPIED: usize = 1 << 23;
/// The most elements in two operands that count as small.
const SMALL: usize = 1 << 15;
/// With AVX-512, faer is quicker up to this many multiplications in a product.
const TINY: usize = 1 << 18;
/// The multiplications that make a piece of work worth handing to another thread.
const PIECE: usize = 1 << 20;
/// The rows in one piece of a parallel transposition.
const STRIP: usize = 32;

/// Writes the product and says so, if it is of such a kind. They have been measured with AVX2
/// and AVX-512.
pub(crate) fn try_multiply(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<bool> {
    let Products { batch, m, n, k, transposed } = of;
    let is_deep = batch == 1 && (256..=8192).contains(&k) && n >= 256;
    let least = if lanes::<f32>() == 16 { TINY } else { 0 };
    let is_small = (m + n).saturating_mul(k) <= SMALL && m >= 32 && n >= 16 && k * m * n > least;
    match transposed {
        _ if lanes::<f32>() < 8 || to.is_empty() => return Ok(false),
        _ if is_small => each_packed(to, lhs, rhs, of)?,
        [true, false] if is_deep && m >= 256 && (m + n) * k <= MOST_COPIED => {
            each_packed(to, lhs, rhs, of)?
        }
        [false, true] if is_deep && (5..=16).contains(&m) => few_rows(to, lhs, rhs, of)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Packs each right operand, and turns a left one that is stored by columns.
pub(super) fn each_packed(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<()> {
    let (Products { batch, m, n, k, transposed }, to) = (of, Shared::new(to));
    let stack = match transposed[1] {
        false => Layout::dense([batch, k, n].into()),
        true => Layout::dense([batch, n, k].into()).permute(&[0, 2, 1])?,
    };
    let starts = &Vec::from_iter((0..m).map(|row| row * k));
    in_parallel(batch, to.len.saturating_mul(k) / PIECE, |matrices| {
        let mut right = Packed::new([k, n], panel_width())?;
        let mut turned = transposed[0].then(|| Scratch::new(m * k)).transpose()?;
        for matrix in matrices {
            let mut left = &lhs[matrix * m * k..][..m * k];
            if let Some(turned) = &mut turned {
                let strip = STRIP.max(SMALL / k);
                parallel_chunks(turned, strip * k, |piece, rows| {
                    transpose([k, rows.len() / k], (&left[piece * strip..], m), (rows, k));
                });
                left = turned;
            }
            right.fill(rhs, &stack, matrix);
            // SAFETY: no other piece has this matrix.
            let to = unsafe { to.part(matrix * m * n..(matrix + 1) * m * n) };
            let (right, epilogue) = (&right, Epilogue::default());
            let product =
                Product { left, starts, runs: &[0], right, pitch: n, epilogue, activation: None };
            if batch < threads() {
                product.write(to)?;
            } else {
                // SAFETY: the matrix is borrowed exclusively.
                unsafe { product.write_here(Shared::new(to), 0) };
            }
        }
        Ok(())
    })
}

/// The right operand is large and stored by columns. Multiplying the other way round reads it in place.
pub(super) fn few_rows(to: &mut [f32], lhs: &[f32], rhs: &[f32], of: Products) -> Result<()> {
    let (Products { m, n, k, .. }, mut turned) = (of, Scratch::new(to.len())?);
    each_packed(&mut turned, rhs, lhs, Products { m: n, n: m, k, ..of })?;
    transpose([n, m], (&turned, m), (to, n));
    Ok(())
}
