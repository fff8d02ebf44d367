//! The fields that the dense and the sparse records of MXNet's array list share.

use std::io::{self, Write};

use super::source::{Source, Stored, check_rank};
use crate::base::{DType, Error, Result, Shape};

/// What a record starts with. Any other number is the rank in a record from before version 1.
pub(super) const V1: u32 = 0xF993_FAC8;
pub(super) const V2: u32 = 0xF993_FAC9;
pub(super) const V3: u32 = 0xF993_FACA;

pub(super) const CPU: i32 = 1;

/// A rank and its dimensions, or `None` if any is -1, which stands for unknown.
pub(super) fn read_shape(source: &mut Source) -> Result<Option<Shape>> {
    let known = |n: i64, what: &str| match n {
        -1 => Ok(None),
        _ => usize::try_from(n).map(Some).map_err(|_| Error::argument(format!("{what} is {n}"))),
    };
    let Some(rank) = known(source.i32("the rank")?.into(), "the rank")? else { return Ok(None) };
    check_rank(rank)?;
    let dims = (0..rank).map(|_| known(source.i64("the shape")?, "a dimension"));
    Ok(dims.collect::<Result<Vec<_>>>()?.into_iter().collect())
}

pub(super) fn read_dtype(source: &mut Source) -> Result<Stored> {
    match source.i32("the element type")? {
        8 => Ok(Stored::I16),
        9 => Ok(Stored::U16),
        10 => Ok(Stored::U32),
        11 => Ok(Stored::U64),
        12 => Ok(Stored::BF16),
        code => DType::from_code(code.into())
            .map(Stored::Native)
            .ok_or_else(|| Error::argument(format!("{code} is no known element type"))),
    }
}

pub(super) fn write_shape(out: &mut dyn Write, dims: &[usize]) -> io::Result<()> {
    out.write_all(&(dims.len() as i32).to_le_bytes())?;
    dims.iter().try_for_each(|&n| out.write_all(&(n as i64).to_le_bytes()))
}
