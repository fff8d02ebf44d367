//! Recording calls on the tapes that follow their arrays.
//!
//! A tape belongs to no caller. An array says which tapes follow it, so a call is recorded whichever
//! task makes it, and on each gradient that it is nested in. Only the work of a callback is left out,
//! since the callback's own call stands for it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Context, Op, Record};
use crate::base::{DType, Error, Layout, Phase, Result};
use crate::engine::{Engine, Scope};
use crate::ndarray::{NDArray, new_identity};

type Tapes = SmallVec<[Arc<Tape>; 2]>;

/// The open tapes that know each identity.
static FOLLOWERS: LazyLock<Mutex<HashMap<u64, Tapes>>> = LazyLock::new(Mutex::default);
/// How many tapes are open. While none is, a call looks nothing up.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// The elements at `layout` of one value of a buffer that has `capacity` elements.
#[derive(Clone)]
pub(crate) struct Use {
    pub(crate) value: usize,
    pub(crate) layout: Layout,
    pub(crate) capacity: usize,
    pub(crate) dtype: DType,
}

impl Use {
    pub(crate) fn new(value: usize, array: &NDArray) -> Use {
        Use {
            value,
            layout: array.layout().clone(),
            capacity: array.capacity(),
            dtype: array.dtype(),
        }
    }
}

/// One array written by a step.
#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) target: Use,
    /// The value whose other elements survive, if only a part was written.
    pub(crate) previous: Option<usize>,
}

/// One recorded call.
#[derive(Clone)]
pub(crate) struct Step {
    /// `None` if the call wrote constants.
    pub(crate) record: Option<Arc<Record>>,
    pub(crate) inputs: Vec<Option<Use>>,
    pub(crate) outputs: Vec<Option<Written>>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Each identity that is listed in `FOLLOWERS`. While it is followed, it has a value, and the
    /// version that its buffer had when it got that value.
    current: HashMap<u64, Option<(usize, u64)>>,
    /// The identities that were used as auxiliary states.
    pub(crate) states: HashSet<u64>,
    pub(crate) steps: Vec<Step>,
    pub(crate) values: usize,
    is_open: bool,
}

pub(crate) struct Tape {
    log: Mutex<Log>,
    scope: Scope,
}

fn version(cx: &Context, array: &NDArray) -> Result<u64> {
    Engine::global()?.version(&cx.scope, array.var())
}

/// A tape with its lock held.
struct Locked<'a> {
    tape: &'a Arc<Tape>,
    log: MutexGuard<'a, Log>,
}

impl Locked<'_> {
    fn get(&self, identity: u64) -> Option<(usize, u64)> {
        *self.log.current.get(&identity)?
    }

    fn set(&mut self, identity: u64, value: Option<(usize, u64)>) {
        if self.log.is_open && self.log.current.insert(identity, value).is_none() {
            FOLLOWERS.lock().entry(identity).or_default().push(self.tape.clone());
        }
    }

    fn forget(&mut self, array: &NDArray) {
        self.log.current.entry(array.identity()).and_modify(|value| *value = None);
    }

    fn new_value(&mut self, cx: &Context, array: &NDArray) -> Result<Use> {
        let value = self.log.values;
        self.set(array.identity(), Some((value, version(cx, array)?)));
        self.log.values += 1;
        Ok(Use::new(value, array))
    }

    /// What `array` holds now, if it is followed.
    fn read(&self, cx: &Context, array: &NDArray) -> Result<Option<Use>> {
        let Some((value, recorded)) = self.get(array.identity()) else { return Ok(None) };
        if version(cx, array)? != recorded {
            return Err(Error::argument(
                "an array that is being differentiated was changed in place by code that the \
                 gradient does not follow; change a copy instead",
            ));
        }
        Ok(Some(Use::new(value, array)))
    }

    /// The value whose other elements survive a write to `array`.
    fn survivor(&self, cx: &Context, array: &NDArray) -> Result<Option<usize>> {
        Ok(if array.is_whole() { None } else { self.read(cx, array)?.map(|at| at.value) })
    }

    /// Gives new values to the arrays that a call wrote, each with its survivor.
    fn write<'a>(
        &mut self,
        cx: &Context,
        record: Option<Arc<Record>>,
        inputs: Vec<Option<Use>>,
        written: impl Iterator<Item = (&'a NDArray, Option<usize>)>,
    ) -> Result<()> {
        let mut outputs = Vec::new();
        for (y, previous) in written {
            outputs.push(if y.dtype().is_float() && (record.is_some() || previous.is_some()) {
                Some(Written { target: self.new_value(cx, y)?, previous })
            } else {
                self.forget(y);
                None
            });
        }
        if outputs.iter().any(Option::is_some) {
            self.log.steps.push(Step { record, inputs, outputs });
        }
        Ok(())
    }
}

