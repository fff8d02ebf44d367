//! Queueing an operator: inference, the copies that its traits ask for, and recording.
//! Nothing here waits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::Invocation;
use super::{Arrays, Context, Op, Operator, Specs};
use crate::base::wording::wording;
use crate::base::{DType, Device, Error, Result, Spec};
use crate::ndarray::NDArray;

/// Results this large take their memory at the call even in a lazy context.
pub(crate) const ALWAYS_EAGER: usize = 256 << 20;

/// Where the results of a call go.
pub(crate) enum To<'a> {
    /// To new arrays.
    New,
    /// To new arrays of the specs that the operator has inferred for such inputs before. Errors do
    /// not name the operator, since the caller knows a better name.
    Planned(Specs),
    /// Over these arrays. An input that they overlap gives its old values.
    These(&'a [NDArray]),
}

/// The device of a call, and its outputs if they existed before it.
type Place<'a> = (Device, Option<&'a [NDArray]>);

/// A shared operator, or one that serves a single call and is boxed only if that must be queued.
pub(crate) trait Callee {
    type Operator: Operator + ?Sized;
    fn borrow(&self) -> &Self::Operator;
    fn share<T>(self, queue: impl FnOnce(&Op) -> T) -> T;
}

impl Callee for &Op {
    type Operator = dyn Operator;

    fn borrow(&self) -> &dyn Operator {
        &***self
    }

    fn share<T>(self, queue: impl FnOnce(&Op) -> T) -> T {
        queue(self)
    }
}

impl<O: Operator> Callee for O {
    type Operator = O;

    fn borrow(&self) -> &O {
        self
    }

    fn share<T>(self, queue: impl FnOnce(&Op) -> T) -> T {
        queue(&(Arc::new(self) as Op))
    }
}

/// The result of an operator that has one output.
#[inline]
pub(crate) fn only(mut outputs: Arrays) -> NDArray {
    outputs.swap_remove(0)
}

impl Context {
    /// An array for the caller to queue a write of.
    pub(crate) fn allocate(&self, spec: Spec, device: Device) -> Result<NDArray> {
        if self.lazy && spec.bytes()? < ALWAYS_EAGER {
            NDArray::unwritten(&self.scope, spec, device)
        } else {
            NDArray::taken(&self.scope, spec, device, false)
        }
    }

    /// Like `allocate`, for a result of an operator that `resizes`.
    pub(super) fn allocate_declared(&self, spec: Spec, device: Device) -> Result<NDArray> {
        if spec.shape.is_unsized() {
            NDArray::without_size(&self.scope, spec, device)
        } else {
            self.allocate(spec, device)
        }
    }

    /// Queues `op` on its arguments and then its auxiliary states, and returns the new arrays that it
    /// will fill.
    #[inline]
    pub(crate) fn invoke(&self, op: impl Callee, inputs: &[NDArray], to: To) -> Result<Arrays> {
        let is_planned = matches!(to, To::Planned(_));
        let named = |error: Error, name: &str| if is_planned { error } else { error.at(name) };
        if let Some(outputs) = op.borrow().expand(self, inputs) {
            let outputs = outputs.and_then(|outputs| self.deliver(outputs, to));
            return outputs.map_err(|error| named(error, op.borrow().name()));
        }
        let mut new = Arrays::new();
        let (device, existing) = match self.place(op.borrow(), inputs, to, &mut new) {
            Ok(Some(placed)) => placed,
            Ok(None) => return Ok(new),
            Err(error) => return Err(named(error, op.borrow().name())),
        };
        let (traits, outputs) = (op.borrow().traits(), existing.unwrap_or(&new));
        // New arrays overlap nothing, so most calls have nothing to adapt.
        let is_plain = existing.is_none()
            && op.borrow().signature().auxiliary.is_empty()
            && !inputs.iter().chain(outputs).any(|array| traits.needs_copy(array, device));
        let queue = if is_plain { Context::submit } else { Context::adapt };
        op.share(|op| queue(self, op, inputs, outputs, device).map_err(|e| named(e, op.name())))?;
        Ok(new)
    }

