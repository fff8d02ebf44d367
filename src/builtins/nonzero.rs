//! Where an array is not zero. The data decides the size of the result.

use smallvec::smallvec;

use crate::base::{DType, Element, Result, Shape, Spec, with_dtype};
use crate::operator::{Forward, Operator, Specs, Traits, known};

/// The zero-based indices of the elements that are not zero, in row-major order. The result has a row
/// for each axis, and a column for each such element.
#[cfg_attr(not(any(test, feature = "julia")), allow(dead_code, reason = "only Julia calls it"))]
pub(crate) struct NonZero {
    pub(crate) name: &'static str,
}

impl Operator for NonZero {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, resizes: true, warns_if_staged: false, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(DType::I64, [known(inputs, 0)?.shape.rank(), Shape::UNKNOWN])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, shape) = (run.inputs[0], run.inputs[0].shape());
        with_dtype!(x.dtype(), T => {
            let found = || x.slice::<T>().iter().enumerate().filter(|(_, x)| x.to_f64() != 0.0);
            let count = found().count();
            let y = run.resize(0, [shape.rank(), count].into())?.slice_mut::<i64>();
            for (column, (mut rest, _)) in found().enumerate() {
                for (axis, &length) in shape.iter().enumerate().rev() {
                    y[axis * count + column] = (rest % length) as i64;
                    rest /= length;
                }
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::operator::{Context, Op, To, only};

    #[test]
    fn it_lists_the_indices_of_each_element_that_is_not_zero() {
        let (cx, op) = (Context::default(), Arc::new(NonZero { name: "nonzero" }) as Op);
        for (values, shape, count, indices) in [
            (
                &[0.0f32, 2.0, -0.0, f32::NAN, 0.0, 1.0][..],
                &[2, 3][..],
                3,
                &[0i64, 1, 1, 1, 0, 2][..],
            ),
            (&[0.0, 0.0], &[2], 0, &[]),
            (&[], &[3, 0], 0, &[]),
            (&[1.0], &[], 1, &[]),
        ] {
            let y = cx.call_one(&op, &[cx.array(values, shape).unwrap()]).unwrap();
            assert_eq!(y.shape()[..], [shape.len(), count]);
            assert_eq!(cx.to_vec::<i64>(&y).unwrap(), indices);
        }
    }

    #[test]
    fn its_result_is_no_input_until_somebody_has_waited_for_the_size() {
        let (cx, op) = (Context::default(), Arc::new(NonZero { name: "nonzero" }) as Op);
        let y = only(cx.invoke(&op, &[cx.array(&[true], [1]).unwrap()], To::New).unwrap());
        assert!(y.clone().sized().is_err() && cx.copy(&y).is_err());
        cx.await_size(y.clone()).unwrap();
        assert_eq!(y.sized().unwrap().shape()[..], [1, 1]);
    }
}
