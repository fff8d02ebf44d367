//! Recurrent layers, unrolled over time.

use super::{Value, map};
use crate::base::Result;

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
    /// Input, output, forget and candidate. A third activation is that of the cell's output, and
    /// a fourth, if there is one, projects the hidden state.
    Memory {
        /// What the input, output and forget gates see of the cell.
        peepholes: Option<[Value<'a>; 3]>,
        /// Whether the forget gate is one minus the input gate.
        coupled: bool,
    },
}

/// One direction of one layer.
pub(crate) struct Recurrence<'a> {
    pub(crate) kind: CellKind<'a>,
    pub(crate) activations: Vec<Activation<'a>>,
    /// For the input and for the state, with a row for each unit of each gate.
    pub(crate) weights: [Value<'a>; 2],
    pub(crate) biases: [Value<'a>; 2],
    pub(crate) backwards: bool,
}

impl<'a> Recurrence<'a> {
    /// The next hidden state and cell, given the input's share of the gates.
    fn step(&self, x: Value<'a>, [h, c]: [Value<'a>; 2]) -> Result<[Value<'a>; 2]> {
        let (weight, bias, activate) = (self.weights[1], self.biases[1], &self.activations);
        let recur = |h: Value<'a>| h.product(weight, [false, true])?.plus(bias);
        match self.kind {
            CellKind::Plain => Ok([activate[0](x.plus(recur(h)?)?)?, c]),
            CellKind::Gated { resets_product } => {
                let ([xz, xr, xn], [hz, hr, hn]) = (x.chunks(1)?, recur(h)?.chunks(1)?);
                let (z, r) = (activate[0](xz.plus(hz)?)?, activate[0](xr.plus(hr)?)?);
                let reset = |y: Value<'a>| map!(r, y => r * y);
                let hn =
                    if resets_product { reset(hn)? } else { recur(reset(h)?)?.chunks::<3>(1)?[2] };
                let n = activate[1](xn.plus(hn)?)?;
                Ok([map!(z, n, h => (1.0 - z) * n + z * h)?, c])
            }
            CellKind::Memory { peepholes, coupled } => {
                let gates: [Value; 4] = x.plus(recur(h)?)?.chunks(1)?;
                let gate = |index: usize, c: Value<'a>| {
                    let (x, peephole) = (gates[index], peepholes.map(|all| all[index]));
                    activate[0](peephole.map_or(Ok(x), |p| map!(x, p, c => x + p * c))?)
                };
                let (i, n) = (gate(0, c)?, activate[1](gates[3])?);
                let f = if coupled { map!(i => 1.0 - i)? } else { gate(2, c)? };
                let c = map!(f, c, i, n => f * c + i * n)?;
                let (o, shown) = (gate(1, c)?, activate[2](c)?);
                let h = map!(o, shown => o * shown)?;
                Ok([activate.get(3).map_or(Ok(h), |project| project(h))?, c])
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
        let inputs = x.product(self.weights[0], [false, true])?.plus(self.biases[0])?.unstack(0)?;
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
