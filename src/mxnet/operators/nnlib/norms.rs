//! `layernorm` and `groupnorm`. The data is followed by the scale and the shift, if it has them.

use super::{expect, expect_within, floating, layer, misfit, optional, positions};
use crate::base::{Error, Result, Shape, Spec};
use crate::lowering::Value;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::Outline;
use crate::operator::{Op, known};

/// Whether there is a scale and a shift, and what is added to the variance.
fn settings(attrs: &AttrReader) -> Result<([bool; 2], f64)> {
    let eps: f64 = attrs.or("eps", 1e-5)?;
    if eps < 0.0 || eps.is_nan() {
        return Err(Error::argument(format!("eps is {eps}, but must be zero or more")));
    }
    Ok(([attrs.or("gamma", false)?, attrs.or("beta", false)?], eps))
}

/// `usual` gives the shape of a scale or a shift that a graph leaves open, from that of the data.
fn norm(
    name: &'static str,
    has: [bool; 2],
    usual: impl Fn(&Shape) -> Result<Shape> + Send + Sync + 'static,
) -> Outline {
    layer(name, &["x"]).optional("gamma", has[0]).optional("beta", has[1]).completing(
        move |inputs| {
            let x = known(inputs, 0)?.clone();
            for open in inputs.iter_mut().filter(|input| input.is_none()) {
                *open = Some(Spec::new(x.dtype, usual(&x.shape)?));
            }
            Ok(())
        },
    )
}

/// The scale and the shift. One that is left out does nothing, and has the dimensions `dims`.
fn affine<'a>(inputs: &[Value<'a>], has: [bool; 2], dims: &[usize]) -> Result<[Value<'a>; 2]> {
    let ([scale, shift], x) = (optional(&inputs[1..], has), inputs[0]);
    let or_full =
        |given: Option<_>, value| given.map_or_else(|| x.to.full(x.dtype(), dims, value), Ok);
    Ok([or_full(scale, 1.0)?, or_full(shift, 0.0)?])
}

pub(super) fn along(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (axes, (has, eps)) = (attrs.or("axis", None)?, settings(attrs)?);
    let own = Option::clone(&axes);
    let region = move |shape: &Shape| {
        let along = positions(shape, &own)?;
        let covered = along.first().copied().unwrap_or(shape.rank())..shape.rank();
        Ok(covered.map(|axis| if along.contains(&axis) { shape[axis] } else { 1 }).collect())
    };
    floating(norm(name, has, region), move |inputs| {
        let (x, [g, b]) = (inputs[0], affine(inputs, has, &[])?);
        let affine = [expect_within("g", g, &x.shape())?, expect_within("b", b, &x.shape())?];
        let along = positions(&x.shape(), &axes)?;
        Ok(vec![match along.first() {
            Some(&first) if first + along.len() == x.rank() => x.layer_norm(first, affine, eps)?,
            _ => x.standardize(&along, affine, eps)?,
        }])
    })
}

pub(super) fn group(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (groups, (has, eps)): (usize, _) = (attrs.required("groups")?, settings(attrs)?);
    floating(
        norm(name, has, |shape| Ok(shape.get(1..2).unwrap_or_default().into())),
        move |inputs| {
            let x = inputs[0];
            let Some(&channels) = x.shape().get(1).filter(|n| n.checked_rem(groups) == Some(0))
            else {
                return Err(misfit(
                    "x",
                    x,
                    format_args!("have channels that make {groups} groups"),
                ));
            };
            let [g, b] = affine(inputs, has, &[channels])?;
            let affine = [expect("g", g, &[channels])?, expect("b", b, &[channels])?];
            Ok(vec![x.group_norm(groups, affine, eps)?])
        },
    )
}
