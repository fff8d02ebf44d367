//! Files of arrays, as `.params` and as safetensors, and what every reader and writer needs.

mod arrays;
mod atomic;
mod list;
mod params;
mod record;
mod safetensors;
mod source;
mod sparse;
#[cfg(test)]
mod tests;

pub(crate) use arrays::{Snapshot, open};
pub(crate) use atomic::Staged;
pub use list::ArrayList;
