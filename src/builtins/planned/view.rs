//! A reshape that copies nothing.

use smallvec::smallvec;

use crate::base::{Result, Shape, Spec};
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Context, Operator, Specs, known};

/// Its result shares the memory of its input, so nothing may write to either.
pub(crate) struct View(pub(crate) Shape);

impl Operator for View {
    fn name(&self) -> &str {
        "view"
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(known(inputs, 0)?.dtype, self.0.clone())])
    }

    fn expand(&self, cx: &Context, inputs: &[NDArray]) -> Option<Result<Arrays>> {
        Some(cx.reshape(&inputs[0], self.0.clone()).map(|view| smallvec![view]))
    }
}
