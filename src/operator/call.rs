//! One queued call of an operator, and what the operator sees when it runs.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::seeds::{Generators, Seeds};
use super::{Arrays, Context, Op, Traits};
use crate::base::{Device, Error, Phase, Result, Shape, Tensor, TensorMut};
use crate::engine::{Access, Claims, Completion, Job, Var};
use crate::kernels::cpu::copy::fill;
use crate::kernels::cuda::{self, Queue};
use crate::ndarray::NDArray;

/// What a forward call leaves for its backward calls, such as a mask or statistics.
pub struct Saved {
    /// Puts backward calls after the forward one, and after each other.
    pub(super) var: Var,
    pub(super) value: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Saved {
    /// Stores `value`, replacing any other.
    pub fn set<T: Any + Send + Sync>(&self, value: T) {
        let old = self.value.lock().replace(Arc::new(value));
        drop(old);
    }

    /// The stored value, if there is one of this type.
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.value.lock().clone()?.downcast().ok()
    }
}

/// The arrays and settings of a forward call.
#[non_exhaustive]
pub struct Forward<'a, 'b> {
    /// The arguments.
    pub inputs: &'b [Tensor<'a>],
    /// The auxiliary states.
    pub aux: &'b mut [TensorMut<'a>],
    /// The results to fill.
    pub outputs: &'b mut [TensorMut<'a>],
    /// Whether the call is part of training.
    pub is_train: bool,
    /// Where the arrays are.
    pub device: Device,
    /// The call's own seed, if the operator's traits ask for one.
    pub seed: u64,
    /// Present if a backward call may follow.
    pub saved: Option<&'a Saved>,
    /// Where to enqueue kernels, if the arrays are on a GPU.
    pub(crate) gpu: Option<&'a Queue>,
    /// Present if the call was queued.
    pub(crate) call: Option<&'a Call>,
    /// The second argument, if it is an array that `call` holds.
    pub(crate) weights: Option<&'a NDArray>,
}

impl<'a, 'b> Forward<'a, 'b> {
    /// A call on the host that has no task, outside training.
    #[inline]
    pub(crate) fn unqueued(inputs: &'b [Tensor<'a>], outputs: &'b mut [TensorMut<'a>]) -> Self {
        Forward {
            inputs,
            aux: &mut [],
            outputs,
            is_train: false,
            device: Device::Cpu,
            seed: 0,
            saved: None,
            gpu: None,
            call: None,
            weights: None,
        }
    }

    /// The call, for an operator whose traits have it queued always.
    pub(crate) fn call(&self) -> &'a Call {
        self.call.expect("the call was queued")
    }

    /// Sets the size of output `index`, which `infer` left to the data, and lends its zeros.
    pub(crate) fn resize(&mut self, index: usize, shape: Shape) -> Result<&mut TensorMut<'a>> {
        // SAFETY: the running task holds its results for writing, and this memory is new.
        self.outputs[index] =
            unsafe { writable(self.call().invocation.outputs[index].resize(shape)?) }?;
        crate::kernels::fill(self.gpu, &mut self.outputs[index], 0.0)?;
        Ok(&mut self.outputs[index])
    }
}

/// The arrays and settings of a backward call.
#[non_exhaustive]
pub struct Backward<'a, 'b> {
    /// The gradient of each output: zeros if it was unused, and `None` if it holds integers.
    pub out_grads: &'b [Option<Tensor<'a>>],
    /// The forward call's arguments, where the operator keeps them.
    pub inputs: &'b [Option<Tensor<'a>>],
    /// The forward call's results, where the operator keeps them.
    pub outputs: &'b [Option<Tensor<'a>>],
    /// The auxiliary states, with their current values.
    pub aux: &'b mut [TensorMut<'a>],
    /// The gradient to fill for each argument that needs one.
    pub in_grads: &'b mut [Option<TensorMut<'a>>],
    /// As in the forward call.
    pub is_train: bool,
    /// Where the arrays are.
    pub device: Device,
    /// As in the forward call.
    pub seed: u64,
    /// What the forward call stored.
    pub saved: &'a Saved,
    /// Where to enqueue kernels, if the arrays are on a GPU.
    pub(crate) gpu: Option<&'a Queue>,
    pub(crate) call: &'a Call,
}

