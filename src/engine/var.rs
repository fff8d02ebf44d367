//! Variables, and the claims that tasks make on them.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;
use triomphe::UniqueArc;

use super::Scope;
use super::gate::Gate;
use super::guarded::{Guarded, Key};
use super::line::Line;
use crate::base::Failure;
use crate::ndarray::Cargo;

/// Names the step that a push is part of. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StepId(pub(super) u64);

impl StepId {
    /// Whether a variable that this step has reserved is closed to `other`.
    #[inline]
    pub(super) fn excludes(self, other: StepId) -> bool {
        self != StepId::default() && self != other
    }
}

/// Whether the bytes behind a variable may be read.
#[derive(Clone, Default)]
pub(super) struct Health {
    pub(super) failure: Option<Arc<Failure>>,
    /// Whether the last write that started also finished.
    pub(super) whole: bool,
}

#[derive(Default)]
pub(super) struct VarState {
    pub(super) readers: usize,
    /// Whether a task holds it exclusively.
    pub(super) taken: bool,
    /// Claims not yet granted, oldest first: a task, and the index of its claim.
    pub(super) queue: Line,
    pub(super) health: Health,
    pub(super) version: u64,
    /// The place in the top-level program of the last write queued.
    pub(super) stamp: u64,
    /// The step that alone may queue writes for now, if any.
    pub(super) reserved: StepId,
}

impl VarState {
    /// Whether it is good, and has no write queued or running.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        !self.taken && self.queue.is_empty() && self.health.failure.is_none()
    }

    /// Takes the variable if nothing that holds it conflicts.
    #[inline]
    pub(super) fn try_take(&mut self, access: Access) -> bool {
        match access {
            _ if self.taken => return false,
            Access::Read => self.readers += 1,
            _ if self.readers > 0 => return false,
            _ => self.taken = true,
        }
        true
    }
}

struct Inner {
    /// How many `Var`s there are. Together they hold one count of the `Arc`.
    users: AtomicUsize,
    /// It stays closed if a callback made the variable, since only the lock tells who may use that.
    gate: Gate,
    state: Guarded<VarState>,
    maker: Scope,
    cargo: Option<Cargo>,
}

/// Something that tasks take turns on. It may carry an array, so that the two take one allocation.
pub(crate) struct Var(ManuallyDrop<triomphe::Arc<Inner>>);

impl Clone for Var {
    #[inline]
    fn clone(&self) -> Var {
        self.0.users.fetch_add(1, Ordering::Relaxed);
        // SAFETY: only the last user drops the `Arc`.
        unsafe { std::ptr::read(self) }
    }
}

impl Drop for Var {
    #[inline]
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: there is no other user, and a `Hold` never looks at the state.
            unsafe {
                self.0.state.with_alone(|state| state.health.failure = None);
                ManuallyDrop::drop(&mut self.0);
            }
        }
    }
}

/// Keeps a variable's cargo, but not its failure, which may refer to whatever has the hold.
#[derive(Clone)]
pub(crate) struct Hold(triomphe::Arc<Inner>);

impl Hold {
    #[inline]
    pub(crate) fn cargo(&self) -> &Cargo {
        self.0.cargo()
    }
}

impl Inner {
    #[inline]
    fn cargo(&self) -> &Cargo {
        self.cargo.as_ref().expect("the variable carries an array")
    }
}

impl Var {
    /// A variable of `scope`. `written` says that its bytes already hold a value.
    #[inline]
    pub(crate) fn new(scope: &Scope, written: bool) -> Var {
        Var::with_state(scope, Health { failure: None, whole: written }, 0, None)
    }

    /// Like `new`, for an array.
    #[inline(always)]
    pub(crate) fn carrying(scope: &Scope, written: bool, cargo: Cargo) -> Var {
        Var::with_state(scope, Health { failure: None, whole: written }, 0, Some(cargo))
    }

    #[inline(always)]
    pub(super) fn with_state(
        scope: &Scope,
        health: Health,
        version: u64,
        cargo: Option<Cargo>,
    ) -> Var {
        let (gate, maker) = (Gate::new(scope.is_top_level()), scope.clone());
        let state = Guarded::new(VarState { health, version, ..VarState::default() });
        // With the room taken first, the fields are written straight into it.
        let mut room = UniqueArc::new_uninit();
        room.write(Inner { users: AtomicUsize::new(1), gate, state, maker, cargo });
        // SAFETY: it has just been written.
        Var(ManuallyDrop::new(unsafe { UniqueArc::assume_init(room) }.shareable()))
    }

