//! Making and calling operators.

use std::sync::Arc;

use super::arguments::Interned;
use super::symbols::BySymbol;
use super::{Arguments, FromJulia, Reply, ToJulia, export};
use crate::base::{Phase, Result};
use crate::host::{HostOp, Root, Turns};
use crate::ndarray::NDArray;
use crate::op::{Arrays, Attrs, Holdings, Names, Op};

static NAMES: BySymbol<String> = BySymbol::new();

/// An array in an operator's field. One that was freed matters only if the callback uses it.
struct Held(Option<NDArray>);

impl FromJulia for Held {
    fn from_julia(arguments: &mut Arguments) -> Result<Held> {
        Ok(Held(NDArray::from_julia(arguments).ok()))
    }
}

/// Reads what `describe` in `julia/operators/calls.jl` gives.
impl FromJulia for HostOp {
    fn from_julia(arguments: &mut Arguments) -> Result<HostOp> {
        arguments.items(|parts, _| read_host_op(parts))
    }
}

fn read_host_op(a: &mut Arguments) -> Result<HostOp> {
    let (root, name, owner) = <(Root, Interned, u64)>::from_julia(a)?;
    let name = NAMES.get(name, |name| Ok(name.to_owned()))?;
    let (arguments, auxiliary, outputs) = FromJulia::from_julia(a)?;
    let (differentiable, has_backward, takes_arrays, updates) = <(_, _, _, bool)>::from_julia(a)?;
    let (address, held) = <(Option<usize>, Option<Vec<Held>>)>::from_julia(a)?;
    let turns = address.map(Turns::of);
    let holdings = (turns.is_some() || held.is_some()).then(|| {
        let writable = |array: &NDArray| updates || array.var().was_made_by(owner);
        let (borrows, reads) =
            held.into_iter().flatten().filter_map(|held| held.0).partition(writable);
        Box::new(Holdings { order: turns.as_ref().map(|turns| turns.var.clone()), reads, borrows })
    });
    Ok(HostOp {
        root,
        name,
        owner,
        arguments,
        auxiliary,
        outputs,
        differentiable,
        has_backward,
        takes_arrays,
        phase: if updates { Phase::Update } else { Phase::Forward },
        _turns: turns,
        holdings,
    })
}

/// An operator's only output, or else a list of them.
#[inline]
fn reply(mut outputs: Arrays) -> Reply {
    if outputs.len() == 1 { outputs.pop().to_julia() } else { outputs.to_julia() }
}

export! {
    fn nativeops_operator(name: String, attrs: Attrs) -> Op {
        crate::extension::find_operator(&name, &attrs)
    }

    /// The names of the arguments, the auxiliary states and the outputs.
    fn nativeops_signature(op: Op) -> Vec<Vec<String>> {
        let signature = op.signature();
        let list = |names: Names| names.iter().map(String::from).collect();
        Ok([signature.arguments, signature.auxiliary, signature.outputs].map(list).into())
    }

    fn nativeops_invoke(cx, op: Op, inputs: Arrays) -> Reply {
        match op.positions().filter(|positions| positions.len() == inputs.len()) {
            None => cx.invoke(&op, &inputs).map(reply),
            Some(positions) => {
                cx.invoke(&op, &positions.iter().map(|&i| inputs[i].clone()).collect::<Arrays>()).map(reply)
            }
        }
    }

    /// Whether the callbacks of the operator `owner` made any of the arrays in its fields.
    fn nativeops_holds_own(held: Vec<Held>, owner: u64) -> bool {
        Ok(held.iter().filter_map(|held| held.0.as_ref()).any(|x| x.var().was_made_by(owner)))
    }

    fn nativeops_host_operator(op: HostOp) -> Op {
        Ok(Arc::new(op))
    }

    fn nativeops_invoke_host(cx, op: HostOp, inputs: Arrays) -> Reply {
        cx.invoke_new(op, inputs).map(reply)
    }
}
