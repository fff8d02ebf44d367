//! Linear systems, determinants and Cholesky factors. Their gradients are solves and products.

use faer::{Mat, MatRef};
use smallvec::smallvec;

use super::elementwise::Formula;
use super::product::dot_of;
use crate::base::{DType, Element, Error, Result, Spec, Tensor, TensorMut, with_float};
use crate::kernels::cpu::factor;
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Gradient, Names, Operator, Signature, Slot, Specs};
use crate::operator::{To, Traits, expect, known, only};

/// The rows and columns of a matrix of floats.
fn matrix_size(spec: &Spec) -> Result<[usize; 2]> {
    if !spec.dtype.is_float() {
        return Err(Error::argument(format!("needs floats, not {}", spec.dtype)));
    }
    let wrong_rank = |_| Error::shape(format!("needs a matrix, not shape {}", spec.shape));
    spec.shape[..].try_into().map_err(wrong_rank)
}

fn square(spec: &Spec) -> Result<&Spec> {
    match matrix_size(spec)? {
        [m, n] if m == n => Ok(spec),
        _ => Err(Error::shape(format!("needs a square matrix, not shape {}", spec.shape))),
    }
}

/// The transpose of `x`, which is how faer's column-major order reads its elements.
fn load_transposed(x: &Tensor) -> Result<Mat<f64>> {
    let (rows, columns) = (x.shape()[0], x.shape()[1]);
    with_float!(x.dtype(), T => {
        let x = x.slice::<T>();
        Ok(Mat::from_fn(columns, rows, |j, i| x[i * columns + j].to_f64()))
    })
}

fn store(y: &mut TensorMut, values: MatRef<f64>) -> Result<()> {
    with_float!(y.dtype(), T => {
        let values = values.row_iter().flat_map(|row| row.iter());
        y.slice_mut::<T>().iter_mut().zip(values).for_each(|(y, &x)| *y = T::from_f64(x));
        Ok(())
    })
}

fn transposed(x: &NDArray) -> Result<NDArray> {
    Ok(x.view(x.layout().permute(&[1, 0])?))
}

fn times(cx: &Context, a: &NDArray, b: &NDArray) -> Result<NDArray> {
    let (op, factors) = dot_of(a, b);
    cx.invoke(&op, &factors, To::New).map(only)
}

/// `b a⁻¹`.
fn over(cx: &Context, b: &NDArray, a: &NDArray) -> Result<NDArray> {
    cx.invoke(Solve, &[a.clone(), b.clone()], To::New).map(only)
}

/// `formula` of `x`, and of the row and the column of each element of an `n` by `n` matrix.
fn by_place(cx: &Context, formula: &Formula, x: NDArray, n: usize) -> Result<NDArray> {
    let counts: Vec<i64> = (0..n as i64).collect();
    let rows = cx.on_device(cx.array(&counts, [n, 1])?, x.device())?;
    formula.apply(cx, &[x, rows.clone(), transposed(&rows)?], &[])
}

/// The `x` for which `x a = b`, or `b` times the pseudo-inverse of an `a` that is not square. In
/// Julia's order of dimensions that is `a \ b`. A triangular `a` is not factorised.
pub(crate) struct Solve;

