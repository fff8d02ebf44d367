//! The operators with which a detector makes, chooses and pools boxes.

use crate::base::{DType, Error, Result};
use crate::builtins::layers::regions::AlignRegions;
use crate::kernels::cpu::reduce::Fold;
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{data, expect_shape, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Op, known};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["_contrib_box_decode"], build: decode, samples: &[
        Sample::new("std0=0.1; std3=2; clip=0.5", &[&[2, 3, 4], &[1, 3, 4]]),
        Sample::new("format=corner", &[&[2, 1, 4], &[1, 1, 4]]),
    ] },
    Entry { names: &["_contrib_box_nms", "_contrib_box_non_maximum_suppression"], build: suppress, samples: &[
        Sample::new("in_format=center; out_format=center; overlap_thresh=0.1; valid_thresh=0.2; id_index=0; topk=4", &[&[2, 5, 6]]).all_within(0.0, 1.4),
    ] },
    Entry { names: &["_contrib_MultiBoxPrior"], build: priors, samples: &[
        Sample::images("sizes=(0.5, 0.9); ratios=(2, 1, 0.3); clip=True"),
        Sample::images("steps=(0.1, 0.2); offsets=(0, 1)"),
    ] },
    Entry { names: &["_contrib_MultiBoxDetection"], build: detect, samples: &[
        Sample::new("clip=False; nms_topk=1", &[&[1, 3, 2], &[1, 8], &[1, 2, 4]]),
    ] },
    Entry { names: &["_contrib_ROIAlign"], build: align, samples: &[
        Sample::new("pooled_size=(2, 1); spatial_scale=0.8", &[&[3, 1, 2, 3], &[3, 5]]).indices(1, 3),
        Sample::new("pooled_size=(1, 2); spatial_scale=0.7; sample_ratio=2; position_sensitive=True", &[&[2, 4, 2, 2], &[2, 5]]).indices(1, 2),
    ] },
];

/// An attribute that is a tuple of `N` numbers.
pub(super) fn numbers<const N: usize>(
    attrs: &AttrReader,
    key: &'static str,
    default: [f64; N],
) -> Result<[f64; N]> {
    let wrong = |_| Error::argument(format!("attribute {key} must have {N} numbers"));
    attrs.or(key, default.to_vec())?.try_into().map_err(wrong)
}

pub(super) const VARIANCES: [f64; 4] = [0.1, 0.1, 0.2, 0.2];

/// Whether boxes have a centre and sides, or else two corners.
fn is_centered(attrs: &AttrReader, key: &'static str, default: bool) -> Result<bool> {
    attrs.choice(key, Some(default), &[("corner", false), ("center", true)])
}

/// Boxes along the third axis in the other format: with a centre, or else with corners.
fn convert(boxes: Value, to_centered: bool) -> Result<Value> {
    let [a, b] = boxes.chunks(2)?;
    match to_centered {
        true => Value::concat(&[map!(a, b => (a + b) / 2.0)?, map!(a, b => b - a)?], 2),
        false => Value::concat(&[map!(a, b => a - b / 2.0)?, map!(a, b => a + b / 2.0)?], 2),
    }
}

/// The corners of centred `anchors` that have been moved and stretched by `codes`, times `scales`.
fn moved<'a>(
    codes: Value<'a>,
    anchors: Value<'a>,
    scales: [f64; 4],
    most: f64,
) -> Result<Value<'a>> {
    let scales = codes.to.numbers(codes.dtype(), &[4], |at| scales[at])?;
    let ([shift, growth], [center, sides]) =
        (map!(codes, scales => codes * scales)?.chunks(2)?, anchors.chunks(2)?);
    let center = map!(center, shift, sides => center + shift * sides)?;
    convert(
        Value::concat(&[center, map!(growth, sides; most => growth.min(most).exp() * sides)?], 2)?,
        false,
    )
}

fn decode(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let scales = [
        attrs.or("std0", 1.0)?,
        attrs.or("std1", 1.0)?,
        attrs.or("std2", 1.0)?,
        attrs.or("std3", 1.0)?,
    ];
    let most = Some(attrs.or("clip", -1.0)?).filter(|&clip| clip > 0.0).unwrap_or(f64::INFINITY);
    let is_centered = is_centered(attrs, "format", true)?;
    let outline = outline(name, &["data", "anchors"]).completing(|inputs| {
        let (_, [batch, count, _]) = data(inputs)?;
        expect_shape(&mut inputs[0], "data", [batch, count, 4])?;
        expect_shape(&mut inputs[1], "anchors", [1, count, 4])
    });
    outline.one(move |_, x| {
        moved(x[0], if is_centered { x[1] } else { convert(x[1], true)? }, scales, most)
    })
}

