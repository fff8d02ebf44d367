//! Dot expressions.

use smallvec::SmallVec;

use super::arguments::Interned;
use super::export;
use super::expressions::compile_dot_expression;
use super::symbols::BySymbol;
use crate::base::Result;
use crate::builtins::Compiled;
use crate::kernels::expr::Scalar;
use crate::ndarray::NDArray;
use crate::operator::Arrays;

type Scalars = SmallVec<[Scalar; 4]>;

static KERNELS: BySymbol<Compiled> = BySymbol::new();

fn kernel(text: Interned) -> Result<&'static Compiled> {
    KERNELS.get(text, compile_dot_expression)
}

export! {
    fn nativeops_broadcast(cx, text: Interned, arrays: Arrays, scalars: Scalars) -> NDArray {
        kernel(text)?.apply(&cx, &arrays, &scalars)
    }

    fn nativeops_broadcast_into(cx, dest: NDArray, text: Interned, arrays: Arrays, scalars: Scalars) {
        let (kernel, mut arrays) = (kernel(text)?, arrays);
        // Julia lets a source have more dimensions than the destination, if their lengths are one.
        for array in arrays.iter_mut().filter(|array| array.shape().rank() > dest.shape().rank()) {
            let (extra, own) = array.shape().split_at(array.shape().rank() - dest.shape().rank());
            if extra.iter().all(|&n| n == 1) {
                *array = cx.reshape(array, own.into())?;
            }
        }
        if !kernel.program().can_fail() {
            return kernel.apply_into(&cx, &dest, &arrays, &scalars);
        }
        // An error halfway must leave the old values for `recover!`.
        let (_step, cx) = cx.start_step(arrays.iter().chain([&dest]))?;
        let result = cx.lazy().allocate(dest.spec(), dest.device())?;
        kernel.apply_into(&cx, &result, &arrays, &scalars)?;
        cx.assign(&dest, &result)
    }
}
