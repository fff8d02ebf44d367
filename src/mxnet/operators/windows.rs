//! Convolution and pooling, which share the attributes of a window.

use std::sync::Arc;

use crate::base::{Error, Result, Shape, Spec};
use crate::builtins::layers::convolution::{Convolution, Transposed};
use crate::builtins::layers::float_data;
use crate::builtins::layers::pooling::Pooling;
use crate::builtins::layers::window::{LIMIT, Window};
use crate::kernels::cpu::pooling::{Divisor, Pool};
use crate::kernels::cpu::window::Axis;
use crate::kernels::expr::Func;
use crate::lowering::{Slide, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{Outline, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Op, expect};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Convolution", "Convolution_v1"], build: convolution, samples: &[
        Sample::new("kernel=(2, 3); num_filter=2; num_group=2; pad=(1, 1); stride=(2, 1)", &[&[1, 4, 3, 4], &[2, 2, 2, 3], &[2]]),
        Sample::new("kernel=(3,); num_filter=2; dilate=(2,); no_bias=True", &[&[2, 2, 7], &[2, 2, 3]]),
        Sample::new("kernel=(2, 1, 2); num_filter=2; num_group=2; pad=(1, 0, 0); stride=(2, 1, 1)", &[&[2, 2, 3, 1, 2], &[2, 1, 2, 1, 2], &[2]]),
    ] },
    Entry { names: &["Deconvolution"], build: deconvolution, samples: &[
        Sample::new("kernel=(2, 3); num_filter=4; num_group=2; stride=(2, 2); pad=(0, 1); adj=(1, 0); no_bias=False", &[&[1, 2, 2, 3], &[2, 2, 2, 3], &[4]]),
        Sample::new("kernel=(3,); num_filter=1; target_shape=(5,)", &[&[2, 2, 4], &[2, 1, 3]]),
        Sample::new("kernel=(2, 1, 2); num_filter=1; stride=(2, 1, 1); adj=(1, 0, 0); pad=(1, 0, 0)", &[&[2, 1, 2, 1, 2], &[1, 1, 2, 1, 2]]),
    ] },
    Entry { names: &["Pooling"], build: pooling, samples: &[
        POOLS[0],
        POOLS[1],
        POOLS[2],
        Sample::new("kernel=(2, 1, 2); pad=(1, 0, 0)", &[&[2, 1, 3, 2, 2]]),
        Sample::images("kernel=(2, 2); pool_type=lp; p_value=2"),
    ] },
    Entry { names: &["Pooling_v1"], build: pooling, samples: POOLS },
];

const POOLS: &[Sample] = &[
    Sample::images("kernel=(2, 2); pad=(1, 0)"),
    Sample::images("kernel=(2, 2); stride=(2, 2); pool_type=avg; pooling_convention=full"),
    Sample::images("global_pool=True; pool_type=sum"),
];

/// The attributes of a convolution, in any number of dimensions.
pub(super) struct Filters {
    pub(super) axes: Vec<Axis>,
    count: usize,
    pub(super) groups: usize,
    pub(super) has_bias: bool,
}

impl Filters {
    pub(super) fn read(attrs: &AttrReader, no_bias: bool) -> Result<Filters> {
        attrs.ignore(&["workspace", "cudnn_tune", "cudnn_off"]);
        let (count, groups): (usize, usize) =
            (attrs.required("num_filter")?, attrs.or("num_group", 1)?);
        if count == 0 || !count.is_multiple_of(groups) {
            return Err(Error::argument(format!(
                "{count} filters cannot be shared among {groups} groups"
            )));
        }
        Ok(Filters {
            axes: axes(attrs, true)?,
            count,
            groups,
            has_bias: !attrs.or("no_bias", no_bias)?,
        })
    }

    fn tuned(&self, name: &'static str, transposed: Option<Transposed>) -> Result<Op> {
        let Filters { count: filters, groups, has_bias, .. } = *self;
        Ok(Arc::new(Convolution {
            name,
            window: window(&self.axes),
            filters,
            groups,
            has_bias,
            transposed,
        }))
    }

    pub(super) fn slides(&self) -> Vec<Slide> {
        let slide = |&Axis { kernel, stride, dilation, pad, .. }| Slide {
            kernel,
            stride,
            dilation,
            pads: [pad as i64; 2],
            round_up: false,
        };
        self.axes.iter().map(slide).collect()
    }

