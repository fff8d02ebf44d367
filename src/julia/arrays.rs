//! Making arrays, and asking about them.

use super::arguments::{AnySize, Bulk};
use super::export;
use crate::base::{DType, Device, Spec};
use crate::engine::Engine;
use crate::ndarray::NDArray;

export! {
    fn nativeops_copy_in(cx, source: Bulk, spec: Spec, device: Device) -> NDArray {
        let array = NDArray::from_bytes(&cx.scope, spec, |bytes| {
            source.with(bytes.len(), |source| bytes.copy_from_slice(source))
        })?;
        cx.on_device(array, device)
    }

    /// A new array with the values of `x`, as `dtype` and on `device`.
    fn nativeops_copy_as(cx, x: NDArray, dtype: DType, device: Device) -> NDArray {
        let converted = cx.convert(&x, dtype)?;
        if device == x.device() && dtype != x.dtype() { Ok(converted) } else { cx.copy_to(&converted, device) }
    }

    fn nativeops_device(x: AnySize) -> Device {
        Ok(x.0.device())
    }

    /// How many writes have been queued on the storage of `x`.
    fn nativeops_version(cx, x: NDArray) -> u64 {
        Engine::global()?.version(&cx.scope, x.var())
    }

    fn nativeops_is_tracked(cx, x: AnySize) -> bool {
        Ok(cx.tracks(&x.0))
    }

    fn nativeops_seed(cx, seed: u64) {
        cx.seed(seed);
        Ok(())
    }

    fn nativeops_random_state(cx) -> (u64, u64) {
        Ok(cx.seeds().state())
    }

    fn nativeops_restore_random_state(cx, state: (u64, u64)) {
        cx.seeds().restore(state);
        Ok(())
    }

    /// Equal for arrays whose copies may share storage: they do, and no gradient tells them apart.
    fn nativeops_copy_key(cx, x: NDArray) -> (usize, Option<u64>) {
        Ok((x.var().id(), cx.tracks(&x).then(|| x.identity())))
    }

    /// If `x` covers its storage: that storage as a vector, and the strides of `x` in Julia's order.
    fn nativeops_as_whole(x: NDArray) -> Option<(NDArray, Vec<i64>)> {
        let strides = x.layout().strides().iter().rev().map(|&stride| stride as i64);
        Ok(x.is_whole().then(|| (x.whole(), strides.collect())))
    }

    /// The same view as `x` of a copy of its whole storage. `earlier` is a view of such a copy.
    fn nativeops_deep_copy(cx, x: NDArray, earlier: Option<NDArray>) -> NDArray {
        Ok(earlier.map_or_else(|| cx.copy(&x.whole()), Ok)?.view(x.layout().clone()))
    }
}
