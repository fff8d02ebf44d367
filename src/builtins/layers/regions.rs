//! Pooling regions of images to one size, as the second stage of an R-CNN does.

use smallvec::smallvec;

use super::float_data;
use crate::base::{
    DType, Element, Error, Phase, Result, Shape, Spec, Tensor, with_dtype, with_float,
};
use crate::kernels::cuda::regions::Sampling;
use crate::ndarray::NDArray;
use crate::operator::{
    Forward, Gradient, Operator, Signature, Slot, Specs, To, Traits, expect, known, only,
};
use crate::pool::parallel_chunks;

/// The most samples along one side of a region.
const MOST_SAMPLES: usize = 1 << 20;

/// The mean over each cell of a grid on each region, from bilinear samples. A region is its left, top,
/// right and bottom, and has no gradient. The third input says which image each lies in.
#[derive(Clone, Copy)]
pub(crate) struct AlignRegions {
    /// The rows and columns of the grid.
    pub(crate) cells: [usize; 2],
    /// Pixels for each unit of the regions.
    pub(crate) scale: f64,
    /// Samples along each side of a cell. Zero means about one for each pixel.
    pub(crate) samples: usize,
    /// Whether pixels lie at halves. If not, they lie at whole numbers, and no region is less than one.
    pub(crate) is_centered: bool,
}

/// For each cell along one axis, the pixels that count and their weights.
type Side = Vec<Vec<(usize, f64)>>;

struct Region {
    image: usize,
    sides: [Side; 2],
}

impl Region {
    /// The position in a plane and the weight of each pixel of a cell.
    fn pixels(&self, cell: usize, width: usize) -> impl Iterator<Item = (usize, f64)> {
        let [rows, columns] = &self.sides;
        let (rows, columns) = (&rows[cell / columns.len()], &columns[cell % columns.len()]);
        rows.iter()
            .flat_map(move |&(y, a)| columns.iter().map(move |&(x, b)| (y * width + x, a * b)))
    }
}

/// The error for a region in an image outside a batch, or else for one that cannot be sampled.
fn misfit(outside: Option<(i64, usize)>) -> Error {
    Error::argument(match outside {
        Some((image, batch)) => {
            format!("a region lies in image {image}, counting from zero, of {batch}")
        }
        None => {
            format!("a region is not finite, or needs over {MOST_SAMPLES} samples along a side")
        }
    })
}

impl AlignRegions {
    fn sampling(&self) -> Sampling {
        let AlignRegions { scale, samples, is_centered, .. } = *self;
        Sampling { scale, samples, most_samples: MOST_SAMPLES, is_centered, misfit }
    }

    fn side(&self, [start, end]: [f64; 2], cells: usize, len: usize) -> Result<Side> {
        let (start, length) = match self.is_centered {
            true => (start * self.scale - 0.5, (end - start) * self.scale),
            false => (start * self.scale, ((end - start) * self.scale).max(1.0)),
        };
        let samples = if self.samples > 0 {
            self.samples
        } else {
            (length as f32 / cells as f32).ceil() as usize
        };
        if !(start + end).is_finite() || samples.saturating_mul(cells) > MOST_SAMPLES {
            return Err(misfit(None));
        }
        let cell = |cell: usize| {
            let places = (cell * samples..)
                .take(samples)
                .map(|at| start + (at as f64 + 0.5) * length / (cells * samples) as f64);
            let mut pixels: Vec<(usize, f64)> = Vec::new();
            for place in places.filter(|place| (-1.0..=len as f64).contains(place)) {
                let place = place.clamp(0.0, len as f64 - 1.0);
                let shares =
                    [(place as usize, 1.0 - place.fract()), (place as usize + 1, place.fract())];
                for (pixel, share) in shares.into_iter().filter(|&(_, share)| share > 0.0) {
                    match pixels.iter_mut().rev().take(2).find(|(known, _)| *known == pixel) {
                        Some((_, weight)) => *weight += share / samples as f64,
                        None => pixels.push((pixel, share / samples as f64)),
                    }
                }
            }
            pixels
        };
        Ok((0..cells).map(cell).collect())
    }

    fn regions(&self, data: &Shape, corners: Tensor, images: Tensor) -> Result<Vec<Region>> {
        let corners: Vec<f64> = with_dtype!(corners.dtype(), T => corners.slice::<T>().iter().map(|x| x.to_f64()).collect());
        let region = |(&[left, top, right, bottom], &image): (&[f64; 4], &i64)| {
            let outside = || misfit(Some((image, data[0])));
            Ok(Region {
                image: usize::try_from(image)
                    .ok()
                    .filter(|&image| image < data[0])
                    .ok_or_else(outside)?,
                sides: [
                    self.side([top, bottom], self.cells[0], data[2])?,
                    self.side([left, right], self.cells[1], data[3])?,
                ],
            })
        };
        corners.as_chunks().0.iter().zip(images.slice()).map(region).collect()
    }
}