    /// Takes the outputs of an operator that has been expanded `to` where they go.
    fn deliver(&self, outputs: Arrays, to: To) -> Result<Arrays> {
        let To::These(targets) = to else { return Ok(outputs) };
        check_destinations(outputs.iter().map(NDArray::spec).collect(), targets)?;
        targets.iter().zip(&outputs).try_for_each(|(target, y)| self.assign(target, y))?;
        Ok(Arrays::new())
    }

    /// Checks a call, and adds the outputs that it needs to `new`. Gives `None` if the call
    /// was small enough to have been computed already.
    #[inline]
    fn place<'a>(
        &self,
        op: &(impl Operator + ?Sized),
        inputs: &[NDArray],
        to: To<'a>,
        new: &mut Arrays,
    ) -> Result<Option<Place<'a>>> {
        let mut specs = match to {
            To::These(outputs) => {
                let device = self.common_device(inputs.iter().chain(outputs))?;
                check_destinations(infer(op, inputs)?, outputs)?;
                return Ok(Some((device, Some(outputs))));
            }
            To::Planned(specs) => specs,
            To::New => {
                let specs = infer(op, inputs)?;
                if let Some(output) = self.run_now(op, inputs, &specs) {
                    new.push(output);
                    return Ok(None);
                }
                specs
            }
        };
        let device = self.common_device(inputs.iter())?;
        specs.reverse();
        let allocate =
            if op.traits().resizes { Context::allocate_declared } else { Context::allocate };
        while let Some(spec) = specs.pop() {
            new.push(allocate(self, spec, device)?);
        }
        Ok(Some((device, None)))
    }

    /// Queues `op` on `inputs` (its arguments, then its auxiliary states) and returns its outputs.
    /// It waits only if much is queued already, in naive mode, or for a size that the data decides.
    pub fn call(&self, op: &Op, inputs: &[NDArray]) -> Result<Arrays> {
        let outputs = self.paced(|| self.invoke(op, inputs, To::New))?;
        outputs.into_iter().map(|y| self.await_size(y)).collect()
    }

    /// Like [`Context::call`], but overwrites existing arrays, which may also be inputs.
    pub fn call_into(&self, op: &Op, inputs: &[NDArray], outputs: &[NDArray]) -> Result<()> {
        self.paced(|| self.invoke(op, inputs, To::These(outputs)).map(drop))
    }

    /// Like [`Context::call`], for an operator that has one output.
    #[cfg(test)]
    pub(crate) fn call_one(&self, op: &Op, inputs: &[NDArray]) -> Result<NDArray> {
        self.call(op, inputs).map(only)
    }

    pub(crate) fn common_device<'a>(
        &self,
        arrays: impl Iterator<Item = &'a NDArray>,
    ) -> Result<Device> {
        let mut devices = arrays.map(NDArray::device);
        let first = devices.next().unwrap_or(self.device);
        match devices.find(|device| *device != first) {
            None => Ok(first),
            Some(other) => Err(Error::argument(format!(
                "got arrays on {first} and on {other}; move one with {}",
                wording().to_device(first)
            ))),
        }
    }

    /// Queues `op`, through temporary copies of the arrays that it cannot take as they are.
    fn adapt(
        &self,
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        device: Device,
    ) -> Result<()> {
        let traits = op.traits();
        let (arguments, aux) = inputs.split_at(op.signature().arguments.len());
        let written = || aux.iter().chain(outputs);
        for (index, array) in written().enumerate() {
            if array.is_read_only() {
                return Err(Error::argument(
                    "the destination is a reshape of a strided view and cannot share its storage; \
                     write to the view itself, or to a copy",
                ));
            }
            if array.layout().repeats() || written().take(index).any(|a| a.shares_storage(array)) {
                return Err(Error::argument("two of the elements that it writes share storage"));
            }
        }
        let widens = |array: &NDArray| traits.widens(array.dtype(), device);
        let unfit = |array: &NDArray| traits.needs_copy(array, device) && !array.is_unsized();
        let clobbered = |(index, array): (usize, &NDArray)| {
            let in_step =
                |target: &NDArray| index < traits.in_place && target.layout() == array.layout();
            written().any(|target| target.shares_storage(array) && !in_step(target))
        };
        if !inputs.iter().chain(outputs).any(unfit) && !arguments.iter().enumerate().any(clobbered)
        {
            return self.submit(op, inputs, outputs, device);
        }
        let (_step, cx) = self.lazy().start_step(inputs.iter().chain(outputs))?;
        let substitute = |array: &NDArray, needed: bool, read: bool| {
            if !needed {
                return Ok(array.clone());
            }
            let dtype = if widens(array) { DType::F32 } else { array.dtype() };
            let temporary = cx.allocate(Spec::new(dtype, array.shape().clone()), device)?;
            if read {
                cx.assign(&temporary, array)?;
            }
            Ok(temporary)
        };
        let own_inputs = (arguments.iter().enumerate())
            .map(|(i, a)| substitute(a, unfit(a) || clobbered((i, a)), true))
            .chain(aux.iter().map(|a| substitute(a, unfit(a), true)))
            .collect::<Result<Arrays>>()?;
        let own_outputs =
            outputs.iter().map(|a| substitute(a, unfit(a), false)).collect::<Result<Arrays>>()?;
        cx.submit(op, &own_inputs, &own_outputs, device)?;
        let results = own_inputs[arguments.len()..].iter().chain(&own_outputs);
        let unchanged = if traits.writes_states(self.is_train) { 0 } else { aux.len() };
        let changed = written().zip(results).skip(unchanged);
        for (target, result) in changed.filter(|(a, b)| !a.shares_storage(b)) {
            cx.assign(target, result)?;
        }
        Ok(())
    }

    /// Records and queues a call on arrays that the operator can take as they are.
    pub(super) fn submit(
        &self,
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        device: Device,
    ) -> Result<()> {
        self.record(op, (inputs, outputs), None, |record| {
            let mut call = Invocation::new(self, op, inputs, outputs, device);
            if let Some(record) = record {
                record.link(self, &mut call);
            }
            Arc::new(call).push(self)
        })
    }
}

