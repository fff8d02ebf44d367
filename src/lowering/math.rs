//! Arithmetic on values.

use super::Value;
use crate::base::{DType, Result, Shape};
use crate::builtins::argmax::Locate;
use crate::builtins::cumsum::Cumsum;
use crate::builtins::elementwise::{Elementwise, Formula, Kind, Rule, gelu};
use crate::builtins::product::Dot;
use crate::builtins::reduce::Reduce;
use crate::builtins::softmax::Softmax;
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::expr::Func;
use crate::operator::Names;

/// One fused kernel over values, which broadcast, and over the `f64`s after the semicolon. In the
/// formula each name stands for an `Expr`: `map!(x, y; rate => x - rate * y)`.
macro_rules! map {
    ($($array:ident),+ $(; $($scalar:ident),+)? => $formula:expr) => {{
        use $crate::builtins::elementwise::Formula;
        static FORMULA: Formula = Formula::new("broadcast", |arrays, scalars| {
            let (&[$($array),+], &[$($($scalar),+)?]) = (arrays, scalars) else {
                unreachable!("the macro passes one of each")
            };
            $formula
        });
        $crate::lowering::Value::apply(&FORMULA, &[$($array),+], &[$($($scalar),+)?], None)
    }};
}

pub(crate) use map;

impl<'a> Value<'a> {
    /// `formula` of one value or more, cast to `result` if that is given.
    pub(crate) fn apply(
        formula: &Formula,
        inputs: &[Self],
        scalars: &[f64],
        result: Option<DType>,
    ) -> Result<Self> {
        let dtypes = Vec::from_iter(inputs.iter().map(|input| input.dtype()));
        inputs[0].to.call(formula.operator(&dtypes, scalars, result)?, inputs)
    }

    /// Converts as C does: floats are truncated, integers wrap, and all but zero is true.
    pub(crate) fn cast(self, dtype: DType) -> Result<Self> {
        static SAME: Formula = Formula::new("cast", |x, _| x[0]);
        if self.dtype() == dtype {
            Ok(self)
        } else {
            Value::apply(&SAME, &[self], &[], Some(dtype))
        }
    }

    /// Itself as a constant to every gradient.
    pub(crate) fn detached(self) -> Result<Self> {
        static SAME: Formula = Formula::new("stop_gradient", |x, _| x[0]);
        let op =
            Elementwise { differentiable: false, ..Elementwise::unary("stop_gradient", &SAME) };
        self.to.call(op, &[self])
    }

    /// The sum, in the form that a convolution before it can take over.
    pub(crate) fn plus(self, other: Self) -> Result<Self> {
        static SUM: Formula = Formula::new("add", |x, _| x[0] + x[1]);
        let (dtype, arguments) =
            (self.dtype().promote(other.dtype()), Names::Fixed(&["lhs", "rhs"]));
        let (rule, kind) = (Rule::Broadcast, Some(Kind::Add));
        let op = Elementwise { arguments, rule, kind, ..Elementwise::unary("add", &SUM) };
        self.to.call(op, &[self.cast(dtype)?, other.cast(dtype)?])
    }

    /// Zero in place of what is negative, in the form that a convolution before it can take over.
    pub(crate) fn relu(self) -> Result<Self> {
        static RELU: Formula = Formula::new("relu", |x, _| x[0].map(Func::Relu));
        let kind = Some(Kind::Clamp([0.0, f64::INFINITY]));
        self.to.call(Elementwise { kind, ..Elementwise::unary("relu", &RELU) }, &[self])
    }

