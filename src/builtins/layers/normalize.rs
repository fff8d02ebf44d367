//! Normalisation without state: of each layer, or by the squares of neighbours.

use smallvec::smallvec;

use super::batch_norm::put;
use super::float_data;
use crate::base::{Result, Shape, Spec, with_float};
use crate::builtins::axes::resolve;
use crate::kernels::cpu::channels::{Lane, map_lanes};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::Real;
use crate::operator::{Backward, Forward, Names, Operator, Signature, Slot, Specs, Traits, expect};

pub(crate) struct LayerNorm {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    pub(crate) eps: f64,
    /// Whether it also returns the mean and the deviation, as constants.
    pub(crate) returns_statistics: bool,
}

/// Every lane of an array, with its elements counted from the array's first.
fn every_lane(Lanes { outer, len, inner }: Lanes) -> impl Iterator<Item = Lane> {
    let lane = move |i: usize| {
        (i / inner * len * inner + i % inner..(i / inner + 1) * len * inner).step_by(inner)
    };
    (0..outer * inner).map(lane)
}

impl LayerNorm {
    fn lanes(&self, data: &Shape) -> Result<Lanes> {
        resolve(self.axis, data).map(|axis| Lanes::along(data, axis..axis + 1))
    }

    /// The mean and the standard deviation of a lane of `x`.
    fn moments<T: Real>(&self, x: &[T], lane: &Lane) -> (f64, f64) {
        let (values, count) = (lane.clone().map(|i| x[i].to_f64()), lane.len() as f64);
        let mean = values.clone().sum::<f64>() / count;
        (mean, (values.map(|x| (x - mean).powi(2)).sum::<f64>() / count + self.eps).sqrt())
    }

    fn run_forward<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let lanes = self.lanes(run.inputs[0].shape())?;
        let [x, gamma, beta] = [0, 1, 2].map(|i| run.inputs[i].slice::<T>());
        map_lanes(lanes, run.outputs[0].slice_mut(), |start, lane, y| {
            let (mean, deviation) = self.moments(&x[start..], &lane);
            let (mean, precision) = (T::from_f64(mean), T::from_f64(deviation.recip()));
            for (i, (&gamma, &beta)) in lane.zip(gamma.iter().zip(beta)) {
                y[i] = (x[start + i] - mean) * precision * gamma + beta;
            }
        });
        let moments = || every_lane(lanes).map(|lane| self.moments(x, &lane));
        put::<T>(run.outputs.get_mut(1), moments().map(|(mean, _)| mean));
        put::<T>(run.outputs.get_mut(2), moments().map(|(_, deviation)| deviation));
        Ok(())
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let lanes = self.lanes(run.input(0).shape())?;
        let [x, gamma, dy] = [run.input(0), run.input(1), run.out_grad(0)].map(|a| a.slice::<T>());
        if let Some(dx) = &mut run.in_grads[0] {
            map_lanes(lanes, dx.slice_mut(), |start, lane, dx| {
                let ((mean, deviation), count) =
                    (self.moments(&x[start..], &lane), lanes.len as f64);
                let terms = lane.zip(gamma).map(|(i, &gamma)| {
                    (
                        i,
                        (x[start + i].to_f64() - mean) / deviation,
                        (dy[start + i] * gamma).to_f64(),
                    )
                });
                let (offset, slope) =
                    terms.clone().fold((0.0, 0.0), |(a, b), (_, z, dz)| (a + dz, b + dz * z));
                terms.for_each(|(i, z, dz)| {
                    dx[i] = T::from_f64((dz - (offset + z * slope) / count) / deviation)
                });
            });
        }
        let mut sums = vec![[0.0; 2]; lanes.len];
        for lane in every_lane(lanes) {
            let (mean, deviation) = self.moments(x, &lane);
            for (i, [by_gamma, by_beta]) in lane.zip(&mut sums) {
                *by_gamma += dy[i].to_f64() * (x[i].to_f64() - mean) / deviation;
                *by_beta += dy[i].to_f64();
            }
        }
        for which in 0..2 {
            put::<T>(run.in_grads[1 + which].as_mut(), sums.iter().map(|sum| sum[which]));
        }
        Ok(())
    }
}