fn check_destinations(specs: Specs, outputs: &[NDArray]) -> Result<()> {
    if specs.len() != outputs.len() {
        let (wanted, given) = (specs.len(), outputs.len());
        return Err(Error::argument(format!("has {wanted} outputs, but got {given}")));
    }
    for (spec, output) in specs.into_iter().zip(outputs) {
        if spec.storage != output.storage() {
            let given = output.storage();
            return Err(Error::argument(format!("gives {spec}, not a {given} array")));
        }
        super::expect(&mut Some(output.spec()), "the destination", spec)?;
    }
    Ok(())
}

#[inline]
fn infer(op: &(impl Operator + ?Sized), inputs: &[NDArray]) -> Result<Specs> {
    let signature = op.signature();
    signature.check_arity(inputs.len())?;
    if inputs.iter().any(NDArray::is_sparse) && !op.traits().sparse {
        inputs.iter().try_for_each(NDArray::check_dense)?;
    }
    let mut specs: SmallVec<[Option<Spec>; 3]> = SmallVec::new();
    for array in inputs {
        if array.is_unsized() {
            return Err(Error::runtime("was given an array that has no size yet"));
        }
        specs.push(Some(array.spec()));
    }
    let outputs = op.infer(&mut specs)?;
    if outputs.len() != signature.outputs.len() {
        let (named, described) = (signature.outputs.len(), outputs.len());
        return Err(Error::runtime(format!("names {named} outputs, but infers {described}")));
    }
    Ok(outputs)
}