impl<'a> Backward<'a, '_> {
    /// The gradient of floating-point output `index`.
    pub fn out_grad(&self, index: usize) -> Tensor<'a> {
        self.out_grads[index].expect("an integer output has no gradient")
    }

    /// Argument `index`, which the operator must keep.
    pub fn input(&self, index: usize) -> Tensor<'a> {
        self.inputs[index].expect("the operator does not keep this input")
    }

    /// Output `index`, which the operator must keep.
    pub fn output(&self, index: usize) -> Tensor<'a> {
        self.outputs[index].expect("the operator does not keep this output")
    }
}

/// The engine's job for one call.
pub(crate) struct Invocation {
    pub(crate) op: Op,
    pub(crate) inputs: Arrays,
    pub(crate) outputs: Arrays,
    pub(crate) aux: Vec<NDArray>,
    pub(crate) is_train: bool,
    pub(crate) device: Device,
    pub(crate) seed: u64,
    /// Present if the operator's traits ask for them.
    pub(crate) generators: Option<Arc<Generators>>,
    pub(crate) saved: Option<Arc<Saved>>,
    /// Which arguments a gradient is following. Empty if none.
    pub(crate) wanted: Vec<bool>,
    pub(crate) traits: Traits,
}

#[inline]
fn copied(arrays: &[NDArray]) -> Arrays {
    let mut copy = Arrays::new();
    arrays.iter().for_each(|array| copy.push(array.clone()));
    copy
}

type Few<T> = SmallVec<[T; 4]>;

/// What `view` gives for each of `items`. Unlike `collect`, the loop is inlined whole.
#[inline(always)]
pub(super) fn views<'a, A, T>(items: &'a [A], view: impl Fn(&'a A) -> Result<T>) -> Result<Few<T>> {
    let mut views = Few::new();
    for item in items {
        views.push(view(item)?);
    }
    Ok(views)
}

impl Invocation {
    #[inline]
    pub(crate) fn new(
        cx: &Context,
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        device: Device,
    ) -> Invocation {
        let (arguments, aux) = inputs.split_at(op.signature().arguments.len());
        let traits = op.traits();
        Invocation {
            op: op.clone(),
            inputs: copied(arguments),
            outputs: copied(outputs),
            aux: aux.to_vec(),
            is_train: cx.is_train,
            device,
            seed: if traits.random { cx.seeds().next() } else { 0 },
            generators: traits.shares_generators.then(|| cx.seeds().generators()),
            saved: None,
            wanted: Vec::new(),
            traits,
        }
    }

    /// Visits every array of the call with the way that it is used.
    #[inline]
    fn each_array(&self, mut visit: impl FnMut(&NDArray, Access)) {
        self.inputs.iter().for_each(|array| visit(array, Access::Read));
        for array in &self.outputs {
            visit(array, if array.is_whole() { Access::Write } else { Access::Update });
        }
        let writes_states = self.traits.writes_states(self.is_train);
        let on_states = if writes_states { Access::Update } else { Access::Read };
        self.aux.iter().for_each(|array| visit(array, on_states));
    }

    pub(crate) fn push(self: Arc<Self>, cx: &Context) -> Result<()> {
        if self.device != Device::Cpu && !self.traits.runs_on_gpu(self.device) {
            let mut arrays = Arrays::new();
            self.each_array(|array, _| arrays.push(array.clone()));
            return cx.one_step(&arrays, |cx| self.stage(cx));
        }
        let mut claims = Claims::default();
        self.each_array(|array, access| claims.add(array.var(), access));
        if let Some(saved) = &self.saved {
            let is_forward = self.traits.phase != Phase::Backward;
            claims.add(&saved.var, if is_forward { Access::Write } else { Access::Order });
        }
        if let Some(captures) = self.op.captures() {
            captures.order.iter().for_each(|var| claims.add(var, Access::Order));
            captures.reads.iter().for_each(|array| claims.add(array.var(), Access::Read));
            captures.borrows.iter().for_each(|array| claims.add(array.var(), Access::Borrow));
        }
        cx.push(claims, self)
    }