impl Tape {
    /// A tape for the calls of `cx`'s scope. It stays open until [`Tape::close`].
    pub(crate) fn open(cx: &Context) -> Arc<Tape> {
        OPEN.fetch_add(1, Ordering::SeqCst);
        let log = Mutex::new(Log { is_open: true, ..Log::default() });
        Arc::new(Tape { log, scope: cx.scope.clone() })
    }

    fn lock(self: &Arc<Tape>) -> Locked<'_> {
        Locked { tape: self, log: self.log.lock() }
    }

    /// A stand-in for `x`, which this tape follows unless it holds integers or is sparse. To the
    /// tapes that follow `x` it is `x`.
    pub(crate) fn watch(
        self: &Arc<Tape>,
        cx: &Context,
        x: &NDArray,
    ) -> Result<(NDArray, Option<Use>)> {
        let stand_in = x.with_new_identity();
        for outer in &cx.followers([x.identity()]) {
            let mut outer = outer.lock();
            outer.set(stand_in.identity(), outer.get(x.identity()));
        }
        version(cx, x)?;
        let is_followed = x.dtype().is_float() && !x.is_sparse();
        let at = is_followed.then(|| self.lock().new_value(cx, &stand_in)).transpose()?;
        Ok((stand_in, at))
    }

    pub(crate) fn result(self: &Arc<Tape>, cx: &Context, y: &NDArray) -> Result<Option<Use>> {
        y.check_dense().map_err(|error| error.at("the result of a gradient's function"))?;
        self.lock().read(cx, y)
    }

    /// Hands over what was recorded. From here on nothing is followed.
    pub(crate) fn close(self: &Arc<Tape>) -> Log {
        let log = std::mem::take(&mut *self.log.lock());
        if log.is_open {
            let mut followers = FOLLOWERS.lock();
            for identity in log.current.keys() {
                let mut tapes = followers.remove(identity).unwrap_or_default();
                tapes.retain(|tape| !Arc::ptr_eq(tape, self));
                followers.extend((!tapes.is_empty()).then_some((*identity, tapes)));
            }
            OPEN.fetch_sub(1, Ordering::SeqCst);
        }
        log
    }
}

/// What a call reads and overwrites of the values on one tape.
struct Seen {
    arguments: Vec<Option<Use>>,
    /// Of each auxiliary state, and then of each output.
    survivors: SmallVec<[Option<usize>; 4]>,
    /// Whether the call's results depend on what the tape follows.
    depends: bool,
}

impl Context {
    /// Whether some gradient may be following this context's calls.
    #[inline]
    pub(crate) fn may_be_recorded(&self) -> bool {
        OPEN.load(Ordering::SeqCst) > 0 && !self.unrecorded
    }

    /// The tapes that may follow one of `identities`, in the order in which they are locked.
    fn followers(&self, identities: impl IntoIterator<Item = u64>) -> Tapes {
        let mut tapes = Tapes::new();
        if self.may_be_recorded() {
            let followers = FOLLOWERS.lock();
            tapes.extend(
                identities.into_iter().filter_map(|i| followers.get(&i)).flatten().cloned(),
            );
            drop(followers);
            tapes.sort_unstable_by_key(Arc::as_ptr);
            tapes.dedup_by_key(|tape| Arc::as_ptr(tape));
            tapes
                .retain(|tape| Engine::global().is_ok_and(|e| e.is_same(&tape.scope, &self.scope)));
        }
        tapes
    }

    /// Whether a gradient is following `array`.
    pub(crate) fn tracks(&self, array: &NDArray) -> bool {
        let identity = array.identity();
        self.followers([identity]).iter().any(|tape| tape.lock().get(identity).is_some())
    }

    /// Records a call, which `queue` queues given the record to complete, if there is one. A call
    /// that reads what the forward call of `origin` saved depends on whatever that one did.
    #[inline]
    pub(crate) fn record(
        &self,
        op: &Op,
        (inputs, outputs): (&[NDArray], &[NDArray]),
        origin: Option<&Record>,
        queue: impl FnOnce(Option<&mut Record>) -> Result<()>,
    ) -> Result<()> {
        if !self.may_be_recorded() {
            return queue(None);
        }
        self.record_on_tapes(op, (inputs, outputs), origin, queue)
    }

