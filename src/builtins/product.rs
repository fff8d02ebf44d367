//! Matrix products, and the dense layer.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::{at_least, resolve};
use super::sum_to;
use crate::base::{DType, Error, Result, Shape, Spec, TensorMut};
use crate::kernels::cpu::matmul::{Accum, Products, batched};
use crate::kernels::cpu::packed::try_multiply;
use crate::kernels::{copy, cuda};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Op, Operator, Signature, Slot, Specs, To};
use crate::operator::{Traits, expect, known};

/// Up to two matrices of 64 by 64, a product takes no longer than handing it to a thread and back.
const TRAITS: Traits = Traits { tiny: 3 * 64 * 64, gpu: true, half_on_gpu: true, ..Traits::FLOAT };

/// The operator and the inputs for `dot(lhs, rhs)`. The transpose of a contiguous matrix is
/// multiplied where it lies, and gets a gradient that is laid out like that matrix.
#[cfg(any(test, feature = "julia"))]
pub(crate) fn dot_of(lhs: &NDArray, rhs: &NDArray) -> (Op, [NDArray; 2]) {
    let [(lhs, ta), (rhs, tb)] = [lhs, rhs].map(|x| {
        let flipped = (x.shape().rank() == 2 && !x.layout().is_contiguous())
            .then(|| x.layout().permute(&[1, 0]));
        match flipped {
            Some(Ok(layout)) if layout.is_contiguous() => (x.view(layout), true),
            _ => (x.clone(), false),
        }
    });
    (Arc::new(Dot { name: "dot", batched: false, transposed: [ta, tb], least_rank: 1 }), [lhs, rhs])
}

/// Multiplies the first two inputs into the output.
fn multiply(run: &mut Forward, accum: Accum, of: Products) -> Result<()> {
    let (a, b, y): (_, _, &mut TensorMut) = (run.inputs[0], run.inputs[1], &mut run.outputs[0]);
    if let Some(gpu) = run.gpu {
        return cuda::matmul(gpu, y, accum, (&a, &b), of);
    }
    match y.dtype() {
        DType::F32
            if accum == Accum::Replace
                && try_multiply(y.slice_mut(), a.slice(), b.slice(), of)? => {}
        DType::F32 => batched::<f32>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        DType::F64 => batched::<f64>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        DType::I8 => batched::<i8>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        DType::U8 => batched::<u8>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        DType::I32 => batched::<i32>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        DType::I64 => batched::<i64>(y.slice_mut(), accum, a.slice(), b.slice(), of),
        other => return Err(unsupported(other)),
    }
    Ok(())
}

fn unsupported(dtype: DType) -> Error {
    Error::argument(format!("cannot multiply matrices of {dtype}; convert them to Int64"))
}

/// The gradients of the first two arguments, which were multiplied as `of` says.
fn gradients(
    name: &'static str,
    step: &Gradient,
    dy: &NDArray,
    of: Products,
) -> Result<Vec<Option<NDArray>>> {
    let (cx, Products { batch, m, n, k, transposed: [ta, tb] }) = (step.cx, of);
    let dy = (cx.reshape(dy, [batch, m, n].into())?, false);
    // The transpose of a factor, as stored matrices and whether they are to be transposed.
    let transpose = |index, rows, columns, stored_so: bool| -> Result<_> {
        let shape = if stored_so { [batch, columns, rows] } else { [batch, rows, columns] };
        Ok((cx.reshape(step.input(index)?, shape.into())?, !stored_so))
    };
    let product = |index, (a, ta): (NDArray, bool), (b, tb): (NDArray, bool), flip: bool| {
        let (inputs, transposed) = if flip { ([b, a], [!tb, !ta]) } else { ([a, b], [ta, tb]) };
        let op: Op = Arc::new(Dot { name, batched: true, transposed, least_rank: 0 });
        let grad = cx.invoke(&op, &inputs, To::New)?.remove(0);
        cx.reshape(&grad, step.input_spec(index).shape.clone())
    };
    let lhs = step.wants(0).then(|| product(0, dy.clone(), transpose(1, k, n, tb)?, ta));
    let rhs = step.wants(1).then(|| product(1, transpose(0, m, k, ta)?, dy, tb));
    Ok(vec![lhs.transpose()?, rhs.transpose()?])
}

/// Each factor is needed for the gradient of the other.
fn keeps_factor(slot: Slot, wanted: &[bool]) -> bool {
    matches!(slot, Slot::Input(index @ 0..2) if wanted[1 - index])
}

