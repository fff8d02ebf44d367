//! Normalisation.

use crate::base::{Error, Result};
use crate::builtins::reduce::Reduce;
use crate::kernels::cpu::reduce::Fold;
use crate::lowering::{Slide, Value, map};
use crate::onnx::call::{Call, axes};
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 8] = [
    many("BatchNormalization", "x:2+ scale bias #mean #variance; epsilon=1e-5 momentum=0.9 spatial=1 training_mode=0", batch).widened(),
    many("LayerNormalization", "x scale bias?; axis=-1 epsilon=1e-5 stash_type:type", layer),
    one("RMSNormalization", "x scale; axis=-1 epsilon=1e-5 stash_type:type", root_mean_square).widened(),
    one("InstanceNormalization", "x:2+ scale bias; epsilon=1e-5", |n| n[0].group_norm(n[0].shape()[1], [n[1], n[2]], n.float("epsilon"))).widened(),
    one("GroupNormalization", "x:2+ scale:1 bias:1; num_groups:int! epsilon=1e-5 stash_type:type", group).widened(),
    one("MeanVarianceNormalization", "x; axes:ints epsilon=1e-9", mean_variance).widened(),
    one("LpNormalization", "x; axis=-1 p=2", unit_length).widened(),
    one("LRN", "x:2+; size:int! alpha=1e-4 beta=0.75 bias=1.0", local_response).widened(),
];

fn batch<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (x, eps, momentum) = (n[0], n.float("epsilon"), n.float("momentum"));
    let own = &x.shape()[1..if n.flag("spatial") { 2 } else { x.rank() }];
    let [scale, shift, mean, variance] =
        [1, 2, 3, 4].map(|i| n[i].expect(own)?.trailing(x.rank() - 1 - own.len()));
    let ([scale, shift], [mean, variance]) = ([scale?, shift?], [mean?, variance?]);
    if !n.flag("training_mode") && n.node.outputs.len() == 1 {
        let factor = map!(scale, variance; eps => scale / (variance + eps).sqrt())?;
        return Ok(vec![map!(x, mean, factor, shift => (x - mean) * factor + shift)?]);
    }
    let axes = Vec::from_iter((0..1).chain(1 + own.len()..x.rank()));
    let [centre, centred] = x.centred(&axes)?;
    let spread = centred.root_mean_square(&axes, [0.0, 1.0])?;
    Ok(vec![
        centred.rescale(&axes, [scale, shift], eps)?,
        map!(mean, centre; momentum => mean * momentum + centre * (1.0 - momentum))?.reshape(own)?,
        map!(variance, spread; momentum => variance * momentum + (1.0 - momentum) * spread * spread)?.reshape(own)?,
    ])
}

fn layer<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (axis, eps) = (n.axis()?, n.float("epsilon"));
    let y = n[0].layer_norm(axis, [n[1], n.or_full(2, &[], 0.0)?], eps)?;
    if n.node.outputs.len() == 1 {
        return Ok(vec![y]);
    }
    let axes = Vec::from_iter(axis..y.rank());
    let [mean, centred] = n[0].widen()?.centred(&axes)?;
    let deviation = centred.root_mean_square(&axes, [eps, 1.0])?;
    Ok(vec![y, mean, map!(deviation => 1.0 / deviation)?])
}

fn root_mean_square<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, scale, eps) = (n[0], n[1], n.float("epsilon"));
    let root = x.root_mean_square(&Vec::from_iter(n.axis()?..x.rank()), [eps, 1.0])?;
    map!(x, root, scale => x / root * scale)
}

/// Version 18 has a scale and a bias for each group, and later ones for each channel.
fn group<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let groups = n.size("num_groups")?;
    let times =
        if n.node.version < 21 && n[1].count() == groups { n[0].shape()[1] / groups } else { 1 };
    n[0].group_norm(
        groups,
        [n[1].repeat_each(0, times)?, n[2].repeat_each(0, times)?],
        n.float("epsilon"),
    )
}

fn mean_variance<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let axes = axes(&n.ints("axes").unwrap_or(vec![0, 2, 3]), n[0].rank())?;
    let ([_, x], eps) = (n[0].centred(&axes)?, n.float("epsilon"));
    let deviation = x.root_mean_square(&axes, [0.0, 1.0])?;
    map!(x, deviation; eps => x / (deviation + eps))
}

fn unit_length<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, axis) = (n[0], n.axis()?);
    // The norm is `size / share`, which may be too large for the type.
    let share = (x.shape()[axis] as f64).recip();
    let (size, share) = match n.int("p") {
        1 => (x.to.call(Reduce::along(Fold::Norm1, true, &[axis], true), &[x])?, share),
        2 => (x.root_mean_square(&[axis], [0.0, 1.0])?, share.sqrt()),
        p => return Err(Error::argument(format!("p is {p}, but must be 1 or 2"))),
    };
    map!(x, size; share => (x / size * share).only_if(size.ne(0.0)))
}

fn local_response<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, kernel) = (n[0], n.size("size")?);
    let pads = [(kernel as i64 - 1) / 2, kernel as i64 / 2];
    let slide = Slide { kernel, stride: 1, dilation: 1, pads, round_up: false };
    let root = x.windows(1, slide)?.root_mean_square(&[2], [n.float("bias"), n.float("alpha")])?;
    // The whole factor, `root ^ -2β`, vanishes long before the result does.
    let (root, rest) = (root.reshape(&x.shape())?, 1.0 - 2.0 * n.float("beta"));
    map!(x, root; rest => x / root * root.pow(rest))
}
