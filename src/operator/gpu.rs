//! Calls on a GPU: running an operator's kernels there, or staging it through the host.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Call, Context, Invocation};
use crate::base::{Device, Error, Result};
use crate::cuda::cudnn;
use crate::engine::Engine;
use crate::kernels::cuda::{Check, Queue};
use crate::ndarray::NDArray;

/// The operators that have been staged, and the warnings that have not been collected.
static STAGED: Mutex<(BTreeSet<String>, Vec<String>)> = Mutex::new((BTreeSet::new(), Vec::new()));
static HAS_WARNINGS: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_warnings() -> bool {
    HAS_WARNINGS.load(Ordering::Relaxed)
}

/// The warnings given since the last call: one for each operator that was staged through the host
/// because it has no GPU kernel.
pub(crate) fn take_warnings() -> Vec<String> {
    if !has_warnings() {
        return Vec::new();
    }
    let mut staged = STAGED.lock();
    HAS_WARNINGS.store(false, Ordering::Relaxed);
    std::mem::take(&mut staged.1)
}

fn warn_once(op: &str, needs_cudnn: bool) {
    let mut staged = STAGED.lock();
    if !staged.0.contains(op) {
        staged.0.insert(op.to_owned());
        let cost = "so each call copies its arrays to the host and back";
        staged.1.push(match needs_cudnn.then(cudnn::require) {
            Some(Err(advice)) => format!("{op} has no cuDNN to run with, {cost}: {advice}"),
            _ => format!("{op} has no GPU kernel, {cost}"),
        });
        HAS_WARNINGS.store(true, Ordering::Relaxed);
    }
}

impl Invocation {
    /// Queues this call on host copies of its arrays, and then the copies of its results back.
    /// A gradient sees none of that: to it the call ran on the GPU.
    pub(super) fn stage(&self, cx: &Context) -> Result<()> {
        if self.traits.warns_if_staged {
            warn_once(self.op.name(), self.traits.needs_cudnn);
        }
        let cx = &cx.unrecorded().lazy();
        let read = |array: &NDArray| cx.copy_to(array, Device::Cpu);
        let blank = |array: &NDArray| cx.allocate_declared(array.declared_spec(), Device::Cpu);
        let staged = Arc::new(Invocation {
            op: self.op.clone(),
            inputs: self.inputs.iter().map(read).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(blank).collect::<Result<_>>()?,
            aux: self.aux.iter().map(read).collect::<Result<_>>()?,
            device: Device::Cpu,
            generators: self.generators.clone(),
            saved: self.saved.clone(),
            wanted: self.wanted.clone(),
            ..*self
        });
        staged.clone().push(cx)?;
        let writes_states = self.traits.writes_states(self.is_train);
        let states = self.aux.iter().zip(&staged.aux).filter(|_| writes_states);
        let mut written = self.outputs.iter().zip(&staged.outputs).chain(states);
        written.try_for_each(|(target, result)| match target.is_unsized() {
            true => cx.upload_unsized(target, result),
            false => cx.assign(target, result),
        })
    }
}

impl Call {
    /// Lets the operator enqueue kernels, and finishes at once unless they have checks to pass.
    pub(super) fn run_on_gpu(self, ordinal: u16) {
        let enqueue = || {
            let queue = Queue::new(ordinal)?;
            self.compute(Some(&queue))?;
            Ok((queue.stream.gpu(), queue.into_checks()))
        };
        let enqueued = catch_unwind(AssertUnwindSafe(enqueue));
        let naive = Engine::global().is_ok_and(Engine::is_naive);
        match enqueued.unwrap_or_else(|panic| Err(Error::from_panic(panic))) {
            Ok((gpu, checks)) if naive || !checks.is_empty() => gpu.defer(move || {
                let verified = gpu.stream().and_then(|stream| match checks.is_empty() {
                    true => stream.wait(),
                    false => checks.into_iter().try_for_each(|check: Check| check.verify(&stream)),
                });
                self.finish(verified);
            }),
            enqueued => self.finish(enqueued.map(drop)),
        }
    }
}
