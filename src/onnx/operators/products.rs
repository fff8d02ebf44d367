//! Products of matrices.

use crate::base::Result;
use crate::lowering::{Value, einsum, map};
use crate::onnx::call::Call;
use crate::onnx::registry::{Entry, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 4] = [
    one("MatMul", "a:1+ b:1+", |n| n[0].matmul(n[1])),
    one("Gemm", "a:2 b:2 c?; alpha=1.0 beta=1.0 transA=0 transB=0", general),
    one("Einsum", "operands*; equation:text!", |n| einsum(n.text("equation"), &n.rest(0))),
    one("Det", "x:2+", |n| n[0].determinant()).widened(),
];

fn general<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let y = n[0].product(n[1], [n.flag("transA"), n.flag("transB")])?;
    let (alpha, beta) = (n.float("alpha"), n.float("beta"));
    let result = match n.get(2).filter(|_| beta != 0.0) {
        Some(c) if alpha == 1.0 && beta == 1.0 => y.plus(c),
        Some(c) => map!(y, c; alpha, beta => alpha * y + beta * c),
        None if alpha == 1.0 => Ok(y),
        None => map!(y; alpha => alpha * y),
    };
    result?.expect(&y.shape())?.cast(y.dtype())
}
