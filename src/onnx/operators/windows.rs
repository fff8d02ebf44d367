//! Convolutions and pooling.

use crate::base::{DType, Error, Result, Shape};
use crate::builtins::layers::window::LIMIT;
use crate::kernels::cpu::reduce::Fold;
use crate::lowering::{Slide, Value, map};
use crate::onnx::call::{Call, dims, exactly, positive};
use crate::onnx::registry::{Entry, many, one};

/// A signature with the attributes of a window.
macro_rules! sliding {
    ($own:literal) => {
        concat!($own, " auto_pad=NOTSET/VALID/SAME_UPPER/SAME_LOWER kernel_shape:ints strides:ints dilations:ints pads:ints")
    };
}

pub(super) use sliding;

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 11] = [
    one("Conv", sliding!("x:3+ weight:3+ bias:1?; group=1"), |n| convolve(n, n[0], n[1], n.get(2))),
    one("ConvTranspose", sliding!("x:3+ weight:3+ bias:1?; group=1 output_padding:ints output_shape:ints"), transposed),
    many("CausalConvWithState", "x:3 weight:3 bias:1? past:3?; activation=none/silu/swish dilation=1", causal).widened(),
    many("MaxPool", sliding!("x:3+; ceil_mode=0 storage_order=0"), max_pool),
    one("AveragePool", sliding!("x:3+; ceil_mode=0 count_include_pad=0"), |n| n[0].mean_pool(&pooling(n)?, n.flag("count_include_pad"))),
    one("LpPool", sliding!("x:3+; ceil_mode=0 p=2"), |n| power_norm(n, |x| x.sum_pool(&pooling(n)?))).widened(),
    one("GlobalAveragePool", "x:2+", |n| n[0].mean(&image_axes(n), true)),
    one("GlobalMaxPool", "x:2+", |n| n[0].reduce(Fold::Max, &image_axes(n), true)),
    one("GlobalLpPool", "x:2+; p=2", |n| power_norm(n, |x| x.sum(&image_axes(n), true))).widened(),
    one("MaxUnpool", sliding!("x:3+ #indices #output_shape?;"), unpool),
    one("Col2Im", sliding!("x:3 #image_shape #block_shape;"), columns_to_image),
];

fn image_axes(n: &Call) -> Vec<usize> {
    (2..n[0].rank()).collect()
}

/// The window along each axis, with the padding that the attribute `pads` gives.
fn slides(n: &Call, kernel: &[usize]) -> Result<Vec<Slide>> {
    let rank = kernel.len();
    let list = |key, count, default| {
        exactly(
            count,
            n.ints(key).filter(|list| !list.is_empty()).unwrap_or(vec![default; count]),
            key,
        )
    };
    let (strides, dilations, pads) =
        (list("strides", rank, 1)?, list("dilations", rank, 1)?, list("pads", 2 * rank, 0)?);
    if pads.iter().any(|pad| !(0..=LIMIT as i64).contains(pad)) {
        return Err(Error::argument(format!("a padding must be from 0 to {LIMIT}")));
    }
    let slide = |axis: usize| {
        let (kernel, dilation) = (
            positive(kernel[axis] as i64, "a kernel's size")?,
            positive(dilations[axis], "a dilation")?,
        );
        let pads =
            if n.text("auto_pad") == "NOTSET" { [pads[axis], pads[rank + axis]] } else { [0, 0] };
        let slide = Slide {
            kernel,
            stride: positive(strides[axis], "a stride")?,
            dilation,
            pads,
            round_up: false,
        };
        positive(slide.span(), "a window's span").map(|_| slide)
    };
    (0..rank).map(slide).collect()
}

/// `total` as the padding before and after.
fn halves(total: i64, more_after: bool) -> [i64; 2] {
    let (less, more) = (total / 2, total - total / 2);
    if more_after { [less, more] } else { [more, less] }
}

/// Like `slides`, for windows over the images of `x`, which `auto_pad` may pad.
fn slides_over(n: &Call, x: Value, kernel: &[usize]) -> Result<Vec<Slide>> {
    let mut slides = slides(n, &exactly(x.rank() - 2, kernel.to_vec(), "the kernel's shape")?)?;
    for (slide, &len) in slides.iter_mut().zip(&x.shape()[2..]) {
        let travel = positive(len as i64, "the size of an image")?.next_multiple_of(slide.stride)
            - slide.stride;
        if let Some(side) = n.text("auto_pad").strip_prefix("SAME_") {
            slide.pads =
                halves((travel as i64 + slide.span() - len as i64).max(0), side == "UPPER");
        }
    }
    Ok(slides)
}

fn kernel_shape(n: &Call) -> Result<Vec<usize>> {
    n.ints("kernel_shape")
        .into_iter()
        .flatten()
        .map(|len| positive(len, "a kernel's size"))
        .collect()
}

fn pooling(n: &Call) -> Result<Vec<Slide>> {
    let round_up = n.flag("ceil_mode") && n.text("auto_pad") == "NOTSET";
    Ok(slides_over(n, n[0], &kernel_shape(n)?)?
        .into_iter()
        .map(|slide| Slide { round_up, ..slide })
        .collect())
}