    #[inline]
    pub(crate) fn cargo(&self) -> &Cargo {
        self.0.cargo()
    }

    pub(crate) fn hold(&self) -> Hold {
        Hold(triomphe::Arc::clone(&self.0))
    }

    #[inline]
    pub(super) fn gate(&self) -> &Gate {
        &self.0.gate
    }

    pub(super) fn state<'a>(&'a self, key: &'a mut Key) -> &'a mut VarState {
        self.0.state.get(key)
    }

    pub(super) fn maker(&self) -> &Scope {
        &self.0.maker
    }

    /// Whether a callback of the operator `owner` made it.
    pub(crate) fn was_made_by(&self, owner: u64) -> bool {
        self.maker().ancestors().any(|frame| frame.owner == owner)
    }

    /// A number that no other live variable has.
    pub(crate) fn id(&self) -> usize {
        triomphe::Arc::as_ptr(&self.0) as usize
    }
}

/// How a task uses a variable. All but `Read` are exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Reads it. Its failure spoils the task.
    Read,
    /// Overwrites it whole, which clears an earlier failure.
    Write,
    /// Reads and writes it, or writes a part.
    Update,
    /// Like `Update`, but a task that is skipped leaves it good.
    Amend,
    /// Takes a turn on it. Its failure spoils the task, but the task's never reaches it.
    Order,
    /// Lends it to the task's scope, and leaves it as the work in there does.
    Borrow,
}

impl Access {
    pub(super) fn writes(self) -> bool {
        matches!(self, Access::Write | Access::Update | Access::Amend | Access::Borrow)
    }

    pub(super) fn needs_value(self) -> bool {
        matches!(self, Access::Read | Access::Update | Access::Amend | Access::Order)
    }

    fn merge(self, other: Access) -> Access {
        match (self, other) {
            _ if self == other => self,
            (Access::Read, Access::Borrow) | (Access::Borrow, Access::Read) => Access::Read,
            _ => Access::Update,
        }
    }
}

pub(super) struct Claim {
    /// The variable as the caller named it.
    pub(super) named: Var,
    /// What represents it in the task's scope, if it belongs to another.
    pub(super) stand_in: Option<Var>,
    pub(super) access: Access,
    /// The variable's version once this task was queued.
    pub(super) version: u64,
    /// The variable's failure at the moment of the grant.
    pub(super) failure: Option<Arc<Failure>>,
}

impl Claim {
    pub(super) fn new(named: Var, access: Access) -> Claim {
        Claim { named, stand_in: None, access, version: 0, failure: None }
    }

    /// The variable that the task is queued on.
    pub(super) fn var(&self) -> &Var {
        self.stand_in.as_ref().unwrap_or(&self.named)
    }
}

/// The variables that one task uses. One may be named more than once.
#[derive(Default)]
pub(crate) struct Claims(pub(super) SmallVec<[Claim; 3]>);

impl Claims {
    #[inline]
    pub(crate) fn add(&mut self, var: &Var, access: Access) {
        self.0.push(Claim::new(var.clone(), access));
    }

    /// Leaves one claim for each variable, in the order of first mention.
    #[inline]
    pub(super) fn merge(&mut self) {
        match &self.0[..] {
            [] | [_] => {}
            [a, b] if a.named.id() != b.named.id() => {}
            _ => self.merge_all(),
        }
    }

    fn merge_all(&mut self) {
        let claims = &mut self.0;
        let mut index = (claims.len() > 16).then(std::collections::HashMap::new);
        let mut kept = 0;
        for next in 0..claims.len() {
            let id = claims[next].named.id();
            let first = match &mut index {
                Some(index) => *index.entry(id).or_insert(kept),
                None => (0..kept).find(|&i| claims[i].named.id() == id).unwrap_or(kept),
            };
            if first == kept {
                claims.swap(kept, next);
                kept += 1;
            } else {
                claims[first].access = claims[first].access.merge(claims[next].access);
            }
        }
        claims.truncate(kept);
    }
}
