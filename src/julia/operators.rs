//! Making and calling operators.

use std::sync::Arc;

use super::arguments::{AnySize, Interned};
use super::handle::Handle;
use super::symbols::BySymbol;
use super::{Arguments, FromJulia, Reply, ToJulia, export};
use crate::base::{Phase, Result, Spec};
use crate::callback::{CallOrder, CallbackOp, Root, adopt_errand, start_errand};
use crate::graph::Attrs;
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Captures, Names, Op, To};

static NAMES: BySymbol<String> = BySymbol::new();

/// An array in an operator's field. One that was freed matters only if the callback uses it.
struct Held(Option<NDArray>);

impl FromJulia for Held {
    fn from_julia(arguments: &mut Arguments) -> Result<Held> {
        Ok(Held(AnySize::from_julia(arguments).ok().map(|array| array.0)))
    }
}

/// Reads what `describe` in `julia/operators/calls.jl` gives.
impl FromJulia for CallbackOp {
    fn from_julia(arguments: &mut Arguments) -> Result<CallbackOp> {
        arguments.items(|parts, _| read_callback_op(parts))
    }
}

fn read_callback_op(a: &mut Arguments) -> Result<CallbackOp> {
    let (root, name, owner) = <(Root, Interned, u64)>::from_julia(a)?;
    let name = NAMES.get(name, |name| Ok(name.to_owned()))?;
    let (arguments, auxiliary, outputs) = FromJulia::from_julia(a)?;
    let (differentiable, (has_backward, derives), takes_arrays, updates) =
        <(_, (bool, bool), _, bool)>::from_julia(a)?;
    let (address, held) = <(Option<usize>, Option<Vec<Held>>)>::from_julia(a)?;
    let order = address.map(CallOrder::of);
    let captures = (order.is_some() || held.is_some()).then(|| {
        let mut captures = Captures {
            order: order.as_ref().map(|order| order.var.clone()),
            numbers: (derives && !has_backward).then(Vec::new),
            ..Captures::default()
        };
        for (number, Held(array)) in held.into_iter().flatten().enumerate() {
            let Some(array) = array else { continue };
            if updates || array.var().was_made_by(owner) {
                captures.borrows.push(array);
            } else {
                captures.reads.push(array);
                captures.numbers.iter_mut().for_each(|numbers| numbers.push(number));
            }
        }
        Box::new(captures)
    });
    Ok(CallbackOp {
        root,
        name,
        owner,
        arguments,
        auxiliary,
        outputs,
        differentiable,
        has_backward,
        derives,
        takes_arrays,
        phase: if updates { Phase::Update } else { Phase::Forward },
        _order: order,
        captures,
        adopts: None,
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
            None => cx.invoke(&op, &inputs, To::New).map(reply),
            Some(positions) => {
                cx.invoke(&op, &positions.iter().map(|&i| inputs[i].clone()).collect::<Arrays>(), To::New).map(reply)
            }
        }
    }

    /// Whether the callbacks of the operator `owner` made any of the arrays in its fields.
    fn nativeops_holds_own(held: Vec<Held>, owner: u64) -> bool {
        Ok(held.iter().filter_map(|held| held.0.as_ref()).any(|x| x.var().was_made_by(owner)))
    }

    fn nativeops_callback_operator(op: CallbackOp) -> Op {
        Ok(Arc::new(op))
    }

    fn nativeops_start_errand(cx, inputs: Arrays, spec: Spec, memory: usize, bytes: usize) -> Option<NDArray> {
        // SAFETY: Julia passes the address of this many bytes, and keeps them alive during the call.
        let memory = unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(memory), bytes) };
        start_errand(&cx, &inputs, spec, memory)
    }

    fn nativeops_adopt_errand(op: CallbackOp, result: NDArray, is_train: bool, seed: u64) -> Reply {
        Ok(Reply::Handle(Handle::of_request(adopt_errand(op, result, is_train, seed)?)))
    }

    fn nativeops_invoke_callback(cx, op: CallbackOp, inputs: Arrays) -> Reply {
        cx.invoke(op, &inputs, To::New).map(reply)
    }
}
