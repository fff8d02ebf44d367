//! Resizing images, and sampling them.

use crate::base::{DType, Result};
use crate::builtins::layers::regions::AlignRegions;
use crate::lowering::{Beyond, Filter, Value, map};
use crate::onnx::call::{Call, axes, dims, exactly, length};
use crate::onnx::registry::{Entry, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 5] = [
    one("Resize", "x #roi? #scales? #sizes?; mode=nearest/linear/cubic antialias=0 axes:ints cubic_coeff_a=-0.75 exclude_outside=0 \
        extrapolation_value=0.0 keep_aspect_ratio_policy=stretch/not_larger/not_smaller \
        nearest_mode=round_prefer_floor/round_prefer_ceil/floor/ceil coordinate_transformation_mode=half_pixel/half_pixel_symmetric/\
        pytorch_half_pixel/align_corners/asymmetric/tf_half_pixel_for_nn/tf_crop_and_resize", resize).widened(),
    one("Upsample", "x #scales?; mode=nearest/linear/bilinear scales:floats", |n| resize_simply(n, n.floats("scales"))).widened(),
    one("GridSample", "x:3+ grid:3+; align_corners=0 mode=linear/bilinear/nearest/cubic/bicubic padding_mode=zeros/border/reflection", grid_sample).widened(),
    one("AffineGrid", "theta:3 #size; align_corners=0", affine_grid).widened(),
    one("RoiAlign", "x:4 #regions:2 #images:1; mode=avg coordinate_transformation_mode=half_pixel/output_half_pixel output_height=1 \
        output_width=1 sampling_ratio=0 spatial_scale=1.0", align_regions).widened(),
];

/// How one axis is resized. The arithmetic is in single precision, which decides the ties.
#[derive(Clone, Copy)]
struct Scaling {
    from: f32,
    to: f32,
    scale: f32,
    region: [f32; 2],
}

impl Scaling {
    /// Where element `at` of the result lies in the input.
    fn place(&self, mode: &str, at: usize) -> f64 {
        let (Scaling { from, to, scale, region: [start, end] }, x) = (*self, at as f32);
        f64::from(match mode {
            "asymmetric" => x / scale,
            "tf_half_pixel_for_nn" => (x + 0.5) / scale,
            "pytorch_half_pixel" | "align_corners" if to <= 1.0 => 0.0,
            "align_corners" => x * (from - 1.0) / (to - 1.0),
            "tf_crop_and_resize" if to <= 1.0 => 0.5 * (start + end) * (from - 1.0),
            "tf_crop_and_resize" => {
                start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0)
            }
            "half_pixel_symmetric" => {
                from / 2.0 * (1.0 - to / (scale * from)) + (x + 0.5) / scale - 0.5
            }
            _ => (x + 0.5) / scale - 0.5,
        })
    }
}

fn nearest<'a>(
    x: Value<'a>,
    axis: usize,
    count: usize,
    place: impl Fn(usize) -> f64,
) -> Result<Value<'a>> {
    let last = x.shape()[axis] as i64 - 1;
    x.take(axis, x.to.table([count], |at| (place(at) as i64).min(last).max(0))?)
}

/// As `Upsample` does, and `Resize` before version 11.
fn resize_simply<'a>(n: &Call<'a>, scales: Option<Vec<f64>>) -> Result<Value<'a>> {
    let scales = n.get(1).map(Value::read).transpose()?.map(|scales| scales.floats()).or(scales);
    let scales = exactly(n[0].rank(), scales.unwrap_or_default(), "scales")?;
    scales.into_iter().enumerate().filter(|&(_, scale)| scale != 1.0).try_fold(
        n[0],
        |x, (axis, scale)| {
            let count = (x.shape()[axis] as f32 * scale as f32) as usize;
            let place = |at| f64::from(at as f32 / scale as f32);
            match n.text("mode") {
                "nearest" => {
                    nearest(
                        x,
                        axis,
                        count,
                        |at| if scale < 1.0 { place(at).ceil() } else { place(at) },
                    )
                }
                _ => x.interpolate(axis, (count, place), Filter::Linear, 1.0, false),
            }
        },
    )
}

