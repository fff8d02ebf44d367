//! Packing weights once for each version of them.
//!
//! The packed copies are attached to the weights' memory. So all plans and all graphs share them, and
//! they are freed with the weights.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::{Layout, Result};
use crate::kernels::cpu::packed::Packed;
use crate::operator::Forward;

/// The copies of a buffer hold at most this many times its elements.
const MOST_COPIES: usize = 2;

/// Where in the buffer an array starts, which of its elements were packed, and the width of the panels.
type Form = (usize, Layout, usize);

#[derive(Default)]
struct Copies {
    version: u64,
    packed: Vec<(Form, Arc<Packed>)>,
}

/// The elements at `layout` of a call's second input, in panels of `width`.
pub(super) fn packed_weights(run: &Forward, layout: &Layout, width: usize) -> Result<Arc<Packed>> {
    let pack = || Packed::of(run.inputs[1].slice(), layout, width).map(Arc::new);
    let version = run.weights.and_then(|array| run.call().done.lasting_version(array.var()));
    let Some((array, version)) = run.weights.zip(version) else { return pack() };
    let mut copies = array.buffer().attached::<Mutex<Copies>>().lock();
    if std::mem::replace(&mut copies.version, version) != version {
        copies.packed.clear();
    }
    let form = (array.layout().offset(), layout.clone(), width);
    if let Some((_, packed)) = copies.packed.iter().find(|(own, _)| *own == form) {
        return Ok(packed.clone());
    }
    let held: usize = copies.packed.iter().map(|((_, layout, _), _)| layout.shape().count()).sum();
    if held + layout.shape().count() > MOST_COPIES * array.capacity() {
        copies.packed.clear();
    }
    let packed = pack()?;
    copies.packed.push((form, packed.clone()));
    Ok(packed)
}
