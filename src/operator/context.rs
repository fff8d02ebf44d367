//! What a call inherits from its caller, and the blocking interface for Rust programs.

use std::sync::Arc;

use super::Seeds;
use super::seeds::TOP_LEVEL_SEEDS;
use crate::base::{Device, Element, Error, Result, Shape};
use crate::engine::{Blocking, Claims, Engine, Job, Reading, Reservation, Scope, StepId};
use crate::ndarray::{NDArray, Unsized};

/// The setting in which calls are made. The default is the top level of a program.
///
/// Its public methods block the calling thread where they must wait.
#[derive(Clone, Default)]
pub struct Context {
    pub(crate) scope: Scope,
    /// Whether its calls are hidden from every gradient.
    pub(crate) unrecorded: bool,
    pub(crate) step: StepId,
    pub(crate) is_train: bool,
    /// Whether results take their memory only when their operator runs. That suits values which the
    /// caller drops at once; otherwise a lack of memory is better reported at the call.
    pub(crate) lazy: bool,
    /// Where an operator without inputs runs.
    pub(crate) device: Device,
    /// A callback has its own stream, so that its draws do not depend on when it runs.
    pub(crate) seeds: Option<Arc<Seeds>>,
}

impl Context {
    /// The same context with the training flag set.
    pub fn with_training(&self, is_train: bool) -> Context {
        Context { is_train, ..self.clone() }
    }

    /// Makes the random operators called from now on reproducible.
    pub fn seed(&self, seed: u64) {
        self.seeds().reseed(seed);
    }

    pub(crate) fn seeds(&self) -> &Seeds {
        self.seeds.as_deref().unwrap_or_else(|| &TOP_LEVEL_SEEDS)
    }

    /// The same context, with no gradient following its calls.
    pub(crate) fn unrecorded(&self) -> Context {
        Context { unrecorded: true, ..self.clone() }
    }

    /// The same context, for values that the caller will drop at once.
    pub(crate) fn lazy(&self) -> Context {
        Context { lazy: true, ..self.clone() }
    }

    /// Queues a task that is no operator's call.
    #[inline]
    pub(crate) fn push(&self, claims: Claims, job: Arc<dyn Job>) -> Result<()> {
        Engine::global()?.push_in(self.step, &self.scope, claims, job)
    }

    /// Reserves `arrays`, and gives the context whose calls alone may write them meanwhile.
    pub(crate) fn start_step<'a>(
        &self,
        arrays: impl IntoIterator<Item = &'a NDArray>,
    ) -> Result<(Reservation, Context)> {
        let vars = arrays.into_iter().map(NDArray::var);
        let reservation = Engine::global()?.reserve(&self.scope, self.step, vars)?;
        let cx = Context { step: reservation.step, ..self.clone() };
        Ok((reservation, cx))
    }

    /// Runs `queue`, whose calls no other caller's write to `arrays` gets between. They must include
    /// every existing array that it writes.
    pub(crate) fn one_step<'a, T>(
        &self,
        arrays: impl IntoIterator<Item = &'a NDArray>,
        queue: impl FnOnce(&Context) -> Result<T>,
    ) -> Result<T> {
        let (_reservation, cx) = self.start_step(arrays)?;
        queue(&cx)
    }

    /// Copies `values`, in row-major order, into a new host array.
    pub fn array<T: Element>(&self, values: &[T], shape: impl Into<Shape>) -> Result<NDArray> {
        NDArray::from_slice(&self.scope, values, shape.into())
    }

    /// `array` with its size, once that is known.
    pub(crate) fn await_size(&self, array: NDArray) -> Result<NDArray> {
        if !array.is_unsized() {
            return Ok(array);
        }
        array.sized_at(&Engine::global()?.read(&self.scope, array.var())?.block()?)
    }

    /// Runs `queue` once no other thread's step is in its way and the sizes that it needs are known,
    /// and then waits if much is queued.
    pub(crate) fn paced<T>(&self, mut queue: impl FnMut() -> Result<T>) -> Result<T> {
        let queued = loop {
            match queue() {
                Err(Error::Busy) => std::thread::yield_now(),
                Err(Error::Foreign(cause)) => match cause.downcast_ref() {
                    Some(Unsized(array)) => drop(self.await_size(array.clone())?),
                    None => return Err(Error::Foreign(cause)),
                },
                queued => break queued?,
            }
        };
        Engine::global()?.pace(&self.scope).map(Blocking::block).transpose()?;
        Ok(queued)
    }

    /// `array` itself if it is contiguous host memory, and otherwise a copy that is.
    pub(crate) fn on_host(&self, array: &NDArray) -> Result<NDArray> {
        match array.device() {
            Device::Cpu => self.unrecorded().contiguous(array),
            _ => self.unrecorded().copy_to(array, Device::Cpu),
        }
    }

    /// Queues a turn to read `array`, or a contiguous host copy of it, and returns which.
    pub(crate) fn start_read(&self, array: &NDArray) -> Result<(NDArray, Reading)> {
        let array = self.on_host(array)?;
        let reading = Engine::global()?.read(&self.scope, array.var())?;
        Ok((array, reading))
    }

    /// Waits for `array` and copies its values out, in row-major order.
    pub fn to_vec<T: Element>(&self, array: &NDArray) -> Result<Vec<T>> {
        if array.dtype() != T::DTYPE {
            return Err(Error::argument(format!(
                "the array holds {}, not {}",
                array.dtype(),
                T::DTYPE
            )));
        }
        let (array, reading) = self.start_read(array)?;
        let reading = reading.block()?;
        reading.check()?;
        // SAFETY: `reading` holds the variable until this function returns.
        Ok(unsafe { array.tensor() }?.slice().to_vec())
    }

    /// Waits for the writes queued on `array`, and reports its failure if it has one.
    pub fn wait(&self, array: &NDArray) -> Result<()> {
        self.start_wait(array)?.block()?.check()
    }

    /// Makes `array` readable again after an in-place update of it was skipped.
    pub fn recover(&self, array: &NDArray) -> Result<()> {
        Engine::global()?.read(&self.scope, array.var())?.block()?.recover()
    }

    /// Waits for all the work queued so far, and reports the first failure that nobody has seen.
    pub fn synchronize(&self) -> Result<()> {
        let engine = Engine::global()?;
        engine.barrier(&self.scope).block()?;
        self.start_device_wait()?.map(Blocking::block).transpose()?;
        engine.report_unseen(&self.scope)
    }
}
