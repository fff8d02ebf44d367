//! The built-in operators, under MXNet's names.
//!
//! Each file holds one operator or family and exports its `ENTRIES`. Adding one takes that file and
//! a line in `REGISTRY`, and a sample call for the test in `tests/gradients.rs`.

mod argmax;
mod axes;
mod cast_storage;
mod concat;
mod create;
mod cumsum;
mod elementwise;
mod gather;
mod launch;
pub(crate) mod layers;
mod product;
mod rearrange;
mod reduce;
#[cfg(feature = "julia")]
mod scatter;
mod softmax;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::LazyLock;

use crate::base::Result;
use crate::operator::{Attrs, Op, Registry};
pub(crate) use cast_storage::cast_storage;
pub(crate) use create::{created_spec, creating};
#[cfg(test)]
pub(crate) use elementwise::Formula;
#[cfg(feature = "julia")]
pub(crate) use elementwise::{Compiled, compile_dot_expression};
pub(crate) use elementwise::{Elementwise, Kind, add_into};
pub(crate) use layers::{FusedConvolution, writes_state};
#[cfg(feature = "julia")]
pub(crate) use product::dot_of;
pub(crate) use reduce::sum_to;
#[cfg(feature = "julia")]
pub(crate) use scatter::scatter;
#[cfg(test)]
use tests::gradients::Sample;

#[rustfmt::skip]
pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new(&[
    cast_storage::ENTRIES,
    elementwise::ENTRIES,
    argmax::ENTRIES,
    concat::ENTRIES,
    create::ENTRIES,
    cumsum::ENTRIES,
    gather::ENTRIES,
    layers::ENTRIES,
    product::ENTRIES,
    rearrange::ENTRIES,
    reduce::ENTRIES,
    softmax::ENTRIES,
]));

/// The built-in operator `name`, with MXNet's attributes.
pub fn operator(name: &str, attrs: &Attrs) -> Result<Op> {
    REGISTRY.build(name, attrs)
}
