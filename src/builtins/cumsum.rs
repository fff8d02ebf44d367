//! Running sums and products along an axis.

use smallvec::smallvec;

use super::axes::lanes;
use crate::base::{DType, Element, Error, Result, Shape, Spec, with_float};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cuda::scan::cumsum;
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Operator, Slot, Specs, To, Traits, known, only};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 16;

pub(crate) struct Cumsum {
    pub(crate) name: &'static str,
    /// `None` flattens the array first.
    pub(crate) axis: Option<isize>,
    /// Whether the sums run from the end, as the gradient's do.
    pub(crate) backwards: bool,
}

#[inline(always)]
fn in_order<I: DoubleEndedIterator>(items: I, backwards: bool, visit: impl FnMut(I::Item)) {
    if backwards { items.rev().for_each(visit) } else { items.for_each(visit) }
}

/// Writes the running totals of each lane, from its end if `backwards`. `add` adds an element to a
/// total, which may be wider, and gives the new total as an element.
fn scan<T: Element, S: Copy + Sync>(
    x: &[T],
    y: &mut [T],
    Lanes { len, inner, .. }: Lanes,
    backwards: bool,
    (start, add): (S, impl Fn(&mut S, T) -> T + Sync),
) {
    let chunk = PIECE.next_multiple_of((len * inner).max(1));
    parallel_chunks(y, chunk, |index, part| {
        let (x, mut totals) = (&x[index * chunk..], vec![start; inner]);
        if inner == 1 {
            for (y, x) in part.chunks_mut(2 * len).zip(x.chunks(2 * len)) {
                // Each addition waits for the one before, so a second lane costs little.
                let ((y, other_y), (x, other_x)) = (y.split_at_mut(len), x.split_at(len));
                let (cells, mut totals) = (x.iter().zip(y), [start; 2]);
                let mut step = |lane: usize, (&x, y): (&T, &mut T)| *y = add(&mut totals[lane], x);
                if other_y.is_empty() {
                    in_order(cells, backwards, |cell| step(0, cell));
                    continue;
                }
                in_order(cells.zip(other_x.iter().zip(other_y)), backwards, |(first, second)| {
                    step(0, first);
                    step(1, second);
                });
            }
            return;
        }
        for matrix in (0..part.len()).step_by(len * inner) {
            totals.fill(start);
            for row in (0..len).map(|i| matrix + inner * if backwards { len - 1 - i } else { i }) {
                let cells = totals.iter_mut().zip(&x[row..]).zip(&mut part[row..]);
                cells.for_each(|((total, &x), y)| *y = add(total, x));
            }
        }
    });
}

fn add_float<T: Element>(total: &mut f64, x: T) -> T {
    *total += x.to_f64();
    T::from_f64(*total)
}

impl Cumsum {
    fn lanes(&self, shape: &Shape) -> Result<Lanes> {
        self.axis.map_or(Ok(Lanes::along(shape, 0..shape.rank())), |axis| lanes(axis, shape))
    }
}

impl Operator for Cumsum {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = known(inputs, 0)?;
        if !dtype.is_float() && *dtype != DType::I64 {
            return Err(Error::argument(format!("cannot add in {dtype}; convert to Int64")));
        }
        let len = self.lanes(shape)?.len;
        Ok(smallvec![Spec::new(*dtype, self.axis.map_or([len].into(), |_| shape.clone()))])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        let lanes = self.lanes(x.shape())?;
        if let Some(gpu) = run.gpu {
            return cumsum(gpu, &x, y, lanes, self.backwards);
        }
        if x.dtype() == DType::I64 {
            scan(
                x.slice(),
                y.slice_mut(),
                lanes,
                self.backwards,
                (0, |total: &mut i64, x| {
                    *total = total.wrapping_add(x);
                    *total
                }),
            );
            return Ok(());
        }
        with_float!(x.dtype(), T => {
            scan(x.slice(), y.slice_mut(), lanes, self.backwards, (0.0, add_float::<T>));
            Ok(())
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let op = Cumsum { backwards: !self.backwards, ..*self };
        let sums = only(step.cx.invoke(op, &[step.out_grad(0)?], To::New)?);
        Ok(vec![Some(step.cx.reshape(&sums, step.input_spec(0).shape.clone())?)])
    }
}

/// Running products of floats on the CPU, rounded at each step as Julia's are. For a gradient or a GPU
/// there is `Recurrence`.
#[cfg(feature = "julia")]
pub(crate) struct Cumprod {
    pub(crate) axis: isize,
}

#[cfg(feature = "julia")]
impl Operator for Cumprod {
    fn name(&self) -> &str {
        "cumprod"
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![known(inputs, 0)?.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        with_float!(x.dtype(), T => {
            let multiply = |product: &mut T, x: T| {
                *product *= x;
                *product
            };
            scan(x.slice(), y.slice_mut(), lanes(self.axis, x.shape())?, false, (1.0, multiply));
            Ok(())
        })
    }
}
