//! SGD and Adam. A step is one engine task that holds every parameter, gradient and state, so a
//! failed gradient skips all of it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::wording::wording;
use crate::base::{DType, Device, Error, Phase, Result, Spec, TensorMut};
use crate::engine::{Access, Claims, Completion, Job};
use crate::kernels::cpu::update::PIECE;
use crate::kernels::update::Update;
use crate::kernels::{cpu, cuda};
use crate::ndarray::NDArray;
use crate::operator::{Context, Traits, expect};
use crate::pool::try_parallel_for;

/// A rule that moves parameters against their gradients. The caller keeps each parameter's state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Optimiser {
    /// Stochastic gradient descent, as PyTorch's `SGD`.
    Sgd {
        /// The learning rate.
        lr: f64,
        /// How much of the last step's direction is kept.
        momentum: f64,
        /// This multiple of a parameter is added to its gradient.
        weight_decay: f64,
    },
    /// Adam with decoupled weight decay, as PyTorch's `AdamW`.
    Adam {
        /// The learning rate.
        lr: f64,
        /// How much is kept of the running means of the gradient and of its square.
        betas: [f64; 2],
        /// Added to the divisor.
        eps: f64,
        /// A step shrinks a parameter by this fraction times `lr`.
        weight_decay: f64,
    },
}

/// The arrays of one parameter's step.
#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    /// What messages call it.
    pub(crate) name: String,
    /// Changed in place.
    pub(crate) value: NDArray,
    /// Of the same shape, and on the same device.
    pub(crate) grad: NDArray,
    /// What [`Optimiser::new_state`] gave, as the earlier steps have left it.
    pub(crate) state: Vec<NDArray>,
}

impl Optimiser {
    fn name(&self) -> &'static str {
        match self {
            Optimiser::Sgd { .. } => "SGD",
            Optimiser::Adam { .. } => "Adam",
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let within = |name: &str, value: f64, end: f64| {
            if (0.0..end).contains(&value) {
                return Ok(());
            }
            let limit = if end.is_finite() { format!("below {end}") } else { "finite".into() };
            Err(Error::argument(format!("{name} is {value}, but must be at least 0 and {limit}")))
        };
        let (Optimiser::Sgd { lr, weight_decay, .. } | Optimiser::Adam { lr, weight_decay, .. }) =
            *self;
        let own = match *self {
            Optimiser::Sgd { momentum, .. } => within("momentum", momentum, f64::INFINITY),
            Optimiser::Adam { betas, eps, .. } => within("betas[1]", betas[0], 1.0)
                .and(within("betas[2]", betas[1], 1.0))
                .and(within("eps", eps, f64::INFINITY)),
        };
        within("lr", lr, f64::INFINITY)
            .and(within("weight_decay", weight_decay, f64::INFINITY))
            .and(own)
            .map_err(|error| error.at(self.name()))
    }

    /// The state's arrays: the moments, and for Adam a count of steps, which stays on the host.
    pub(crate) fn state_specs(&self, value: &NDArray) -> SmallVec<[(Spec, Device); 3]> {
        // In `f16`, the square of a small gradient would be zero.
        let dtype = value.dtype().promote(DType::F32);
        let moment = || (Spec::new(dtype, value.shape().clone()), value.device());
        match *self {
            Optimiser::Sgd { momentum: 0.0, .. } => SmallVec::new(),
            Optimiser::Sgd { .. } => [moment()].into_iter().collect(),
            Optimiser::Adam { .. } => {
                [moment(), moment(), (Spec::new(DType::I64, []), Device::Cpu)].into()
            }
        }
    }

    /// The state of a parameter that has taken no step.
    pub(crate) fn new_state(&self, cx: &Context, value: &NDArray) -> Result<Vec<NDArray>> {
        let specs = self.state_specs(value).into_iter();
        specs.map(|(spec, device)| cx.unrecorded().full(spec, device, 0.0)).collect()
    }

