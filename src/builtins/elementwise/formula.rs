//! Expressions written in Rust, compiled once for each combination of element types.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::fused::{Compiled, Scalars};
use crate::base::{DType, Result};
use crate::kernels::expr::{Builder, Expr, Func, Scalar};
use crate::ndarray::NDArray;
use crate::operator::{Context, Operator};

/// Computes an element from those of the arrays and from the scalars.
pub(super) type Build = for<'a> fn(&[Expr<'a>], &[Expr<'a>]) -> Expr<'a>;

/// The element types that a formula is compiled for.
#[derive(PartialEq)]
struct Types {
    inputs: SmallVec<[DType; 8]>,
    scalars: SmallVec<[DType; 8]>,
    result: Option<DType>,
}

/// An elementwise expression that is queued as one differentiable kernel, with broadcasting.
///
/// ```text
/// static DECAY: Formula = Formula::new("decay", |x, s| x[0] - s[0] * x[1]);
/// DECAY.apply_into(cx, &weight, &[weight.clone(), grad], &[rate])?;
/// ```
///
/// Scalars and literals take the type of the arrays that they meet.
pub(crate) struct Formula {
    name: &'static str,
    build: Build,
    variants: RwLock<Vec<(Types, &'static Compiled)>>,
}

impl Formula {
    /// `name` is what messages call it.
    pub(crate) const fn new(name: &'static str, build: Build) -> Formula {
        Formula { name, build, variants: RwLock::new(Vec::new()) }
    }

    /// Queues the formula and returns its result.
    pub(crate) fn apply(
        &self,
        cx: &Context,
        inputs: &[NDArray],
        scalars: &[f64],
    ) -> Result<NDArray> {
        let scalars: Scalars = scalars.iter().copied().map(Scalar::Float).collect();
        self.compiled(inputs.iter().map(NDArray::dtype), &scalars, None)?
            .apply(cx, inputs, &scalars)
    }

    /// Queues the formula to overwrite `target`, which may be an input. The result is cast to its type.
    pub(crate) fn apply_into(
        &self,
        cx: &Context,
        target: &NDArray,
        inputs: &[NDArray],
        scalars: &[f64],
    ) -> Result<()> {
        let scalars: Scalars = scalars.iter().copied().map(Scalar::Float).collect();
        self.compiled(inputs.iter().map(NDArray::dtype), &scalars, Some(target.dtype()))?
            .apply_into(cx, target, inputs, &scalars)
    }

    /// The formula as an operator for arrays of these types. Its result is cast to `result` if that
    /// is given.
    pub(crate) fn operator(
        &self,
        inputs: &[DType],
        scalars: &[f64],
        result: Option<DType>,
    ) -> Result<impl Operator + use<>> {
        let scalars: Scalars = scalars.iter().copied().map(Scalar::Float).collect();
        Ok(self.compiled(inputs.iter().copied(), &scalars, result)?.operator(scalars))
    }

    /// The program for these types, with its result cast to `result` if that is given.
    pub(super) fn compiled(
        &self,
        inputs: impl Iterator<Item = DType>,
        scalars: &[Scalar],
        result: Option<DType>,
    ) -> Result<&'static Compiled> {
        let scalars = scalars.iter().map(|scalar| scalar.dtype()).collect();
        let types = Types { inputs: inputs.collect(), scalars, result };
        let find = |variants: &[(Types, &'static Compiled)]| {
            variants.iter().find(|(known, _)| *known == types).map(|&(_, compiled)| compiled)
        };
        if let Some(compiled) = find(&self.variants.read()) {
            return Ok(compiled);
        }
        let mut variants = self.variants.write();
        if let Some(compiled) = find(&variants) {
            return Ok(compiled);
        }
        let builder = Builder::default();
        let inputs: Vec<Expr> = types.inputs.iter().map(|&dtype| builder.input(dtype)).collect();
        let scalars = types.scalars.iter().enumerate().map(|(i, &dtype)| builder.scalar(i, dtype));
        let value = (self.build)(&inputs, &scalars.collect::<Vec<_>>());
        let program = builder.finish(value.cast(result.unwrap_or(value.dtype())))?;
        let compiled = &*Box::leak(Box::new(Compiled::new(self.name, program)));
        variants.push((types, compiled));
        Ok(compiled)
    }
}

/// Rounds with `func`. Integers stay as they are, even those that no float holds.
pub(crate) fn whole(x: Expr, func: Func) -> Expr {
    if x.dtype().is_float() { x.map(func) } else { x }
}

/// The sign of `x`, which is zero for NaN.
pub(crate) fn sign(x: Expr) -> Expr {
    x.map(Func::Sign).only_if(x.abs().gt(0.0) | x.lt(0.0))
}

/// `x` as a float that can hold its cube.
fn roomy(x: Expr) -> Expr {
    x.cast(if matches!(x.dtype(), DType::F16 | DType::F32) { DType::F32 } else { DType::F64 })
}

/// The GELU's approximation by `tanh`, in a form that keeps its precision for negative `x`.
pub(crate) fn gelu(x: Expr) -> Expr {
    let x = roomy(x);
    x * (FRAC_2_SQRT_PI * SQRT_2 * (x + 0.044715 * x * x * x)).map(Func::Sigmoid)
}

pub(crate) fn swish(x: Expr) -> Expr {
    roomy(x) * roomy(x).map(Func::Sigmoid)
}
