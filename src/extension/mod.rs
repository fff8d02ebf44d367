//! Operators, graph passes and partitioners from shared libraries that implement MXNet's extension
//! interface, `lib_api.h`.

mod abi;
mod catalog;
mod compute;
mod frame;
mod image;
mod inference;
mod library;
mod marshal;
mod operator;
mod optimize;
mod resources;
mod stack;
mod state;
#[cfg(test)]
mod tests;

pub use library::Library;
pub(crate) use library::{find_operator, resolve};
pub(crate) use optimize::Parameters;
