//! Recurrent layers, unrolled over time.

use super::{Value, map};
use crate::base::Result;
use crate::kernels::expr::Func;

pub(crate) type Activation<'a> = Box<dyn Fn(Value<'a>) -> Result<Value<'a>> + 'a>;

/// What one step computes. The rows of the weights hold the gates in the order that is given here.
#[derive(Clone, Copy)]
pub(crate) enum CellKind<'a> {
    /// One activation.
    Plain,
    /// Update, reset and candidate. The activations are those of the gates and of the candidate.
    Gated {
        /// Whether the reset gate scales the recurrent product, or else the state before it.
        resets_product: bool,
    },
    /// Input, output, forget and candidate. A third activation is that of the cell's output.
    Memory {
        /// What the input, output and forget gates see of the cell.
        peepholes: Option<[Value<'a>; 3]>,
        /// Whether the forget gate is one minus the input gate.
        coupled: bool,
        /// The weights that project the hidden state.
        projection: Option<Value<'a>>,
    },
}

/// One direction of one layer.
pub(crate) struct Recurrence<'a> {
    pub(crate) kind: CellKind<'a>,
    /// None stands for the usual ones: the sigmoid for a gate, and otherwise `tanh`.
    pub(crate) activations: Vec<Activation<'a>>,
    /// For the input and for the state, with a row for each unit of each gate.
    pub(crate) weights: [Value<'a>; 2],
    pub(crate) biases: [Value<'a>; 2],
    pub(crate) backwards: bool,
}

impl<'a> Recurrence<'a> {
    /// Activation `index` of `a + b`.
    fn activate(&self, index: usize, a: Value<'a>, b: Option<Value<'a>>) -> Result<Value<'a>> {
        let is_gate = index == 0 && !matches!(self.kind, CellKind::Plain);
        match (self.activations.get(index), b) {
            (Some(own), _) => own(b.map_or(Ok(a), |b| a.plus(b))?),
            (None, Some(b)) if is_gate => map!(a, b => (a + b).map(Func::Sigmoid)),
            (None, Some(b)) => map!(a, b => (a + b).map(Func::Tanh)),
            (None, None) if is_gate => map!(a => a.map(Func::Sigmoid)),
            (None, None) => map!(a => a.map(Func::Tanh)),
        }
    }

    /// Whether the state's bias cannot be added to the input's, because a gate scales it.
    fn gates_bias(&self) -> bool {
        matches!(self.kind, CellKind::Gated { resets_product: true })
    }

    /// The next hidden state and cell, given the input's share of the gates.
    fn step(&self, x: Value<'a>, [h, c]: [Value<'a>; 2]) -> Result<[Value<'a>; 2]> {
        let recur = |h: Value<'a>| {
            let product = h.product(self.weights[1], [false, true])?;
            if self.gates_bias() { product.plus(self.biases[1]) } else { Ok(product) }
        };
        match self.kind {
            CellKind::Plain => Ok([self.activate(0, x, Some(recur(h)?))?, c]),
            CellKind::Gated { resets_product } => {
                let ([xz, xr, xn], [hz, hr, hn]) = (x.chunks(1)?, recur(h)?.chunks(1)?);
                let (z, r) = (self.activate(0, xz, Some(hz))?, self.activate(0, xr, Some(hr))?);
                let reset = |y: Value<'a>| map!(r, y => r * y);
                let hn =
                    if resets_product { reset(hn)? } else { recur(reset(h)?)?.chunks::<3>(1)?[2] };
                let n = self.activate(1, xn, Some(hn))?;
                Ok([map!(z, n, h => (1.0 - z) * n + z * h)?, c])
            }
            CellKind::Memory { peepholes, coupled, projection } => {
                let gates @ [i, o, f, n] = x.plus(recur(h)?)?.chunks(1)?;
                let [h, c] = if self.activations.is_empty() && peepholes.is_none() && !coupled {
                    let c = map!(f, c, i, n => {
                        f.map(Func::Sigmoid) * c + i.map(Func::Sigmoid) * n.map(Func::Tanh)
                    })?;
                    [map!(o, c => o.map(Func::Sigmoid) * c.map(Func::Tanh))?, c]
                } else {
                    let gate = |index: usize, c: Value<'a>| {
                        let seen = peepholes.map(|all| all[index]).map(|p| map!(p, c => p * c));
                        self.activate(0, gates[index], seen.transpose()?)
                    };
                    let (i, n) = (gate(0, c)?, self.activate(1, n, None)?);
                    let f = if coupled { map!(i => 1.0 - i)? } else { gate(2, c)? };
                    let c = map!(f, c, i, n => f * c + i * n)?;
                    let (o, shown) = (gate(1, c)?, self.activate(2, c, None)?);
                    [map!(o, shown => o * shown)?, c]
                };
                Ok([projection.map_or(Ok(h), |weights| h.product(weights, [false, true]))?, c])
            }
        }
    }

    /// Runs over `x`, whose axes are time, batch and feature, from a hidden state and a cell. Gives
    /// every hidden state, and the last state and cell. Past its length, a sequence gives zeros.
    pub(crate) fn run(
        &self,
        x: Value<'a>,
        mut state: [Value<'a>; 2],
        lengths: Option<Value<'a>>,
    ) -> Result<(Value<'a>, [Value<'a>; 2])> {
        let [own, other] = self.biases;
        let bias = if self.gates_bias() { own } else { own.plus(other)? };
        let inputs = x.product(self.weights[0], [false, true])?.plus(bias)?.unstack(0)?;
        let lengths =
            lengths.map(|lengths| lengths.expect(&x.shape()[1..2])?.trailing(1)).transpose()?;
        let mut outputs = inputs.clone();
        for turn in 0..inputs.len() {
            let step = if self.backwards { inputs.len() - 1 - turn } else { turn };
            let mut next = self.step(inputs[step], state)?;
            outputs[step] = next[0];
            if let Some(lengths) = lengths {
                let (time, y) = (step as f64, next[0]);
                let is_inside = map!(lengths; time => lengths.gt(time))?;
                outputs[step] = map!(is_inside, y => y.only_if(is_inside))?;
                for (next, old) in next.iter_mut().zip(state) {
                    let new = *next;
                    *next = map!(is_inside, new, old => is_inside.select(new, old))?;
                }
            }
            state = next;
        }
        if outputs.is_empty() {
            return Ok((state[0].unsqueeze(0)?.slice(0, 0, 0)?, state));
        }
        Ok((Value::stack(&outputs, 0)?, state))
    }
}
