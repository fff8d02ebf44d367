//! Packing weights once for each version of them.
//!
//! The packed copies are attached to the weights' memory. So all plans and all graphs share them, and
//! they are freed with the weights.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::{Layout, Result};
use crate::kernels::cpu::packed::Packed;
use crate::operator::Call;

/// The copies of a buffer hold at most this many times its elements.
const MOST_COPIES: usize = 2;

/// Where in the buffer an array starts, which of its elements were packed, and the width of the panels.
type Form = (usize, Layout, usize);

#[derive(Default)]
struct Copies {
    version: u64,
    packed: Vec<(Form, Arc<Packed>)>,
}

/// The elements at `layout` of a call's second input, which has these `values`, in panels of `width`.
pub(super) fn packed_weights(
    call: &Call,
    values: &[f32],
    layout: &Layout,
    width: usize,
) -> Result<Arc<Packed>> {
    let (array, pack) =
        (&call.invocation.inputs[1], || Packed::of(values, layout, width).map(Arc::new));
    let Some(version) = call.done.lasting_version(array.var()) else { return pack() };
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
