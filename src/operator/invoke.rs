//! Queueing an operator: inference, the copies that its traits ask for, and recording.
//! Nothing here waits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::{Invocation, copied};
use super::{Arrays, Context, Op, Operator, Specs};
use crate::base::{DType, Device, Error, Result, Spec};
use crate::ndarray::NDArray;

/// Results this large take their memory at the call even in a lazy context.
const ALWAYS_EAGER: usize = 256 << 20;

impl Context {
    /// An array for the caller to queue a write of.
    pub(crate) fn allocate(&self, spec: Spec, device: Device) -> Result<NDArray> {
        if self.lazy && spec.bytes()? < ALWAYS_EAGER {
            NDArray::unwritten(&self.scope, spec, device)
        } else {
            NDArray::taken(&self.scope, spec, device, false)
        }
    }

    /// Queues `op` and returns its outputs.
    pub(crate) fn invoke(&self, op: &Op, inputs: &[NDArray]) -> Result<Arrays> {
        let outputs =
            infer(&**op, inputs).and_then(|specs| match self.run_now(&**op, inputs, &specs) {
                Some(output) => Ok(Arrays::from_iter([output])),
                None => self.invoke_inferred(op, inputs, specs),
            });
        outputs.map_err(|error| error.at(op.name()))
    }

    /// Like `invoke`, for an operator and inputs that serve this one call. The operator is boxed only
    /// if it must be queued, and the inputs move there.
    #[inline]
    pub(crate) fn invoke_new(&self, op: impl Operator, inputs: Arrays) -> Result<Arrays> {
        let at = |error: Error| error.at(op.name());
        let specs = infer(&op, &inputs).map_err(at)?;
        let mut outputs = Arrays::new();
        if let Some(output) = self.run_now(&op, &inputs, &specs) {
            outputs.push(output);
            return Ok(outputs);
        }
        let device = self.allocate_outputs(&inputs, specs, &mut outputs).map_err(at)?;
        let traits = op.traits();
        let has_states = !op.signature().auxiliary.is_empty();
        let is_unfit = |array| traits.needs_copy(array, device);
        let must_adapt =
            self.may_be_recorded() || has_states || inputs.iter().chain(&outputs).any(is_unfit);
        let op: Op = Arc::new(op);
        let queued = if must_adapt {
            self.adapt(&op, &inputs, &outputs, device)
        } else {
            Arc::new(Invocation::new(self, op.clone(), traits, inputs, copied(&outputs), device))
                .push(self)
        };
        queued.map(|()| outputs).map_err(|error| error.at(op.name()))
    }

    /// Adds a new array for each of `specs` to `outputs`, and gives the device of them all.
    #[inline]
    fn allocate_outputs(
        &self,
        inputs: &[NDArray],
        mut specs: Specs,
        outputs: &mut Arrays,
    ) -> Result<Device> {
        let device = self.common_device(inputs.iter())?;
        specs.reverse();
        while let Some(spec) = specs.pop() {
            outputs.push(self.allocate(spec, device)?);
        }
        Ok(device)
    }

    /// Like `invoke`, given what `op` infers for these inputs. Errors do not name the operator.
    pub(crate) fn invoke_inferred(
        &self,
        op: &Op,
        inputs: &[NDArray],
        specs: Specs,
    ) -> Result<Arrays> {
        let mut outputs = Arrays::new();
        let device = self.allocate_outputs(inputs, specs, &mut outputs)?;
        self.adapt(op, inputs, &outputs, device)?;
        Ok(outputs)
    }

    /// Queues an operator that has one output.
    pub(crate) fn invoke1(&self, op: &Op, inputs: &[NDArray]) -> Result<NDArray> {
        Ok(self.invoke(op, inputs)?.swap_remove(0))
    }

    /// Queues `op` to overwrite `outputs`. An input that they overlap gives its old values.
    pub(crate) fn invoke_into(
        &self,
        op: &Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
    ) -> Result<()> {
        let queue = || {
            let device = self.common_device(inputs.iter().chain(outputs))?;
            let specs = infer(&**op, inputs)?;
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
            self.adapt(op, inputs, outputs, device)
        };
        queue().map_err(|error: Error| error.at(op.name()))
    }

    fn common_device<'a>(&self, arrays: impl Iterator<Item = &'a NDArray>) -> Result<Device> {
        let mut devices = arrays.map(NDArray::device);
        let first = devices.next().unwrap_or(self.device);
        match devices.find(|device| *device != first) {
            None => Ok(first),
            Some(other) => Err(Error::argument(format!(
                "got arrays on {first} and on {other}; move one with NDArray(x; device = {first})"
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
        let unfit = |array: &NDArray| traits.needs_copy(array, device);
        let clobbered = |array: &NDArray| {
            let in_step = |target: &NDArray| traits.in_place && target.layout() == array.layout();
            written().any(|target| target.shares_storage(array) && !in_step(target))
        };
        if !inputs.iter().chain(outputs).any(unfit) && !arguments.iter().any(clobbered) {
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
        let own_inputs = (arguments.iter().map(|a| substitute(a, unfit(a) || clobbered(a), true)))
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
            let mut call = Invocation::forward(self, op, inputs, outputs, device);
            if let Some(record) = record {
                record.link(self, &mut call);
            }
            Arc::new(call).push(self)
        })
    }
}

#[inline]
fn infer(op: &(impl Operator + ?Sized), inputs: &[NDArray]) -> Result<Specs> {
    let signature = op.signature();
    signature.check_arity(inputs.len())?;
    if inputs.iter().any(NDArray::is_sparse) && !op.traits().sparse {
        inputs.iter().try_for_each(NDArray::check_dense)?;
    }
    let mut specs: SmallVec<[Option<Spec>; 3]> = SmallVec::new();
    inputs.iter().for_each(|array| specs.push(Some(array.spec())));
    let outputs = op.infer(&mut specs)?;
    if outputs.len() != signature.outputs.len() {
        let (named, described) = (signature.outputs.len(), outputs.len());
        return Err(Error::runtime(format!("names {named} outputs, but infers {described}")));
    }
    Ok(outputs)
}