impl Operator for LayerNorm {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        let outputs: &[_] =
            if self.returns_statistics { &["output", "mean", "std"] } else { &["output"] };
        Signature::new(&["data", "gamma", "beta"]).outputs(Names::Fixed(outputs))
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(inputs, 1)?;
        let (axis, mut moments) = (resolve(self.axis, &data.shape)?, data.clone());
        let parameter = Spec::new(data.dtype, [std::mem::replace(&mut moments.shape[axis], 1)]);
        expect(&mut inputs[1], "gamma", parameter.clone())?;
        expect(&mut inputs[2], "beta", parameter)?;
        Ok(if self.returns_statistics {
            smallvec![data, moments.clone(), moments]
        } else {
            smallvec![data]
        })
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        with_float!(run.inputs[0].dtype(), T => self.run_forward::<T>(run))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(0 | 1))
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        with_float!(run.input(0).dtype(), T => self.run_backward::<T>(run))
    }
}

/// `y = x * (offset + weight * s) ^ -power`, where `s` sums the squares of `x`'s neighbours.
pub(crate) struct Divisive {
    pub(crate) name: &'static str,
    /// The first axis of a lane, and whether all the later ones belong to it too.
    pub(crate) axes: (usize, bool),
    /// How far along its lane an element's neighbours reach, if not all the way.
    pub(crate) radius: Option<usize>,
    pub(crate) offset: f64,
    pub(crate) weight: f64,
    pub(crate) power: f64,
}

impl Divisive {
    fn lanes(&self, data: &Shape) -> Lanes {
        let (first, to_end) = self.axes;
        Lanes::along(data, first..if to_end { data.rank() } else { first + 1 })
    }

    /// For each of a lane's `values`, `f` of the sum over its neighbours.
    fn neighbourhoods(
        &self,
        values: impl ExactSizeIterator<Item = f64>,
        f: impl Fn(f64) -> f64,
    ) -> Vec<f64> {
        let len = values.len();
        let Some(radius) = self.radius else { return vec![f(values.sum()); len] };
        let values: Vec<f64> = values.collect();
        (0..len)
            .map(|i| f(values[i.saturating_sub(radius)..len.min(i + radius + 1)].iter().sum()))
            .collect()
    }

    /// For each element of a lane, `offset + weight * s` to the given power.
    fn factors<T: Real>(&self, x: &[T], lane: &Lane, power: f64) -> Vec<f64> {
        let squares = lane.clone().map(|i| x[i].to_f64().powi(2));
        self.neighbourhoods(squares, |sum| (self.offset + self.weight * sum).powf(power))
    }

    fn run_forward<T: Real>(&self, run: &mut Forward) {
        let x = run.inputs[0].slice::<T>();
        map_lanes(
            self.lanes(run.inputs[0].shape()),
            run.outputs[0].slice_mut(),
            |start, lane, y| {
                let factors = self.factors(&x[start..], &lane, -self.power);
                lane.zip(factors).for_each(|(i, factor)| y[i] = x[start + i] * T::from_f64(factor));
            },
        );
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) {
        let (x, dy) = (run.input(0).slice::<T>(), run.out_grad(0).slice::<T>());
        let Some(dx) = &mut run.in_grads[0] else { return };
        map_lanes(self.lanes(dx.shape()), dx.slice_mut(), |start, lane, dx| {
            let (x, dy) = (&x[start..], &dy[start..]);
            let [factors, slopes] =
                [0.0, 1.0].map(|less| self.factors(x, &lane, -self.power - less));
            let terms = lane.clone().zip(slopes).map(|(i, slope)| (dy[i] * x[i]).to_f64() * slope);
            let pulls = self.neighbourhoods(terms, |sum| 2.0 * self.weight * self.power * sum);
            for ((i, factor), pull) in lane.zip(factors).zip(pulls) {
                dx[i] = T::from_f64(dy[i].to_f64() * factor - x[i].to_f64() * pull);
            }
        });
    }
}

impl Operator for Divisive {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (first, to_end) = self.axes;
        Ok(smallvec![float_data(inputs, if to_end && first == 1 { 1 } else { first + 1 })?])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        with_float!(run.inputs[0].dtype(), T => {
            self.run_forward::<T>(run);
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        with_float!(run.input(0).dtype(), T => {
            self.run_backward::<T>(run);
            Ok(())
        })
    }
}