fn resize<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    if n.node.version < 11 {
        return resize_simply(n, None);
    }
    let (shape, mode) = (n[0].shape(), n.text("coordinate_transformation_mode"));
    let chosen =
        n.ints("axes").map_or(Ok((0..shape.rank()).collect()), |list| axes(&list, shape.rank()))?;
    let (count, crops) = (chosen.len(), mode == "tf_crop_and_resize");
    let floats = |index, count, what| {
        exactly(count, n.get(index).map_or(Ok(Vec::new()), |x| x.read().map(|x| x.floats()))?, what)
    };
    let lengths = Vec::from_iter(chosen.iter().map(|&axis| shape[axis] as f32));
    let (scales, sizes): (Vec<f32>, Vec<usize>) = match n.get(3).filter(|sizes| sizes.count() > 0) {
        None => floats(2, count, "scales")?
            .into_iter()
            .zip(&lengths)
            .map(|(scale, len)| (scale as f32, (scale as f32 * len) as usize))
            .unzip(),
        Some(sizes) => {
            let sizes = exactly(count, dims(sizes)?, "sizes")?;
            let scales = sizes.iter().zip(&lengths).map(|(&size, len)| size as f32 / len);
            let common = |pick| scales.clone().reduce(pick).unwrap_or(1.0);
            let scaled = |scale: f32| {
                lengths.iter().map(|len| (scale, (scale * len).round() as usize)).unzip()
            };
            match n.text("keep_aspect_ratio_policy") {
                "not_larger" => scaled(common(f32::min as fn(_, _) -> _)),
                "not_smaller" => scaled(common(f32::max)),
                _ => (scales.collect(), sizes),
            }
        }
    };
    let regions = if crops {
        floats(1, 2 * count, "roi")?
    } else {
        [vec![0.0; count], vec![1.0; count]].concat()
    };
    let mut x = n[0];
    let mut outside = Vec::new();
    for (i, &axis) in chosen.iter().enumerate() {
        let (size, region) = (sizes[i], [regions[i] as f32, regions[count + i] as f32]);
        let scaling = Scaling { from: lengths[i], to: size as f32, scale: scales[i], region };
        if scaling.scale == 1.0 && size == shape[axis] && region == [0.0, 1.0] {
            continue;
        }
        let place = |at| scaling.place(mode, at);
        let stretch =
            if n.flag("antialias") { f64::from(scaling.scale).recip().max(1.0) } else { 1.0 };
        let smooth =
            |filter| x.interpolate(axis, (size, place), filter, stretch, n.flag("exclude_outside"));
        x = match (n.text("mode"), n.text("nearest_mode")) {
            ("linear", _) => smooth(Filter::Linear),
            ("cubic", _) => smooth(Filter::Cubic(n.float("cubic_coeff_a"))),
            (_, "floor") => nearest(x, axis, size, |at| place(at).floor()),
            (_, "ceil") => nearest(x, axis, size, |at| place(at).ceil()),
            (_, "round_prefer_ceil") => nearest(x, axis, size, |at| (place(at) + 0.5).floor()),
            _ => nearest(x, axis, size, |at| (place(at) - 0.5).ceil()),
        }?;
        if crops {
            let is_outside = |at| !(0.0..=f64::from(scaling.from) - 1.0).contains(&place(at));
            outside.push(n.to.table([size], is_outside)?.trailing(shape.rank() - 1 - axis)?);
        }
    }
    let filler = n.to.full(x.dtype(), &[], n.float("extrapolation_value"))?;
    outside
        .into_iter()
        .try_fold(x, |x, is_outside| map!(x, is_outside, filler => is_outside.select(filler, x)))?
        .cast(n[0].dtype())
}

fn grid_sample<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (shape, last) = (n[0].shape(), n[1].expect_rank(n[0].rank())?.rank() - 1);
    n[1].expect(&[&shape[..1], &n[1].shape()[1..last], &[last - 1]].concat())?;
    let margin = if n.flag("align_corners") { 0.0 } else { 0.5 };
    let beyond = match n.text("padding_mode") {
        "zeros" => Beyond::Zeros,
        "border" => Beyond::Edge,
        _ => Beyond::Mirror(margin),
    };
    let filter =
        if n.text("mode").ends_with("cubic") { Filter::Cubic(-0.75) } else { Filter::Linear };
    let taps = |axis: usize| {
        let (grid, span) = (n[1].at(last, last - axis)?, shape[axis] as f64 - 1.0 + 2.0 * margin);
        let places = map!(grid; span, margin => (grid + 1.0) / 2.0 * span - margin)?;
        places.taps(shape[axis], Some(filter).filter(|_| n.text("mode") != "nearest"), beyond)
    };
    n[0].sample(&(2..=last).map(taps).collect::<Result<Vec<_>>>()?)?.cast(n[0].dtype())
}

fn affine_grid<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let size = exactly(n[0].shape()[1] + 2, dims(n[1])?, "size")?;
    let (image, dtype) = (&size[2..], n[0].dtype());
    let mut coordinates = Vec::new();
    for (axis, &len) in image.iter().enumerate().rev() {
        let span = len as f64 - f64::from(n.flag("align_corners"));
        let place =
            |at| if span == 0.0 { -1.0 } else { (2.0 * at as f64 + 1.0 - len as f64) / span };
        coordinates.push(
            n.to.numbers(dtype, &[len], place)?
                .trailing(image.len() - 1 - axis)?
                .broadcast(image)?,
        );
    }
    coordinates.push(n.to.full(dtype, image, 1.0)?);
    let points = Value::stack(&coordinates, image.len())?.merged(0..image.len())?;
    points.product(n[0], [false, true])?.splice(1..2, image)
}

fn align_regions<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let op = AlignRegions {
        cells: [n.size("output_height")?, n.size("output_width")?],
        scale: n.float("spatial_scale"),
        samples: length(n.int("sampling_ratio"))?,
        is_centered: n.node.version >= 16
            && n.text("coordinate_transformation_mode") == "half_pixel",
    };
    n.to.call(op, &[n[0], n[1], n[2].cast(DType::I64)?])
}
