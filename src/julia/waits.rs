//! Waiting, which Julia does by suspending a task until a ticket is ready.

use std::sync::Arc;

use super::arguments::{AnySize, Bulk};
use super::export;
use crate::base::{Device, Error, Failure, Phase, Result, Shape};
use crate::callback::{CallOrder, INBOX, Message, Root};
use crate::engine::{Barrier, Blocking, Engine, Reading, Signal};
use crate::formats::Snapshot;
use crate::ndarray::NDArray;

/// Something for Julia's `await`. Julia must release it promptly, since a read holds up writes.
pub(super) enum Ticket {
    /// A turn on a variable, and the array if there is one to read.
    Read(Reading, Option<NDArray>),
    Barrier(Barrier),
    /// A turn on arrays that are to be saved.
    Snapshot(Snapshot),
}

impl Ticket {
    fn signal(&self) -> &Signal {
        match self {
            Ticket::Read(reading, _) => reading.signal(),
            Ticket::Barrier(barrier) => barrier.signal(),
            Ticket::Snapshot(snapshot) => snapshot.signal(),
        }
    }

    fn reading(&self) -> Result<&Reading> {
        match self {
            Ticket::Read(reading, _) => Ok(reading),
            _ => Err(Error::runtime("the ticket is not for an array")),
        }
    }

    pub(super) fn snapshot(&self) -> Result<&Snapshot> {
        match self {
            Ticket::Snapshot(snapshot) => Ok(snapshot),
            _ => Err(Error::runtime("the ticket is not for saving")),
        }
    }

    /// The array that an awaited ticket from `start_read` holds, unless it failed.
    pub(super) fn array(&self) -> Result<&NDArray> {
        self.reading()?.check()?;
        let Ticket::Read(_, Some(array)) = self else {
            return Err(Error::runtime("the ticket is not for reading"));
        };
        Ok(array)
    }

    /// Runs `read` on the bytes of that array.
    pub(super) fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        // SAFETY: the turn has come and lasts as long as `self`.
        Ok(read(unsafe { self.array()?.tensor() }?.bytes()))
    }
}

export! {
    /// Whether `wait(x)` has nothing to wait for and nothing to throw.
    fn nativeops_is_settled(cx, x: AnySize) -> bool {
        Ok(x.0.device() == Device::Cpu && Engine::global()?.is_settled(&cx.scope, x.0.var())?)
    }

    fn nativeops_start_wait(cx, x: AnySize) -> Arc<Ticket> {
        Ok(Arc::new(Ticket::Read(cx.start_wait(&x.0)?, None)))
    }

    /// A wait for the size of `x`, unless that is known.
    fn nativeops_start_size_wait(cx, x: AnySize) -> Option<Arc<Ticket>> {
        if x.0.clone().sized().is_ok() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Ticket::Read(Engine::global()?.read(&cx.scope, x.0.var())?, None))))
    }

    /// The size of `x` after that wait.
    fn nativeops_awaited_size(ticket: Option<Arc<Ticket>>, x: AnySize) -> Shape {
        let sized = match ticket {
            Some(ticket) => x.0.sized_at(ticket.reading()?),
            None => x.0.sized(),
        };
        Ok(sized?.shape().clone())
    }

    fn nativeops_start_recover(cx, x: AnySize) -> Arc<Ticket> {
        Ok(Arc::new(Ticket::Read(Engine::global()?.read(&cx.scope, x.0.var())?, None)))
    }

    /// Queues a read of the values. There is none for an array that is being differentiated, unless
    /// `constant` says that nothing will be computed from them.
    fn nativeops_start_read(cx, x: NDArray, constant: bool) -> Option<Arc<Ticket>> {
        if !constant && cx.tracks(&x) {
            return Ok(None);
        }
        let (array, reading) = cx.start_read(&x)?;
        Ok(Some(Arc::new(Ticket::Read(reading, Some(array)))))
    }

    /// A wait for the calls of the mutable operator at `address`. Callbacks do not wait for them.
    fn nativeops_start_calls_wait(cx, address: usize) -> Option<Arc<Ticket>> {
        let (engine, order) = (Engine::global()?, CallOrder::of(address));
        if !cx.scope.is_top_level() || engine.is_settled(&cx.scope, &order.var)? {
            return Ok(None);
        }
        Ok(Some(Arc::new(Ticket::Read(engine.read(&cx.scope, &order.var)?, None))))
    }

    fn nativeops_start_barrier(cx) -> Arc<Ticket> {
        Ok(Arc::new(Ticket::Barrier(Engine::global()?.barrier(&cx.scope))))
    }

    /// After a barrier: a wait for the GPUs that are in use, if any are.
    fn nativeops_start_device_wait(cx) -> Option<Arc<Ticket>> {
        Ok(cx.start_device_wait()?.map(|barrier| Arc::new(Ticket::Barrier(barrier))))
    }

    fn nativeops_start_pace(cx) -> Option<Arc<Ticket>> {
        Ok(Engine::global()?.pace(&cx.scope).map(|barrier| Arc::new(Ticket::Barrier(barrier))))
    }

    fn nativeops_is_ready(ticket: Arc<Ticket>) -> bool {
        Ok(ticket.signal().is_raised())
    }

    fn nativeops_offer_core() -> bool {
        Ok(Engine::global()?.offer_core())
    }

    /// Has `waiter` posted when the ticket is ready, or returns false if it is ready now.
    fn nativeops_subscribe(waiter: Root, ticket: Arc<Ticket>) -> bool {
        Ok(ticket.signal().subscribe(Box::new(|| drop(INBOX.post(Message::Wake(waiter))))))
    }

    fn nativeops_check(ticket: Arc<Ticket>) {
        ticket.reading()?.check()
    }

    fn nativeops_is_good(ticket: Arc<Ticket>) -> bool {
        ticket.reading()?.is_good()
    }

    fn nativeops_recover(ticket: Arc<Ticket>) {
        ticket.reading()?.recover()
    }

    fn nativeops_copy_out(ticket: Arc<Ticket>, target: Bulk) {
        ticket.with_bytes(|bytes| target.with(bytes.len(), |target| target.copy_from_slice(bytes)))?
    }

    fn nativeops_report_unseen(cx) {
        Engine::global()?.report_unseen(&cx.scope)
    }

    /// The operators around a failure, innermost first.
    fn nativeops_failure_chain(failure: Arc<Failure>) -> Vec<(String, Phase)> {
        Ok(failure.within.clone())
    }

    fn nativeops_pending() -> Vec<(u64, String, Phase, Option<u64>, Vec<u64>)> {
        let tasks = Engine::global()?.pending().into_iter();
        Ok(tasks.map(|task| (task.id, task.name, task.phase, task.parent, task.waits_for)).collect())
    }
}
