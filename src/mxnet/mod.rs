//! MXNet as a front end: it reads MXNet's names and attribute strings into the core operators, and
//! its files into graphs.

mod attrs;
pub(crate) mod checkpoint;
mod composite;
mod foreach;
mod nodes;
mod operators;
mod parameters;
mod registry;
mod reshape;
pub(crate) mod symbol;
#[cfg(test)]
pub(crate) mod tests;

use crate::base::Result;
use crate::graph::Attrs;
use crate::operator::Op;
pub(crate) use attrs::{AttrReader, is_annotation};
pub(crate) use nodes::{annotated, builtin, operation, variable};
pub(crate) use operators::{REGISTRY, nnlib, recurrent};

/// The built-in operator `name`, with MXNet's attributes.
pub fn operator(name: &str, attrs: &Attrs) -> Result<Op> {
    REGISTRY.build(name, attrs)
}