    /// Queues one step. If any gradient has failed, nothing changes: the parameters report that
    /// failure until they are [recovered](Context::recover), and the state stays good.
    pub(crate) fn queue(&self, cx: &Context, mut parameters: Vec<Parameter>) -> Result<()> {
        self.check()?;
        for parameter in &parameters {
            self.check_parameter(cx, parameter).map_err(|error| {
                let space = if parameter.name.is_empty() { "" } else { " " };
                error.at(format_args!("{}: parameter{space}{}", self.name(), parameter.name))
            })?;
        }
        let arrays = parameters.iter().flat_map(|p| p.state.iter().chain([&p.value, &p.grad]));
        let (_step, cx) = cx.unrecorded().lazy().start_step(arrays)?;
        let mut claims = Claims::default();
        for Parameter { value, grad, state, .. } in &mut parameters {
            *grad = cx.convert(grad, value.dtype())?;
            let aliased = state.iter().chain([&*value]).any(|array| array.shares_storage(grad));
            if aliased || !grad.layout().is_contiguous() {
                *grad = cx.copy(grad)?;
            }
            claims.add(grad.var(), Access::Read);
            claims.add(value.var(), Access::Update);
            state.iter().for_each(|array| claims.add(array.var(), Access::Amend));
        }
        let strided = (parameters.extract_if(.., |p| !p.value.layout().is_contiguous()))
            .map(|p| Ok((cx.allocate(p.value.spec(), p.value.device())?, p)))
            .collect::<Result<Vec<_>>>()?;
        let step = Arc::new(Step { optimiser: *self, parameters });
        cx.push(claims, step)?;
        // That task claimed these too, so if it is skipped they fail, and so do their own steps.
        for (copy, parameter) in strided {
            let view = parameter.value.clone();
            cx.assign(&copy, &view)?;
            self.queue(&cx, vec![Parameter { value: copy.clone(), ..parameter }])?;
            cx.assign(&view, &copy)?;
        }
        Ok(())
    }

    fn check_parameter(&self, cx: &Context, parameter: &Parameter) -> Result<()> {
        let Parameter { value, grad, state, .. } = parameter;
        state.iter().chain([value, grad]).try_for_each(NDArray::check_dense)?;
        if !value.dtype().is_float() {
            let dtype = value.dtype();
            return Err(Error::argument(format!("it holds {dtype}, and so can have no gradient")));
        }
        if value.layout().repeats() {
            return Err(Error::argument("its elements share storage"));
        }
        if cx.tracks(value) {
            return Err(Error::argument("it is being differentiated; update it afterwards"));
        }
        if state.iter().chain([grad]).any(|array| cx.tracks(array)) {
            return Err(Error::argument(
                "its step depends on an array that is being differentiated, and a gradient cannot \
                 follow a step; pass stop_gradient of that array, or write the step with dots",
            ));
        }
        let matches = |array: &NDArray, name: &str, spec: Spec, device: Device| {
            expect(&mut Some(array.spec()), name, spec)?;
            if array.device() == device {
                return Ok(());
            }
            Err(Error::argument(format!(
                "{name} is on {}; move it with {}",
                array.device(),
                wording().to_device(device)
            )))
        };
        matches(
            grad,
            "its gradient",
            Spec::new(grad.dtype(), value.shape().clone()),
            value.device(),
        )?;
        let specs = self.state_specs(value);
        if state.len() != specs.len() {
            let (given, wanted) = (state.len(), specs.len());
            return Err(Error::argument(format!("its state has {given} arrays, not {wanted}")));
        }
        for (index, (array, (spec, device))) in state.iter().zip(specs).enumerate() {
            matches(array, "the state kept under its key", spec, device)?;
            let shared = state[..index].iter().chain([value]).any(|a| a.shares_storage(array));
            if shared || !array.layout().is_contiguous() {
                return Err(Error::argument("each array of its state must be a copy, not a view"));
            }
        }
        Ok(())
    }

