//! Checking the driver's answers, and naming the operator whose kernel faulted.

use std::sync::Arc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use super::driver::describe;
use super::fault::FAULT;
use super::{Gpu, Stream};
use crate::base::{Error, Failure, Phase, Result};

impl Stream {
    /// Runs `enqueue`. If the work that it enqueues faults, the failure is that of the operator `op`.
    pub(crate) fn watch(
        &self,
        op: &str,
        phase: Phase,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let faults = &self.gpu().faults;
        let _turn = faults.turn.lock();
        let mut suspects = faults.unfinished();
        suspects.launches.push_back((op.to_owned(), phase));
        let count = suspects.cleared.wrapping_add(suspects.launches.len() as u32);
        drop(suspects);
        let result = enqueue().map_err(|error| self.blame(error));
        // SAFETY: the address is that of the count, which is never freed.
        let counted = unsafe {
            sys::cuStreamWriteValue32_v2(self.raw(), faults.finished_on_device, count, 0)
        };
        result.and(self.check("cuStreamWriteValue32", counted))
    }

    /// The error for the driver's answer to `call`.
    pub(super) fn check(&self, call: &str, status: CUresult) -> Result<()> {
        let ordinal = self.gpu().ordinal;
        status.result().map_err(|error| {
            self.blame(Error::runtime(format!("{call} on gpu({ordinal}): {}", describe(error))))
        })
    }

    /// What the driver answers to everything since a fault, if there has been one.
    pub(crate) fn sticky_error(&self) -> Option<DriverError> {
        // SAFETY: the stream is alive.
        let status = unsafe { sys::cuStreamQuery(self.raw()) };
        status.result().err().filter(|_| status != CUresult::CUDA_ERROR_NOT_READY)
    }

    /// The process's fault if it has one, since that explains any failure, and otherwise `error`.
    pub(super) fn blame(&self, error: Error) -> Error {
        let Some(sticky) = self.sticky_error() else { return error };
        let record = || {
            let cause = format!(
                "{}; the arrays on every GPU are lost, and CUDA cannot be used again until the \
                 process restarts",
                describe(sticky)
            );
            // The fault may have been on any device.
            let oldest = |gpu: &Gpu| gpu.faults.unfinished().launches.front().cloned();
            match &Vec::from_iter(Gpu::started().filter_map(oldest))[..] {
                [] => Error::runtime(cause),
                [(op, phase)] => {
                    let failure = Failure::new(op.clone(), *phase, Error::runtime(cause), vec![]);
                    Error::Operator(Arc::new(failure))
                }
                several => {
                    let names = Vec::from_iter(several.iter().map(|(op, _)| op.as_str()));
                    Error::runtime(format!("{} faulted: {cause}", names.join(" or ")))
                }
            }
        };
        FAULT.get_or_init(record).clone()
    }
}
