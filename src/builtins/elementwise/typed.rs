//! A formula as an operator, with rules for shapes and element types.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::formula::Formula;
use super::fused::{Compiled, Scalars, TRAITS, common_shape};
use crate::base::{DType, Device, Error, Result, Shape, Spec, Tensor};
use crate::kernels::expr::{Program, Scalar};
use crate::ndarray::NDArray;
use crate::operator::{
    Forward, Gradient, Names, Op, Operator, Signature, Slot, Specs, Traits, expect, known,
};

/// How an operator's inputs must fit together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// They have one type and shape.
    Same,
    /// They have one type, and their shapes broadcast.
    Broadcast,
    /// The first is a condition of any type, with an element for each of the others' or for each
    /// index of their slowest dimension.
    Condition,
}

/// A scalar that keeps every digit of a whole number.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub(crate) value: f64,
    pub(crate) truncated: i64,
}

impl From<f64> for Number {
    fn from(value: f64) -> Number {
        Number { value, truncated: value as i64 }
    }
}

/// What becomes of a whole scalar that the arrays' integer type cannot hold.
#[derive(Clone, Copy)]
pub(crate) enum Excess {
    Refused,
    /// It wraps around, as the result of a sum or a product would anyway.
    Wraps,
    /// The scalars are a lower and an upper bound, and one that no element can pass does nothing.
    Bounds,
}

/// What a formula computes of floats, if it is one that a graph's passes look for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The sum of two arrays, which may broadcast.
    Add,
    /// The product with a number.
    Scale(f64),
    /// A clamp to a lower and an upper bound. ReLU has 0 and infinity.
    Clamp([f64; 2]),
}

pub(crate) struct Elementwise {
    pub(crate) name: &'static str,
    pub(crate) formula: &'static Formula,
    pub(crate) kind: Option<Kind>,
    pub(crate) arguments: Names<'static>,
    pub(crate) rule: Rule,
    pub(crate) scalars: SmallVec<[Number; 2]>,
    /// Whether integer arrays cut the scalars to whole numbers. If not, they give `Float64`.
    pub(crate) truncates: bool,
    pub(crate) excess: Excess,
    /// The type of the result, if it is not that of the last input.
    pub(crate) result: Option<DType>,
    pub(crate) differentiable: bool,
}

impl Elementwise {
    /// An operator of one input, `data`, with no scalars.
    pub(crate) fn unary(name: &'static str, formula: &'static Formula) -> Elementwise {
        Elementwise {
            name,
            formula,
            kind: None,
            arguments: Names::Fixed(&["data"]),
            rule: Rule::Same,
            scalars: SmallVec::new(),
            truncates: true,
            excess: Excess::Refused,
            result: None,
            differentiable: true,
        }
    }

    pub(crate) fn into_op(self) -> Result<Op> {
        Ok(Arc::new(self))
    }

