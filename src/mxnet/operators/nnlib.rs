//! The layers of `julia/layers/` that MXNet has no operator for. Their names are here so that a graph's
//! file can hold them. Indices count from one, and messages use the names of Julia's arguments.

mod attention;
mod norms;
mod recurrent;
mod selection;
mod upsample;

use crate::base::{DType, Error, Result, Shape};
use crate::builtins::axes::mark;
use crate::builtins::elementwise::{Elementwise, Formula, gelu, swish};
use crate::kernels::expr::Func;
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{Outline, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;
pub(crate) use {recurrent::gate_order, selection::Scatter, upsample::Upsample};

const PREFIX: &str = "_nativeops_";

static GELU: Formula = Formula::new("gelu", |x, _| gelu(x[0]));
static SWISH: Formula = Formula::new("swish", |x, _| swish(x[0]));
static SOFTPLUS: Formula = Formula::new("softplus", |x, _| x[0].map(Func::Softplus));
const ANY: &[Sample] = &[Sample::unary("")];

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["_nativeops_gelu"], build: |name, _| activation(name, &GELU), samples: ANY },
    Entry { names: &["_nativeops_swish"], build: |name, _| activation(name, &SWISH), samples: ANY },
    Entry { names: &["_nativeops_softplus"], build: |name, _| activation(name, &SOFTPLUS), samples: ANY },
    Entry { names: &["_nativeops_logsumexp"], build: logsumexp, samples: &[Sample::unary("axis=(-2,)")] },
    Entry { names: &["_nativeops_logitcrossentropy"], build: cross_entropy, samples: &[
        Sample::new("axis=(-1,)", &[&[2, 3], &[2, 3]]),
    ] },
    Entry { names: &["_nativeops_layernorm"], build: norms::along, samples: &[
        Sample::new("axis=(-2,); gamma=True; beta=True", &[&[3, 2], &[3, 1], &[2]]),
    ] },
    Entry { names: &["_nativeops_groupnorm"], build: norms::group, samples: &[
        Sample::new("groups=2; gamma=True", &[&[1, 4, 2], &[4]]),
    ] },
    Entry { names: &["_nativeops_batched_mul"], build: attention::product, samples: &[
        Sample::new("", &[&[1, 3, 2], &[2, 2, 3]]),
    ] },
    Entry { names: &["_nativeops_attention_scores"], build: attention::scores, samples: &[
        Sample::new("nheads=2; bias=True; mask=True", &[&[1, 4], &[3, 4], &[3], &[2, 1, 3]]).indices(3, 2),
    ] },
    Entry { names: &["_nativeops_attend"], build: attention::attend, samples: &[
        Sample::new("", &[&[2, 1, 3], &[3, 2]]),
    ] },
    Entry { names: &["_nativeops_lstm"], build: recurrent::run, samples: &[
        Sample::new("state=True", &[&[2, 2, 1], &[1, 4], &[1, 4], &[1], &[2, 1]]),
    ] },
    Entry { names: &["_nativeops_gru"], build: recurrent::run, samples: &[
        Sample::new("bias=True", &[&[2, 1], &[1, 3], &[1, 3], &[3]]),
    ] },
    Entry { names: &["_nativeops_upsample"], build: upsample::upsample, samples: &[
        Sample::new("mode=linear; size=(3, 4)", &[&[1, 2, 2, 3]]),
    ] },
    Entry { names: &["_nativeops_gather"], build: selection::gather, samples: &[
        Sample::new("", &[&[3, 2], &[4]]).ordinals(1, 3),
    ] },
    Entry { names: &["_nativeops_scatter"], build: selection::scatter, samples: &[
        Sample::new("op=mean; shape=(3, 2)", &[&[4, 2], &[4]]).ordinals(1, 3),
        Sample::new("op=max; shape=(4, 2); init=-9", &[&[5, 2], &[5]]).ordinals(1, 3),
        Sample::new("op=min; shape=(3,); init=9", &[&[5], &[5]]).ordinals(1, 2),
        Sample::new("op=*; shape=(3,); init=2", &[&[5], &[5]]).ordinals(1, 2),
    ] },
];

