//! Matrix products: cuBLAS for floats, and a plain loop for integers.

use super::Queue;
use super::copy::fill;
use super::fused::FUNCTIONS;
use super::map::Operands;
use super::queue::type_name;
use crate::base::{Result, Tensor, TensorMut};
use crate::cuda::blas::Matrices;
use crate::kernels::cpu::matmul::{Accum, Products};

/// Writes the product of each pair of matrices of `lhs` and `rhs` to `to`, or adds it.
pub(crate) fn matmul(
    gpu: &Queue,
    to: &mut TensorMut,
    accum: Accum,
    (lhs, rhs): (&Tensor, &Tensor),
    Products { batch, m, n, k, transposed: [ta, tb] }: Products,
) -> Result<()> {
    let adds = accum == Accum::Add;
    if to.shape().count() == 0 || k == 0 {
        return if adds { Ok(()) } else { fill(gpu, to, 0.0) };
    }
    if to.dtype().is_float() {
        // To cuBLAS a matrix stored by rows is its transpose, so the factors change places.
        let matrices = |first, rows: usize, columns: usize, transposed| {
            let leading = if transposed { rows } else { columns };
            Matrices { first, transposed, leading, step: rows * columns }
        };
        let operands = [
            matrices(rhs.as_ptr(), k, n, tb),
            matrices(lhs.as_ptr(), m, k, ta),
            matrices(to.as_mut_ptr(), m, n, false),
        ];
        let make_room = &|| gpu.make_room();
        // SAFETY: the arrays are contiguous with these sizes, and the result overlaps neither factor.
        return unsafe { gpu.stream.gemm(to.dtype(), [batch, n, m, k], operands, adds, make_room) };
    }
    let (kind, addresses) = (type_name(to.dtype()), [lhs.as_ptr(), rhs.as_ptr(), to.as_mut_ptr()]);
    let [a, b, c] = addresses.map(|address| ("const void*", address as u64));
    let [m, n, k] = [m, n, k].map(|size| ("u64", size as u64));
    let operands = Operands { inputs: &[], scalars: &[a, b, c, m, n, k] };
    gpu.map(("matmul", ta, tb, adds), operands, &mut [to], FUNCTIONS, || {
        format!(
            "const u64 m = s3, n = s4, k = s5, row = i / n % m, column = i % n, matrix = i / n / m;
            const {kind} *a = (const {kind}*)s0 + matrix * m * k, *b = (const {kind}*)s1 + matrix * k * n;
            y0 = {adds} ? ((const {kind}*)s2)[i] : 0;
            for (u64 j = 0; j < k; ++j)
                y0 = add(y0, multiply(a[{ta} ? j * m + row : row * k + j], b[{tb} ? column * k + j : j * n + column]));"
        )
    })
}