    /// The outline of a convolution that takes `leading` before its weight and its bias.
    pub(super) fn outline(
        &self,
        name: &'static str,
        leading: &[&str],
        is_transposed: bool,
    ) -> Outline {
        let (count, groups, first) = (self.count, self.groups, leading.len());
        let kernel = Vec::from_iter(self.axes.iter().map(|axis| axis.kernel));
        outline(name, leading).optional("weight", true).optional("bias", self.has_bias).completing(
            move |inputs| {
                let Spec { dtype, shape, .. } = volumes(inputs, kernel.len())?;
                if !shape[1].is_multiple_of(groups) {
                    return Err(Error::shape(format!(
                        "{} channels cannot be shared among {groups} groups",
                        shape[1]
                    )));
                }
                let channels = if is_transposed {
                    [shape[1], count / groups]
                } else {
                    [count, shape[1] / groups]
                };
                expect(
                    &mut inputs[first],
                    "weight",
                    Spec::new(dtype, [&channels, &kernel[..]].concat()),
                )?;
                inputs
                    .get_mut(first + 1)
                    .map_or(Ok(()), |bias| expect(bias, "bias", Spec::new(dtype, [count])))
            },
        )
    }
}

/// The spec of the data for a window of `rank` dimensions.
fn volumes(inputs: &[Option<Spec>], rank: usize) -> Result<Spec> {
    let spec = float_data(inputs, 2)?;
    if spec.shape.rank() != rank + 2
        || spec.shape[1..].iter().any(|size| !(1..=LIMIT).contains(size))
    {
        return Err(Error::shape(format!(
            "data has shape {}, but needs {} dimensions, with channels and sides between 1 and {LIMIT}",
            spec.shape,
            rank + 2
        )));
    }
    Ok(spec)
}

fn convolution(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let filters = Filters::read(attrs, false)?;
    if filters.axes.len() < 3 {
        return filters.tuned(name, None);
    }
    let outline = filters.outline(name, &["data"], false);
    outline
        .one(move |_, x| x[0].convolve(x[1], x.get(2).copied(), filters.groups, &filters.slides()))
}

fn deconvolution(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let filters = Filters::read(attrs, true)?;
    let rank = filters.axes.len();
    let (extra, target) = (sizes(attrs, "adj", rank, 0)?, sizes(attrs, "target_shape", rank, 0)?);
    let has_target = target.iter().any(|&side| side > 0);
    if !has_target && extra.iter().zip(&filters.axes).any(|(extra, axis)| *extra >= axis.stride) {
        let extra = Shape::from(extra);
        return Err(Error::argument(format!("adj is {extra}, but must be less than the stride")));
    }
    if rank < 3 {
        let transposed = if has_target {
            Transposed::Target(plane(&target, 1))
        } else {
            Transposed::Adjusted(plane(&extra, 0))
        };
        return filters.tuned(name, Some(transposed));
    }
    filters.outline(name, &["data"], true).one(move |_, x| {
        let (mut slides, shape) = (filters.slides(), x[0].shape());
        for (axis, slide) in slides.iter_mut().enumerate() {
            let whole = ((shape[2 + axis] - 1) * slide.stride) as i64 + slide.span();
            let excess = whole - target[axis] as i64;
            slide.pads = if has_target {
                [(excess + 1) / 2, excess / 2]
            } else {
                [slide.pads[0], slide.pads[1] - extra[axis] as i64]
            };
            if excess < 0 || slide.pads[0] + slide.pads[1] >= whole {
                return Err(Error::shape(format!(
                    "data of shape {shape} is too small for its padding or the size asked for"
                )));
            }
        }
        x[0].convolve_transposed(x[1], x.get(2).copied(), filters.groups, &slides)
    })
}

