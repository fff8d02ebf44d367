//! The passes that make a plan of a program, a file each.
//!
//! A pass knows an operator by its type (see `Step::op_as`), never by its name or its attributes.

mod chain;
mod constants;
mod convolution;
mod lifetimes;

use super::program::{Mode, Program};

/// In the order in which they run. Lifetimes come last, since any rewrite changes them.
pub(super) const PASSES: &[fn(&mut Program, Mode)] =
    &[constants::bind, convolution::fuse, lifetimes::mark];
