//! Convolution and its gradients: bringing their arrays into a form that cuDNN takes.

use super::Queue;
use super::copy::{copy, fill};
use super::map::Operands;
use super::queue::type_name;
use super::reduce::reduce;
use crate::base::{DType, Layout, Result, Shape, Tensor, TensorMut};
use crate::cuda::cudnn::{Pass, Problem};
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::cpu::window::Axis;

/// cuDNN's kernels load this many bytes at once.
const ALIGNMENT: usize = 16;

/// cuDNN counts the elements of an array in an `int`.
pub(crate) const MOST_ELEMENTS: usize = i32::MAX as usize;

/// The shapes of the input, the weight and the output.
fn shapes(&Geometry { batch, groups, channels, filters, y, x }: &Geometry) -> [[usize; 4]; 3] {
    [
        [batch, groups * channels, y.input, x.input],
        [groups * filters, channels, y.kernel, x.kernel],
        [batch, groups * filters, y.output, x.output],
    ]
}

/// What cuDNN is to compute. It pads both ends alike. A transposed convolution may have one more
/// before than after, and then that zero becomes a first row or column of the input.
pub(crate) fn problem(geometry: &Geometry, dtype: DType) -> Problem {
    let even = |axis: Axis| {
        let windows = (axis.input + 2 * axis.pad - axis.reach() - 1) / axis.stride + 1;
        let extra = usize::from(windows > axis.output);
        Axis { input: axis.input + extra, pad: axis.pad - extra, ..axis }
    };
    let (y, x) = (even(geometry.y), even(geometry.x));
    Problem {
        dtype,
        shapes: shapes(&Geometry { y, x, ..*geometry }),
        pad: [y.pad, x.pad],
        stride: [y.stride, x.stride],
        dilation: [y.dilation, x.dilation],
        groups: geometry.groups,
    }
}

/// Computes the array that `pass` names from the `others`, which keep the order input, weight, output.
/// cuDNN gets as many images at a time as have `most` elements.
pub(crate) fn convolve(
    gpu: &Queue,
    (geometry, pass): (&Geometry, Pass),
    others: [&Tensor; 2],
    to: &mut TensorMut,
    most: usize,
) -> Result<()> {
    if geometry.batch == 0 {
        return fill(gpu, to, 0.0);
    }
    let (dtype, result) = (to.dtype(), to.as_mut_ptr());
    let [a, b] = others.map(|other| other.as_ptr().cast_mut());
    let [x, w, y] = match pass {
        Pass::Input => [result, a, b],
        Pass::Weight => [a, result, b],
        Pass::Output => [a, b, result],
    };
    let [each_x, _, each_y] = shapes(geometry).map(|shape| shape[1..].iter().product::<usize>());
    let images = (most / each_x.max(each_y)).max(1);
    (0..geometry.batch).step_by(images).try_for_each(|first| {
        let part = Geometry { batch: images.min(geometry.batch - first), ..*geometry };
        let from = |array: *mut u8, each: usize| array.wrapping_add(first * each * dtype.size());
        let (arrays, adds) =
            ([from(x, each_x), w, from(y, each_y)], pass == Pass::Weight && first > 0);
        // SAFETY: the arrays are contiguous with the geometry's shapes, and the result overlaps neither.
        unsafe { convolve_part(gpu, (&part, pass), dtype, arrays, adds) }
    })
}

/// Goes through a copy of each array that is misaligned, or that cuDNN needs larger.
///
/// # Safety
/// `arrays` are the geometry's input, weight and output, and the result overlaps neither other.
unsafe fn convolve_part(
    gpu: &Queue,
    (geometry, pass): (&Geometry, Pass),
    dtype: DType,
    arrays: [*mut u8; 3],
    adds: bool,
) -> Result<()> {
    let (problem, ours) = (problem(geometry, dtype), shapes(geometry));
    let mut copies = Vec::new();
    for (index, (own, whole)) in ours.into_iter().zip(problem.shapes).enumerate() {
        if own != whole || !arrays[index].addr().is_multiple_of(ALIGNMENT) {
            let [dense, padded] = [own, whole].map(|shape| Layout::dense(Shape::from(shape)));
            let rows = padded.slice(2, whole[2] - own[2], own[2], 1)?;
            let inner = rows.slice(3, whole[3] - own[3], own[3], 1)?;
            copies.push((index, dense, gpu.temporary(dtype, whole)?, inner));
        }
    }
    let (mut theirs, mut result) = (arrays, None);
    for (index, dense, temporary, inner) in &mut copies {
        // SAFETY: the caller's promise.
        let own = unsafe { Tensor::new(arrays[*index], dtype, dense, false) };
        let (mut whole, is_result) = (temporary.write(), *index == pass as usize);
        theirs[*index] = whole.as_mut_ptr();
        if !is_result || adds {
            if whole.shape() != own.shape() {
                fill(gpu, &mut whole, 0.0)?;
            }
            copy(gpu, &own, &mut whole.view(inner))?;
        }
        if is_result {
            // SAFETY: the caller's promise.
            result = Some((whole, &*inner, unsafe { TensorMut::new(own) }));
        }
    }
    let workspace = |bytes: usize| {
        let buffer = gpu.workspace(bytes);
        buffer.address().map(|address| (buffer, address))
    };
    // SAFETY: the caller's promise, and the copies above.
    unsafe { gpu.stream.convolve((problem, pass), theirs, adds, workspace, &|| gpu.make_room()) }?;
    result.map_or(Ok(()), |(whole, inner, mut own)| {
        copy(gpu, &whole.as_tensor().view(inner), &mut own)
    })
}

/// Adds a number to each channel of `images`.
pub(crate) fn add_bias(gpu: &Queue, bias: &Tensor, images: &mut TensorMut) -> Result<()> {
    let mut shape = vec![1; images.shape().rank() - 1];
    shape[0] = images.shape()[1];
    let layout = Layout::dense(Shape::from(shape));
    // SAFETY: each element is read by the thread that writes it.
    let inputs = [unsafe { images.alias() }, bias.view(&layout)];
    let (operands, kind) = (Operands { inputs: &inputs, scalars: &[] }, type_name(bias.dtype()));
    gpu.map("add bias", operands, &mut [images], "", || format!("y0 = {kind}(x0 + x1);"))
}

/// Sums each channel of `dy`, and `Float16` in `Float32`.
pub(crate) fn bias_gradient(gpu: &Queue, dy: &Tensor, db: &mut TensorMut) -> Result<()> {
    let reduced = &[true, false, true, true][..dy.shape().rank()];
    if dy.dtype() != DType::F16 {
        return reduce(gpu, Fold::Sum, dy, reduced, db, 1);
    }
    let mut wide = gpu.temporary(DType::F32, dy.shape().clone())?;
    copy(gpu, dy, &mut wide.write())?;
    reduce(gpu, Fold::Sum, &wide.read(), reduced, db, 1)
}
