//! Branches and loops. Only the branch that is taken is lowered, and loops are unrolled.

use crate::base::{DType, Error, Result};
use crate::lowering::{Turn, Value};
use crate::onnx::call::{Call, axes, exactly, length};
use crate::onnx::registry::{Entry, many};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 3] = [
    many("If", "#condition; then_branch:graph! else_branch:graph!", |n| n.run(if n[0].read_int()? != 0 { "then_branch" } else { "else_branch" }, &[])),
    many("Loop", "#most? #condition? state*?; body:graph!", repeat),
    many("Scan", "inputs*?; body:graph! num_scan_inputs:int! directions:ints scan_input_axes:ints scan_input_directions:ints \
        scan_output_axes:ints scan_output_directions:ints", scan),
];

/// Runs the body, whose first `count` outputs are the state.
fn turn<'a>(n: &Call<'a>, inputs: &[Value<'a>], count: usize) -> Result<Turn<'a>> {
    let mut state = n.run("body", inputs)?;
    if state.len() < count {
        return Err(Error::argument("its body has too few outputs"));
    }
    Ok(Turn { yields: state.split_off(count), state })
}

/// What the turns yielded, each kind joined along a new first axis. If there were none, a turn that
/// is never run gives the shapes.
fn collect<'a>(
    yields: &[Vec<Value<'a>>],
    wanted: bool,
    trial: impl Fn() -> Result<Turn<'a>>,
) -> Result<Vec<Value<'a>>> {
    match yields.first() {
        Some(first) => (0..first.len())
            .map(|kind| Value::stack(&Vec::from_iter(yields.iter().map(|turn| turn[kind])), 0))
            .collect(),
        None if wanted => trial()?.yields.iter().map(|y| y.unsqueeze(0)?.slice(0, 0, 0)).collect(),
        None => Ok(Vec::new()),
    }
}

fn repeat<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let most = n.get(0).map_or(Ok(i64::MAX), Value::read_int)?;
    let condition = n.get(1).map_or_else(|| n.to.full(DType::Bool, &[], 1.0), Ok)?;
    let first = [vec![condition], n.rest(2)].concat();
    let step = |number: usize, state: &[Value<'a>]| {
        turn(n, &[&[n.to.table([], |_| number as i64)?], state].concat(), first.len())
    };
    let (last, yields) = n.to.repeat(&first, |number, state| {
        let goes_on = (number as i64) < most && state[0].read_int()? != 0;
        goes_on.then(|| step(number, state)).transpose()
    })?;
    Ok([&last[1..], &collect(&yields, n.node.outputs.len() >= last.len(), || step(0, &first))?]
        .concat())
}

fn scan<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    if n.node.version >= 9 {
        return scan_once(n, &n.rest(0));
    } else if n.get(0).is_some() {
        return Err(Error::argument("sequence_lens is not supported"));
    }
    // Version 8 scans each member of a batch.
    let inputs =
        n.rest(1).into_iter().map(|x| x.unstack(x.axis(0)?)).collect::<Result<Vec<_>>>()?;
    let batch = inputs.iter().map(Vec::len).min().unwrap_or(0);
    let results = (0..batch)
        .map(|at| scan_once(n, &Vec::from_iter(inputs.iter().map(|members| members[at]))));
    collect(&results.collect::<Result<Vec<_>>>()?, true, || Err(Error::shape("its batch is empty")))
}

fn scan_once<'a>(n: &Call<'a>, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
    let count = n.size("num_scan_inputs")?;
    let (first, sequences) = inputs.split_at(length(inputs.len() as i64 - count as i64)?);
    let list = |key, count| exactly(count, n.ints(key).unwrap_or(vec![0; count]), key);
    let directions =
        list(if n.node.version < 9 { "directions" } else { "scan_input_directions" }, count)?;
    let turned = |x: Value<'a>, direction: i64| if direction == 0 { Ok(x) } else { x.reverse(0) };
    let (mut slices, mut blanks) = (Vec::<Vec<Value>>::new(), Vec::new());
    for ((&x, axis), direction) in
        sequences.iter().zip(list("scan_input_axes", count)?).zip(directions)
    {
        let x = turned(x.move_axis(x.axis(axis)?, 0)?, direction)?;
        slices.push(exactly(
            slices.first().map_or(x.shape()[0], Vec::len),
            x.unstack(0)?,
            "a sequence",
        )?);
        blanks.push(n.to.full(x.dtype(), &x.shape()[1..], 0.0)?);
    }
    let (last, yields) = n.to.repeat(first, |number, state| {
        let now: Option<Vec<_>> = slices.iter().map(|all| all.get(number).copied()).collect();
        now.map(|now| turn(n, &[state, &now].concat(), first.len())).transpose()
    })?;
    let joined = collect(&yields, true, || turn(n, &[first, &blanks].concat(), first.len()))?;
    let places = list("scan_output_axes", joined.len())?
        .into_iter()
        .zip(list("scan_output_directions", joined.len())?);
    let place = |(&y, (axis, direction)): (&Value<'a>, _)| {
        turned(y, direction)?.move_axis(0, axes(&[axis], y.rank())?[0])
    };
    last.into_iter().map(Ok).chain(joined.iter().zip(places).map(place)).collect()
}
