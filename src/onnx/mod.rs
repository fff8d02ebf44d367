//! ONNX as a front end: it reads a file's nodes into recipes over the core operators.
//!
//! `read` turns a file into a `model::Body`, and `build` turns that into a graph. Each node keeps its
//! `Statement`, from which it is lowered and by which it is written again.

mod build;
mod call;
mod model;
mod operators;
mod proto;
mod read;
mod registry;
mod tensors;
#[cfg(test)]
pub(crate) mod tests;
mod write;

pub(crate) use build::Model;
pub(crate) use write::{Dimension, Export, Form, Role, input_dimensions};
