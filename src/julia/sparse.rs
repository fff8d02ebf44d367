//! Moving the entries of sparse arrays to and from Julia, whose indices count from 1.

use std::sync::Arc;

use super::arguments::{Bulk, Taken};
use super::waits::Ticket;
use super::{Arguments, FromJulia, export};
use crate::base::{Device, Error, Result, Spec, Storage};
use crate::ndarray::{NDArray, Parts};
use crate::operator::{To, only};

impl FromJulia for Storage {
    fn from_julia(arguments: &mut Arguments) -> Result<Storage> {
        Storage::from_code(i64::from_julia(arguments)?)
            .ok_or_else(|| Error::argument("expected a kind of storage"))
    }
}

/// Copies `Int64`s, adding `shift` to each.
fn shifted(target: &mut [u8], source: &[u8], shift: i64) {
    for (to, from) in target.as_chunks_mut::<8>().0.iter_mut().zip(source.as_chunks().0) {
        *to = i64::from_ne_bytes(*from).wrapping_add(shift).to_ne_bytes();
    }
}

/// A spec, the number of entries, and the values, indices and offsets.
impl FromJulia for Parts {
    fn from_julia(arguments: &mut Arguments) -> Result<Parts> {
        let (spec, stored, bytes, rows, starts) =
            <(Spec, usize, Bulk, Bulk, Bulk)>::from_julia(arguments)?;
        let mut parts = Parts::zeros(spec, stored)?;
        let (values, indices, offsets) = parts.slices_mut();
        bytes.with(values.len(), |source| values.copy_from_slice(source))?;
        for (target, source) in [(indices, rows), (offsets, starts)] {
            let target = bytemuck::cast_slice_mut(target);
            source.with(target.len(), |source| shifted(target, source, -1))?;
        }
        Ok(parts)
    }
}

fn operand(request: &Taken, index: usize) -> Result<NDArray> {
    let array = request.arrays().into_iter().nth(index).flatten();
    array.ok_or_else(|| Error::runtime("the callback has ended"))
}

export! {
    fn nativeops_sparse_array(cx, parts: Parts) -> NDArray {
        NDArray::from_parts(&cx.scope, parts)
    }

    /// A new host array with the values of `x`.
    fn nativeops_cast_storage(cx, x: NDArray, storage: Storage) -> NDArray {
        let source = cx.on_device(x, Device::Cpu)?;
        cx.invoke(&crate::builtins::cast_storage(storage), &[source], To::New).map(only)
    }

    fn nativeops_assign_sparse(cx, target: NDArray, source: NDArray) {
        cx.invoke(&crate::builtins::cast_storage(target.storage()), &[source], To::These(&[target])).map(drop)
    }

    /// The entries of the array that an awaited ticket from `start_read` holds.
    fn nativeops_read_parts(ticket: Arc<Ticket>) -> Arc<Parts> {
        ticket.array()?.parts()
    }

    /// The entries of one of a callback's arrays.
    fn nativeops_operand_parts(request: Taken, index: usize) -> Arc<Parts> {
        operand(&request, index)?.parts()
    }

    fn nativeops_set_operand_parts(request: Taken, index: usize, parts: Parts) {
        operand(&request, index)?.set_parts(parts)
    }

    /// The lengths of the values, the indices and the offsets.
    fn nativeops_parts_lengths(parts: Arc<Parts>) -> (usize, usize, usize) {
        let values = parts.values().len() / parts.spec().dtype.size();
        Ok((values, parts.indices().len(), parts.offsets().len()))
    }

    fn nativeops_copy_parts(parts: Arc<Parts>, values: Bulk, indices: Bulk, offsets: Bulk) {
        values.with(parts.values().len(), |target| target.copy_from_slice(parts.values()))?;
        for (target, source) in [(indices, parts.indices()), (offsets, parts.offsets())] {
            let source = bytemuck::cast_slice(source);
            target.with(source.len(), |target| shifted(target, source, 1))?;
        }
        Ok(())
    }
}
