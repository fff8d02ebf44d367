//! What messages say differently in each language that the engine is used from.

use std::sync::OnceLock;

use super::Device;

/// A host language's terms. The defaults are Rust's.
pub(crate) trait Wording: Sync {
    /// The dimensions, which are given in row-major order, as the user would list them.
    fn dims(&self, dims: &[usize]) -> Vec<usize> {
        dims.to_vec()
    }

    /// What moves an array to `device`.
    fn to_device(&self, device: Device) -> String {
        format!("a copy to {device}")
    }

    /// What makes a sparse array dense.
    fn to_dense(&self) -> &'static str {
        "cast_storage"
    }

    /// What a trace calls a thread that Rust did not start.
    fn thread(&self) -> &'static str {
        "caller"
    }
}

struct Rust;

impl Wording for Rust {}

/// Set by the host, if there is one, before it makes any call.
pub(crate) static HOST: OnceLock<&dyn Wording> = OnceLock::new();

pub(crate) fn wording() -> &'static dyn Wording {
    HOST.get().copied().unwrap_or(&Rust)
}
