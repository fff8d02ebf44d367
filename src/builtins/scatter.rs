//! Writing some elements of an array in place, at a cost that depends on their number alone.

use std::slice::from_ref;

use smallvec::smallvec;

use super::gather::Gather;
use crate::base::{Result, Spec, with_dtype};
use crate::kernels::{copy, cuda};
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Gradient, Operator, Signature, Slot, Specs};
use crate::operator::{To, Traits, expect, known, only};

/// The vector `data` with `values` at `offsets`, which are distinct and inside it. All three are
/// contiguous.
pub(crate) struct Scatter;

impl Operator for Scatter {
    fn name(&self) -> &str {
        "setindex!"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "offsets", "values"])
    }

    fn traits(&self) -> Traits {
        // Unless it claimed to take strides, an output of `Bool`s would be zeroed first.
        Traits { strided: true, in_place: true, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (data, written) = (known(inputs, 0)?.clone(), known(inputs, 1)?.shape.clone());
        expect(&mut inputs[2], "the source", Spec::new(data.dtype, written))?;
        Ok(smallvec![data])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let ([data, offsets, values], y) = ([0, 1, 2].map(|i| run.inputs[i]), &mut run.outputs[0]);
        if data.as_ptr() != y.as_tensor().as_ptr() {
            copy(run.gpu, &data, y)?;
        }
        if let Some(gpu) = run.gpu {
            return cuda::gather::put(gpu, &offsets, &values, y);
        }
        with_dtype!(y.dtype(), T => {
            let (y, pairs) = (y.slice_mut::<T>(), offsets.slice::<i64>().iter().zip(values.slice()));
            pairs.for_each(|(&offset, &value)| y[offset as usize] = value);
        });
        Ok(())
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(1)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (cx, offsets) = (step.cx, step.input(1)?);
        let dy = cx.contiguous(&step.out_grad(0)?)?;
        let survivors = step.wants(0).then(|| {
            let zeros = cx.full(step.input_spec(2).clone(), dy.device(), 0.0)?;
            cx.invoke(Scatter, &[dy.clone(), offsets.clone(), zeros], To::New).map(only)
        });
        let written = step.wants(2).then(|| take(cx, &dy, offsets));
        Ok(vec![survivors.transpose()?, None, written.transpose()?])
    }
}

fn take(cx: &Context, vector: &NDArray, indices: &NDArray) -> Result<NDArray> {
    cx.invoke(Gather::ROWS, &[vector.clone(), indices.clone()], To::New).map(only)
}

/// Where in `offsets` each distinct one stands last, or `None` if they are all distinct.
fn last_of_each(offsets: &[i64]) -> Option<Vec<i64>> {
    if offsets.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut places: Vec<i64> = (0..offsets.len() as i64).rev().collect();
    places.sort_by_key(|&place| offsets[place as usize]);
    places.dedup_by_key(|place| offsets[*place as usize]);
    (places.len() < offsets.len()).then_some(places)
}

/// Queues the write of `values` to the elements of `target` at the row-major `positions`. The last
/// of equal positions wins, in the gradient too.
#[cfg(feature = "julia")]
pub(crate) fn scatter(
    cx: &Context,
    target: &NDArray,
    positions: impl Iterator<Item = usize>,
    values: &NDArray,
) -> Result<()> {
    let offset = |position| Ok(target.layout().element(position)?.offset() as i64);
    let mut offsets = positions.map(offset).collect::<Result<Vec<_>>>()?;
    cx.lazy().one_step([target, values], |cx| {
        let device = target.device();
        let upload = |numbers: &[i64]| cx.on_device(cx.array(numbers, [numbers.len()])?, device);
        let values = cx.reshape(&cx.contiguous(values)?, [offsets.len()].into())?;
        let mut values = cx.on_device(values, device)?;
        if let Some(places) = last_of_each(&offsets) {
            values = take(cx, &values, &upload(&places)?)?;
            offsets = places.iter().map(|&place| offsets[place as usize]).collect();
        }
        let buffer = target.whole();
        let inputs = [buffer.clone(), upload(&offsets)?, values];
        cx.invoke(Scatter, &inputs, To::These(from_ref(&buffer))).map(drop)
    })
}
