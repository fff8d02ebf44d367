//! `RNN`: a stack of recurrent layers whose weights are all in one vector.

use crate::base::{DType, Error, Result, Spec};
use crate::builtins::layers::dropout::Dropout;
use crate::builtins::layers::window::LIMIT;
use crate::lowering::{Activation, CellKind, Recurrence, Value};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{MOST_PARTS, data, expect_shape, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Op, expect};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[Entry { names: &["RNN"], build: rnn, samples: &[
    Sample::new("mode=lstm; state_size=1; num_layers=1; state_outputs=True", &[&[2, 1, 1], &[16], &[1, 1, 1], &[1, 1, 1]]),
    Sample::new("mode=gru; state_size=1; num_layers=1", &[&[2, 1, 1], &[12], &[1, 1, 1]]),
    Sample::new("mode=rnn_tanh; state_size=1; num_layers=1; bidirectional=True", &[&[2, 1, 1], &[8], &[2, 1, 1]]),
] }];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Relu,
    Tanh,
    Gru,
    Lstm,
}

impl Mode {
    /// Where MXNet has each of the gates that `CellKind` lists.
    fn gates(self) -> &'static [usize] {
        match self {
            Mode::Relu | Mode::Tanh => &[0],
            Mode::Gru => &[1, 0, 2],
            Mode::Lstm => &[0, 3, 1, 2],
        }
    }

    fn cell(self, projection: Option<Value>) -> (CellKind, Vec<Activation>) {
        match self {
            Mode::Relu => (CellKind::Plain, vec![Box::new(Value::relu)]),
            Mode::Tanh => (CellKind::Plain, Vec::new()),
            Mode::Gru => (CellKind::Gated { resets_product: true }, Vec::new()),
            Mode::Lstm => {
                (CellKind::Memory { peepholes: None, coupled: false, projection }, Vec::new())
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub(crate) mode: Mode,
    pub(crate) units: usize,
    layers: usize,
    pub(crate) directions: usize,
    pub(crate) projection: Option<usize>,
    dropout: f64,
    has_lengths: bool,
}

fn rnn(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let stack = Stack::read(attrs)?;
    let has_cell = stack.mode == Mode::Lstm;
    let count = if attrs.or("state_outputs", false)? { 2 + usize::from(has_cell) } else { 1 };
    outline(name, &["data", "parameters", "state"])
        .optional("state_cell", has_cell)
        .optional("sequence_length", stack.has_lengths)
        .outputs(&["output", "state_output", "statecell_output"][..count])
        .completing(move |inputs| stack.complete(inputs))
        .many(move |_, inputs| stack.run(inputs))
}

impl Stack {
    pub(crate) fn read(attrs: &AttrReader) -> Result<Stack> {
        attrs.ignore(&["lstm_state_clip_nan"]);
        for key in ["lstm_state_clip_min", "lstm_state_clip_max"] {
            attrs.choice(key, Some(()), &[("None", ())])?;
        }
        let modes = [
            ("rnn_relu", Mode::Relu),
            ("rnn_tanh", Mode::Tanh),
            ("gru", Mode::Gru),
            ("lstm", Mode::Lstm),
        ];
        let stack = Stack {
            mode: attrs.choice("mode", None, &modes)?,
            units: attrs.required("state_size")?,
            layers: attrs.required("num_layers")?,
            directions: 1 + usize::from(attrs.or("bidirectional", false)?),
            projection: attrs.or("projection_size", None)?,
            dropout: attrs.or("p", 0.0)?,
            has_lengths: attrs.or("use_sequence_length", false)?,
        };
        Err(Error::argument(
            if ![stack.units, stack.shown()].iter().all(|size| (1..=LIMIT).contains(size)) {
                format!("state_size and projection_size must lie between 1 and {LIMIT}")
            } else if !(1..=MOST_PARTS).contains(&stack.layers) {
                format!("num_layers must lie between 1 and {MOST_PARTS}")
            } else if !(0.0..=1.0).contains(&stack.dropout) {
                format!("p is {}, but must lie between 0 and 1", stack.dropout)
            } else if stack.projection.is_some() && stack.mode != Mode::Lstm {
                "only an LSTM takes a projection_size".to_owned()
            } else {
                return Ok(stack);
            },
        ))
    }

    /// One for each unit of each gate.
    pub(crate) fn rows(self) -> usize {
        self.mode.gates().len() * self.units
    }

    /// Where MXNet has a row of the weights that `CellKind` takes.
    pub(crate) fn source(self, row: usize) -> usize {
        self.mode.gates()[row / self.units] * self.units + row % self.units
    }

    /// The length of a hidden state.
    fn shown(self) -> usize {
        self.projection.unwrap_or(self.units)
    }

    /// The rows and columns of each piece of the parameters: first the matrices of every layer and
    /// direction, and then their pairs of biases.
    pub(crate) fn pieces(self, features: usize) -> impl Iterator<Item = [usize; 2]> {
        let (rows, count) = (self.rows(), self.layers * self.directions);
        let matrices = (0..count).flat_map(move |at| {
            let inputs =
                if at < self.directions { features } else { self.directions * self.shown() };
            [[rows, inputs], [rows, self.shown()]]
                .into_iter()
                .chain(self.projection.map(|size| [size, self.units]))
        });
        matrices.chain(std::iter::repeat_n([rows, 1], 2 * count))
    }

    fn complete(self, inputs: &mut [Option<Spec>]) -> Result<()> {
        let (dtype, [_, batch, features]) = data(inputs)?;
        let total =
            self.pieces(features).map(|[a, b]| a.saturating_mul(b)).fold(0, usize::saturating_add);
        let state = |size| Spec::new(dtype, [self.layers * self.directions, batch, size]);
        expect(&mut inputs[1], "parameters", Spec::new(dtype, [total]))?;
        expect(&mut inputs[2], "state", state(self.shown()))?;
        if self.mode == Mode::Lstm {
            expect(&mut inputs[3], "state_cell", state(self.units))?;
        }
        let lengths = inputs.last_mut().filter(|_| self.has_lengths);
        lengths.map_or(Ok(()), |lengths| expect_shape(lengths, "sequence_length", [batch]))
    }

    fn run<'a>(self, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let (mut x, to, mut start, mut pieces) = (inputs[0].widen()?, inputs[0].to, 0, Vec::new());
        for [rows, columns] in self.pieces(x.shape()[2]) {
            pieces.push(
                inputs[1].slice(0, start, rows * columns)?.widen()?.reshape(&[rows, columns])?,
            );
            start += rows * columns;
        }
        let count = self.layers * self.directions;
        let (matrices, biases) = pieces.split_at(pieces.len() - 2 * count);
        let order = to.table([self.rows()], |row| self.source(row) as i64)?;
        let ordered = |piece: Value<'a>| piece.take(0, order);
        let starts =
            [inputs[2].widen()?, inputs[2 + usize::from(self.mode == Mode::Lstm)].widen()?];
        let lengths =
            self.has_lengths.then(|| inputs[inputs.len() - 1].cast(DType::I64)).transpose()?;
        let (mut outputs, mut states, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (own, biases)) in
            matrices.chunks(matrices.len() / count).zip(biases.chunks(2)).enumerate()
        {
            let (kind, activations) = self.mode.cell(own.get(2).copied());
            let recurrence = Recurrence {
                kind,
                activations,
                weights: [ordered(own[0])?, ordered(own[1])?],
                biases: [ordered(biases[0])?.flatten()?, ordered(biases[1])?.flatten()?],
                backwards: at % self.directions == 1,
            };
            let (all, [state, cell]) =
                recurrence.run(x, [starts[0].at(0, at)?, starts[1].at(0, at)?], lengths)?;
            outputs.push(all);
            states.push(state);
            cells.push(cell);
            if outputs.len() == self.directions {
                x = Value::concat(&std::mem::take(&mut outputs), 2)?;
                if self.dropout > 0.0 && at + 1 < count {
                    x = to.call(
                        Dropout {
                            name: "Dropout",
                            p: self.dropout,
                            always: false,
                            axes: Vec::new(),
                        },
                        &[x],
                    )?;
                }
            }
        }
        let results = [x, Value::stack(&states, 0)?, Value::stack(&cells, 0)?];
        results.iter().map(|y| y.cast(inputs[0].dtype())).collect()
    }
}
