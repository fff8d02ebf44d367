//! MXNet's array list: the format of `.params` files and of `mx.nd.save`.
//!
//! A header, then one record for each array, then the names. Every version of the record is read,
//! and version 2 is written, since MXNet 1.9 refuses version 3 by default.

use std::io::{self, Write};
use std::sync::Arc;

use super::record::{CPU, V1, V2, V3, read_dtype, read_shape, write_shape};
use super::source::{Source, check_rank};
use super::{ArrayList, sparse};
use crate::base::{Error, Result, Shape, Storage, Tensor};
use crate::engine::Scope;
use crate::ndarray::{NDArray, Parts};

pub(super) const MAGIC: u64 = 0x112;

const DENSE: i32 = 0;

/// Version 2 has no scalars, so one is written as a vector of length 1 with this device ordinal.
/// MXNet ignores the ordinal of a CPU, and writes no negative one.
const SCALAR_ORDINAL: i32 = -1;

pub(super) const MAX_NAME: usize = 1 << 16;

pub(super) fn read(source: &mut Source, scope: &Scope) -> Result<ArrayList> {
    source.u64("the header")?;
    source.u64("the header")?;
    let count = source.u64("the number of arrays")?;
    let count = source.expect(count, 4, &format!("{count} arrays"))?;
    // A record that holds no array loads as an empty one. It can be four bytes, so all share this.
    let absent = NDArray::from_slice::<f32>(scope, &[], [0].into())?;
    let mut arrays = Vec::new();
    for number in 1..=count {
        let start = source.position();
        let array = read_record(source, scope)
            .map_err(|e| e.at(format_args!("array {number} of {count}, from byte {start}")))?;
        arrays.push(array.unwrap_or_else(|| absent.clone()));
    }
    let start = source.position();
    let names = match source.u64("the number of names")? {
        0 if count > 0 => None,
        names if names == count as u64 => {
            let name = |number| source.text(&format!("name {number}"), MAX_NAME);
            Some((1..=count).map(name).collect::<Result<_>>()?)
        }
        names => {
            return Err(Error::argument(format!(
                "byte {start} announces {names} names for {count} arrays"
            )));
        }
    };
    Ok(ArrayList { arrays, names })
}

fn read_record(source: &mut Source, scope: &Scope) -> Result<Option<NDArray>> {
    let version = source.u32("the version")?;
    if matches!(version, V2 | V3) {
        let code = source.i32("the storage kind")?;
        match Storage::from_code(code.into()) {
            Some(Storage::Dense) => {}
            Some(storage) => return sparse::read(source, scope, storage),
            None => return Err(Error::argument(format!("{code} is no known storage kind"))),
        }
    }
    let shape = match version {
        V1 | V2 | V3 => read_shape(source)?,
        rank => {
            check_rank(rank as usize).map_err(|_| {
                Error::argument(format!("{rank:#x} is no known version of a record"))
            })?;
            let dims = (0..rank).map(|_| source.u32("the shape").map(|n| n as usize));
            Some(dims.collect::<Result<_>>()?)
        }
    };
    let Some(shape) = shape.filter(|shape| version == V3 || shape.rank() > 0) else {
        return Ok(None);
    };
    let device = (source.i32("the device")?, source.i32("the device")?);
    let is_scalar = device == (CPU, SCALAR_ORDINAL) && *shape == [1];
    let stored = read_dtype(source)?;
    source.array(scope, stored, if is_scalar { Shape::default() } else { shape }).map(Some)
}

/// The value of an array that is being saved.
pub(super) enum Value<'a> {
    Dense(Tensor<'a>),
    Sparse(Arc<Parts>),
}

pub(super) fn write(out: &mut dyn Write, arrays: &[Value], names: &[String]) -> io::Result<()> {
    out.write_all(bytemuck::cast_slice(&[MAGIC, 0, arrays.len() as u64]))?;
    for value in arrays {
        let array = match value {
            Value::Dense(array) => array,
            Value::Sparse(parts) => {
                sparse::write(out, parts)?;
                continue;
            }
        };
        let is_scalar = array.shape().rank() == 0;
        let (dims, ordinal) =
            if is_scalar { (&[1][..], SCALAR_ORDINAL) } else { (&array.shape()[..], 0) };
        out.write_all(bytemuck::cast_slice(&[V2.cast_signed(), DENSE]))?;
        write_shape(out, dims)?;
        out.write_all(bytemuck::cast_slice(&[CPU, ordinal, array.dtype() as i32]))?;
        out.write_all(array.bytes())?;
    }
    out.write_all(&(names.len() as u64).to_le_bytes())?;
    names.iter().try_for_each(|name| {
        out.write_all(&(name.len() as u64).to_le_bytes())?;
        out.write_all(name.as_bytes())
    })
}
