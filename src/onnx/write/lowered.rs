//! A composite operator as the nodes of the calls that it lowers to.

use std::any::Any;
use std::collections::HashMap;

use super::sizes::varies;
use super::translate::{Array, Translation, lacking};
use crate::base::Result;
use crate::builtins::rearrange::Rearrange;
use crate::graph::Operation;
use crate::lowering::{Call, Lowered};

/// Whether two trials make calls of the same names on the same values.
fn is_alike(a: &Lowered, b: &Lowered) -> bool {
    let same = |(a, b): (&Call, &Call)| {
        a.op.name() == b.op.name() && a.inputs == b.inputs && a.outputs == b.outputs
    };
    a.outputs == b.outputs
        && a.calls.len() == b.calls.len()
        && a.calls.iter().zip(&b.calls).all(same)
}

impl Translation<'_> {
    /// `trials` has what the operator lowers to in each.
    pub(super) fn lowered(
        &self,
        trials: &[&Lowered],
        operation: &Operation,
    ) -> Result<Vec<String>> {
        if !trials.iter().all(|trial| is_alike(trial, trials[0])) {
            return Err(varies());
        }
        let array = |value: usize, name| Array {
            name,
            dtype: trials[0].values[value].spec.dtype,
            shapes: trials.iter().map(|trial| trial.values[value].spec.shape.clone()).collect(),
        };
        let mut names = HashMap::from_iter(self.inputs.iter().map(|x| x.name.clone()).enumerate());
        for (index, call) in trials[0].calls.iter().enumerate() {
            let input = |&value: &usize| Ok(array(value, self.name(trials, &mut names, value)?));
            let inputs = call.inputs.iter().map(input).collect::<Result<_>>()?;
            let step = Translation { inputs, y: array(call.outputs.start, String::new()), ..*self };
            let ops =
                Vec::from_iter(trials.iter().map(|trial| &*trial.calls[index].op as &dyn Any));
            names.extend(call.outputs.clone().zip(step.call(&ops, operation)?));
        }
        trials[0].outputs.iter().map(|&value| self.name(trials, &mut names, value)).collect()
    }

    /// The name of a value. One that has none yet is a constant, which is written now.
    fn name(
        &self,
        trials: &[&Lowered],
        names: &mut HashMap<usize, String>,
        value: usize,
    ) -> Result<String> {
        if let Some(name) = names.get(&value) {
            return Ok(name.clone());
        }
        let constant =
            |trial: usize| trials[trial].values[value].constant.as_ref().ok_or_else(varies);
        self.constant(|trial| constant(trial).map(|constant| (constant.spec(), constant.bytes())))?;
        Ok(names.entry(value).or_insert(self.nodes.constant(constant(0)?.clone())).clone())
    }

    /// `ops` has the call's operator in each trial, since a recipe puts lengths into it.
    fn call(&self, ops: &[&dyn Any], operation: &Operation) -> Result<Vec<String>> {
        if let Some(moves) =
            ops.iter().map(|op| op.downcast_ref()).collect::<Option<Vec<&Rearrange>>>()
        {
            return Ok(vec![self.rearrange_each(&moves)?]);
        } else if let Some(fused) =
            ops.iter().map(|op| op.downcast_ref()).collect::<Option<Vec<_>>>()
        {
            return Ok(vec![self.fused(&fused)?]);
        }
        self.core(ops[0]).unwrap_or_else(|| Err(lacking(operation)))
    }
}