    #[inline(never)]
    fn record_on_tapes(
        &self,
        op: &Op,
        (inputs, outputs): (&[NDArray], &[NDArray]),
        origin: Option<&Record>,
        queue: impl FnOnce(Option<&mut Record>) -> Result<()>,
    ) -> Result<()> {
        let (read_fields, borrowed) =
            op.captures().map_or((&[][..], &[][..]), |c| (&c.reads, &c.borrows));
        let fields = || read_fields.iter().chain(borrowed);
        let origin = origin.and_then(|record| record.identity);
        let arrays = inputs.iter().chain(outputs).chain(fields());
        let tapes = self.followers(arrays.map(NDArray::identity).chain(origin));
        // The locks are held while the call is queued, so that tasks record in the engine's order.
        let mut tapes: SmallVec<[Locked; 2]> = tapes.iter().map(Tape::lock).collect();

        // A backward call has the weights among its arguments already.
        let numbers = op.captures().and_then(|captures| captures.numbers.as_deref());
        let is_followed = |x: &NDArray| tapes.iter().any(|tape| tape.get(x.identity()).is_some());
        let (weights, arrays): (Vec<usize>, Vec<NDArray>) =
            (numbers.unwrap_or(&[]).iter().zip(read_fields))
                .filter(|(_, x)| op.traits().phase != Phase::Backward && is_followed(x))
                .map(|(&number, x)| (number, x.clone()))
                .unzip();
        let constants = || borrowed.iter().chain(read_fields.iter().filter(|_| numbers.is_none()));
        let (arguments, aux) = inputs.split_at(op.signature().arguments.len());
        let inputs = if arrays.is_empty() { inputs } else { &[arguments, &arrays, aux].concat() };
        let (arguments, aux) = inputs.split_at(inputs.len() - aux.len());

        let differentiable =
            op.traits().differentiable && outputs.iter().any(|y| y.dtype().is_float());
        let look = |tape: &Locked| {
            if differentiable && constants().any(|array| tape.get(array.identity()).is_some()) {
                return Err(Error::argument(
                    "an array in one of its fields, or captured by its function, needs a gradient; \
                     pass that array as an argument",
                ));
            }
            let read = |x| if differentiable { tape.read(self, x) } else { Ok(None) };
            let arguments: Vec<_> = arguments.iter().map(read).collect::<Result<_>>()?;
            let survivors = aux.iter().chain(outputs).map(|y| tape.survivor(self, y));
            let depends = arguments.iter().any(Option::is_some)
                || origin.is_some_and(|identity| tape.log.current.contains_key(&identity));
            Ok(Seen { arguments, survivors: survivors.collect::<Result<_>>()?, depends })
        };
        let seen: SmallVec<[Seen; 2]> = tapes.iter().map(look).collect::<Result<_>>()?;

        let dependants = seen.iter().filter(|seen| seen.depends).count();
        let wanted = (0..arguments.len()).map(|i| seen.iter().any(|s| s.arguments[i].is_some()));
        let mut record = (dependants > 0)
            .then(|| Record::new(op, inputs, outputs, wanted.collect(), dependants > 1));
        let versioned = |array: &NDArray| Ok((array.clone(), version(self, array)?));
        if let Some(record) = &mut record {
            let kept = record.inputs.iter().filter_map(|(_, array)| array.as_ref());
            record.needs = kept.chain(read_fields).map(versioned).collect::<Result<_>>()?;
            record.identity = (dependants > 1).then(new_identity);
            record.weights = weights;
        }
        queue(record.as_mut())?;
        if let Some(record) = &mut record {
            for array in record.outputs.iter().filter_map(|(_, array)| array.as_ref()) {
                record.needs.push(versioned(array)?);
            }
        }

        let record = record.map(Arc::new);
        for (tape, Seen { arguments, survivors, depends }) in tapes.iter_mut().zip(seen) {
            let record = record.clone().filter(|_| depends);
            if let Some(identity) = record.as_ref().and_then(|record| record.identity) {
                tape.set(identity, None);
            }
            // An auxiliary state has no gradient. The rest of a buffer that holds one keeps its own.
            let (of_states, of_outputs) = survivors.split_at(aux.len());
            tape.write(self, None, Vec::new(), aux.iter().zip(of_states.iter().copied()))?;
            tape.log.states.extend(aux.iter().filter(|a| a.is_whole()).map(NDArray::identity));
            tape.write(self, record, arguments, outputs.iter().zip(of_outputs.iter().copied()))?;
        }
        Ok(())
    }
}
