//! MXNet as a front end: it reads MXNet's names and attribute strings into the core operators.

mod attrs;
mod operators;
mod registry;
mod reshape;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::LazyLock;

use crate::base::Result;
use crate::operator::{Attrs, Op};
pub(crate) use attrs::{AttrReader, FromAttr};
use registry::Registry;

pub(crate) static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::new(operators::FAMILIES));

/// The built-in operator `name`, with MXNet's attributes.
pub fn operator(name: &str, attrs: &Attrs) -> Result<Op> {
    REGISTRY.build(name, attrs)
}
