//! Arrays that belong to a graph. A constant is no variable: nobody passes it, nothing can change
//! it, and it has no gradient.

use smallvec::smallvec;

use crate::base::{Device, Result, Spec};
use crate::engine::Scope;
use crate::ndarray::NDArray;
use crate::operator::{Context, Operator, Signature, Specs};

/// The operator of a constant's node. It is never called, since a plan holds its value instead.
#[derive(Clone)]
pub(crate) struct Constant(NDArray);

impl Constant {
    /// The dense constant whose row-major bytes `fill` writes, here and now.
    #[cfg_attr(not(test), allow(dead_code, reason = "no file format has constants yet"))]
    pub(crate) fn new(spec: Spec, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Constant> {
        let array = NDArray::from_bytes(&Scope::default(), spec, fill)?;
        array.check_dense().map(|()| Constant(array))
    }

    /// Its value for one run, on the device of `cx`.
    pub(super) fn value(&self, cx: &Context) -> Result<NDArray> {
        // SAFETY: the bytes were written before this existed, and only read-only arrays share them.
        let array = unsafe { self.0.unordered(&cx.scope) };
        if cx.device == Device::Cpu { Ok(array) } else { cx.copy_to(&array, cx.device) }
    }
}

impl Operator for Constant {
    fn name(&self) -> &str {
        "Constant"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&[])
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.0.spec()])
    }
}