    /// The arithmetic of a parameter's `count`th step.
    fn update(&self, count: i64) -> Update {
        match *self {
            Optimiser::Sgd { lr, momentum: 0.0, weight_decay: decay } => {
                Update::Descent { lr, decay }
            }
            Optimiser::Sgd { lr, momentum, weight_decay: decay } => {
                Update::Momentum { lr, decay, momentum }
            }
            Optimiser::Adam { lr, betas, eps, weight_decay } => {
                // The means start at zero, and so are too small by these factors.
                let [first, second] = betas.map(|beta| 1.0 - beta.powf(count as f64));
                Update::Adam {
                    lr: lr / first,
                    shrink: 1.0 - lr * weight_decay,
                    rates: betas.map(|beta| 1.0 - beta),
                    scale: second.sqrt().recip(),
                    eps,
                }
            }
        }
    }
}

/// Updates contiguous parameters. If any share storage, it does so one after another.
struct Step {
    optimiser: Optimiser,
    parameters: Vec<Parameter>,
}

impl Step {
    fn are_apart(&self) -> bool {
        let arrays = self.parameters.iter().flat_map(|p| p.state.iter().chain([&p.value]));
        let mut written = Vec::from_iter(arrays.map(|array| array.var().id()));
        written.sort_unstable();
        written.is_sorted_by(|a, b| a < b)
            && self.parameters.iter().all(|p| written.binary_search(&p.grad.var().id()).is_err())
    }

    /// Threads share the elements of a large parameter, and take small ones whole.
    fn apply_all(&self) -> Result<()> {
        let len = |parameter: &Parameter| parameter.value.shape().count();
        let (small, large): (Vec<_>, Vec<_>) = self
            .parameters
            .iter()
            .partition(|p| p.value.device() == Device::Cpu && len(p) <= PIECE);
        if small.iter().copied().map(len).sum::<usize>() < 2 * PIECE || !self.are_apart() {
            return self.parameters.iter().try_for_each(|parameter| self.apply(parameter));
        }
        try_parallel_for(small.len(), |index| self.apply(small[index]))?;
        large.into_iter().try_for_each(|parameter| self.apply(parameter))
    }

    fn apply(&self, parameter: &Parameter) -> Result<()> {
        // SAFETY: the task holds the parameter and its state for writing, and `queue` saw to it that
        // they overlap neither each other nor the gradient.
        let write = |array| unsafe { NDArray::tensor(array).map(|tensor| TensorMut::new(tensor)) };
        // SAFETY: the task holds the gradient for reading.
        let grad = unsafe { parameter.grad.tensor() }?;
        let mut state = parameter.state.iter().map(write).collect::<Result<SmallVec<[_; 3]>>>()?;
        let count = match state.last_mut().filter(|last| last.dtype() == DType::I64) {
            Some(counter) => {
                let count = &mut counter.slice_mut::<i64>()[0];
                *count = count.saturating_add(1);
                *count
            }
            None => 0,
        };
        state.truncate(2);
        let update = self.optimiser.update(count);
        let value = &mut write(&parameter.value)?;
        match parameter.value.device() {
            Device::Cpu => cpu::update::update(update, value, &grad, &mut state),
            Device::Gpu(ordinal) => {
                cuda::update(&cuda::Queue::new(ordinal)?, update, value, &grad, &mut state)?;
            }
        }
        Ok(())
    }
}

impl Job for Step {
    fn name(&self) -> &str {
        self.optimiser.name()
    }

    fn phase(&self) -> Phase {
        Phase::Update
    }

    fn is_tiny(&self) -> bool {
        let on_host = self.parameters.iter().filter(|p| p.value.device() == Device::Cpu);
        on_host.map(|p| p.value.shape().count()).sum::<usize>() <= Traits::BUILTIN.tiny
    }

    fn run(self: Arc<Self>, done: Completion) {
        if done.spoiled().is_some() {
            drop(self);
            return done.skip();
        }
        let result = self.apply_all();
        drop(self);
        done.finish(result);
    }
}
