//! Training: optimiser steps, and sums across the processes of an MPI job.

#[cfg(feature = "julia")]
pub(crate) mod mpi;
mod optimiser;
#[cfg(test)]
mod tests;
#[cfg(feature = "julia")]
pub(crate) mod ties;

pub(crate) use optimiser::{Optimiser, Parameter};