    /// The GELU, or its approximation by `tanh`.
    pub(crate) fn gelu(self, approximate: bool) -> Result<Self> {
        use std::f64::consts::FRAC_1_SQRT_2;
        let x = self;
        if approximate {
            return map!(x => gelu(x).cast(x.dtype()));
        }
        map!(x => 0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).map(Func::Erf)))
    }

    pub(crate) fn swish(self, alpha: f64) -> Result<Self> {
        let x = self;
        map!(x; alpha => x * (alpha * x).map(Func::Sigmoid))
    }

    pub(crate) fn logsumexp(self, axes: &[usize], keepdims: bool) -> Result<Self> {
        let (x, top) = (self, self.reduce(Fold::Max, axes, true)?);
        let top = map!(top => top.only_if(top.abs().lt(f64::INFINITY)))?;
        let sum = map!(x, top => (x - top).exp())?.sum(axes, keepdims)?;
        let top = top.reshape(&sum.shape())?;
        map!(sum, top => sum.log() + top)
    }

    /// The running products along `axis`, by doubling the length that each covers.
    pub(crate) fn cumprod(self, axis: usize) -> Result<Self> {
        let spans = (0..62).map(|power| 1i64 << power);
        spans.take_while(|&span| span < self.shape()[axis] as i64).try_fold(self, |x, span| {
            let earlier = x.pad(axis, [span, -span], 1.0)?;
            map!(x, earlier => x * earlier)
        })
    }

    /// The determinant of each matrix in the last two axes, by elimination with pivots.
    pub(crate) fn determinant(self) -> Result<Self> {
        let (shape, rank) = (self.shape(), self.rank());
        let (batch, order) = (&shape[..rank - 2], shape[rank - 1]);
        let mut a = self.merged(0..rank - 2)?;
        let mut product = self.to.full(a.dtype(), &[a.shape()[0], 1, 1], 1.0)?;
        a.expect(&[a.shape()[0], order, order])?;
        for left in (1..=order).rev() {
            let (column, rows) = (a.slice(2, 0, 1)?, self.to.positions(left)?.trailing(1)?);
            let (best, first) =
                (map!(column => column.abs())?.locate(true, 1, true)?, a.slice(1, 0, 1)?);
            let row = map!(a, rows, best => a.only_if(rows.eq(best)))?.sum(&[1], true)?;
            let rest = map!(a, rows, best, first => rows.eq(best).select(first, a))?.slice(
                1,
                1,
                left - 1,
            )?;
            let (pivot, lead) = (row.slice(2, 0, 1)?, rest.slice(2, 0, 1)?);
            product = map!(product, pivot, best => product * best.eq(0.0).select(pivot, -pivot))?;
            a = map!(rest, lead, pivot, row => rest - lead / pivot.eq(0.0).select(1.0, pivot) * row)?;
            a = a.slice(2, 1, left - 1)?;
        }
        product.reshape(batch)
    }

    /// Itself in `Float32` if it holds `Float16`, for a formula that would round too often.
    pub(crate) fn widen(self) -> Result<Self> {
        if self.dtype() == DType::F16 { self.cast(DType::F32) } else { Ok(self) }
    }

    fn fold(self, fold: Fold, mean: bool, axes: &[usize], keepdims: bool) -> Result<Self> {
        self.to.call(Reduce::along(fold, mean, axes, keepdims), &[self])
    }

    /// Folds along `axes`. The extreme of nothing is the opposite end of the type's range.
    pub(crate) fn reduce(self, fold: Fold, axes: &[usize], keepdims: bool) -> Result<Self> {
        let shape = self.shape();
        let empty = axes.iter().find(|&&axis| shape.get(axis) == Some(&0));
        let padded = match (empty, fold) {
            (Some(_), Fold::Max | Fold::Min) => {
                let least = if self.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
                let dims =
                    shape.iter().enumerate().map(|(i, &n)| if axes.contains(&i) { 1 } else { n });
                let neutral = if fold == Fold::Max { least } else { f64::INFINITY };
                self.to.full(self.dtype(), &dims.collect::<Shape>(), neutral)?
            }
            _ => self,
        };
        padded.fold(fold, false, axes, keepdims)
    }

    pub(crate) fn sum(self, axes: &[usize], keepdims: bool) -> Result<Self> {
        self.reduce(Fold::Sum, axes, keepdims)
    }

    pub(crate) fn mean(self, axes: &[usize], keepdims: bool) -> Result<Self> {
        self.fold(Fold::Sum, true, axes, keepdims)
    }

    /// The position along `axis` of the first of the largest or the smallest elements.
    pub(crate) fn locate(self, largest: bool, axis: usize, keepdims: bool) -> Result<Self> {
        let (dtype, axis) = (Some(DType::I64), Some(axis as isize));
        self.to
            .call(Locate { name: "locate", largest, dtype, axis, keepdims, least_rank: 0 }, &[self])
    }

    pub(crate) fn cumsum(self, axis: usize) -> Result<Self> {
        let terms = if self.dtype().is_float() { self } else { self.cast(DType::I64)? };
        let op = Cumsum { name: "cumsum", axis: Some(axis as isize), backwards: false };
        self.to.call(op, &[terms])?.cast(self.dtype())
    }

    /// The softmax along `axis`, or its logarithm.
    pub(crate) fn softmax(self, axis: usize, log: bool) -> Result<Self> {
        self.to.call(Softmax { name: "softmax", axis: axis as isize, scale: 1.0, log }, &[self])
    }

    /// NumPy's product of matrices, vectors, and stacks of matrices that broadcast.
    pub(crate) fn matmul(self, other: Self) -> Result<Self> {
        self.product(other, [false, false])
    }

    /// Like `matmul`, with the last two axes of the marked factors swapped.
    pub(crate) fn product(self, other: Self, transposed: [bool; 2]) -> Result<Self> {
        let dtype = self.dtype().promote(other.dtype());
        let (a, b) = (self.cast(dtype)?, other.cast(dtype)?);
        let transposed = [transposed[0] && a.rank() > 1, transposed[1] && b.rank() > 1];
        let dot = |batched| Dot { name: "matmul", batched, transposed, least_rank: 0 };
        if a.rank() == 0 || b.rank() <= 2 && (a.rank() <= 2 || !transposed[0]) {
            return self.to.call(dot(false), &[a, b]);
        }
        if a.rank() == 1 {
            let axis = b.rank() - 2;
            return a.unsqueeze(0)?.product(b, transposed)?.splice(axis..axis + 1, &[]);
        }
        if b.rank() < 2 {
            return a.move_axis(a.rank() - 1, a.rank() - 2)?.matmul(b);
        }
        let stack = |x: Self| Shape::from(&x.shape()[..x.rank() - 2]);
        let batch = stack(a).broadcast(&stack(b))?;
        let filled = |x: Self| x.broadcast(&[&batch[..], &x.shape()[x.rank() - 2..]].concat());
        self.to.call(dot(true), &[filled(a)?, filled(b)?])
    }
}