/// The gradient of an operator that is linear in its first input, and whose transpose is `op`.
fn through(op: impl Operator, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
    let inputs = [step.out_grad(0)?, step.input(1)?.clone(), step.input(2)?.clone()];
    Ok(vec![
        step.wants(0).then(|| step.cx.invoke(op, &inputs, To::New).map(only)).transpose()?,
        None,
        None,
    ])
}

impl Operator for AlignRegions {
    fn name(&self) -> &str {
        "align_regions"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "regions", "images"])
    }

    fn traits(&self) -> Traits {
        Traits { tiny: 0, gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (Spec { dtype, shape, .. }, count) =
            (float_data(inputs, 4)?, known(inputs, 2)?.shape.count());
        if shape.rank() != 4 || shape[1..].contains(&0) || self.cells.contains(&0) {
            return Err(Error::shape(format!(
                "cannot pool images of shape {shape} to {}",
                Shape::from(self.cells)
            )));
        }
        let corners = Spec::new(known(inputs, 1)?.dtype, [count, 4]);
        expect(&mut inputs[1], "regions", corners)?;
        expect(&mut inputs[2], "images", Spec::new(DType::I64, [count]))?;
        Ok(smallvec![Spec::new(dtype, [count, shape[1], self.cells[0], self.cells[1]])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let (Some(gpu), [x, corners, images]) = (run.gpu, run.inputs) {
            return self.sampling().run(gpu, [x, corners, images], &mut run.outputs[0], false);
        }
        let (x, shape) = (run.inputs[0], run.inputs[0].shape());
        let regions = self.regions(shape, run.inputs[1], run.inputs[2])?;
        let (area, plane) = (self.cells[0] * self.cells[1], shape[2] * shape[3]);
        with_float!(x.dtype(), T => {
            let x = x.slice::<T>();
            parallel_chunks(run.outputs[0].slice_mut::<T>(), shape[1] * area, |at, y| {
                let planes = x[regions[at].image * shape[1] * plane..].chunks_exact(plane);
                let cells = Vec::from_iter((0..area).map(|cell| Vec::from_iter(regions[at].pixels(cell, shape[3]))));
                for (y, x) in y.chunks_exact_mut(area).zip(planes) {
                    for (y, pixels) in y.iter_mut().zip(&cells) {
                        *y = T::from_f64(pixels.iter().map(|&(at, weight)| x[at].to_f64() * weight).sum());
                    }
                }
            });
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(1 | 2))
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        through(SpreadRegions { align: *self, data: step.input_spec(0).shape.clone() }, step)
    }
}

/// The transpose of `align`, for images of the shape `data`.
struct SpreadRegions {
    align: AlignRegions,
    data: Shape,
}

impl Operator for SpreadRegions {
    fn name(&self) -> &str {
        self.align.name()
    }

    fn signature(&self) -> Signature<'_> {
        self.align.signature()
    }

    fn traits(&self) -> Traits {
        Traits { phase: Phase::Backward, overwrites: false, ..self.align.traits() }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(known(inputs, 0)?.dtype, self.data.clone())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let (Some(gpu), [dy, corners, images]) = (run.gpu, run.inputs) {
            return self.align.sampling().run(
                gpu,
                [dy, corners, images],
                &mut run.outputs[0],
                true,
            );
        }
        let (dy, shape, area) =
            (run.inputs[0], &self.data, self.align.cells[0] * self.align.cells[1]);
        let regions = self.align.regions(shape, run.inputs[1], run.inputs[2])?;
        with_float!(dy.dtype(), T => {
            let dy = dy.slice::<T>();
            parallel_chunks(run.outputs[0].slice_mut::<T>(), shape[2] * shape[3], |plane, dx| {
                for (at, region) in regions.iter().enumerate().filter(|(_, region)| region.image == plane / shape[1]) {
                    for (cell, &dy) in dy[(at * shape[1] + plane % shape[1]) * area..][..area].iter().enumerate() {
                        region.pixels(cell, shape[3]).for_each(|(at, weight)| dx[at] += dy * T::from_f64(weight));
                    }
                }
            });
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        self.align.keeps(slot, wanted)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        through(self.align, step)
    }
}
