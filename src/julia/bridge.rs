//! Julia's end of the host channel.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::arguments::Taken;
use super::handle::Handle;
use super::{Reply, ToJulia, export};
use crate::base::{Error, Failure, Shape};
use crate::callback::{Derivative, INBOX, Message, Request, Root, Thrown};
use crate::engine::Engine;
use crate::ndarray::NDArray;

type AsyncSend = unsafe extern "C" fn(*mut c_void) -> c_int;

/// Ends the process with `code` if no task finishes for `patience`, unless `armed` is dropped first.
fn watch(
    engine: &Engine,
    patience: Duration,
    code: c_int,
    armed: &crossbeam_channel::Receiver<()>,
) {
    let (mut finished, mut since) = (engine.finished(), Instant::now());
    while armed.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
        if engine.finished() != finished {
            (finished, since) = (engine.finished(), Instant::now());
        } else if since.elapsed() > patience {
            eprintln!(
                "NativeOps: a callback is holding up the exit, so the process ends without it"
            );
            // SAFETY: `_exit` runs no handlers, and so needs nothing from the stuck thread.
            unsafe { libc::_exit(code) };
        }
    }
}

export! {
    /// Starts the engine, and has it wake Julia by calling the function `send` on `handle`.
    /// Julia's event loop sleeps on the descriptor `poller`.
    fn nativeops_attach(send: usize, handle: usize, poller: usize) {
        crate::base::wording::HOST.get_or_init(|| &super::wording::Julia);
        Engine::global()?;
        crate::base::platform::separate_at_forks(poller as c_int);
        // SAFETY: Julia passes the address of `uv_async_send`.
        let send = unsafe { std::mem::transmute::<*const (), AsyncSend>(std::ptr::with_exposed_provenance(send)) };
        // SAFETY: it may be called on any thread, and Julia detaches before it closes the handle.
        INBOX.attach(Box::new(move || _ = unsafe { send(std::ptr::with_exposed_provenance_mut(handle)) }));
        Ok(())
    }

    /// Fails every callback that has not started, now and from now on.
    fn nativeops_detach() {
        INBOX.detach().into_iter().for_each(Message::refuse);
        Ok(())
    }

    fn nativeops_in_callback(cx) -> bool {
        Ok(!cx.scope.is_top_level())
    }

    /// The next request, or the root of a waiter to resume, which passes back to Julia.
    fn nativeops_take(ring: bool) -> Reply {
        Ok(match INBOX.take(ring) {
            None => Reply::Nothing,
            Some(Message::Run(call)) => Reply::Handle(Handle::of_request(Request::new(call))),
            Some(Message::Wake(root)) => std::mem::ManuallyDrop::new(root).id().to_julia(),
        })
    }

    fn nativeops_request_arrays(request: Taken) -> Vec<Option<NDArray>> {
        Ok(request.arrays())
    }

    fn nativeops_resize(request: Taken, index: usize, shape: Shape) -> NDArray {
        request.resize(index, shape)
    }

    /// Like `resize`, for a view: the address of the zeros, and what keeps their memory.
    fn nativeops_resize_view(request: Taken, index: usize, shape: Shape) -> Reply {
        let array = request.resize(index, shape)?;
        Ok((array.buffer().address()?.expose_provenance(), Arc::new(array.hold_memory())).to_julia())
    }

    fn nativeops_request_derivative(request: Taken) -> Option<Derivative> {
        Ok(request.derivative())
    }

    /// Ends a callback, with the exception that it threw or the value that it saved.
    fn nativeops_finish(thrown: Option<(Root, Option<String>)>, saved: Option<Root>, request: Taken) {
        let error = thrown.map(|(root, text)| Error::Foreign(Arc::new(Thrown { root, text })));
        request.finish(error.map_or(Ok(()), Err), saved);
        Ok(())
    }

    /// Ends a callback that let an inner operator's failure through.
    fn nativeops_finish_with(failure: Arc<Failure>, request: Taken) {
        request.finish(Err(Error::Operator(failure)), None);
        Ok(())
    }

    /// In naive mode, the range of the tasks that the caller has just queued.
    fn nativeops_take_latest_tasks(cx) -> Option<(u64, u64)> {
        Ok(Engine::global()?.take_latest_tasks(&cx.scope).map(|tasks| (tasks.start, tasks.end)))
    }

    fn nativeops_failures_of(cx, start: u64, end: u64) -> Vec<Arc<Failure>> {
        Ok(Engine::global()?.failures_of(&cx.scope, start..end))
    }

    fn nativeops_set_origin(failure: Arc<Failure>, lines: Vec<String>) {
        failure.origin.get_or_init(|| lines);
        Ok(())
    }

    /// The lines that queued a failed call, or nothing if only naive mode could tell them.
    fn nativeops_origin(failure: Arc<Failure>) -> Option<Vec<String>> {
        let is_naive = Engine::global()?.is_naive();
        Ok(failure.origin.get().cloned().or_else(|| is_naive.then(Vec::new)))
    }

    fn nativeops_finished_tasks() -> u64 {
        Ok(Engine::global()?.finished())
    }

    /// Guards an exit against a callback that never yields, until the result is released.
    fn nativeops_guard_exit(seconds: f64, code: i64) -> Arc<Sender<()>> {
        let (engine, (guard, armed)) = (Engine::global()?, crossbeam_channel::bounded(0));
        let patience = Duration::from_secs_f64(seconds);
        std::thread::Builder::new()
            .spawn(move || watch(engine, patience, code as c_int, &armed))
            .map_err(|error| Error::runtime(error.to_string()))?;
        Ok(Arc::new(guard))
    }
}

/// Every wait asks this, and it cannot fail, so it avoids the usual boundary.
#[unsafe(no_mangle)]
extern "C" fn nativeops_has_messages() -> bool {
    !INBOX.is_empty()
}

/// Fills `ids` with up to `capacity` roots that Rust has released, and returns how many. Julia
/// calls this under its table's lock, so it avoids the usual boundary, which can allocate.
#[unsafe(no_mangle)]
unsafe extern "C" fn nativeops_released_roots(ids: *mut u64, capacity: usize) -> usize {
    // SAFETY: Julia passes a vector of this length, and keeps it alive.
    Root::collect_released(unsafe { std::slice::from_raw_parts_mut(ids, capacity) })
}
