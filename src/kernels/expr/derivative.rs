//! Reverse-mode differentiation of a program into programs.
//!
//! What was not selected has no say, even if its slope is infinite or NaN. Inside a program the
//! selections are known. Of those made after it, all that it sees is a gradient of exactly zero.

use super::{Builder, Expr, Func, Kind, Program};
use crate::base::Result;

/// The gradient of one or more of a program's inputs, before it is summed over the dimensions along
/// which they were broadcast.
pub(crate) struct Derivative {
    /// The inputs whose gradient this is.
    pub(crate) of: Vec<usize>,
    /// What each of `program`'s inputs is, as an index into the original program's inputs followed by
    /// its result and the gradient of that.
    pub(crate) reads: Vec<usize>,
    /// It takes the original program's scalars, recomputes what it needs, and never fails.
    pub(crate) program: Program,
    /// Whether some elements may have no say, so that it is no multiple of the result's gradient.
    pub(crate) is_masked: bool,
}

/// The gradient of one node.
#[derive(Clone, Copy)]
struct Flow<'a> {
    value: Expr<'a>,
    /// Where the node was selected, if not everywhere. Elsewhere `value` means nothing.
    live: Option<Expr<'a>>,
    /// Whether `value` has a factor besides the result's gradient.
    is_scaled: bool,
}

impl<'a> Flow<'a> {
    /// The flow into an argument, whose gradient is `partial`.
    fn through(self, partial: Expr<'a>, scales: bool) -> Self {
        let (value, live) = match (partial.as_masked(), self.live) {
            (Some((value, selected)), Some(live)) => (value, Some(live & selected)),
            (Some((value, selected)), None) => (value, Some(selected)),
            (None, live) => (partial, live),
        };
        Flow { value, live, is_scaled: self.is_scaled || scales }
    }

    fn masked(self) -> Expr<'a> {
        self.live.map_or(self.value, |live| self.value.only_if(live))
    }

    fn plus(self, other: Self) -> Self {
        Flow {
            value: self.masked() + other.masked(),
            live: self.live.zip(other.live).map(|(a, b)| a | b),
            is_scaled: self.is_scaled || other.is_scaled,
        }
    }
}

impl Program {
    /// The gradients of the inputs, apart from those that are zero everywhere.
    pub(crate) fn derivatives(&self) -> Result<Vec<Derivative>> {
        let builder = Builder::default();
        let inputs: Vec<Expr> = self.inputs.iter().map(|&dtype| builder.input(dtype)).collect();
        let (y, dy) = (builder.input(self.dtype()), builder.input(self.dtype()));
        let (mut values, mut args): (Vec<Expr>, Vec<Vec<Expr>>) = (Vec::new(), Vec::new());
        for node in &self.nodes {
            let own: Vec<Expr> = node.args.iter().map(|&arg| values[arg]).collect();
            values.push(match node.kind {
                Kind::Guard(_) => own[0],
                kind => builder.node(node.dtype, kind, &own),
            });
            args.push(own);
        }
        let last = self.nodes.len() - 1;
        let mut grads: Vec<Option<Flow>> = vec![None; self.nodes.len()];
        (values[last], grads[last]) = (y, Some(Flow { value: dy, live: None, is_scaled: false }));

        let mut input_grads: Vec<Option<(Expr, bool)>> = vec![None; inputs.len()];
        for (position, node) in self.nodes.iter().enumerate().rev() {
            let Some(grad) = grads[position].filter(|_| node.dtype.is_float()) else { continue };
            let (partials, scales) = match node.kind {
                Kind::Input(index) => {
                    let value = grad.masked();
                    let annulled = || value.with(Func::Annul, dy).cast(node.dtype);
                    let value = if grad.is_scaled { annulled() } else { value };
                    input_grads[index] = Some((value, grad.live.is_some()));
                    continue;
                }
                Kind::Scalar(_) | Kind::Const(_) => continue,
                Kind::Cast | Kind::Guard(_) => (vec![grad.value], false),
                Kind::Apply(func) => {
                    use Func::{Add, Annul, Max, Min, Neg, Relu, Select, Sub};
                    let scales =
                        !matches!(func, Add | Sub | Neg | Min | Max | Relu | Select | Annul);
                    (func.partials(&args[position], values[position], grad.value), scales)
                }
            };
            for (&arg, partial) in node.args.iter().zip(partials) {
                if self.nodes[arg].dtype.is_float() {
                    let mut flow = grad.through(partial, scales);
                    flow.value = flow.value.cast(self.nodes[arg].dtype);
                    grads[arg] = Some(grads[arg].map_or(flow, |sum| sum.plus(flow)));
                }
            }
        }

        let mut distinct: Vec<(usize, Derivative)> = Vec::new();
        for (index, grad) in input_grads.into_iter().enumerate() {
            let Some((grad, is_masked)) = grad else { continue };
            match distinct.iter_mut().find(|(position, _)| *position == grad.position) {
                Some((_, shared)) => shared.of.push(index),
                None => {
                    let mut program = builder.finish(grad)?;
                    let reads = program.drop_unused_inputs();
                    distinct.push((
                        grad.position,
                        Derivative { of: vec![index], reads, program, is_masked },
                    ));
                }
            }
        }
        Ok(distinct.into_iter().map(|(_, derivative)| derivative).collect())
    }

    /// A program whose last node pairs this one's result with its *slope*: what `derivative`, which reads
    /// `reads`, gives for a gradient of one. The two share what they both compute.
    pub(crate) fn with_slope(&self, derivative: &Program, reads: &[usize]) -> Result<Program> {
        let builder = Builder::default();
        let mut known: Vec<Expr> = self.inputs.iter().map(|&dtype| builder.input(dtype)).collect();
        let one = builder.node(self.dtype(), Kind::Const(1f64.to_bits()), &[]);
        let y = builder.with_every_guard(self.replay(&builder, &known, None));
        known.extend([self.replay(&builder, &known, None), one]);
        let inputs = Vec::from_iter(reads.iter().map(|&index| known[index]));
        let slope = derivative.replay(&builder, &inputs, Some(one));
        builder.finish(builder.node(self.dtype(), Kind::Apply(Func::Add), &[y, slope]))
    }

    /// The result for `inputs`, which depends on no guard. Products with `one` are left out.
    fn replay<'a>(&self, to: &'a Builder, inputs: &[Expr<'a>], one: Option<Expr>) -> Expr<'a> {
        let mut values: Vec<Expr> = Vec::new();
        for node in &self.nodes {
            let args = Vec::from_iter(node.args.iter().map(|&arg| values[arg]));
            let is_one = |index: usize| one.is_some_and(|one| one.position == args[index].position);
            values.push(match node.kind {
                Kind::Input(index) => inputs[index],
                Kind::Apply(Func::Mul | Func::Annul) if is_one(1) => args[0],
                Kind::Apply(Func::Mul) if is_one(0) => args[1],
                Kind::Guard(_) => {
                    to.node(node.dtype, node.kind, &args);
                    args[0]
                }
                kind => to.node(node.dtype, kind, &args),
            });
        }
        values[values.len() - 1]
    }

    /// Renumbers the inputs that are used, and returns their former indices.
    fn drop_unused_inputs(&mut self) -> Vec<usize> {
        let mut used = Vec::new();
        for node in &mut self.nodes {
            if let Kind::Input(index) = &mut node.kind {
                used.push(std::mem::replace(index, used.len()));
            }
        }
        self.inputs = used.iter().map(|&index| self.inputs[index]).collect();
        used
    }
}
