//! The passes that make a plan of a program, a file each.
//!
//! A pass knows an operator by its type (see `Step::op_as`), never by its name or its attributes.

mod arena;
mod attention;
mod channels;
mod constants;
mod convolution;
mod endings;
mod flow;
mod formulas;
mod layers;
mod lifetimes;
mod origins;
mod products;
mod terms;
#[cfg(test)]
pub(super) mod tests;
mod views;

use super::program::{Mode, Program};

/// In the order in which they run. Lifetimes follow every rewrite, since each changes them.
pub(super) const PASSES: &[fn(&mut Program, Mode)] = &[
    constants::bind,
    layers::recognise,
    convolution::fuse,
    products::fuse,
    formulas::fuse,
    attention::fuse,
    channels::arrange,
    views::share,
    constants::prune,
    lifetimes::mark,
    arena::lay_out,
];
