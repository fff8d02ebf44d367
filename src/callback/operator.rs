//! The operator whose forward and backward are callbacks in Julia.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::Root;
use super::channel::Channel;
use crate::base::{Error, Phase, Result, Spec};
use crate::engine::{Scope, Var};
use crate::ndarray::NDArray;
use crate::operator::{Call, Captures, Gradient, Names, Op, Operator, Signature, Specs, Traits};

pub(crate) enum Message {
    /// Run this call of a [`CallbackOp`].
    Run(Call),
    /// Resume the waiter with this root.
    Wake(Root),
}

pub(crate) static INBOX: LazyLock<Channel<Message>> = LazyLock::new(Channel::new);

/// The variable that keeps the calls of one mutable Julia object in order.
pub(crate) struct CallOrder {
    address: usize,
    pub(crate) var: Var,
}

static CALL_ORDERS: Mutex<BTreeMap<usize, Weak<CallOrder>>> = Mutex::new(BTreeMap::new());

impl CallOrder {
    /// The order of the object at `address`, which stays rooted while any of its calls exists.
    pub(crate) fn of(address: usize) -> Arc<CallOrder> {
        let mut table = CALL_ORDERS.lock();
        table.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let order = Arc::new(CallOrder { address, var: Var::new(&Scope::default(), true) });
            table.insert(address, Arc::downgrade(&order));
            order
        })
    }
}

impl Drop for CallOrder {
    fn drop(&mut self) {
        let mut table = CALL_ORDERS.lock();
        if table.get(&self.address).is_some_and(|order| order.strong_count() == 0) {
            table.remove(&self.address);
        }
    }
}

/// A callback operator, bound to the shapes and types that Julia inferred for it.
pub(crate) struct CallbackOp {
    pub(crate) root: Root,
    pub(crate) name: &'static str,
    /// Identifies the Julia object across its calls.
    pub(crate) owner: u64,
    pub(crate) arguments: usize,
    pub(crate) auxiliary: usize,
    pub(crate) outputs: Specs,
    pub(crate) differentiable: bool,
    pub(crate) has_backward: bool,
    /// Whether Julia may run its callbacks again, to derive the gradients that were not written.
    pub(crate) derives: bool,
    /// Whether its callbacks take arrays, on any device, instead of views of host memory.
    pub(crate) takes_arrays: bool,
    pub(crate) phase: Phase,
    /// Keeps the entry for `captures.order` in the table.
    pub(crate) _order: Option<Arc<CallOrder>>,
    pub(crate) captures: Option<Box<Captures>>,
    /// For an errand that is running already: its seed, and where to leave its call.
    pub(crate) adopts: Option<(u64, Arc<Mutex<Option<Call>>>)>,
}

/// The error for the gradient of an operator that has no fitting `backward`, and no derived one. Julia
/// words it, since only Julia can see which methods were written.
pub(crate) struct NoBackward {
    /// The id of the operator's root, which `op` keeps.
    pub(crate) root: u64,
    op: Op,
}

impl fmt::Display for NoBackward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has no backward", self.op.name())
    }
}

impl fmt::Debug for NoBackward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for NoBackward {}

impl Operator for CallbackOp {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("data", self.arguments))
            .auxiliary(Names::Numbered("state", self.auxiliary))
            .outputs(Names::Numbered("output", self.outputs.len()))
    }

    fn traits(&self) -> Traits {
        Traits {
            differentiable: self.differentiable,
            random: self.adopts.is_none(),
            overwrites: false,
            gpu: self.takes_arrays,
            warns_if_staged: false,
            sparse: true,
            resizes: true,
            tiny: 1 << 16,
            hands_on: true,
            any_order: self.derives,
            phase: self.phase,
            ..Traits::BUILTIN
        }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(self.outputs.clone())
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        if self.has_backward {
            step.queue_backward_for(|index| step.input_spec(index).dtype.is_float())
        } else if self.derives {
            step.queue_backward()
        } else {
            let missing = NoBackward { root: self.root.id(), op: step.record.op.clone() };
            Err(Error::Foreign(Arc::new(missing)))
        }
    }

    fn start(&self, call: Call) {
        if let Some((_, slot)) = &self.adopts {
            *slot.lock() = Some(call);
        } else if let Err(message) = INBOX.post(Message::Run(call)) {
            message.refuse();
        }
    }

    fn captures(&self) -> Option<&Captures> {
        self.captures.as_deref()
    }
}

impl Message {
    /// Answers a message that nobody will read.
    pub(crate) fn refuse(self) {
        if let Message::Run(call) = self {
            call.finish(Err(Error::runtime("Julia is exiting, so the callback was not run")));
        }
    }
}
