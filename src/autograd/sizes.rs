//! Completing the steps that were recorded before the sizes of their results were known.

use std::collections::HashMap;
use std::sync::Arc;

use super::Pullback;
use crate::base::Result;
use crate::operator::Record;
use crate::operator::tape::{Step, Use};

impl Step {
    fn awaits_sizes(&self) -> bool {
        self.record.as_ref().is_some_and(|record| !record.awaited.is_empty())
    }

    /// The step as it would have been recorded if the sizes had been known.
    fn sized(&self) -> Result<Step> {
        let mut step = self.clone();
        if let Some(Record { awaited, outputs, .. }) = step.record.as_mut().map(Arc::make_mut) {
            for (index, y) in std::mem::take(awaited) {
                let (y, (spec, kept)) = (y.sized()?, &mut outputs[index]);
                if let Some(written) = &mut step.outputs[index] {
                    written.target = Use::new(written.target.value, &y);
                }
                (*spec, *kept) = (y.spec(), kept.is_some().then_some(y));
            }
        }
        Ok(step)
    }
}

impl Pullback {
    /// Those of them that the backward pass will reach, by position. A call that nothing depends on
    /// is not waited for, and its failure stays its own.
    pub(super) fn sized_steps(&self) -> Result<HashMap<usize, Step>> {
        let mut sized = HashMap::new();
        if !self.steps.iter().any(Step::awaits_sizes) {
            return Ok(sized);
        }
        let mut is_reached = vec![false; self.values];
        self.results.iter().flat_map(|(_, at)| at).for_each(|at| is_reached[at.value] = true);
        for (position, step) in self.steps.iter().enumerate().rev() {
            let written = || step.outputs.iter().flatten();
            if !written().any(|written| is_reached[written.target.value]) {
                continue;
            }
            let read = step.inputs.iter().flatten().map(|at| at.value);
            read.chain(written().flat_map(|w| w.previous)).for_each(|v| is_reached[v] = true);
            if step.awaits_sizes() {
                sized.insert(position, step.sized()?);
            }
        }
        Ok(sized)
    }
}
