//! Plans: everything about a run that its shapes decide, worked out once.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Inference;
use super::passes::PASSES;
use super::program::{Mode, Program};
use super::segment::Segment;
use crate::base::Result;

/// How many plans a graph keeps. The one unused for longest goes first.
const MOST_PLANS: usize = 16;

pub(super) struct Plan {
    pub(super) mode: Mode,
    pub(super) program: Program,
    /// The steps that have a question.
    pub(super) volatile: Vec<usize>,
    pub(super) segment: Segment,
    /// The plan of the next segment, for the sizes that the last run found.
    pub(super) next: Mutex<Option<Arc<Plan>>>,
}

impl Plan {
    /// The plan of the segment that begins with the node at `start`.
    pub(super) fn new(inference: &Inference, mode: Mode, start: usize) -> Result<Plan> {
        let topology = inference.graph().topology()?;
        let segment = Segment::new(topology, inference, start);
        let mut program = Program::new(topology, inference, &segment, mode.host)?;
        PASSES.iter().for_each(|pass| pass(&mut program, mode));
        let volatile = (0..program.steps.len()).filter(|&i| program.steps[i].question.is_some());
        Ok(Plan { mode, volatile: volatile.collect(), program, segment, next: Mutex::default() })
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
