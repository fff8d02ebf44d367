//! A call of a callback operator, from when Julia takes it until its last view is gone.

use std::any::Any;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{CallbackOp, Root};
use crate::base::{Device, Error, Result, Shape, TensorMut};
use crate::engine::{Engine, Hold, Scope};
use crate::kernels::cpu::copy::fill;
use crate::ndarray::NDArray;
use crate::operator::{Call, Context, Invocation};

/// What a request has until it is finished. The rest stays until Julia collects it, and so is small.
struct Active {
    call: Call,
    words: SmallVec<[u64; 16]>,
    /// In naive mode, the read-only arrays as they were before the callback.
    originals: Vec<(NDArray, Vec<u8>)>,
}

struct Progress {
    active: Option<Box<Active>>,
    /// Made when the callback first uses an array.
    context: Option<Box<Context>>,
    outer: Scope,
}

/// The arguments and results of a backward call; the flags of each adjoint, from the first order up;
/// and of the forward call, which arguments needed a gradient and the numbers of the weights.
pub(crate) type Derivative =
    ((Vec<NDArray>, Vec<NDArray>), Vec<(Vec<bool>, Vec<bool>)>, (Vec<bool>, Vec<usize>));

pub(crate) struct Request {
    progress: Mutex<Progress>,
    /// The memory behind Julia's views. Holding the arrays instead would hold their failure, and
    /// so for ever an exception that refers to one of the views.
    _buffers: SmallVec<[Hold; 2]>,
}

/// The arrays of `call` in the order that Julia expects, with whether each may be written:
/// arguments, states and outputs, and for backward also the output and the input gradients.
#[inline]
fn each_array(call: &Invocation, mut visit: impl FnMut(Option<&NDArray>, bool)) {
    let Some((_, arrays)) = call.as_backward() else {
        call.inputs.iter().for_each(|array| visit(Some(array), false));
        return call.aux.iter().chain(&call.outputs).for_each(|array| visit(Some(array), true));
    };
    arrays.inputs.into_iter().for_each(|array| visit(array, false));
    call.aux.iter().for_each(|array| visit(Some(array), true));
    arrays.outputs.into_iter().chain(arrays.out_grads).for_each(|array| visit(array, false));
    arrays.in_grads.into_iter().for_each(|array| visit(array, true));
}

fn callback_op(call: &Invocation) -> &CallbackOp {
    let op = call.adjoints().last().map_or(&call.op, |adjoint| &adjoint.forward.op);
    (&**op as &dyn Any).downcast_ref().expect("only a callback operator posts calls")
}

/// The address of the first element. A ready call's arrays all have their memory.
fn address(array: &NDArray) -> *mut u8 {
    let start = array.buffer().address().unwrap_or(std::ptr::null_mut());
    start.wrapping_add(array.layout().offset() * array.dtype().size())
}

/// # Safety
/// `array` is a contiguous host array of a running call, which nothing writes meanwhile.
unsafe fn bytes(array: &NDArray) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { array.tensor() }.map_or(&[], |tensor| tensor.bytes())
}

impl Request {
    pub(crate) fn new(call: Call) -> Box<Request> {
        call.done.ticket.start();
        let mut active = Box::new(Active { call, words: SmallVec::new(), originals: Vec::new() });
        let Active { call, words, originals } = &mut *active;
        let (invocation, mut buffers) = (&*call.invocation, SmallVec::new());
        let op = callback_op(invocation);
        let saved = invocation.saved.as_ref().and_then(|saved| saved.get::<Root>());
        let order = invocation.adjoints().count();
        let is_derived = order > usize::from(op.has_backward);
        let head = [
            op.root.id(),
            if is_derived { 2 } else { order as u64 },
            u64::from(invocation.is_train),
            invocation.seed,
            saved.map_or(0, |root| root.id()),
            invocation.device.code() as u64,
        ];
        head.into_iter().for_each(|word| words.push(word));
        (0..op.arguments)
            .for_each(|i| words.push(u64::from(invocation.wanted.get(i) == Some(&true))));
        let guarded =
            invocation.device == Device::Cpu && Engine::global().is_ok_and(Engine::is_naive);
        if !op.takes_arrays && !is_derived {
            each_array(invocation, |array, writable| {
                let Some(array) = array else { return };
                words.push(address(array).expose_provenance() as u64);
                array.declared_shape().iter().rev().for_each(|&n| words.push(n as u64));
                buffers.push(array.hold_memory());
                if guarded && !writable {
                    // SAFETY: the call holds the array for reading.
                    originals.push((array.clone(), unsafe { bytes(array) }.to_vec()));
                }
            });
        }
        let outer = call.done.outer_scope().clone();
        let progress = Mutex::new(Progress { active: Some(active), context: None, outer });
        Box::new(Request { progress, _buffers: buffers })
    }