/// `Pooling_v1` pads with zeros, and its mean divides by the whole kernel.
fn pooling(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off", "p_value", "kernel", "stride", "pad"]);
    let is_old = name == "Pooling_v1";
    let divisor = match attrs.or("count_include_pad", None)? {
        Some(false) => Divisor::Inputs,
        _ if is_old => Divisor::Kernel,
        _ => Divisor::Padded,
    };
    let pools = [
        ("max", Some(Pool::Max)),
        ("avg", Some(Pool::Mean(divisor))),
        ("sum", Some(Pool::Sum)),
        ("lp", None),
    ];
    let pool = attrs.choice("pool_type", Some(Some(Pool::Max)), &pools)?;
    let order = pool
        .is_none()
        .then(|| attrs.choice("p_value", None, &[("1", 1.0), ("2", 2.0), ("3", 3.0)]))
        .transpose()?;
    let round_up =
        attrs.choice("pooling_convention", Some(false), &[("valid", false), ("full", true)])?;
    let axes = if attrs.or("global_pool", false)? {
        check_layout(attrs).map(|()| Vec::new())?
    } else {
        axes(attrs, false)?
    };
    let tuned = move |axes: &[Axis]| {
        let window = (!axes.is_empty()).then(|| window(axes));
        Pooling { name, pads_with_zeros: is_old, pool: pool.unwrap_or(Pool::Sum), round_up, window }
    };
    if axes.len() < 3 && order.is_none() {
        return Ok(Arc::new(tuned(&axes)));
    }
    outline(name, &["data"]).one(move |to, x| {
        let x = x[0];
        let terms = order.map_or(Ok(x), |order| map!(x; order => x.pow(order)))?;
        let y = match &axes[..] {
            // Each slice is pooled, and then the slices.
            [depth, sides @ ..] if sides.len() == 2 => {
                let shape = volumes(&[Some(x.spec())], 3)?.shape;
                let slices =
                    to.call(tuned(sides), &[terms.merged(1..3)?])?.splice(1..2, &shape[1..3])?;
                to.call(tuned(&[*depth, Axis::UNIT]), &[slices.merged(3..5)?])?
                    .splice(3..4, &slices.shape()[3..])?
            }
            _ => to.call(tuned(&axes), &[terms])?,
        };
        match order {
            Some(2.0) => map!(y => y.sqrt()),
            Some(3.0) => map!(y => y.map(Func::Cbrt)),
            _ => Ok(y),
        }
    })
}

/// The last two of `items`, with `filler` before a single one.
fn plane<T: Copy>(items: &[T], filler: T) -> [T; 2] {
    [if items.len() == 2 { items[0] } else { filler }, items[items.len() - 1]]
}

/// The window of the tuned kernels, for one axis or two.
fn window(axes: &[Axis]) -> Window {
    Window { rank: axes.len(), axes: plane(axes, Axis::UNIT) }
}

fn axes(attrs: &AttrReader, dilates: bool) -> Result<Vec<Axis>> {
    check_layout(attrs)?;
    let rank = attrs.required::<Vec<usize>>("kernel")?.len();
    if !(1..=3).contains(&rank) {
        return Err(Error::argument(format!(
            "kernel has {rank} dimensions, but must have 1, 2 or 3"
        )));
    }
    let (kernel, stride) = (sizes(attrs, "kernel", rank, 1)?, sizes(attrs, "stride", rank, 1)?);
    let dilation = if dilates { sizes(attrs, "dilate", rank, 1)? } else { vec![1; rank] };
    let pad = sizes(attrs, "pad", rank, 0)?;
    let axis = |i: usize| Axis {
        kernel: kernel[i],
        stride: stride[i],
        dilation: dilation[i],
        pad: pad[i],
        ..Axis::UNIT
    };
    Ok((0..rank).map(axis).collect())
}

/// A size for each axis, none less than `least`, which is the default.
fn sizes(attrs: &AttrReader, key: &'static str, rank: usize, least: usize) -> Result<Vec<usize>> {
    let given: Vec<usize> = attrs.or(key, Vec::new())?;
    let wrong =
        |must| Error::argument(format!("{key} is {}, but must {must}", Shape::from(&given[..])));
    if given.iter().any(|size| !(least..=LIMIT).contains(size)) {
        return Err(wrong(format!("lie between {least} and {LIMIT}")));
    }
    match given.len() {
        0 => Ok(vec![least; rank]),
        len if len == rank => Ok(given),
        _ => Err(wrong(format!("have as many entries as kernel, {rank}"))),
    }
}

/// Refuses layouts other than the default one, in which channels come before positions.
fn check_layout(attrs: &AttrReader) -> Result<()> {
    attrs.choice("layout", Some(()), &["NCHW", "NCW", "NCDHW", "None"].map(|name| (name, ())))
}