impl Operator for Solve {
    fn name(&self) -> &str {
        "solve"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["a", "b"])
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (a, b) = (known(inputs, 0)?, known(inputs, 1)?);
        let (dtype, [unknowns, equations], [count, _]) =
            (a.dtype, matrix_size(a)?, matrix_size(b)?);
        expect(&mut inputs[1], "b", Spec::new(dtype, [count, equations]))?;
        Ok(smallvec![Spec::new(dtype, [count, unknowns])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (a, b) = (load_transposed(&run.inputs[0])?, load_transposed(&run.inputs[1])?);
        let is_double = run.inputs[0].dtype() == DType::F64;
        let epsilon = if is_double { f64::EPSILON } else { f32::EPSILON.into() };
        store(&mut run.outputs[0], factor::solve(a.as_ref(), b, epsilon)?.transpose())
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        slot == Slot::Input(0) || wanted[0]
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        static MINUS: Formula = Formula::new("solve", |x, _| x[0] - x[1]);
        static NEGATED: Formula = Formula::new("solve", |x, _| -x[0]);
        let (cx, a, dx) = (step.cx, step.input(0)?, step.out_grad(0)?);
        let flipped = transposed(a)?;
        let db = over(cx, &dx, &flipped)?;
        if !step.wants(0) {
            return Ok(vec![None, Some(db)]);
        }
        let minus = |a: &NDArray, b: NDArray| MINUS.apply(cx, &[a.clone(), b], &[]);
        let (x, [unknowns, equations]) = (step.output(0)?, matrix_size(step.input_spec(0))?);
        let direct = times(cx, &transposed(x)?, &db)?;
        let da = if unknowns == equations {
            NEGATED.apply(cx, &[direct], &[])?
        } else {
            // The residual, or the null space, turns with `a`.
            let (left, right) = if unknowns < equations {
                (over(cx, &db, a)?, minus(step.input(1)?, times(cx, x, a)?)?)
            } else {
                (minus(&dx, times(cx, &db, &flipped)?)?, over(cx, x, &flipped)?)
            };
            minus(&times(cx, &transposed(&left)?, &right)?, direct)?
        };
        Ok(vec![Some(da), Some(db)])
    }
}

/// The logarithm of the size of a determinant, and its sign.
pub(crate) struct LogDeterminant;

impl Operator for LogDeterminant {
    fn name(&self) -> &str {
        "logabsdet"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::UNARY.outputs(Names::Fixed(&["logarithm", "sign"]))
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(square(known(inputs, 0)?)?.dtype, []); 2])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (log, sign) = factor::log_determinant(load_transposed(&run.inputs[0])?.as_ref());
        store(&mut run.outputs[0], MatRef::from_ref(&log))?;
        store(&mut run.outputs[1], MatRef::from_ref(&sign))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        static DIAGONAL: Formula =
            Formula::new("logabsdet", |x, _| x[0].only_if(x[1].ge(x[2]) & x[2].ge(x[1])));
        if step.out_grads[0].is_none() {
            return Ok(vec![None]);
        }
        let (cx, a) = (step.cx, step.input(0)?);
        let scale = by_place(cx, &DIAGONAL, step.out_grad(0)?, a.shape()[0])?;
        Ok(vec![Some(over(cx, &scale, &transposed(a)?)?)])
    }
}

/// The lower triangular `l` for which `l lᵀ` is a symmetric matrix. The gradient is symmetric too.
pub(crate) struct Cholesky;

impl Operator for Cholesky {
    fn name(&self) -> &str {
        "cholesky"
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![square(known(inputs, 0)?)?.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let l = factor::cholesky(load_transposed(&run.inputs[0])?.as_ref())?;
        store(&mut run.outputs[0], l.as_ref())
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Output(0)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        // The lower triangle, with half of the diagonal.
        static LOWER: Formula = Formula::new("cholesky", |x, _| {
            x[1].gt(x[2]).select(x[0], (x[0] * 0.5).only_if(x[1].ge(x[2])))
        });
        static MEAN: Formula = Formula::new("cholesky", |x, _| (x[0] + x[1]) * 0.5);
        let (cx, l) = (step.cx, step.output(0)?);
        let pulled = times(cx, &transposed(l)?, &step.out_grad(0)?)?;
        let lower = by_place(cx, &LOWER, pulled, l.shape()[0])?;
        let da = over(cx, &transposed(&over(cx, &lower, l)?)?, l)?;
        Ok(vec![Some(MEAN.apply(cx, &[transposed(&da)?, da], &[])?)])
    }
}
