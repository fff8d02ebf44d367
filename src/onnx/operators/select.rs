//! Choosing elements by their values. For most of these, the data decides the size of the result.

use std::cmp::Ordering;

use crate::base::{DType, Error, Result, Shape, Spec};
use crate::builtins::axes::resolve;
use crate::lowering::{Value, suppress};
use crate::onnx::call::{Call, length};
use crate::onnx::model::{Attribute, Statement};
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 5] = [
    many("TopK", "x #k?; axis=-1 k:int largest=1 sorted=1", top),
    one("NonZero", "#x", nonzero),
    one("Compress", "x #condition:1; axis:int", compress),
    many("Unique", "x; axis:int sorted=1", unique),
    one("NonMaxSuppression", "#boxes:3 #scores:3 #most? #iou_threshold? #score_threshold?; center_point_box=0", non_maximum),
];

/// The outputs of `node` if it is one of these or a `Range`, has `x` as its first input, and chooses `count` things.
pub(in crate::onnx) fn selected(node: &Statement, x: &Spec, count: usize) -> Option<Vec<Spec>> {
    let indices = |dims: &[usize]| Spec::new(DType::I64, dims);
    // The chosen slices, and how many there were to choose from.
    let slices = || {
        let (mut shape, axis) = match node.attributes.get("axis") {
            Some(&Attribute::Int(axis)) => {
                (x.shape.clone(), resolve(axis as isize, &x.shape).ok()?)
            }
            _ => (Shape::from([x.shape.count()]), 0),
        };
        let all = std::mem::replace(&mut shape[axis], count);
        Some((Spec::new(x.dtype, shape), all))
    };
    Some(match &*node.op_type {
        "NonZero" => vec![indices(&[x.shape.rank().max(1), count])],
        "NonMaxSuppression" => vec![indices(&[count, 3])],
        "Range" => vec![Spec::new(x.dtype, [count])],
        "Compress" => vec![slices()?.0],
        "Unique" => {
            let (y, all) = slices()?;
            vec![y, indices(&[count]), indices(&[all]), indices(&[count])]
        }
        _ => return None,
    })
}

fn top<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let k = n.get(1).map(Value::read_int).transpose()?.or(n.maybe_int("k"));
    let (axis, k) = (n.axis()?, length(k.ok_or_else(|| Error::argument("it has no k"))?)?);
    let indices = n[0].order_first(axis, n.flag("largest"), Some(k))?;
    Ok(vec![n[0].pick(axis, indices)?, indices])
}

fn nonzero<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let found = n[0].nonzero()?;
    let shape = if n[0].rank() == 0 { [1].into() } else { n[0].shape() };
    n.to.table([shape.rank(), found.len()], |at| {
        let (axis, offset) = (at / found.len(), found[at % found.len()]);
        offset / shape[axis + 1..].iter().product::<usize>() as i64 % shape[axis] as i64
    })
}

/// The first input and the attribute `axis`, without which the input is flattened.
fn along<'a>(n: &Call<'a>) -> Result<(Value<'a>, usize)> {
    n.maybe_int("axis")
        .map_or_else(|| Ok((n[0].flatten()?, 0)), |axis| Ok((n[0], n[0].axis(axis)?)))
}

fn compress<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, axis) = along(n)?;
    x.take(axis, n.to.vector(&n[1].nonzero()?)?)
}

fn unique<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (x, axis) = along(n)?;
    let (count, elements) = (x.shape()[axis], x.move_axis(axis, 0)?.read()?);
    // Floats and integers together tell all elements apart, and order them.
    let keys = Vec::from_iter(elements.floats().into_iter().map(|x| x + 0.0).zip(elements.ints()));
    let slice = |at: usize| keys[at * (keys.len() / count)..][..keys.len() / count].iter();
    let compare = |a: &usize, b: &usize| {
        let mut orders =
            slice(*a).zip(slice(*b)).map(|(a, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order =
        Vec::from_iter(n.to.positions(count)?.read()?.ints().into_iter().map(|at| at as usize));
    order.sort_by(compare);
    let mut groups = Vec::from_iter(order.chunk_by(|a, b| compare(a, b).is_eq()));
    if !n.flag("sorted") {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    groups
        .iter()
        .zip(0..)
        .for_each(|(group, number)| group.iter().for_each(|&at| inverse[at] = number));
    let firsts = n.to.table([groups.len()], |at| groups[at][0] as i64)?;
    let counts = n.to.table([groups.len()], |at| groups[at].len() as i64)?;
    Ok(vec![x.take(axis, firsts)?, firsts, n.to.vector(&inverse)?, counts])
}

fn non_maximum<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let [batch, classes, count] = n[1].dims()?;
    let (boxes, scores) =
        (n[0].expect(&[batch, count, 4])?.read()?.floats(), n[1].read()?.floats());
    let corners = |&[a, b, c, d]: &[f64; 4]| match n.flag("center_point_box") {
        true => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        false => [a.min(c), b.min(d), a.max(c), b.max(d)],
    };
    let boxes = Vec::from_iter(boxes.as_chunks().0.iter().map(corners));
    let most = n.get(2).map_or(Ok(0), Value::read_int)?.max(0) as usize;
    let tolerance = n.get(3).map_or(Ok(0.0), Value::read_float)? as f32;
    let (floor, mut rows) = (n.get(4).map(Value::read_float).transpose()?, Vec::new());
    for (at, scores) in scores.chunks(count.max(1)).enumerate() {
        let kept = suppress(&boxes[at / classes * count..], scores, floor, tolerance, most);
        rows.extend(kept.into_iter().flat_map(|index| [at / classes, at % classes, index]));
    }
    n.to.numbers(DType::I64, &[rows.len() / 3, 3], |at| rows[at] as f64)
}
