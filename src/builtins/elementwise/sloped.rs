//! A costly expression that computes its slope along with its value, so that its gradient is one product.
//!
//! The tape then keeps the slope instead of the inputs. A gradient that is itself differentiated needs
//! those, and is computed from them as any other's is.

use super::Formula;
use super::fused::{Compiled, Fused, Partial};
use crate::base::{DType, Device, Result, Spec};
use crate::builtins::sum_to;
use crate::kernels::cpu::elementwise::Plan;
use crate::kernels::expr::Func;
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Gradient, Names, Operator, Signature};
use crate::operator::{Slot, Specs, Traits};

/// The additions for each element that it must save, to repay writing the slope and reading it.
const LEAST_SAVING: usize = 8;

/// Its outputs are the value and the slope.
pub(super) struct Sloped {
    fused: Fused,
    plan: &'static Plan,
}

impl Sloped {
    /// The operator for a call of `fused`, if all the inputs that a gradient follows have one slope.
    pub(super) fn of(cx: &Context, fused: &Fused, inputs: &[NDArray]) -> Option<Sloped> {
        let is_large =
            |x: &NDArray| x.device() == Device::Cpu && x.shape().count() > Traits::BUILTIN.tiny;
        if fused.compiled.plan.cost < LEAST_SAVING || !inputs.iter().any(is_large) {
            return None;
        }
        let followed = Vec::from_iter((0..inputs.len()).filter(|&index| cx.tracks(&inputs[index])));
        let covers = |partial: &&Partial| followed.iter().all(|index| partial.of.contains(index));
        followed.first()?;
        let partial = fused.compiled.partials().ok()?.iter().find(covers)?;
        let plan = partial.with_slope.get_or_init(|| plan(fused.compiled, partial)).as_ref()?;
        Some(Sloped { fused: fused.clone(), plan })
    }
}

fn plan(whole: &Compiled, partial: &Partial) -> Option<Plan> {
    let (dtype, derivative) = (whole.program().dtype(), partial.compiled.program());
    // A step in `Float16` may overflow or vanish for the slope, where it would not for the gradient.
    let has_half = derivative.nodes.iter().any(|node| node.dtype == DType::F16);
    if partial.is_masked || has_half || derivative.dtype() != dtype {
        return None;
    }
    let plan = Plan::of_pair(&whole.program().with_slope(derivative, &partial.reads).ok()?);
    (plan.cost + LEAST_SAVING <= whole.plan.cost + partial.compiled.plan.cost).then_some(plan)
}

impl Operator for Sloped {
    fn name(&self) -> &str {
        self.fused.name()
    }

    fn signature(&self) -> Signature<'_> {
        self.fused.signature().outputs(Names::Fixed(&["output", "slope"]))
    }

    fn traits(&self) -> Traits {
        Traits { strided: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(Specs::from_elem(self.fused.infer(inputs)?.remove(0), 2))
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let [value, slope] = run.outputs else { unreachable!("it has two outputs") };
        self.plan.run_pair(run.inputs, &self.fused.scalars, slope, Some(value))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Output(1)
    }

    fn keeps_if_nested(&self, slot: Slot) -> bool {
        self.fused.keeps(slot, &vec![true; self.signature().arguments.len()])
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        static TIMES: Formula =
            Formula::new("broadcast", |x, _| (x[0] * x[1]).with(Func::Annul, x[1]));
        if step.record.identity.is_some() {
            return self.fused.gradient(step);
        }
        let grad = TIMES.apply(step.cx, &[step.output(1)?.clone(), step.out_grad(0)?], &[])?;
        let sum = |index| sum_to(step.cx, &grad, &step.input_spec(index).shape);
        (0..step.wanted.len())
            .map(|index| step.wants(index).then(|| sum(index)).transpose())
            .collect()
    }
}