/// The rows of each image that `order` names. Images and rows are the first two axes.
fn rows<'a>(x: Value<'a>, order: Value<'a>) -> Result<Value<'a>> {
    let images = x.to.positions(x.shape()[0])?.trailing(1)?;
    x.merged(0..2)?.take(0, Value::offsets(&x.shape()[..2], &[images, order])?)
}

/// The order that puts the valid rows first, with the best score at the front.
fn ranking<'a>(scores: Value<'a>, is_valid: Value<'a>) -> Result<Value<'a>> {
    map!(scores, is_valid => is_valid.select(scores, f64::NEG_INFINITY))?.order(1, true)
}

/// Rows of -1 in place of those that are not `kept`.
fn blanked<'a>(x: Value<'a>, kept: Value<'a>) -> Result<Value<'a>> {
    let kept = kept.trailing(1)?;
    map!(x, kept => kept.select(x, -1.0))
}

fn suppress(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (tolerance, floor): (f64, f64) =
        (attrs.or("overlap_thresh", 0.5)?, attrs.or("valid_thresh", 0.0)?);
    let (start, score): (usize, usize) = (attrs.or("coord_start", 2)?, attrs.or("score_index", 1)?);
    let (class, most) = (
        usize::try_from(attrs.or("id_index", -1i64)?).ok(),
        usize::try_from(attrs.or("topk", -1i64)?).ok(),
    );
    let (background, ignores_class) =
        (attrs.or("background_id", -1i64)? as f64, attrs.or("force_suppress", false)?);
    let (from, into) =
        (is_centered(attrs, "in_format", false)?, is_centered(attrs, "out_format", false)?);
    outline(name, &["data"]).one(move |to, inputs| {
        let x = inputs[0].merged(0..inputs[0].axis(-2)?)?;
        let [batch, count, width] = x.dims()?;
        if !x.dtype().is_float()
            || [start.saturating_add(3), score, class.unwrap_or(0)].iter().any(|&at| at >= width)
        {
            return Err(Error::shape(format!(
                "a row of {width} {} numbers lacks the score, class or box",
                x.dtype()
            )));
        } else if most == Some(0) {
            return Ok(inputs[0]);
        }
        let scores = x.at(2, score)?;
        let mut is_valid = map!(scores; floor => scores.gt(floor))?;
        if let Some(classes) = class.map(|at| x.at(2, at)).transpose()? {
            is_valid = map!(is_valid, classes; background => is_valid & classes.ne(background))?;
        }
        let most = most.unwrap_or(count).min(count);
        let order = ranking(scores, is_valid)?.slice(1, 0, most)?;
        let mut best = rows(x, order)?;
        let boxes = best.slice(2, start, 4)?;
        let classes = class
            .filter(|_| !ignores_class)
            .map_or_else(|| to.full(DType::I64, &[batch, most], 0.0), |at| best.at(2, at))?;
        let corners = if from { convert(boxes, false)? } else { boxes };
        let kept = corners.survivors(classes, rows(is_valid, order)?, tolerance as f32)?;
        if from != into {
            // MXNet takes a box whose first number is negative for a blank.
            let (first, other) = (boxes.slice(2, 0, 1)?, convert(boxes, into)?);
            let boxes = map!(first, boxes, other => first.lt(0.0).select(boxes, other))?;
            best = Value::concat(
                &[best.slice(2, 0, start)?, boxes, best.slice(2, start + 4, width - start - 4)?],
                2,
            )?;
        }
        let packed = rows(blanked(best, kept)?, kept.order(1, true)?)?;
        packed.pad(1, [0, (count - most) as i64], -1.0)?.reshape(&inputs[0].shape())
    })
}

fn priors(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (sizes, ratios): (Vec<f64>, Vec<f64>) =
        (attrs.or("sizes", vec![1.0])?, attrs.or("ratios", vec![1.0])?);
    let (steps, offsets) =
        (numbers(attrs, "steps", [-1.0; 2])?, numbers(attrs, "offsets", [0.5; 2])?);
    let (Some(&size), Some((&ratio, others))) = (sizes.first(), ratios.split_first()) else {
        return Err(Error::argument("attributes sizes and ratios must not be empty"));
    };
    let kinds = Vec::from_iter(
        sizes.iter().map(|&size| (size, ratio)).chain(others.iter().map(|&ratio| (size, ratio))),
    );
    let [low, high] = if attrs.or("clip", false)? { [0.0, 1.0] } else { [f64::MIN, f64::MAX] };
    outline(name, &["data"]).one(move |to, x| {
        let [_, _, rows, columns] = x[0].dims()?;
        let (height, width) = (rows as f64, columns as f64);
        let steps = if steps.iter().all(|&step| step > 0.0) {
            steps
        } else {
            [height.recip(), width.recip()]
        };
        let corners = to.numbers(x[0].dtype(), &[1, rows, columns, kinds.len(), 4], |at| {
            let ((size, ratio), cell) = (kinds[at / 4 % kinds.len()], at / 4 / kinds.len());
            let (center, side) = match at % 2 {
                0 => (
                    ((cell % columns) as f64 + offsets[1]) * steps[1],
                    size * height / width * ratio.sqrt(),
                ),
                _ => (((cell / columns) as f64 + offsets[0]) * steps[0], size / ratio.sqrt()),
            };
            (center + if at % 4 < 2 { -side } else { side } / 2.0).clamp(low, high)
        });
        corners?.merged(1..4)
    })
}

