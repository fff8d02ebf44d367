//! Tests that span the built-in operators.

mod arrays;
pub(crate) mod gradients;
mod manual;
mod samples;
