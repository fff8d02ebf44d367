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
    let workspace = |bytes: usize| {
        let buffer = gpu.workspace(bytes);
        buffer.address().map(|address| (buffer, address))
    };
    // SAFETY: each address is used with a layout within its array or buffer.
    let tensor =
        |address, layout| unsafe { TensorMut::new(Tensor::new(address, dtype, layout, false)) };
    let mut copies = Vec::new();
    for (index, (own, whole)) in ours.into_iter().zip(problem.shapes).enumerate() {
        if own != whole || !arrays[index].addr().is_multiple_of(ALIGNMENT) {
            let [dense, padded] = [own, whole].map(|shape| Layout::dense(Shape::from(shape)));
            let rows = padded.slice(2, whole[2] - own[2], own[2], 1)?;
            let inner = rows.slice(3, whole[3] - own[3], own[3], 1)?;
            let buffer = workspace(padded.shape().count() * dtype.size())?;
            copies.push((index, buffer, [dense, padded, inner]));
        }
    }
    let mut theirs = arrays;
    for (index, (_, address), [dense, padded, inner]) in &copies {
        theirs[*index] = *address;
        if *index != pass as usize || adds {
            if padded.shape() != dense.shape() {
                fill(gpu, &mut tensor(*address, padded), 0.0)?;
            }
            copy(gpu, &tensor(arrays[*index], dense).as_tensor(), &mut tensor(*address, inner))?;
        }
    }
    // SAFETY: the caller's promise, and the copies above.
    unsafe { gpu.stream.convolve((problem, pass), theirs, adds, workspace, &|| gpu.make_room()) }?;
    match copies.iter().find(|(index, ..)| *index == pass as usize) {
        Some((index, (_, address), [dense, _, inner])) => {
            copy(gpu, &tensor(*address, inner).as_tensor(), &mut tensor(arrays[*index], dense))
        }
        None => Ok(()),
    }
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
    let layout = Layout::dense(dy.shape().clone());
    let buffer = gpu.workspace(dy.shape().count() * DType::F32.size());
    // SAFETY: the buffer is ours, and holds the elements of the layout.
    let mut wide =
        unsafe { TensorMut::new(Tensor::new(buffer.address()?, DType::F32, &layout, false)) };
    copy(gpu, dy, &mut wide)?;
    reduce(gpu, Fold::Sum, &wide.as_tensor(), reduced, db, 1)
}
