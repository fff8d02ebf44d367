//! Queueing the backward pass of a recorded computation.

use smallvec::SmallVec;

use super::Pullback;
use crate::base::{DType, Error, Layout, Result, Spec, Storage};
use crate::builtins::{add_into, sum_to};
use crate::engine::Engine;
use crate::ndarray::NDArray;
use crate::operator::tape::{Step, Use};
use crate::operator::{Context, Gradient, Record};

/// The gradient of one value so far: `array` for its elements at `layout`, and zero elsewhere.
struct Sum {
    array: NDArray,
    layout: Layout,
    /// Whether `array` is a flat buffer made here, which may be written in place.
    owned: bool,
}

/// Whether the two name the same elements in the same order, under any shapes.
fn same_elements(a: &Layout, b: &Layout) -> bool {
    let span = |layout: &Layout| (layout.offset(), layout.shape().count());
    a == b || (a.is_contiguous() && b.is_contiguous() && span(a) == span(b))
}

/// The type in which gradients are added. In `Float16` a sum of ones would stop at 2048.
fn wide(dtype: DType) -> DType {
    dtype.promote(DType::F32)
}

struct Sums<'a> {
    cx: &'a Context,
    sums: Vec<Option<Sum>>,
}

impl Sums<'_> {
    /// The sum as a buffer of its own, laid out like the value's.
    fn spread(&self, sum: Sum, capacity: usize) -> Result<Sum> {
        if sum.owned {
            return Ok(sum);
        }
        let array =
            self.cx.allocate(Spec::new(wide(sum.array.dtype()), [capacity]), sum.array.device())?;
        if sum.layout.shape().count() < capacity {
            self.cx.fill(&array, 0.0)?;
        }
        self.cx.assign(&array.view(sum.layout), &sum.array)?;
        Ok(Sum { layout: array.layout().clone(), array, owned: true })
    }

    fn add(&mut self, at: &Use, grad: NDArray) -> Result<()> {
        if at.layout.repeats() {
            let layout = at.layout.without_repeats();
            let grad = sum_to(self.cx, &grad, layout.shape())?;
            return self.add(&Use { layout, ..at.clone() }, grad);
        }
        let sum = match self.sums[at.value].take() {
            None => Sum { array: grad, layout: at.layout.clone(), owned: false },
            Some(sum) if !sum.owned && same_elements(&sum.layout, &at.layout) => {
                let spec = Spec::new(wide(at.dtype), grad.shape().clone());
                let array = self.cx.allocate(spec, grad.device())?;
                add_into(
                    self.cx,
                    &array,
                    &self.cx.reshape(&sum.array, grad.shape().clone())?,
                    &grad,
                )?;
                Sum { array, layout: at.layout.clone(), owned: false }
            }
            Some(sum) => {
                let sum = self.spread(sum, at.capacity)?;
                let part = sum.array.view(at.layout.clone());
                add_into(self.cx, &part, &part, &grad)?;
                sum
            }
        };
        self.sums[at.value] = Some(sum);
        Ok(())
    }

    /// Removes the gradient of a value, and returns its part at `at`. What lies outside that part
    /// passes on to `previous`.
    fn take(&mut self, at: &Use, previous: Option<usize>) -> Result<Option<NDArray>> {
        let Some(sum) = self.sums[at.value].take() else { return Ok(None) };
        if same_elements(&sum.layout, &at.layout) {
            let grad = self.cx.convert(&sum.array, at.dtype)?;
            return self.cx.reshape(&grad, at.layout.shape().clone()).map(Some);
        }
        let whole = self.spread(sum, at.capacity)?;
        let part = whole.array.view(at.layout.clone());
        let Some(value) = previous else { return self.cx.convert(&part, at.dtype).map(Some) };
        let grad = self.cx.allocate(Spec::new(at.dtype, part.shape().clone()), part.device())?;
        self.cx.assign(&grad, &part)?;
        self.cx.fill(&part, 0.0)?;
        match self.sums[value] {
            None => self.sums[value] = Some(whole),
            Some(_) => self.add(&Use { value, layout: whole.layout, ..*at }, whole.array)?,
        }
        Ok(Some(grad))
    }

    fn step(&mut self, step: &Step, refuses_losses: bool) -> Result<()> {
        let mut out_grads = Vec::with_capacity(step.outputs.len());
        for written in &step.outputs {
            let grad = written.as_ref().map(|written| self.take(&written.target, written.previous));
            out_grads.push(grad.transpose()?.flatten());
        }
        match &step.record {
            Some(record) if out_grads.iter().any(Option::is_some) => {
                let place = format_args!("the gradient of {}", record.op.name());
                self.check_unchanged(record).map_err(|error| error.at(place))?;
                if refuses_losses && (0..step.inputs.len()).any(|index| record.op.is_label(index)) {
                    let message = "a loss layer's gradient is not the derivative of its result; use \
                                   an operator that only predicts, such as softmax";
                    return Err(Error::argument(message).at(place));
                }
                let wanted: &SmallVec<[bool; 8]> =
                    &step.inputs.iter().map(Option::is_some).collect();
                let grads = record.op.gradient(&Gradient {
                    cx: self.cx,
                    record,
                    wanted,
                    out_grads: &out_grads,
                });
                let grads = grads.map_err(|error| error.at(place))?;
                for ((at, grad), (spec, _)) in step.inputs.iter().zip(grads).zip(&record.inputs) {
                    let (Some(at), Some(grad)) = (at, grad) else { continue };
                    let grad = self.cx.cast_storage(&grad, Storage::Dense)?;
                    if grad.spec() != *spec {
                        let message = format!("gave {} for an input of {spec}", grad.spec());
                        return Err(Error::runtime(message).at(place));
                    }
                    self.add(at, grad)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_unchanged(&self, record: &Record) -> Result<()> {
        for (array, version) in &record.needs {
            if Engine::global()?.version(&self.cx.scope, array.var())? != *version {
                return Err(Error::argument(format!(
                    "it needs an array of shape {} that was changed in place after the forward \
                     call; change a copy instead",
                    array.resized().unwrap_or(array).shape()
                )));
            }
        }
        Ok(())
    }
}

impl Pullback {
    /// Queues the gradient of each input, given one for each result (`None` for ones).
    pub(crate) fn queue(
        &self,
        cx: &Context,
        dys: &[Option<NDArray>],
    ) -> Result<Vec<Option<NDArray>>> {
        if dys.len() != self.results.len() {
            let (wanted, given) = (self.results.len(), dys.len());
            return Err(Error::argument(format!(
                "there are {wanted} results, but {given} gradients"
            )));
        }
        let sized = self.sized_steps()?;
        // No other task may change what a step needs between the check and the call that reads it.
        let arrays = self.steps.iter().flat_map(|step| &step.record).flat_map(|record| {
            let borrowed = record.op.captures().into_iter().flat_map(|captures| &captures.borrows);
            record.needs.iter().map(|(array, _)| array).chain(&record.aux).chain(borrowed)
        });
        let (_step, cx) = &cx.lazy().start_step(arrays.chain(dys.iter().flatten()))?;
        let mut sums =
            Sums { cx, sums: std::iter::repeat_with(|| None).take(self.values).collect() };
        // Every gradient comes after its result, and so fails if that has.
        for ((y, at), dy) in self.results.iter().zip(dys) {
            if let Some(dy) = dy.as_ref().filter(|dy| dy.shape() != y.shape()) {
                let (given, wanted) = (dy.shape(), y.shape());
                return Err(Error::shape(format!(
                    "a gradient of shape {given} for a result of shape {wanted}"
                )));
            }
            let Some(at) = at else { continue };
            let seed = cx.allocate(y.spec(), y.device())?;
            match dy {
                Some(dy) => cx.assign_after(&seed, dy, std::slice::from_ref(y))?,
                None => cx.fill_after(&seed, 1.0, std::slice::from_ref(y))?,
            }
            sums.add(at, seed)?;
        }
        for (position, step) in self.steps.iter().enumerate().rev() {
            sums.step(sized.get(&position).unwrap_or(step), self.refuses_losses)?;
        }

        let mut handed_out = std::collections::HashSet::new();
        let gradient = |(x, at): &(NDArray, Option<Use>)| {
            let Some(at) = at else { return Ok(None) };
            let grad = match sums.take(at, None)? {
                Some(grad)
                    if grad.is_whole()
                        && grad.layout().is_contiguous()
                        && handed_out.insert(grad.var().id()) =>
                {
                    grad
                }
                Some(grad) => cx.copy(&grad)?,
                None => {
                    let zeros = cx.allocate(x.spec(), x.device())?;
                    let ys = self.results.iter().map(|(y, _)| y.clone());
                    cx.fill_after(
                        &zeros,
                        0.0,
                        &ys.filter(|y| y.device() == x.device()).collect::<Vec<_>>(),
                    )?;
                    zeros
                }
            };
            Ok(Some(grad))
        };
        self.sources.iter().map(gradient).collect()
    }
}