pub(super) fn convolve<'a>(
    n: &Call<'a>,
    x: Value<'a>,
    weight: Value<'a>,
    bias: Option<Value<'a>>,
) -> Result<Value<'a>> {
    x.convolve(weight, bias, n.size("group")?, &slides_over(n, x, &weight.shape()[2..])?)
}

fn transposed<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let mut slides = slides_over(n, n[0], &n[1].shape()[2..])?;
    let (rank, padding) = (slides.len(), n.text("auto_pad"));
    let extra = exactly(rank, n.ints("output_padding").unwrap_or(vec![0; rank]), "output_padding")?;
    let target = n.ints("output_shape").map(|list| {
        exactly(rank, list[list.len().saturating_sub(rank)..].to_vec(), "output_shape")
    });
    let target = target.transpose()?;
    for (axis, (slide, &len)) in slides.iter_mut().zip(&n[0].shape()[2..]).enumerate() {
        let extra =
            positive(extra[axis].saturating_add(1), "one more than output_padding")? as i64 - 1;
        let given =
            target.as_ref().map(|target| positive(target[axis], "output_shape")).transpose()?;
        if let Some(wanted) = given.or(padding.starts_with("SAME").then_some(len * slide.stride)) {
            let total = ((len - 1) * slide.stride) as i64 + slide.span() + extra - wanted as i64;
            slide.pads =
                if total < 0 { [0, total] } else { halves(total, padding == "SAME_UPPER") };
        }
        slide.pads[1] -= extra;
    }
    n[0].convolve_transposed(n[1], n.get(2), n.size("group")?, &slides)
}

fn causal<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let ([batch, channels, len], kernel) =
        (n[0].dims()?, positive(n[1].shape()[2] as i64, "the kernel's size")?);
    let slide =
        Slide { kernel, stride: 1, dilation: n.size("dilation")?, pads: [0, 0], round_up: false };
    let past = [batch, channels, slide.span() as usize - 1];
    let x = Value::concat(&[n.or_full(3, &past, 0.0)?.expect(&past)?, n[0]], 2)?;
    let y = if len == 0 { n[0] } else { x.convolve(n[1], n.get(2), channels, &[slide])? };
    Ok(vec![
        if n.text("activation") == "none" { y } else { y.swish(1.0)? },
        x.slice(2, len, past[2])?,
    ])
}

fn max_pool<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (x, slides) = (n[0], pooling(n)?);
    if n.node.outputs.len() == 1 {
        return Ok(vec![x.max_pool(&slides)?]);
    }
    let mut order = Vec::from_iter(0..x.rank());
    if n.flag("storage_order") {
        order[2..].reverse();
    }
    let positions =
        n.to.positions(x.count())?.reshape(&x.permute(&order)?.shape())?.permute(&order)?;
    Ok(vec![x.max_pool(&slides)?, x.max_pool_labels(positions, &slides)?])
}

fn power_norm<'a>(n: &Call<'a>, sum: impl Fn(Value<'a>) -> Result<Value<'a>>) -> Result<Value<'a>> {
    let (x, p) = (n[0], n.size("p")? as f64);
    let sums = sum(map!(x; p => x.abs().pow(p))?)?;
    map!(sums; p => sums.pow(1.0 / p).only_if(sums.ne(0.0)))
}

fn unpool<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let mut shape = n[0].shape();
    for (slide, len) in slides_over(n, n[0], &kernel_shape(n)?)?.iter().zip(&mut shape[2..]) {
        *len = (slide.source(*len - 1, slide.kernel - 1) + 1 - slide.pads[1]).max(0) as usize;
    }
    let shape = n.get(2).map(dims).transpose()?.map_or(shape, Into::into);
    let zeros = n.to.full(n[0].dtype(), &shape, 0.0)?;
    zeros.put(Value::offsets(&[zeros.count()], &[n[1]])?, n[0])
}

/// Each column is added to the window that it would have been taken from.
fn columns_to_image<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (image, batch) = (dims(n[1])?, n[0].shape()[0]);
    let slides = exactly(image.len(), slides(n, &dims(n[2])?)?, "block_shape")?;
    let taps: Shape = slides.iter().map(|slide| slide.kernel).collect();
    let zeros = n.to.full(
        DType::I64,
        &[&[batch, n[0].shape()[1] / taps.count()], &image[..]].concat(),
        0.0,
    )?;
    // The padding has the number zero, and so the elements count from one.
    let (count, rank) = (zeros.count(), image.len());
    let mut numbers = n.to.table(zeros.shape(), |at| at as i64 + 1)?;
    for (axis, &slide) in slides.iter().enumerate() {
        numbers = numbers.windows(2 + 2 * axis, slide)?.move_axis(3 + 2 * axis, 2 + axis)?;
    }
    let numbers = numbers.merged(2 + rank..2 + 2 * rank)?.merged(1..2 + rank)?;
    n[0].add_at(numbers, &[count + 1])?.slice(0, 1, count)?.reshape(&zeros.shape())
}
