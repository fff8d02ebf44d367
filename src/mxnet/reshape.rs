//! The codes in the `shape` attribute of `Reshape`.

use crate::base::{Error, Result, Shape};

/// The shape that `codes` give an array of shape `input`, reading both from the right if `reverse`.
///
/// A positive code is a length. 0 keeps a dimension, -1 is worked out from the others, -2 keeps all
/// that are left, -3 merges two, and -4 splits one into the next two codes, of which one may be -1.
pub(super) fn decode(codes: &[isize], reverse: bool, input: &Shape) -> Result<Shape> {
    let (mut ordered, mut dims) = (codes.to_vec(), input.clone());
    if reverse {
        ordered.reverse();
        dims.reverse();
    }
    let mut shape = read(&ordered, &dims).ok_or_else(|| {
        Error::shape(format!("attribute shape is {codes:?}, which does not fit shape {input}"))
    })?;
    if reverse {
        shape.reverse();
    }
    Ok(shape)
}

/// `whole / part`, if that is exact.
fn quotient(whole: usize, part: usize) -> Option<usize> {
    (whole.checked_rem(part)? == 0).then(|| whole / part)
}

fn read(codes: &[isize], input: &Shape) -> Option<Shape> {
    let (mut codes, mut dims) = (codes.iter().copied(), input.iter().copied());
    let (mut shape, mut unknown) = (Vec::new(), None);
    while let Some(code) = codes.next() {
        match code {
            0 => shape.push(dims.next()?),
            -1 if unknown.is_none() => {
                unknown = Some(shape.len());
                shape.push(1);
                dims.next();
            }
            -2 => shape.extend(&mut dims),
            -3 => shape.push(dims.next()?.checked_mul(dims.next()?)?),
            -4 => {
                let (whole, length) = (dims.next()?, |code| usize::try_from(code).ok());
                let (first, second) = match (codes.next()?, codes.next()?) {
                    (-1, second) => (quotient(whole, length(second)?)?, length(second)?),
                    (first, -1) => (length(first)?, quotient(whole, length(first)?)?),
                    (first, second) => (length(first)?, length(second)?),
                };
                shape.extend((first.checked_mul(second)? == whole).then_some([first, second])?);
            }
            length => {
                shape.push(length.try_into().ok()?);
                dims.next();
            }
        }
    }
    let mut shape = Shape::from(shape);
    if let Some(index) = unknown {
        shape[index] = quotient(input.count(), shape.count())?;
    }
    Some(shape)
}