/// Sums over the last axis of its left input and the first of its right, or the other ends if they
/// are transposed. If `batched`, it multiplies the matrices in the last two axes.
pub(crate) struct Dot {
    pub(crate) name: &'static str,
    pub(crate) batched: bool,
    pub(crate) transposed: [bool; 2],
    /// A result with fewer dimensions than this gets leading ones of length 1.
    pub(crate) least_rank: usize,
}

impl Dot {
    /// A factor's batch dimensions, the length that is summed over, and its other dimensions.
    fn parts<'a>(
        &self,
        dims: &'a [usize],
        first: bool,
    ) -> Option<(&'a [usize], usize, &'a [usize])> {
        let (batch, dims) =
            dims.split_at(if self.batched { dims.len().checked_sub(2)? } else { 0 });
        let (&depth, rest) = if first { dims.split_first() } else { dims.split_last() }?;
        Some((batch, depth, rest))
    }

    fn plan(&self, lhs: &Shape, rhs: &Shape) -> Result<(Products, Shape)> {
        let [ta, tb] = self.transposed;
        match (self.parts(lhs, ta), self.parts(rhs, !tb)) {
            (Some((batch, k, rows)), Some((others, depth, columns)))
                if (batch, k) == (others, depth) =>
            {
                let shape = [batch, rows, columns].into_iter().flatten().copied().collect();
                let [batch, m, n] = [batch, rows, columns].map(|dims| dims.iter().product());
                Ok((
                    Products { batch, m, n, k, transposed: self.transposed },
                    at_least(self.least_rank, shape),
                ))
            }
            _ => {
                let [left, right] = self.transposed.map(|t| if t { ", transposed," } else { "" });
                Err(Error::shape(format!(
                    "lhs of shape {lhs}{left} and rhs of shape {rhs}{right} cannot be multiplied"
                )))
            }
        }
    }
}

impl Operator for Dot {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["lhs", "rhs"])
    }

    fn traits(&self) -> Traits {
        TRAITS
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (lhs, rhs) = (known(inputs, 0)?, known(inputs, 1)?);
        expect(&mut Some(rhs.clone()), "rhs", Spec::new(lhs.dtype, rhs.shape.clone()))?;
        if lhs.dtype == DType::Bool {
            return Err(unsupported(lhs.dtype));
        }
        Ok(smallvec![Spec::new(lhs.dtype, self.plan(&lhs.shape, &rhs.shape)?.1)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        multiply(run, Accum::Replace, self.plan(run.inputs[0].shape(), run.inputs[1].shape())?.0)
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        keeps_factor(slot, wanted)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (products, _) = self.plan(&step.input_spec(0).shape, &step.input_spec(1).shape)?;
        gradients(self.name, step, &step.cx.contiguous(&step.out_grad(0)?)?, products)
    }
}

/// `data * weight' + bias`.
pub(crate) struct Dense {
    pub(crate) name: &'static str,
    pub(crate) hidden: usize,
    pub(crate) bias: bool,
    /// Whether every axis but the first holds features, or only the last.
    pub(crate) flatten: bool,
}

impl Dense {
    fn plan(&self, data: &Shape) -> Result<(Products, Shape)> {
        let last = resolve(-1, data)?;
        let (rows, features) = data.split_at(if self.flatten { 1 } else { last });
        let (m, n, k) = (rows.iter().product(), self.hidden, features.iter().product());
        let shape = rows.iter().copied().chain([n]).collect();
        Ok((Products { batch: 1, m, n, k, transposed: [false, true] }, shape))
    }
}

impl Operator for Dense {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "weight", "bias"][..2 + usize::from(self.bias)])
    }

    fn traits(&self) -> Traits {
        TRAITS
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = known(inputs, 0)?;
        let (dtype, (Products { n, k, .. }, shape)) = (data.dtype, self.plan(&data.shape)?);
        if dtype == DType::Bool {
            return Err(unsupported(dtype));
        }
        expect(&mut inputs[1], "weight", Spec::new(dtype, [n, k]))?;
        if self.bias {
            expect(&mut inputs[2], "bias", Spec::new(dtype, [n]))?;
        }
        Ok(smallvec![Spec::new(dtype, shape)])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if self.bias {
            copy(run.gpu, &run.inputs[2], &mut run.outputs[0])?;
        }
        let accum = if self.bias { Accum::Add } else { Accum::Replace };
        multiply(run, accum, self.plan(run.inputs[0].shape())?.0)
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        keeps_factor(slot, wanted)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let dy = step.cx.contiguous(&step.out_grad(0)?)?;
        let mut grads = gradients(self.name, step, &dy, self.plan(&step.input_spec(0).shape)?.0)?;
        if self.bias {
            let bias = step.wants(2).then(|| sum_to(step.cx, &dy, &step.input_spec(2).shape));
            grads.push(bias.transpose()?);
        }
        Ok(grads)
    }
}
