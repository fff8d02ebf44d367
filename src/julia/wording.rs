//! Julia's terms for the engine's messages.

use crate::base::Device;
use crate::base::wording::Wording;

pub(super) struct Julia;

impl Wording for Julia {
    fn dims(&self, dims: &[usize]) -> Vec<usize> {
        dims.iter().rev().copied().collect()
    }

    fn to_device(&self, device: Device) -> String {
        format!("NDArray(x; device = {device})")
    }

    fn to_dense(&self) -> &'static str {
        "NDArray(x), or with cast_storage in a graph"
    }

    fn thread(&self) -> &'static str {
        "Julia"
    }
}
