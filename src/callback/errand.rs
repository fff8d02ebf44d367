//! A small callback that Julia runs at its call, on copies of its inputs.
//!
//! Such an *errand* holds no variable, and nothing else knows of its result until the call returns.
//! So the engine need not hear of it, unless it waits, fails or uses arrays. It is then *adopted*: it
//! becomes a running task with no inputs. `julia/operators/errands.jl` has the other half.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{CallbackOp, INBOX, Request};
use crate::base::{Device, Error, Result, Spec};
use crate::engine::Engine;
use crate::ndarray::NDArray;
use crate::operator::{Context, To};

/// Each array in an errand's memory starts at a multiple of this many bytes.
const ALIGNMENT: usize = 16;

/// Starts an errand and gives its result, for Julia to fill, unless the call must be queued.
///
/// `memory` gets four words (the training flag, the seed, and the result's address and bytes), then
/// the inputs, and then zeros.
#[inline]
pub(crate) fn start_errand(
    cx: &Context,
    inputs: &[NDArray],
    spec: Spec,
    memory: &mut [u8],
) -> Result<Option<NDArray>> {
    let engine = Engine::global()?;
    let is_plain = |x: &NDArray| x.device() == Device::Cpu && x.layout().is_contiguous();
    // Earlier callbacks that are ready go first.
    let is_next = !engine.is_naive() && INBOX.is_empty();
    if !(is_next && cx.is_unwatched() && inputs.iter().all(is_plain)) {
        return Ok(None);
    }
    let (head, mut rest) = memory.split_at_mut(4 * size_of::<u64>());
    let copy = || {
        for input in inputs {
            // SAFETY: this runs while the inputs are held for reading.
            let bytes = unsafe { input.tensor() }.ok()?.bytes();
            let own = rest.split_off_mut(..bytes.len().next_multiple_of(ALIGNMENT))?;
            own[..bytes.len()].copy_from_slice(bytes);
        }
        rest.fill(0);
        Some(())
    };
    if engine.read_now(inputs.iter().map(NDArray::var), copy).flatten().is_none() {
        return Ok(None);
    }
    // If the callback waits, the task that hears this lets the caller go on.
    INBOX.ring();
    let seed = cx.seeds().next();
    let result = NDArray::taken(&cx.scope, spec, Device::Cpu, true)?;
    let address = result.buffer().address()?.expose_provenance() as u64;
    let words = [u64::from(cx.is_train), seed, address, result.buffer().bytes() as u64];
    head.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_ne_bytes());
    Ok(Some(result))
}

/// Makes a running errand of `op` a task that writes `result`, and gives its request.
pub(crate) fn adopt_errand(
    op: CallbackOp,
    result: NDArray,
    is_train: bool,
    seed: u64,
) -> Result<Box<Request>> {
    let slot = Arc::new(Mutex::new(None));
    let op = CallbackOp { arguments: 0, adopts: Some((seed, slot.clone())), ..op };
    Context::default().with_training(is_train).invoke(op, &[], To::These(&[result]))?;
    // A tiny task that waits for nothing starts on the thread that queues it.
    let call = slot.lock().take().ok_or_else(|| Error::runtime("an errand did not start"))?;
    Ok(Request::new(call))
}