/// A row that is suppressed keeps its score and its box, and gets the class -1.
fn detect(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    // MXNet's background is the first class, whatever this says.
    attrs.ignore(&["background_id"]);
    let (floor, tolerance): (f64, f64) =
        (attrs.or("threshold", 0.01)?, attrs.or("nms_threshold", 0.5)?);
    let (clips, ignores_class) = (attrs.or("clip", true)?, attrs.or("force_suppress", false)?);
    let most = Some(attrs.or("nms_topk", -1i64)?)
        .filter(|&most| most > 0)
        .unwrap_or(i32::MAX.into()) as f64;
    let scales = numbers(attrs, "variances", VARIANCES)?;
    let outline = outline(name, &["cls_prob", "loc_pred", "anchor"]).completing(|inputs| {
        let (_, [batch, _, count]) = data(inputs)?;
        expect_shape(&mut inputs[1], "loc_pred", [batch, count.saturating_mul(4)])?;
        expect_shape(&mut inputs[2], "anchor", [1, count, 4])
    });
    outline.one(move |to, inputs| {
        let [batch, classes, count] = inputs[0].dims()?;
        let chances = inputs[0].slice(1, 1, classes.saturating_sub(1))?;
        let (mut classes, scores) =
            (chances.locate(true, 1, false)?, chances.reduce(Fold::Max, &[1], false)?);
        let mut boxes = moved(
            inputs[1].reshape(&[batch, count, 4])?,
            convert(inputs[2], true)?,
            scales,
            f64::INFINITY,
        )?;
        if clips {
            boxes = map!(boxes => boxes.max(0.0).min(1.0))?;
        }
        let is_valid = map!(scores; floor => scores.ge(floor))?;
        let (mut order, place) = (is_valid.order(1, true)?, to.positions(count)?);
        let suppresses = tolerance > 0.0 && tolerance <= 1.0;
        if suppresses {
            let ranked = ranking(scores, is_valid)?;
            order = map!(place, ranked, order; most => place.lt(most).select(ranked, order))?;
        }
        let (is_valid, boxes) = (rows(is_valid, order)?, rows(boxes, order)?);
        classes = rows(classes, order)?;
        if suppresses {
            let groups =
                if ignores_class { to.full(DType::I64, &[batch, count], 0.0)? } else { classes };
            let is_near_top = map!(is_valid, place; most => is_valid & place.lt(most))?;
            let kept = boxes.survivors(groups, is_near_top, (tolerance as f32).next_down())?;
            classes = map!(kept, classes => kept.select(classes, -1.0))?;
        }
        let columns =
            [classes.cast(boxes.dtype())?.trailing(1)?, rows(scores, order)?.trailing(1)?, boxes];
        blanked(Value::concat(&columns, 2)?, is_valid)
    })
}

/// A region whose image is negative gives zeros.
fn align(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let wrong = |_| Error::argument("attribute pooled_size must have 2 lengths");
    let cells: [usize; 2] = attrs.required::<Vec<_>>("pooled_size")?.try_into().map_err(wrong)?;
    let (scale, samples) =
        (attrs.required("spatial_scale")?, attrs.or("sample_ratio", -1i64)?.max(0) as usize);
    let op = AlignRegions { cells, scale, samples, is_centered: attrs.or("aligned", false)? };
    let is_sensitive = attrs.or("position_sensitive", false)?;
    let outline = outline(name, &["data", "rois"]).completing(|inputs| {
        let count = known(inputs, 1)?.shape.first().copied().unwrap_or(1);
        expect_shape(&mut inputs[1], "rois", [count, 5])
    });
    outline.one(move |to, inputs| {
        let images = inputs[1].slice(1, 0, 1)?.cast(DType::I64)?;
        let y = to.call(
            op,
            &[inputs[0], inputs[1].slice(1, 1, 4)?, map!(images => images.max(0.0))?.at(1, 0)?],
        )?;
        let images = images.trailing(2)?;
        let (y, area) = (map!(y, images => y.only_if(images.ge(0.0)))?, cells[0] * cells[1]);
        if !is_sensitive {
            return Ok(y);
        }
        // Each cell has channels of its own.
        let diagonal = to.table(cells, |cell| (cell * (area + 1)) as i64)?;
        y.splice(1..2, &[y.shape()[1] / area, area])?.merged(2..5)?.take(2, diagonal)
    })
}
