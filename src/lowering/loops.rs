//! Loops in recipes. They are unrolled, and a recipe that is run again takes each up where it
//! stopped, so that reading a value at every turn costs no more than the turns do.

use std::collections::{HashMap, HashSet};

use super::{Lowering, Value};
use crate::base::Result;

/// What one turn of a loop gives.
pub(crate) struct Turn<'a> {
    /// The values that the next turn starts from.
    pub(crate) state: Vec<Value<'a>>,
    /// The values that are collected.
    pub(crate) yields: Vec<Value<'a>>,
}

/// The turns that a loop has finished.
struct Progress {
    state: Vec<usize>,
    yields: Vec<Vec<usize>>,
    yielded: HashSet<usize>,
    /// Where the values of the next turn begin.
    reached: usize,
}

#[derive(Default)]
pub(super) struct Loops {
    /// Each loop is known by the position of a value that is made at its start.
    progress: HashMap<usize, Progress>,
    /// The values that no call will read, apart from those that have been made already.
    pub(super) spent: Vec<usize>,
}

impl Lowering {
    /// Calls `turn` with its number and the state, until it gives `None`. The result is the last
    /// state, and what each turn yielded. No other value of a turn may be used after it.
    pub(crate) fn repeat<'a>(
        &'a self,
        state: &[Value<'a>],
        turn: impl Fn(usize, &[Value<'a>]) -> Result<Option<Turn<'a>>>,
    ) -> Result<(Vec<Value<'a>>, Vec<Vec<Value<'a>>>)> {
        let ids = |values: &[Value]| Vec::from_iter(values.iter().map(|value| value.id));
        let values = |ids: &[usize]| Vec::from_iter(ids.iter().map(|&id| Value { to: self, id }));
        let start = self.positions(0)?.id;
        let earlier = self.loops.borrow_mut().progress.remove(&start);
        let (yields, yielded) = (Vec::new(), HashSet::new());
        let mut so_far =
            earlier.unwrap_or(Progress { state: ids(state), yields, yielded, reached: start + 1 });
        let ending = loop {
            self.reached.set(so_far.reached);
            // Making a value counts the turn as a step, even if it does nothing.
            let next =
                self.positions(0).and_then(|_| turn(so_far.yields.len(), &values(&so_far.state)));
            let Ok(Some(Turn { state, yields })) = next else { break next };
            let made = std::mem::replace(&mut so_far.reached, self.reached.get())..so_far.reached;
            let old = std::mem::replace(&mut so_far.state, ids(&state));
            so_far.yielded.extend(ids(&yields));
            so_far.yields.push(ids(&yields));
            let is_spent = |id: &usize| {
                *id > start && !so_far.state.contains(id) && !so_far.yielded.contains(id)
            };
            self.loops.borrow_mut().spent.extend(made.chain(old).filter(is_spent));
        };
        let collected = || so_far.yields.iter().map(|ids| values(ids)).collect();
        let result = ending.map(|_| (values(&so_far.state), collected()));
        self.loops.borrow_mut().progress.insert(start, so_far);
        result
    }
}
