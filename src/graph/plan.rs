//! Plans: everything about a run that its shapes decide, worked out once.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Inference;
use super::program::{Mode, Program, Step, Value};
use crate::base::Result;

/// How many plans a graph keeps. The one unused for longest goes first.
const MOST_PLANS: usize = 16;

pub(super) struct Plan {
    pub(super) mode: Mode,
    pub(super) program: Program,
    /// For each step, the values that no later step reads. Dropping them there lets their memory
    /// return to the pool, still in cache, as soon as that step has run.
    pub(super) releases: Vec<SmallVec<[Value; 2]>>,
    pub(super) is_head: Vec<bool>,
    /// The steps that have a question.
    pub(super) volatile: Vec<usize>,
}

impl Plan {
    pub(super) fn new(inference: &Inference, mode: Mode) -> Result<Plan> {
        let mut program = Program::new(inference.graph().topology()?, inference, mode.host)?;
        // Rewrites of the program belong here, before the lifetimes of its values are fixed.
        super::fuse::fuse_convolutions(&mut program, mode);

        let mut is_head = vec![false; program.specs.len()];
        program.heads.iter().for_each(|&head| is_head[head] = true);
        let mut read_later = is_head.clone();
        let last_uses = |step: &Step| {
            let values = step.inputs.iter().chain(&step.outputs).copied();
            values.filter(|&value| !std::mem::replace(&mut read_later[value], true)).collect()
        };
        let mut releases: Vec<_> = program.steps.iter().rev().map(last_uses).collect();
        releases.reverse();
        let volatile = (0..releases.len()).filter(|&i| program.steps[i].question.is_some());
        Ok(Plan { mode, volatile: volatile.collect(), program, releases, is_head })
    }
}

/// A graph's plans, the most recently used last.
#[derive(Default)]
pub(super) struct Plans(Mutex<Vec<Arc<Plan>>>);

impl Plans {
    pub(super) fn find(&self, fits: impl Fn(&Plan) -> bool) -> Option<Arc<Plan>> {
        let mut plans = self.0.lock();
        let position = plans.iter().rposition(|plan| fits(plan))?;
        plans[position..].rotate_left(1);
        plans.last().cloned()
    }

    /// Adds `plan`, and drops those of earlier epochs.
    pub(super) fn add(&self, plan: Arc<Plan>) {
        let mut plans = self.0.lock();
        let stale = |old: &mut Arc<Plan>| old.mode.host.epoch != plan.mode.host.epoch;
        let mut dropped: Vec<_> = plans.extract_if(.., stale).collect();
        if plans.len() == MOST_PLANS {
            dropped.push(plans.remove(0));
        }
        plans.push(plan);
        // An operator's destructor may be foreign code, which must not run under the lock.
        drop(plans);
    }
}
