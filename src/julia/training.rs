//! Optimisers, and the array work of a `KVStore`.

use std::sync::Arc;

use jlrs::memory::gc::gc_safe;

use super::{Arguments, FromJulia, export};
use crate::base::{DType, Error, Result, Spec};
use crate::builtins::add_into;
use crate::ndarray::NDArray;
use crate::operator::Context;
use crate::training::mpi::{Collective, World};
use crate::training::ties::{Footprint, overlaps};
use crate::training::{Optimiser, Parameter};

/// Reads what `rule` in `julia/training/optimisers.jl` gives.
impl FromJulia for Optimiser {
    fn from_julia(arguments: &mut Arguments) -> Result<Optimiser> {
        arguments.items(|items, _| match String::from_julia(items)?.as_str() {
            "sgd" => {
                let (lr, momentum, weight_decay) = FromJulia::from_julia(items)?;
                Ok(Optimiser::Sgd { lr, momentum, weight_decay })
            }
            "adam" => {
                let (lr, (first, second), eps, weight_decay) = FromJulia::from_julia(items)?;
                Ok(Optimiser::Adam { lr, betas: [first, second], eps, weight_decay })
            }
            name => Err(Error::argument(format!("there is no optimiser named {name}"))),
        })
    }
}

impl FromJulia for Parameter {
    fn from_julia(arguments: &mut Arguments) -> Result<Parameter> {
        let (name, value, grad, state) = FromJulia::from_julia(arguments)?;
        Ok(Parameter { name, value, grad, state })
    }
}

/// Gives `parameter` its first state, or moves a loaded one to its device. Says whether it did.
fn settle_state(cx: &Context, optimiser: Optimiser, parameter: &mut Parameter) -> Result<bool> {
    if parameter.state.is_empty() {
        parameter.state = optimiser.new_state(cx, &parameter.value)?;
        return Ok(!parameter.state.is_empty());
    }
    let mut moved = false;
    for (array, (_, device)) in
        parameter.state.iter_mut().zip(optimiser.state_specs(&parameter.value))
    {
        if array.device() != device {
            (*array, moved) = (cx.copy_to(array, device)?, true);
        }
    }
    Ok(moved)
}

export! {
    fn nativeops_check_optimiser(optimiser: Optimiser) {
        optimiser.check()
    }

    /// Queues a step. Replies with each new state, and the position of its parameter from 1.
    fn nativeops_update(cx, optimiser: Optimiser, parameters: Vec<Parameter>) -> Vec<(usize, Vec<NDArray>)> {
        let (mut parameters, mut states) = (parameters, Vec::new());
        for (parameter, position) in parameters.iter_mut().zip(1..) {
            if settle_state(&cx, optimiser, parameter)? {
                states.push((position, parameter.state.clone()));
            }
        }
        optimiser.queue(&cx, parameters).map(|()| states)
    }

    /// What [`overlaps`] finds, with positions from 1.
    fn nativeops_overlaps(arrays: Vec<NDArray>) -> Vec<(usize, usize, bool)> {
        Ok(overlaps(&arrays).into_iter().map(|(i, j, all)| (i + 1, j + 1, all)).collect())
    }

    fn nativeops_footprint(x: NDArray) -> Arc<Footprint> {
        Ok(Arc::new(Footprint::of(&x)))
    }

    fn nativeops_rearrange(cx, x: NDArray, from: Arc<Footprint>, to: Arc<Footprint>) -> NDArray {
        from.rearrange(&cx, &x, &to)
    }

    /// The sum of `first` and `rest`, with the element type and device of `like`. It may be `first`.
    fn nativeops_total(cx, like: NDArray, first: NDArray, rest: Vec<NDArray>) -> NDArray {
        let is_narrow = like.dtype() == DType::F16 && !rest.is_empty();
        let wide = if is_narrow { DType::F32 } else { like.dtype() };
        let fit = |array: &NDArray| cx.on_device(cx.convert(array, wide)?, like.device());
        let mut total = fit(&first)?;
        if !rest.is_empty() {
            let target = cx.allocate(Spec::new(wide, like.shape().clone()), like.device())?;
            for array in &rest {
                add_into(&cx, &target, &total, &fit(array)?)?;
                total = target.clone();
            }
        }
        cx.convert(&total, like.dtype())
    }

    /// This process's rank, and the number of ranks.
    fn nativeops_mpi_join() -> (usize, usize) {
        // SAFETY: starting MPI has no access to Julia, and waits only for other processes to start.
        unsafe { gc_safe(World::join) }.map(|world| (world.rank, world.size))
    }

    fn nativeops_mpi_share(cx, sum: bool, arrays: Vec<(String, NDArray)>) -> Vec<NDArray> {
        World::join()?.queue(&cx, if sum { Collective::Sum } else { Collective::Broadcast }, &arrays)
    }

    fn nativeops_mpi_leave(cx) -> NDArray {
        World::join()?.leave(&cx)
    }
}
