//! The records of CSR and row-sparse arrays in MXNet's array list.

use std::io::{self, Write};

use super::record::{CPU, V2, read_dtype, read_shape, write_shape};
use super::source::{Source, Stored};
use crate::base::{DType, Error, Result, Shape, Spec, Storage};
use crate::engine::Scope;
use crate::ndarray::{NDArray, Parts};

/// The shape of the values of an array that stores this many entries.
fn values_shape(storage: Storage, shape: &Shape, stored: usize) -> Shape {
    let entry = if storage == Storage::Csr { &[] } else { &shape[1..] };
    [stored].iter().chain(entry).copied().collect()
}

/// The length that the header of an index array announces.
fn read_index_header(source: &mut Source) -> Result<usize> {
    match (read_dtype(source)?, read_shape(source)?.as_deref()) {
        (Stored::Native(DType::I64), Some(&[len])) => Ok(len),
        _ => Err(Error::argument("a sparse array's indices must be a vector of Int64")),
    }
}

/// Reads what follows the storage kind.
pub(super) fn read(
    source: &mut Source,
    scope: &Scope,
    storage: Storage,
) -> Result<Option<NDArray>> {
    // MXNet writes the values' shape before it waits for them, so only the indices tell their number.
    read_shape(source)?;
    let Some(shape) = read_shape(source)?.filter(|shape| shape.rank() > 0) else { return Ok(None) };
    source.i64("the device")?;
    let element = read_dtype(source)?;
    let offsets = if storage == Storage::Csr { read_index_header(source)? } else { 0 };
    let stored = read_index_header(source)?;
    let values = source.array(scope, element, values_shape(storage, &shape, stored))?;
    let spec = Spec::new(values.dtype(), shape).stored_as(storage);
    // An array that MXNet has never written lacks even its offsets.
    if storage == Storage::Csr && (offsets, stored) == (0, 0) {
        return NDArray::sparse_zeros(scope, spec).map(Some);
    }
    if storage == Storage::Csr && Some(offsets) != spec.shape[0].checked_add(1) {
        return Err(Error::argument(format!("a {spec} array cannot have {offsets} offsets")));
    }
    source.expect((offsets as u64).saturating_add(stored as u64), 8, "the indices")?;
    let mut parts = Parts::zeros(spec, stored)?;
    let (bytes, indices, offsets) = parts.slices_mut();
    // SAFETY: nothing else knows of `values`.
    bytes.copy_from_slice(unsafe { values.tensor() }?.bytes());
    source.fill(bytemuck::cast_slice_mut(offsets))?;
    source.fill(bytemuck::cast_slice_mut(indices))?;
    NDArray::from_parts(scope, parts).map(Some)
}

pub(super) fn write(out: &mut dyn Write, parts: &Parts) -> io::Result<()> {
    let Spec { dtype, shape, storage } = parts.spec();
    let indices = [parts.offsets(), parts.indices()];
    let indices = &indices[usize::from(*storage != Storage::Csr)..];
    out.write_all(bytemuck::cast_slice(&[V2.cast_signed(), *storage as i32]))?;
    write_shape(out, &values_shape(*storage, shape, parts.indices().len()))?;
    write_shape(out, shape)?;
    out.write_all(bytemuck::cast_slice(&[CPU, 0, *dtype as i32]))?;
    for list in indices {
        out.write_all(&(DType::I64 as i32).to_le_bytes())?;
        write_shape(out, &[list.len()])?;
    }
    out.write_all(parts.values())?;
    indices.iter().try_for_each(|list| out.write_all(bytemuck::cast_slice(list)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::ArrayList;
    use crate::operator::Context;

    const VALUES: [f32; 6] = [0.0, 2.0, 0.0, 0.0, 5.0, 6.0];

    fn saved(storage: Storage) -> Vec<u8> {
        let (cx, folder) = (Context::default(), tempfile::tempdir().unwrap());
        let sparse = cx.cast_storage(&cx.array(&VALUES, [3, 2]).unwrap(), storage).unwrap();
        let list = ArrayList::unnamed(vec![sparse]);
        let refusal = list.save(&cx, &folder.path().join("a.safetensors")).unwrap_err();
        assert!(refusal.to_string().contains("safetensors: needs a dense array"), "{refusal}");
        list.save(&cx, &folder.path().join("a.params")).unwrap();
        std::fs::read(folder.path().join("a.params")).unwrap()
    }

    fn load(mut bytes: &[u8]) -> Result<ArrayList> {
        let len = bytes.len() as u64;
        ArrayList::read(&mut bytes, len, &Scope::default())
    }

    #[test]
    fn records_round_trip_whatever_the_values_shape_says() {
        let cx = Context::default();
        for storage in [Storage::Csr, Storage::RowSparse] {
            let mut bytes = saved(storage);
            for first_dimension in [bytes[36], 0] {
                bytes[36] = first_dimension;
                let array = load(&bytes).unwrap().arrays.remove(0);
                assert_eq!(array.storage(), storage);
                let dense = cx.cast_storage(&array, Storage::Dense).unwrap();
                assert_eq!(cx.to_vec::<f32>(&dense).unwrap(), VALUES);
            }
        }
    }

    #[test]
    fn a_damaged_record_is_an_error_or_a_well_formed_array() {
        for bytes in [saved(Storage::Csr), saved(Storage::RowSparse)] {
            for position in 24..bytes.len() {
                assert!(load(&bytes[..position]).is_err());
                for byte in [0, 1, 2, 0x7f, 0xff] {
                    let mut damaged = bytes.clone();
                    damaged[position] = byte;
                    let Ok(list) = load(&damaged) else { continue };
                    let array = &list.arrays[0];
                    if array.is_sparse() && array.shape().count() < 1 << 16 {
                        array.parts().unwrap().expand(&mut vec![0; array.spec().bytes().unwrap()]);
                    }
                }
            }
        }
    }
}