    /// Scalar `index` as a whole number for arrays of `dtype`.
    fn whole_scalar(&self, index: usize, dtype: DType) -> Result<Scalar> {
        let Number { value, truncated } = self.scalars[index];
        let (least, most) = match dtype {
            // A whole scalar would become a `Bool` too.
            DType::Bool => return Ok(Scalar::Float(value.trunc())),
            DType::I8 => (i8::MIN.into(), i8::MAX.into()),
            DType::U8 => (0, u8::MAX.into()),
            DType::I32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        let whole = match self.excess {
            Excess::Refused => truncated,
            Excess::Wraps => return Ok(Scalar::Int(truncated)),
            Excess::Bounds if index == 0 => truncated.max(least),
            Excess::Bounds => truncated.min(most),
        };
        if !(least..=most).contains(&whole) {
            return Err(Error::argument(format!(
                "{value} is out of the range of {dtype}; convert the array to a wider type"
            )));
        }
        Ok(Scalar::Int(whole))
    }

    /// The program and its scalars, for inputs whose types `dtype` gives.
    fn bind(&self, dtype: impl Fn(usize) -> DType) -> Result<(&'static Compiled, Scalars)> {
        let count = self.arguments.len();
        let data = dtype(count - 1);
        let is_whole = !data.is_float() && self.truncates;
        let mut scalars = Scalars::new();
        for (index, Number { value, .. }) in self.scalars.iter().enumerate() {
            scalars.push(if is_whole {
                self.whole_scalar(index, data)?
            } else {
                Scalar::Float(*value)
            });
        }
        let result = self.result.unwrap_or(match data {
            _ if data.is_float() => data,
            _ if !is_whole => DType::F64,
            _ if scalars.is_empty() => data,
            DType::Bool => DType::I64,
            _ => data,
        });
        Ok((self.formula.compiled((0..count).map(dtype), &scalars, Some(result))?, scalars))
    }

    /// What it computes for inputs whose types `dtype` gives.
    pub(crate) fn program(
        &self,
        dtype: impl Fn(usize) -> DType,
    ) -> Result<(&Program, Vec<Scalar>)> {
        self.bind(dtype).map(|(compiled, scalars)| (compiled.program(), scalars.to_vec()))
    }

    /// The shape under which a condition of shape `given` broadcasts to `shape`, if that differs.
    fn condition_shape(&self, given: &Shape, shape: &Shape) -> Option<Shape> {
        let lengths = (0..shape.rank()).map(|axis| if axis == 0 { shape[0] } else { 1 });
        (self.rule == Rule::Condition && given != shape).then(|| lengths.collect())
    }
}

impl Operator for Elementwise {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(self.arguments)
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: self.differentiable, ..TRAITS }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let skipped = usize::from(self.rule == Rule::Condition);
        let first = inputs[skipped..].iter().position(Option::is_some).unwrap_or(0);
        let Spec { dtype, mut shape, .. } = known(inputs, skipped + first)?.clone();
        if self.rule == Rule::Broadcast {
            shape = common_shape(inputs)?;
        }
        for (input, name) in inputs.iter_mut().zip(self.arguments.iter()).skip(skipped) {
            let own = input.as_ref().filter(|_| self.rule == Rule::Broadcast).map(|x| &x.shape);
            let wanted = Spec::new(dtype, own.unwrap_or(&shape).clone());
            expect(input, &name, wanted)?;
        }
        if self.rule == Rule::Condition {
            let given = &inputs[0].get_or_insert_with(|| Spec::new(dtype, shape.clone())).shape;
            if *given != shape && shape.get(..1) != Some(given) {
                return Err(Error::shape(format!(
                    "condition has shape {given}, but must have {shape}, or be a vector as long as \
                     the batch dimension"
                )));
            }
        }
        let (compiled, _) = self.bind(|index| inputs[index].as_ref().map_or(dtype, |x| x.dtype))?;
        Ok(smallvec![Spec::new(compiled.program().dtype(), shape)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (compiled, scalars) = self.bind(|index| run.inputs[index].dtype())?;
        let (first, output) = (run.inputs[0], &mut run.outputs[0]);
        let Some(shape) = self.condition_shape(first.shape(), output.shape()) else {
            return compiled.run(run.gpu, run.inputs, &scalars, output);
        };
        let layout =
            first.layout().reshape(shape)?.expect("a vector takes further unit dimensions");
        let buffer = first.as_ptr().wrapping_sub(layout.offset() * first.dtype().size()).cast_mut();
        // SAFETY: these are the elements of `first`, under another shape.
        let first =
            unsafe { Tensor::new(buffer, first.dtype(), &layout, run.device == Device::Cpu) };
        compiled.run(run.gpu, &[first, run.inputs[1], run.inputs[2]], &scalars, output)
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        // A gradient reads the same arrays for every floating-point type.
        self.bind(|_| DType::F32).is_ok_and(|(compiled, _)| compiled.keeps(slot, wanted))
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (compiled, scalars) = self.bind(|index| step.input_spec(index).dtype)?;
        let shape = &step.input_spec(self.arguments.len() - 1).shape;
        compiled.gradient(step, &scalars, |index| {
            let input = step.input(index)?;
            match self.condition_shape(input.shape(), shape) {
                Some(shape) => step.cx.reshape(input, shape),
                None => Ok(input.clone()),
            }
        })
    }
}
