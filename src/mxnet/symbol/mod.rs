//! MXNet's symbol JSON.
//!
//! A [`Document`] is a file's content with its spelling made current and its references checked.
//! Text becomes a document, and that a graph once each operator is found; saving goes the other way.

mod build;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use crate::graph::{Attrs, Edge};

/// The operator of a node that the user supplies, and the attribute that says which.
pub(crate) const CUSTOM: &str = "Custom";
pub(crate) const CUSTOM_TYPE: &str = "op_type";

/// The annotation that has the types of a Julia operator's fields. MXNet would pass one on the node
/// to a Python operator as a keyword, so a file has it among the graph's own attributes.
pub(crate) const FIELD_TYPES: &str = "__field_types__";

/// The graph's attribute that holds the [`FIELD_TYPES`] of the node at `position`.
fn field_types_key(position: usize) -> String {
    format!("field_types_of_node_{position}")
}

/// One node as a file describes it.
#[derive(Clone)]
pub(crate) struct Description {
    /// `None` for a variable.
    pub(crate) op: Option<String>,
    pub(crate) name: String,
    /// Attributes and annotations.
    pub(crate) attrs: Attrs,
    pub(crate) inputs: Vec<Edge>,
    /// Which of the inputs the operator may write. Reading leaves this empty.
    pub(crate) states: Vec<usize>,
    pub(crate) subgraphs: Vec<Document>,
}

/// A graph as a file describes it. A node may come before its inputs.
#[derive(Clone)]
pub(crate) struct Document {
    /// What errors call it: its file, or the library that wrote it.
    pub(crate) source: Arc<str>,
    pub(crate) nodes: Vec<Description>,
    pub(crate) heads: Vec<Edge>,
}

/// The annotation that an old key such as `lr_mult` or `weight_lr_mult` stands for, with the
/// argument that it applies to (empty for the node itself).
fn old_annotation(key: &str) -> Option<(&str, String)> {
    let names = ["ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"];
    names.into_iter().find_map(|name| {
        let rest = key.strip_suffix(name)?;
        let argument = if rest.is_empty() { rest } else { rest.strip_suffix('_')? };
        Some((argument, format!("__{name}__")))
    })
}
