//! Recording calls.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::{Error, Layout, Result};
use crate::engine::Engine;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, Record, Recorder};

/// The elements at `layout` of one value of a buffer that has `capacity` elements.
#[derive(Clone)]
pub(super) struct Use {
    pub(super) value: usize,
    pub(super) layout: Layout,
    pub(super) capacity: usize,
}

impl Use {
    fn new(value: usize, array: &NDArray) -> Use {
        Use { value, layout: array.layout().clone(), capacity: array.capacity() }
    }
}

/// One array written by a step.
pub(super) struct Written {
    pub(super) target: Use,
    /// The value whose other elements survive, if only a part was written.
    pub(super) previous: Option<usize>,
}

/// One recorded call.
pub(super) struct Step {
    /// `None` if the call wrote constants.
    pub(super) record: Option<Record>,
    pub(super) inputs: Vec<Option<Use>>,
    pub(super) outputs: Vec<Option<Written>>,
    /// The arrays that the gradient reads, with the versions that they must still have.
    pub(super) needs: Vec<(NDArray, u64)>,
}

#[derive(Default)]
pub(super) struct Log {
    /// For each tracked identity, its value and the buffer's version when it got that value.
    current: HashMap<u64, (usize, u64)>,
    /// The identities that were used as auxiliary states.
    pub(super) states: HashSet<u64>,
    pub(super) steps: Vec<Step>,
    pub(super) values: usize,
}

pub(super) struct Tape {
    log: Mutex<Log>,
    /// The gradient that this one is being taken inside.
    outer: Option<Arc<dyn Recorder>>,
}

pub(super) fn nested() -> Error {
    Error::argument(
        "differentiating through gradient is not supported; use stop_gradient on what the inner \
         gradient takes from the outer one",
    )
}

fn version(cx: &Context, array: &NDArray) -> Result<u64> {
    Engine::global()?.version(&cx.scope, array.var())
}

impl Log {
    fn new_value(&mut self, array: &NDArray, version: u64) -> Use {
        self.current.insert(array.identity(), (self.values, version));
        self.values += 1;
        Use::new(self.values - 1, array)
    }

    /// What `array` holds now, if it is tracked.
    fn read(&self, cx: &Context, array: &NDArray) -> Result<Option<Use>> {
        let Some(&(value, recorded)) = self.current.get(&array.identity()) else { return Ok(None) };
        if version(cx, array)? != recorded {
            return Err(Error::argument(
                "an array that is being differentiated was changed in place by code that the \
                 gradient does not follow; change a copy instead",
            ));
        }
        Ok(Some(Use::new(value, array)))
    }
}

impl Tape {
    pub(super) fn new(outer: Option<Arc<dyn Recorder>>) -> Tape {
        Tape { log: Mutex::default(), outer }
    }

    /// Starts to track `x`, unless it holds integers or is sparse.
    pub(super) fn watch(&self, cx: &Context, x: &NDArray) -> Result<Option<Use>> {
        let version = version(cx, x)?;
        Ok((x.dtype().is_float() && !x.is_sparse()).then(|| self.log.lock().new_value(x, version)))
    }

    pub(super) fn result(&self, cx: &Context, y: &NDArray) -> Result<Option<Use>> {
        y.check_dense().map_err(|error| error.at("the result of a gradient's function"))?;
        self.log.lock().read(cx, y)
    }

    /// Hands over what was recorded. From here on nothing is tracked.
    pub(super) fn close(&self) -> Log {
        std::mem::take(&mut *self.log.lock())
    }
}

impl Recorder for Tape {
    fn tracks(&self, array: &NDArray) -> bool {
        let tracked = self.log.lock().current.contains_key(&array.identity());
        tracked || self.outer.as_ref().is_some_and(|outer| outer.tracks(array))
    }

    fn record(
        &self,
        cx: &Context,
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        queue: &mut dyn FnMut(Option<&mut Record>) -> Result<()>,
    ) -> Result<()> {
        let (arguments, aux) = inputs.split_at(op.signature().arguments.len());
        let differentiable =
            op.traits().differentiable && outputs.iter().any(|y| y.dtype().is_float());
        let held = op.captures().map_or(&[][..], |captures| &captures.reads);
        let mut fields = held.iter().chain(op.captures().into_iter().flat_map(|h| &h.borrows));
        if differentiable && fields.any(|array| self.tracks(array)) {
            return Err(Error::argument(
                "an array in one of its fields, or captured by its function, needs a gradient; \
                 pass that array as an argument",
            ));
        }
        if differentiable
            && self.outer.as_ref().is_some_and(|o| arguments.iter().any(|x| o.tracks(x)))
        {
            return Err(nested());
        }
        // The lock is held while the call is queued, so that tasks which share the tape record in
        // the engine's order.
        let mut log = self.log.lock();
        let read = |x| if differentiable { log.read(cx, x) } else { Ok(None) };
        let uses: Vec<Option<Use>> = arguments.iter().map(read).collect::<Result<_>>()?;
        let survivor = |y: &NDArray| if y.is_whole() { Ok(None) } else { log.read(cx, y) };
        let previous: Vec<Option<Use>> = outputs.iter().map(survivor).collect::<Result<_>>()?;

        let wanted = uses.iter().map(Option::is_some);
        let mut record =
            wanted.clone().any(|w| w).then(|| Record::new(op, inputs, outputs, wanted.collect()));
        let versioned = |array: &NDArray| Ok((array.clone(), version(cx, array)?));
        let mut needs = Vec::new();
        if let Some(record) = &record {
            let kept = record.inputs.iter().filter_map(|(_, array)| array.as_ref());
            needs = kept.chain(held).map(versioned).collect::<Result<_>>()?;
        }
        queue(record.as_mut())?;
        for array in
            record.iter().flat_map(|record| &record.outputs).filter_map(|(_, a)| a.as_ref())
        {
            needs.push(versioned(array)?);
        }

        // An auxiliary state has no gradient, and its updates are not steps.
        for state in aux {
            log.current.remove(&state.identity());
            log.states.insert(state.identity());
        }
        let mut written = Vec::with_capacity(outputs.len());
        for (y, previous) in outputs.iter().zip(previous) {
            written.push(if y.dtype().is_float() && (record.is_some() || previous.is_some()) {
                let target = log.new_value(y, version(cx, y)?);
                Some(Written { target, previous: previous.map(|previous| previous.value) })
            } else {
                log.current.remove(&y.identity());
                None
            });
        }
        if written.iter().any(Option::is_some) {
            log.steps.push(Step { record, inputs: uses, outputs: written, needs });
        }
        Ok(())
    }
}
