//! Writing some elements of an array in place, at a cost that depends on their number alone.

use std::slice::from_ref;

use smallvec::smallvec;

use super::gather::Gather;
use crate::base::{Result, Spec, with_dtype};
use crate::kernels::{copy, cuda};
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Gradient, Operator, Signature, Slot, Specs};
use crate::operator::{To, Traits, expect, known, only};

/// `data` with the elements or rows of `values` at the vector of `offsets`, which are distinct and
/// inside it. All three are contiguous.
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
        Traits { strided: true, in_place: 1, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = known(inputs, 0)?.clone();
        let written = [&known(inputs, 1)?.shape[..], &data.shape[1..]].concat();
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
        let (len, offsets) = (y.shape()[1..].iter().product(), offsets.slice::<i64>().iter());
        with_dtype!(y.dtype(), T => {
            let (y, values) = (y.slice_mut::<T>(), values.slice::<T>());
            if len == 1 {
                offsets.zip(values).for_each(|(&at, &value)| y[at as usize] = value);
            } else {
                for (&at, row) in offsets.zip(values.chunks_exact(len)) {
                    y[at as usize * len..][..len].copy_from_slice(row);
                }
            }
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

fn take(cx: &Context, data: &NDArray, indices: &NDArray) -> Result<NDArray> {
    cx.invoke(Gather::ROWS, &[data.clone(), indices.clone()], To::New).map(only)
}

/// Where in `offsets` each distinct one stands last, or `None` if they are all distinct.
/// They are below `limit`.
fn last_of_each(offsets: &[i64], limit: usize) -> Option<Vec<i64>> {
    if offsets.is_sorted_by(|a, b| a < b) {
        return None;
    }
    // Marking them is quicker than sorting them, unless they are few for the room that it takes.
    if limit / 64 <= offsets.len() {
        let mut seen = vec![false; limit];
        if !offsets.iter().any(|&at| std::mem::replace(&mut seen[at as usize], true)) {
            return None;
        }
    }
    let mut places: Vec<i64> = (0..offsets.len() as i64).rev().collect();
    places.sort_by_key(|&place| offsets[place as usize]);
    places.dedup_by_key(|place| offsets[*place as usize]);
    (places.len() < offsets.len()).then_some(places)
}

/// Queues the write of `values` to `target`, in runs of `len` elements that start at the row-major
/// `positions`. Those are multiples of `len`, as is the size of `target`. The last of equal positions
/// wins, in the gradient too.
#[cfg(feature = "julia")]
pub(crate) fn scatter(
    cx: &Context,
    target: &NDArray,
    (positions, len): (&[usize], usize),
    values: &NDArray,
) -> Result<()> {
    let (layout, buffer) = (target.layout(), target.whole());
    let (mut offsets, row) = if target.is_whole() && layout.is_contiguous() {
        (positions.iter().map(|&position| (position / len) as i64).collect(), len)
    } else {
        let offset = |position| Ok(layout.element(position)?.offset() as i64);
        let elements = positions.iter().flat_map(|&start| start..start + len);
        (elements.map(offset).collect::<Result<Vec<_>>>()?, 1)
    };
    let rows = buffer.shape().count() / row;
    let buffer = buffer.view(crate::base::Layout::dense([rows, row].into()));
    cx.lazy().one_step([target, values], |cx| {
        let device = target.device();
        let upload = |numbers: &[i64]| cx.on_device(cx.array(numbers, [numbers.len()])?, device);
        let values = cx.reshape(&cx.contiguous(values)?, [offsets.len(), row].into())?;
        let mut values = cx.on_device(values, device)?;
        if let Some(places) = last_of_each(&offsets, rows) {
            values = take(cx, &values, &upload(&places)?)?;
            offsets = places.iter().map(|&place| offsets[place as usize]).collect();
        }
        let inputs = [buffer.clone(), upload(&offsets)?, values];
        cx.invoke(Scatter, &inputs, To::These(from_ref(&buffer))).map(drop)
    })
}
