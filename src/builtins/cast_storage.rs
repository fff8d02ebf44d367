//! Conversion between dense, CSR and row-sparse storage.

use std::sync::Arc;

use smallvec::smallvec;

use crate::base::{Result, Spec, Storage, TensorMut};
use crate::kernels::cpu::copy::copy;
use crate::ndarray::{NDArray, Parts};
use crate::operator::{Context, Forward, Gradient, Op, Operator, Slot, To, only};
use crate::operator::{Specs, Traits, known};
use crate::storage::Scratch;

struct CastStorage(Storage);

/// Copies its input to an array that is stored as `storage`.
pub(crate) fn cast_storage(storage: Storage) -> Op {
    Arc::new(CastStorage(storage))
}

impl Operator for CastStorage {
    fn name(&self) -> &str {
        "cast_storage"
    }

    fn traits(&self) -> Traits {
        Traits { sparse: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![known(inputs, 0)?.clone().stored_as(self.0)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let call = &run.call().invocation;
        // SAFETY: the call holds its input, and holds its output for writing.
        unsafe { convert(&call.inputs[0], &call.outputs[0]) }
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Ok(vec![Some(step.out_grad(0)?)])
    }
}

/// # Safety
/// The caller holds `x`, and holds `y` for writing. Both are contiguous and on the host.
unsafe fn convert(x: &NDArray, y: &NDArray) -> Result<()> {
    if !x.is_sparse() && !y.is_sparse() {
        // SAFETY: the caller's promise.
        return unsafe { copy(&x.tensor()?, &mut TensorMut::new(y.tensor()?)) };
    }
    let bytes = x.spec().bytes()?;
    if !x.is_sparse() {
        // SAFETY: the caller's promise.
        let dense = unsafe { std::slice::from_raw_parts(x.tensor()?.as_ptr(), bytes) };
        return y.set_parts(Parts::compress(y.spec(), dense)?);
    }
    let parts = x.parts()?;
    if !y.is_sparse() {
        // SAFETY: the caller's promise.
        let dense =
            unsafe { std::slice::from_raw_parts_mut(y.tensor()?.as_ptr().cast_mut(), bytes) };
        parts.expand(dense);
        return Ok(());
    }
    if x.storage() == y.storage() {
        let mut same = Parts::zeros(y.spec(), parts.indices().len())?;
        let (values, indices, offsets) = same.slices_mut();
        values.copy_from_slice(parts.values());
        indices.copy_from_slice(parts.indices());
        offsets.copy_from_slice(parts.offsets());
        return y.set_parts(same);
    }
    let mut dense = Scratch::new(bytes)?;
    parts.expand(&mut dense);
    y.set_parts(Parts::compress(y.spec(), &dense)?)
}

impl Context {
    /// `array` itself if it is stored as `storage`, and otherwise a copy that is.
    pub(crate) fn cast_storage(&self, array: &NDArray, storage: Storage) -> Result<NDArray> {
        if array.storage() == storage {
            return Ok(array.clone());
        }
        self.invoke(&cast_storage(storage), std::slice::from_ref(array), To::New).map(only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_gradients_survive_every_conversion() {
        let cx = Context::default();
        let values = [0.0f32, 2.0, 0.0, 0.0, 5.0, 6.0];
        let x = cx.array(&values, [3, 2]).unwrap();
        let (y, pullback) = (cx.pullback(std::slice::from_ref(&x), |cx, xs| {
            let kinds = [Storage::Csr, Storage::Csr, Storage::RowSparse, Storage::Dense];
            kinds
                .into_iter()
                .try_fold(xs[0].clone(), |x, kind| cx.call_one(&cast_storage(kind), &[x]))
        }))
        .unwrap();
        assert_eq!(cx.to_vec::<f32>(&y).unwrap(), values);
        let grads = pullback.back(&cx, Some(&x)).unwrap();
        assert_eq!(cx.to_vec::<f32>(grads[0].as_ref().unwrap()).unwrap(), values);
    }

    #[test]
    fn dense_only_code_refuses_a_sparse_array() {
        let cx = Context::default();
        let dense = cx.array(&[0.0f32, 1.0], [1, 2]).unwrap();
        let sparse = cx.cast_storage(&dense, Storage::Csr).unwrap();
        for error in [cx.copy(&sparse).unwrap_err(), cx.to_vec::<f32>(&sparse).unwrap_err()] {
            assert!(error.to_string().contains("needs a dense array, but got csr"), "{error}");
        }
        assert!(cx.assign(&sparse, &dense).unwrap_err().to_string().contains("not a csr array"));
        let vector = cx.array(&[1.0f32], [1]).unwrap();
        assert!(cx.cast_storage(&vector, Storage::Csr).is_err());
    }
}
