//! Results that have no elements.

use std::sync::Arc;

use smallvec::smallvec;

use super::{Constant, Lowering, Value};
use crate::base::{Result, Spec};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Names, Operator, Signature, Slot, Specs, Traits};

/// Stands for a call whose result is empty. It computes nothing, but a tape follows its inputs to its
/// result, and so does not take that for a constant.
pub(crate) struct Empty {
    spec: Spec,
    inputs: usize,
}

impl Operator for Empty {
    fn name(&self) -> &str {
        "empty"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("input", self.inputs))
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, strided: true, ..Traits::BUILTIN }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.spec.clone()])
    }

    fn forward(&self, _: &mut Forward) -> Result<()> {
        Ok(())
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, _: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Ok(vec![None; self.inputs])
    }
}

impl Constant {
    /// `spec` has no elements.
    pub(crate) fn empty(spec: Spec) -> Result<Constant> {
        Constant::new(spec, |_| Ok(()))
    }
}

impl Lowering {
    /// An empty result of a call on `inputs`. It is a constant unless a gradient could follow them.
    pub(super) fn empty(&self, spec: Spec, inputs: &[Value]) -> Result<Value<'_>> {
        let may_vary = |x: &Value| x.dtype().is_float() && x.known().constant.is_none();
        let followed = Vec::from_iter(inputs.iter().copied().filter(may_vary));
        if followed.is_empty() || !spec.dtype.is_float() {
            return self.constant(Constant::empty(spec)?);
        }
        let op = Arc::new(Empty { spec: spec.clone(), inputs: followed.len() });
        Ok(self.list_call(op, &followed, smallvec![spec])?[0])
    }
}
