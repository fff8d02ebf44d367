//! Recurrent layers.

use crate::base::{Error, Result};
use crate::kernels::expr::Func;
use crate::lowering::{Activation, CellKind, Recurrence, Value, map};
use crate::onnx::call::{Call, exactly};
use crate::onnx::model::Attribute;
use crate::onnx::registry::{Entry, many};

/// A signature with what all three layers have.
macro_rules! recurrent {
    ($own:literal) => {
        concat!(
            "x:3 weight:3 recurrence:3 bias:2? #lengths:1? state:3? ",
            $own,
            " direction=forward/reverse/bidirectional hidden_size:int layout=0 clip:float",
            " activations:texts activation_alpha:floats activation_beta:floats"
        )
    };
}

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 3] = [
    many("RNN", recurrent!(";"), |n| layer(n, &["Tanh"], |_| Ok(CellKind::Plain))).widened(),
    many("GRU", recurrent!("; linear_before_reset=0"), gated).widened(),
    many("LSTM", recurrent!("cell:3? peepholes:2?; input_forget=0"), memory).widened(),
];

fn gated<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    layer(n, &["Sigmoid", "Tanh"], |_| {
        Ok(CellKind::Gated { resets_product: n.flag("linear_before_reset") })
    })
}

fn memory<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    layer(n, &["Sigmoid", "Tanh", "Tanh"], |direction| {
        let peepholes = n.get(7).map(|all| all.at(0, direction)?.chunks(0)).transpose()?;
        Ok(CellKind::Memory { peepholes, coupled: n.flag("input_forget"), projection: None })
    })
}

/// The activations of all directions, unless they are the usual ones. Each takes the next alpha and beta
/// if it has a use for them.
fn activations<'a>(
    n: &Call<'a>,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Activation<'a>>> {
    let names = match n.attribute("activations") {
        Some(Attribute::Texts(names)) => {
            Vec::from_iter(names.iter().map(String::as_str).take(directions * defaults.len()))
        }
        _ if n.maybe_float("clip").is_none() => return Ok(Vec::new()),
        _ => defaults.repeat(directions),
    };
    let [mut alphas, mut betas] =
        ["activation_alpha", "activation_beta"].map(|key| n.floats(key).into_iter().flatten());
    let mut all = Vec::new();
    for (index, name) in
        exactly(directions * defaults.len(), names, "activations")?.into_iter().enumerate()
    {
        type Formula = for<'b> fn(Value<'b>, f64, f64) -> Result<Value<'b>>;
        let (formula, a, b): (Formula, _, _) = match &*name.to_lowercase() {
            "sigmoid" => (|x, _, _| map!(x => x.map(Func::Sigmoid)), None, None),
            "tanh" => (|x, _, _| map!(x => x.map(Func::Tanh)), None, None),
            "relu" => (|x, _, _| x.relu(), None, None),
            "softsign" => (|x, _, _| map!(x => x / (1.0 + x.abs())), None, None),
            "softplus" => (|x, _, _| map!(x => x.map(Func::Softplus)), None, None),
            "leakyrelu" => (|x, a, _| map!(x; a => x.gt(0.0).select(x, a * x)), Some(0.01), None),
            "thresholdedrelu" => (|x, a, _| map!(x; a => x.only_if(x.gt(a))), Some(1.0), None),
            "elu" => (
                |x, a, _| map!(x; a => x.gt(0.0).select(x, a * x.map(Func::Expm1))),
                Some(1.0),
                None,
            ),
            "affine" => (|x, a, b| map!(x; a, b => a * x + b), Some(1.0), Some(0.0)),
            "scaledtanh" => {
                (|x, a, b| map!(x; a, b => a * (b * x).map(Func::Tanh)), Some(1.0), Some(1.0))
            }
            "hardsigmoid" => {
                (|x, a, b| map!(x; a, b => (a * x + b).max(0.0).min(1.0)), Some(0.2), Some(0.5))
            }
            _ => return Err(Error::argument(format!("{name} is no activation"))),
        };
        let (a, b) = (
            a.map_or(0.0, |a| alphas.next().unwrap_or(a)),
            b.map_or(0.0, |b| betas.next().unwrap_or(b)),
        );
        // Only what goes into the gates is clipped, and not the cell.
        let clip = n.maybe_float("clip").filter(|_| index % defaults.len() < 2);
        let clipped =
            move |x: Value<'a>| clip.map_or(Ok(x), |clip| map!(x; clip => x.max(-clip).min(clip)));
        all.push(Box::new(move |x| formula(clipped(x)?, a, b)) as Activation);
    }
    Ok(all)
}

fn layer<'a>(
    n: &Call<'a>,
    defaults: &[&str],
    kind: impl Fn(usize) -> Result<CellKind<'a>>,
) -> Result<Vec<Value<'a>>> {
    // The other layout has the batch first.
    let laid = |x: Value<'a>, axis| if n.flag("layout") { x.move_axis(axis, 0) } else { Ok(x) };
    let (x, [_, rows, hidden]) = (laid(n[0], 1)?, n[2].dims()?);
    let directions = if n.text("direction") == "bidirectional" { 2 } else { 1 };
    let mut activations = activations(n, defaults, directions)?.into_iter();
    let biases = n.or_full(3, &[directions, 2 * rows], 0.0)?.expect(&[directions, 2 * rows])?;
    let dims = [directions, x.shape()[1], hidden];
    let start = |index| {
        n.get(index)
            .map_or_else(|| n.to.full(x.dtype(), &dims, 0.0), |state| laid(state, 1)?.expect(&dims))
    };
    let (state, cell, mut results) = (start(5)?, start(6)?, [const { Vec::new() }; 3]);
    for direction in 0..directions {
        let recurrence = Recurrence {
            kind: kind(direction)?,
            activations: activations.by_ref().take(defaults.len()).collect(),
            weights: [n[1].at(0, direction)?, n[2].at(0, direction)?],
            biases: biases.at(0, direction)?.chunks(0)?,
            backwards: direction == 1 || n.text("direction") == "reverse",
        };
        let (all, [state, cell]) =
            recurrence.run(x, [state.at(0, direction)?, cell.at(0, direction)?], n.get(4))?;
        results.iter_mut().zip([all, state, cell]).for_each(|(list, value)| list.push(value));
    }
    let last = |index: usize| laid(Value::stack(&results[index], 0)?, 1);
    Ok(vec![laid(Value::stack(&results[0], 1)?, 2)?, last(1)?, last(2)?])
}