    /// What Julia needs to start the callback: the operator's root, the kind of call (0 for
    /// forward, 1 for backward and 2 for a derived gradient), the training flag, the seed, the root of what forward saved (or 0), the device, and a flag
    /// for each argument that needs a gradient. Then, if it takes views, the address and the
    /// dimensions (fastest first) of each array that is present.
    pub(crate) fn words(&mut self) -> &[u64] {
        self.progress.get_mut().active.as_ref().map_or(&[], |active| &active.words)
    }

    /// The call's arrays, for an operator that takes them as they are.
    pub(crate) fn arrays(&self) -> Vec<Option<NDArray>> {
        let mut arrays = Vec::new();
        if let Some(active) = &self.progress.lock().active {
            each_array(&active.call.invocation, |array, _| arrays.push(array.cloned()));
        }
        arrays
    }

    /// Sets the size of output `index`, which inference left to the data, and gives its zeros.
    pub(crate) fn resize(&self, index: usize, shape: Shape) -> Result<NDArray> {
        let progress = self.progress.lock();
        let output = progress.active.as_ref().and_then(|a| a.call.invocation.outputs.get(index));
        let ended = || Error::argument("this output's callback has returned");
        let array = output.ok_or_else(ended)?.resize(shape)?.clone();
        if array.device() == Device::Cpu {
            // SAFETY: the call holds the array while the lock is held, and this memory is new.
            fill(&mut unsafe { TensorMut::new(array.tensor()?) }, 0.0)?;
        } else {
            drop(progress);
            self.context()?.fill(&array, 0.0)?;
        }
        Ok(array)
    }

    /// What a derived gradient is to compute.
    pub(crate) fn derivative(&self) -> Option<Derivative> {
        let progress = self.progress.lock();
        let call = &progress.active.as_ref()?.call.invocation;
        let mut adjoints: Vec<_> = call.adjoints().collect();
        adjoints.reverse();
        let first = &adjoints.first()?.forward;
        let arguments = first.wanted.len() - first.weights.len();
        Some((
            (call.inputs.to_vec(), call.outputs.to_vec()),
            adjoints.iter().map(|adjoint| adjoint.flags()).collect(),
            (first.wanted[..arguments].to_vec(), first.weights.clone()),
        ))
    }

    /// The context of the callback's own calls. A task that outlives it gets the one around it.
    pub(crate) fn context(&self) -> Result<Context> {
        let progress = &mut *self.progress.lock();
        match (&progress.context, progress.active.as_deref_mut()) {
            (Some(context), _) => Ok(Context::clone(context)),
            (None, Some(Active { call, .. })) => {
                let op = callback_op(&call.invocation);
                let seed = op.adopts.as_ref().map_or(call.invocation.seed, |(seed, _)| *seed);
                let context = call.context(op.owner, seed)?;
                Ok(Context::clone(progress.context.insert(Box::new(context))))
            }
            (None, None) => Ok(Context { scope: progress.outer.clone(), ..Context::default() }),
        }
    }

    /// Ends the call, unless it has ended. `saved` is kept for its backward calls.
    pub(crate) fn finish(&self, mut result: Result<()>, saved: Option<Root>) {
        let Some(active) = self.progress.lock().active.take() else { return };
        let Active { call, originals, .. } = *active;
        for (array, original) in originals {
            // SAFETY: the call still holds the array, and its callback has returned.
            if unsafe { bytes(&array) } != original {
                // SAFETY: as above. Other readers can only gain from getting the old bytes back.
                unsafe {
                    address(&array).copy_from_nonoverlapping(original.as_ptr(), original.len())
                };
                result = result.and(Err(Error::argument(
                    "the callback wrote to an input through a pointer; inputs are read-only, so \
                     give that routine a copy",
                )));
            }
        }
        if let (Some(slot), Some(saved)) = (&call.invocation.saved, saved) {
            slot.set(saved);
        }
        call.finish(result);
    }
}
