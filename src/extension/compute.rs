//! Running one forward or backward call in a library.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::abi::Token;
use super::catalog::Definition;
use super::frame::Twisters;
use super::marshal::{Pairs, Table, fresh_version, stable_version};
use super::resources::{Resources, cpu_workspace, gpu_workspace, sparse_output};
use super::state::State;
use crate::base::{Error, Result};
use crate::kernels::cuda::{Queue, philox_states};
use crate::ndarray::NDArray;
use crate::operator::{Call, Generators};
use crate::storage::Buffer;

/// After a call this short, the operator's small calls run on the thread that readies them.
const QUICK: Duration = Duration::from_micros(50);

/// How many generators a library may use on a GPU.
const GPU_GENERATORS: u16 = 32768;

/// The generators that libraries draw from.
struct States {
    cpu: Twisters,
    gpus: HashMap<u16, Buffer>,
}

impl States {
    fn on(&mut self, gpu: &Queue, seed: u64) -> Result<*mut u8> {
        let ordinal = gpu.stream.gpu().ordinal;
        let seed = seed.wrapping_mul(127).wrapping_add(ordinal.into());
        match self.gpus.entry(ordinal) {
            Entry::Occupied(states) => states.get().address(),
            Entry::Vacant(slot) => slot.insert(philox_states(gpu, seed, GPU_GENERATORS)?).address(),
        }
    }
}

/// A call, and where it enqueues kernels if it is on a GPU.
pub(super) type Running<'a> = (&'a Call, Option<&'a Queue>);

/// The code that a call runs.
#[derive(Clone, Copy)]
pub(super) enum Kernel<'a> {
    Stateless(Token, &'a Pairs),
    Stateful(&'a State),
}

/// Runs `kernel` on arrays in the library's order, all of which `call` holds or has made.
pub(super) fn compute(
    definition: &Definition,
    kernel: Kernel,
    (call, gpu): Running,
    inputs: &[&NDArray],
    outputs: &[&NDArray],
) -> Result<()> {
    let (image, invocation) = (definition.image, &*call.invocation);
    let (mut ins, mut outs) = (Table::default(), Table::default());
    for array in inputs {
        let is_mutable = invocation.aux.iter().any(|state| state.shares_storage(array));
        let writes = call.done.version(array.var()).filter(|_| !is_mutable);
        ins.push(array, writes.map_or_else(fresh_version, |n| stable_version(array, n)), true)?;
    }
    outputs.iter().try_for_each(|array| outs.push(array, fresh_version(), false))?;

    let Generators { seed, states } = invocation.generators.as_deref().expect("its traits ask");
    let mut states = states.lock();
    let states = match &mut *states {
        Some(states) => states,
        empty => {
            empty.insert(Box::new(States { cpu: Twisters::new(*seed)?, gpus: HashMap::new() }))
        }
    };
    let states: &mut States = states.downcast_mut().expect("only libraries share generators");
    let twisters = states.cpu.as_ptr();
    let mut resources = Resources::new(invocation.device, outputs);
    let host = (&raw mut resources).cast();
    let (stream, gpu_generators) = match gpu {
        Some(gpu) => (gpu.stream.raw().cast(), states.on(gpu, *seed)?.cast()),
        None => (null_mut(), null_mut()),
    };

    macro_rules! enter {
        ($entry:expr, $($head:expr),*) => {
            $entry(
                $($head,)*
                ins.shapes.as_ptr(), ins.ranks.as_ptr(), ins.data.as_ptr(), ins.types.as_ptr(),
                ins.versions.as_ptr(), ins.devices.as_ptr(), ins.ordinals.as_ptr(), ins.len(),
                outs.shapes.as_ptr(), outs.ranks.as_ptr(), outs.data.as_ptr(), outs.types.as_ptr(),
                outs.versions.as_ptr(), outs.devices.as_ptr(), outs.ordinals.as_ptr(), outs.len(),
                cpu_workspace, host, gpu_workspace, host, stream, sparse_output, host,
                ins.storage.as_ptr(), outs.storage.as_ptr(),
                ins.indices.as_ptr(), outs.indices.as_ptr(),
                ins.offsets.as_ptr(), outs.offsets.as_ptr(),
                ins.index_counts.as_ptr(), outs.index_counts.as_ptr(),
                ins.offset_counts.as_ptr(), outs.offset_counts.as_ptr(),
                twisters, gpu_generators,
            )
        };
    }
    let is_forward = invocation.as_backward().is_none();
    let started = Instant::now();
    // SAFETY: the tokens are this library's. The call holds every array, its outputs and mutable
    // inputs for writing, and the tables, generators and resources outlast it.
    let result = image.call(&mut || unsafe {
        match kernel {
            Kernel::Stateless(function, attrs) => {
                let (keys, values, count) = attrs.raw();
                enter!((image.entry.compute), function, keys, values, count)
            }
            Kernel::Stateful(state) => {
                enter!((image.entry.compute_with_state), c_int::from(is_forward), state.token)
            }
        }
    });
    definition.is_quick.store(started.elapsed() < QUICK, Ordering::Relaxed);
    resources.finish(result.map_err(|fault| Error::runtime(format!("the operator {fault}"))))
}
