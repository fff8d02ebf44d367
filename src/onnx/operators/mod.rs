//! ONNX's operators, a family to a file. Each reads a node's attributes, and calls `lowering`.

mod attention;
mod control;
mod create;
mod elementwise;
mod indexing;
mod losses;
mod normalize;
mod products;
mod quantized;
mod rearrange;
mod recurrent;
mod reduce;
mod resample;
mod select;
mod signal;
mod windows;

use super::registry::Entry;
pub(super) use select::selected;

pub(super) static FAMILIES: &[&[Entry]] = &[
    &attention::ENTRIES,
    &control::ENTRIES,
    &create::ENTRIES,
    &elementwise::ENTRIES,
    &indexing::ENTRIES,
    &losses::ENTRIES,
    &normalize::ENTRIES,
    &products::ENTRIES,
    &quantized::ENTRIES,
    &rearrange::ENTRIES,
    &recurrent::ENTRIES,
    &reduce::ENTRIES,
    &resample::ENTRIES,
    &select::ENTRIES,
    &signal::ENTRIES,
    &windows::ENTRIES,
];
