//! `gather` and `scatter`, along the first axis.

use super::{expect, layer, misfit};
use crate::base::{DType, Error, Result, Shape, Spec};
use crate::builtins::gather::{FindExtremes, Gather, Spread};
use crate::kernels::cpu::reduce::Fold;
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::operator::Op;

/// The indices, counting from zero. Like MXNet's, they may be floats.
fn offsets(indices: Value) -> Result<Value> {
    if indices.dtype() == DType::Bool {
        return Err(Error::argument("indices are integers, not Bool"));
    }
    map!(indices => indices.convert(DType::I64) - 1.0)
}

pub(super) fn gather(name: &'static str, _: &AttrReader) -> Result<Op> {
    layer(name, &["src", "idx"]).one(|_, inputs| match inputs[0].rank() {
        0 => Err(misfit("src", inputs[0], "have a dimension")),
        _ => inputs[0].take(0, offsets(inputs[1])?),
    })
}

/// How `scatter` treats the slices that have one index.
#[derive(Clone, Copy)]
pub(crate) struct Scatter {
    pub(crate) fold: Fold,
    /// Whether what they fold to is subtracted from the first value, or divides it.
    pub(crate) inverts: bool,
    pub(crate) averages: bool,
    pub(crate) init: Option<f64>,
}

impl Scatter {
    pub(crate) fn read(attrs: &AttrReader) -> Result<Scatter> {
        let init = attrs.or("init", None)?;
        let op = |fold, inverts, averages| Scatter { fold, inverts, averages, init };
        let (sum, product) = (Fold::Sum, Fold::Product);
        let ops = [
            ("+", op(sum, false, false)),
            ("-", op(sum, true, false)),
            ("*", op(product, false, false)),
            ("/", op(product, true, false)),
            ("max", op(Fold::Max, false, false)),
            ("min", op(Fold::Min, false, false)),
            ("mean", op(sum, false, true)),
        ];
        attrs.choice("op", None, &ops)
    }

    /// What changes nothing that it is folded with.
    pub(crate) fn neutral(self, dtype: DType) -> f64 {
        match self.fold {
            Fold::Product => 1.0,
            Fold::Max if dtype != DType::Bool => f64::NEG_INFINITY,
            Fold::Min => f64::INFINITY,
            _ => 0.0,
        }
    }

    fn combine<'a>(self, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
        match self.fold {
            Fold::Product => map!(a, b => a * b),
            Fold::Max => map!(a, b => a.max(b)),
            Fold::Min => map!(a, b => a.min(b)),
            _ => map!(a, b => a + b),
        }
    }

    /// For each of `len` places, the fold of the `rows` that are `at` it.
    fn folded<'a>(self, rows: Value<'a>, at: Value<'a>, len: usize) -> Result<Value<'a>> {
        let (to, [count, width]) = (rows.to, rows.dims()?);
        let neutral = self.neutral(rows.dtype());
        // `Spread` adds in `f64`, which would round large integers.
        if self.fold == Fold::Sum && rows.dtype().is_float() {
            let op = Spread { gather: Gather::ROWS, data: Spec::new(rows.dtype(), [len, width]) };
            return to.call(op, &[rows, at]);
        }
        if matches!(self.fold, Fold::Max | Fold::Min) && count > 0 {
            let found =
                to.call(FindExtremes { largest: self.fold == Fold::Max, len }, &[rows, at])?;
            let extremes = rows.flatten()?.take(0, map!(found => found.max(0.0))?)?;
            let neutral = to.full(rows.dtype(), &[], neutral)?;
            return map!(found, extremes, neutral => found.lt(0.0).select(neutral, extremes));
        }
        // Rows with one place become neighbours. Each then covers twice as many of them in each round.
        let order = at.order(0, false)?;
        let (mut rows, at) = (rows.take(0, order)?, at.take(0, order)?.trailing(1)?);
        for span in (0..62).map(|power| 1i64 << power).take_while(|&span| span < count as i64) {
            let (earlier, place) =
                (rows.pad(0, [span, -span], 0.0)?, at.pad(0, [span, -span], -1.0)?);
            let neutral = to.full(rows.dtype(), &[], neutral)?;
            let earlier =
                map!(at, place, earlier, neutral => at.eq(place).select(earlier, neutral))?;
            rows = self.combine(rows, earlier)?;
        }
        let last =
            to.full(DType::I64, &[len], count as f64)?.put(at.flatten()?, to.positions(count)?)?;
        rows.pad(0, [0, 1], neutral)?.take(0, last)
    }

    fn lower<'a>(
        self,
        src: Value<'a>,
        indices: Value<'a>,
        shape: Option<&Shape>,
    ) -> Result<Value<'a>> {
        let (to, at) = (src.to, offsets(indices)?.flatten()?);
        let slice = Shape::from(src.shape().get(indices.rank()..).unwrap_or_default());
        expect("src", src, &[&indices.shape()[..], &slice[..]].concat())?;
        let len = match shape.map(|shape| &shape[..]) {
            None => (at.reduce(Fold::Max, &[0], false)?.read_int()?.max(-1) + 1) as usize,
            Some([len, rest @ ..]) if *rest == slice[..] => *len,
            Some(other) => {
                let other = Shape::from(other);
                return Err(Error::shape(format!(
                    "dstsize {other} does not fit slices of size {slice}"
                )));
            }
        };
        let divides = self.averages || (self.inverts && self.fold == Fold::Product);
        let dtype = match src.dtype() {
            own if own.is_float() => own,
            _ if divides => DType::F64,
            DType::Bool if self.fold == Fold::Sum => DType::I64,
            own => own,
        };
        let init = to.full(dtype, &[], self.init.unwrap_or(self.neutral(dtype)))?;
        if let Some(wanted) =
            self.init.filter(|&x| !dtype.is_float() && init.as_number() != Some(x))
        {
            return Err(Error::argument(format!("init is {wanted}, which {dtype} cannot hold")));
        }
        // Looking each index up checks it.
        let at = to.positions(len)?.take(0, at)?;
        let rows = src.cast(dtype)?.widen()?.reshape(&[at.count(), slice.count()])?;
        let mut y = self.folded(rows, at, len)?;
        if self.averages {
            let counts = self.folded(to.full(y.dtype(), &[at.count(), 1], 1.0)?, at, len)?;
            y = map!(y, counts => y / counts.max(1.0))?;
        }
        y = match (self.inverts, self.fold) {
            (true, Fold::Sum) => map!(init, y => init - y)?,
            (true, _) => map!(init, y => init / y)?,
            _ if self.init.is_some() => self.combine(init, y)?,
            _ => y,
        };
        y.cast(dtype)?.splice(1..2, &slice)
    }
}

pub(super) fn scatter(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (op, shape) =
        (Scatter::read(attrs)?, attrs.or::<Option<Vec<usize>>>("shape", None)?.map(Shape::from));
    layer(name, &["src", "idx"]).one(move |_, x| op.lower(x[0], x[1], shape.as_ref()))
}
