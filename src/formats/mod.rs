//! Files: graphs, and lists of arrays in MXNet's format and as safetensors.

mod arrays;
mod atomic;
pub(crate) mod checkpoint;
mod list;
mod params;
mod record;
mod safetensors;
mod source;
mod sparse;
pub(crate) mod symbol;
#[cfg(test)]
mod tests;

pub(crate) use arrays::Snapshot;
pub use list::ArrayList;