    /// Takes the results' memory, and zeroes it unless the operator overwrites it all.
    fn prepare(&self) -> Result<()> {
        for array in &self.outputs {
            array.buffer().address()?;
        }
        for array in &self.outputs {
            if !self.traits.needs_zeros(array.dtype()) || array.is_sparse() {
                continue;
            }
            // SAFETY: the running task holds the results for writing.
            let result = &mut unsafe { writable(array) }?;
            match array.device() {
                Device::Cpu => fill(result, 0.0)?,
                Device::Gpu(ordinal) => cuda::fill(&Queue::new(ordinal)?, result, 0.0)?,
            }
        }
        Ok(())
    }
}

/// # Safety
/// The caller holds `array` for writing, and makes no other view of its elements meanwhile.
unsafe fn writable(array: &NDArray) -> Result<TensorMut<'_>> {
    // SAFETY: the caller's promise.
    unsafe { Ok(TensorMut::new(array.tensor()?)) }
}

impl Job for Invocation {
    fn name(&self) -> &str {
        self.op.name()
    }

    fn phase(&self) -> Phase {
        self.traits.phase
    }

    fn is_tiny(&self) -> bool {
        let mut elements = 1usize;
        let mut count = |array: &NDArray| elements = elements.saturating_add(array.shape().count());
        if self.traits.hands_on {
            self.outputs.iter().for_each(count);
        } else {
            self.each_array(|array, _| count(array));
        }
        elements <= self.traits.tiny || (self.device != Device::Cpu && self.traits.tiny > 0)
    }

    fn bytes(&self) -> usize {
        let dense = self.outputs.iter().filter(|array| !array.is_sparse());
        dense.map(|array| array.shape().count() * array.dtype().size()).sum()
    }

    fn run(self: Arc<Self>, done: Completion) {
        if done.spoiled().is_some() {
            drop(self);
            return done.skip();
        }
        match self.prepare() {
            Ok(()) => self.op.clone().start(Call { invocation: self, done }),
            Err(error) => done.decline(error),
        }
    }
}

/// A call whose inputs are ready. Its arrays are its own until it is finished, which may be later
/// and on another thread. Dropping it unfinished fails its results.
pub struct Call {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) done: Completion,
}

impl Call {
    /// Runs the operator's `forward` or `backward` on this thread, and finishes with its result.
    pub fn run(self) {
        if let Device::Gpu(ordinal) = self.invocation.device {
            return self.run_on_gpu(ordinal);
        }
        let result = catch_unwind(AssertUnwindSafe(|| self.compute(None)));
        self.finish(result.unwrap_or_else(|panic| Err(Error::from_panic(panic))));
    }

    /// Ends the call. An error fails its results, and whatever depends on them.
    pub fn finish(self, mut result: Result<()>) {
        let Invocation { traits, outputs, .. } = &*self.invocation;
        if traits.resizes && outputs.iter().any(|y| y.resized().is_none()) {
            result = result.and(Err(Error::runtime("it did not set the size of a result")));
        }
        drop(self.invocation);
        self.done.finish(result);
    }

    /// The context for work that this call queues on its own arrays. The call ends only when that
    /// work has. `owner` identifies the operator, whose later calls may use the arrays made there.
    pub(crate) fn context(&mut self, owner: u64, seed: u64) -> Result<Context> {
        let call = &*self.invocation;
        Ok(Context {
            scope: self.done.scope(call, owner)?,
            is_train: call.is_train,
            seeds: Some(Arc::new(Seeds::new(seed))),
            ..Context::default()
        })
    }

    pub(super) fn compute(&self, gpu: Option<&Queue>) -> Result<()> {
        let call = &*self.invocation;
        // SAFETY: the running task holds every array of the call.
        let read = |array| unsafe { NDArray::resized(array).unwrap_or(array).tensor() };
        // SAFETY: it holds these for writing, and `invoke` saw to it that they overlap nothing else,
        // except for an operator that works in place. States that it holds for reading belong to a
        // built-in whose traits promise that it only reads them.
        let write = |array| unsafe { writable(array) };
        let [inputs, aux, outputs]: [&[NDArray]; 3] =
            if call.traits.sparse { [&[]; 3] } else { [&call.inputs, &call.aux, &call.outputs] };
        call.op.forward(&mut Forward {
            inputs: &views(inputs, read)?,
            aux: &mut views(aux, write)?,
            outputs: &mut views(outputs, write)?,
            saved: call.saved.as_deref(),
            is_train: call.is_train,
            device: call.device,
            seed: call.seed,
            gpu,
            call: Some(self),
            weights: call.inputs.get(1),
        })
    }
}