fn activation(name: &'static str, formula: &'static Formula) -> Result<Op> {
    Elementwise { truncates: false, ..Elementwise::unary(&name[PREFIX.len()..], formula) }.into_op()
}

/// The outline of a layer, which messages call by its name in Julia.
fn layer(name: &'static str, arguments: &[&str]) -> Outline {
    outline(&name[PREFIX.len()..], arguments)
}

/// `steps` of the inputs, promoted to one float type as Julia would. The results have that type, but
/// `Float16` is computed in `Float32`.
fn as_floats<'a>(
    inputs: &[Value<'a>],
    steps: impl FnOnce(&[Value<'a>]) -> Result<Vec<Value<'a>>>,
) -> Result<Vec<Value<'a>>> {
    let dtype = inputs.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);
    let dtype = if dtype.is_float() { dtype } else { DType::F64 };
    let wide = inputs.iter().map(|x| x.cast(dtype.promote(DType::F32)));
    steps(&wide.collect::<Result<Vec<_>>>()?)?.iter().map(|y| y.cast(dtype)).collect()
}

/// The operator of steps that take floats, as in `as_floats`.
fn floating(
    outline: Outline,
    steps: impl for<'a> Fn(&[Value<'a>]) -> Result<Vec<Value<'a>>> + Send + Sync + 'static,
) -> Result<Op> {
    outline.many(move |_, inputs| as_floats(inputs, &steps))
}

/// The optional inputs, each of which is the next of `given` if its flag is set.
fn optional<'a, const N: usize>(given: &[Value<'a>], flags: [bool; N]) -> [Option<Value<'a>>; N] {
    let mut given = given.iter().copied();
    flags.map(|flag| flag.then(|| given.next()).flatten())
}

/// The error for the argument `name`, which does not do what it `must`.
fn misfit(name: &str, x: Value, must: impl std::fmt::Display) -> Error {
    Error::shape(format!("{name} has size {}, but must {must}", x.shape()))
}

fn expect<'a>(name: &str, x: Value<'a>, dims: &[usize]) -> Result<Value<'a>> {
    x.expect(dims).map_err(|_| misfit(name, x, format_args!("have {}", Shape::from(dims))))
}

fn expect_within<'a>(name: &str, x: Value<'a>, whole: &Shape) -> Result<Value<'a>> {
    let fits = x.shape().broadcast(whole).is_ok_and(|shape| shape == *whole);
    if fits { Ok(x) } else { Err(misfit(name, x, format_args!("broadcast to {whole}"))) }
}

/// The positions of `axes` in `shape`, in order. `None` means all.
fn positions(shape: &Shape, axes: &Option<Vec<isize>>) -> Result<Vec<usize>> {
    let marks = axes.as_ref().map(|axes| mark(axes, shape)).transpose()?;
    Ok((0..shape.rank()).filter(|&axis| marks.as_ref().is_none_or(|marks| marks[axis])).collect())
}

fn logsumexp(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes = attrs.or("axis", None)?;
    floating(layer(name, &["x"]), move |x| {
        Ok(vec![x[0].logsumexp(&positions(&x[0].shape(), &axes)?, axes.is_some())?])
    })
}

fn cross_entropy(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes = attrs.or("axis", None)?;
    floating(layer(name, &["scores", "y"]), move |inputs| {
        let (x, along) = (inputs[0], positions(&inputs[0].shape(), &axes)?);
        let y = expect("y", inputs[1], &x.shape())?;
        let log = match along[..] {
            [axis] => x.softmax(axis, true)?,
            _ => x.logsumexp(&along, true).and_then(|total| map!(x, total => x - total))?,
        };
        let terms = map!(y, log => -y * (y.eq(0.0) & log.eq(f64::NEG_INFINITY)).select(0.0, log))?;
        Ok(vec![terms.sum(&along, axes.is_some())?])
    })
}
