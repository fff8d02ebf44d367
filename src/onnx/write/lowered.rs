//! A composite operator as the nodes of the calls that it lowers to.

use std::any::Any;
use std::collections::HashMap;

use super::nodes::int;
use super::sizes::varies;
use super::translate::{Array, Translation, lacking};
use crate::base::{DType, Result, Spec};
use crate::builtins::rearrange::Rearrange;
use crate::graph::Operation;
use crate::lowering::{Call, Composite, Constant, Empty, Lowered};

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
        op: &dyn Any,
        trials: &[&Lowered],
        operation: &Operation,
    ) -> Result<Vec<String>> {
        let is_free = self.inputs.iter().any(|x| x.shapes.iter().any(|shape| shape != x.shape()));
        let Some(composite) = op.downcast_ref::<Composite>().filter(|_| is_free) else {
            return self.calls(trials, operation);
        };
        // Folding would hide how its constants follow from the free lengths.
        let unfolded = |trial: usize| {
            composite
                .unfolded(self.inputs.iter().map(|x| Spec::new(x.dtype, x.shapes[trial].clone())))
        };
        let trials = (0..trials.len()).map(unfolded).collect::<Result<Vec<_>>>()?;
        self.calls(&Vec::from_iter(&trials), operation)
    }

    fn calls(&self, trials: &[&Lowered], operation: &Operation) -> Result<Vec<String>> {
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
        let name = match self
            .constant(|trial| constant(trial).map(|constant| (constant.spec(), constant.bytes())))
        {
            Ok(_) => self.nodes.constant(constant(0)?.clone()),
            Err(_) => {
                self.of_lengths(&(0..trials.len()).map(constant).collect::<Result<Vec<_>>>()?)?
            }
        };
        Ok(names.entry(value).or_insert(name).clone())
    }

    /// Integers that differ between the trials, if they are lengths, or steps of one length up to another.
    fn of_lengths(&self, trials: &[&Constant]) -> Result<String> {
        let (nodes, Spec { dtype, shape, .. }) = (self.nodes, trials[0].spec());
        let lists = Vec::from_iter(trials.iter().map(|constant| constant.ints()));
        let length = |of: &dyn Fn(&[i64]) -> i64| {
            self.length(&lists.iter().map(|list| [of(list) as usize].into()).collect(), 0)
        };
        let scalar = |vector: String| nodes.along("Squeeze", &vector, &[0], 13, &[]);
        let step = |list: &[i64]| list.get(1).copied().unwrap_or(1);
        if dtype != DType::I64 || shape.rank() > 1 {
            Err(varies())
        } else if shape.rank() == 0 {
            length(&|list| list[0]).map(scalar)
        } else if lists.iter().all(|list| (0..).zip(list).all(|(at, &x)| x == at * step(list))) {
            nodes.needs(11, "a range of a free length");
            let [zero, one] = [0.0, 1.0].map(|x| nodes.number(dtype, x));
            let range =
                nodes.op("Range", &[&zero, &scalar(length(&|list| list.len() as i64)?), &one]);
            Ok(nodes.op("Mul", &[&range, &length(&step)?]))
        } else {
            let parts = (0..self.constant(|trial| Ok(lists[trial].len()))?)
                .map(|at| length(&|list| list[at]));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Ok(nodes.emit(
                "Concat",
                &Vec::from_iter(parts.iter().map(String::as_str)),
                &[("axis", int(0))],
            ))
        }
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
        } else if ops.iter().all(|op| op.is::<Empty>()) {
            let shape = self.constant(|trial| Ok(self.y.shapes[trial].clone()))?;
            return Ok(vec![self.nodes.constant(Constant::empty(Spec::new(self.y.dtype, shape))?)]);
        }
        self.core(ops[0]).unwrap_or_else(|| Err(lacking(operation)))
    }
}
