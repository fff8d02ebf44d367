//! An operator's `backward` as an operator of its own, which is queued and recorded like any other.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Recording;
use crate::base::{Phase, Result, Spec, TensorMut};
use crate::ndarray::NDArray;
use crate::operator::{
    Arrays, Backward, Call, Captures, Forward, Gradient, Invocation, Names, Op, Operator, Record,
    Signature, Slot, Specs, Traits,
};

/// The arrays of a backward call, with `None` for each that it does not get.
#[derive(Clone)]
pub(crate) struct Operands<R, W = R> {
    pub(crate) out_grads: SmallVec<[Option<R>; 2]>,
    pub(crate) inputs: SmallVec<[Option<R>; 4]>,
    pub(crate) outputs: SmallVec<[Option<R>; 2]>,
    pub(crate) in_grads: SmallVec<[Option<W>; 4]>,
}

/// Its arguments are the gradients of the forward call's outputs, and then the inputs and outputs
/// that were kept. Its outputs are the gradients of the forward call's arguments.
pub(crate) struct Adjoint {
    pub(crate) forward: Arc<Record>,
    /// Which arrays are present.
    form: Operands<(), Spec>,
    wanted: Vec<bool>,
}

/// The next of `items` for each slot that is present.
fn spread<S, T, All: FromIterator<Option<T>>>(
    slots: &[Option<S>],
    items: &mut impl Iterator<Item = T>,
) -> All {
    slots.iter().map(|slot| slot.as_ref().and_then(|_| items.next())).collect()
}

impl Adjoint {
    #[inline]
    fn of(op: &Op) -> Option<&Adjoint> {
        (&**op as &dyn Any).downcast_ref()
    }

    /// For each argument of the forward call: whether this gives its gradient, and whether that is needed.
    #[cfg(feature = "julia")]
    pub(crate) fn flags(&self) -> (Vec<bool>, Vec<bool>) {
        (self.form.in_grads.iter().map(Option::is_some).collect(), self.wanted.clone())
    }

    /// Sorts the arguments and the outputs of one of its calls.
    fn operands<R, W>(
        &self,
        arguments: impl IntoIterator<Item = R>,
        outputs: impl IntoIterator<Item = W>,
    ) -> Operands<R, W> {
        let (form, arguments) = (&self.form, &mut arguments.into_iter());
        Operands {
            out_grads: spread(&form.out_grads, arguments),
            inputs: spread(&form.inputs, arguments),
            outputs: spread(&form.outputs, arguments),
            in_grads: spread(&form.in_grads, &mut outputs.into_iter()),
        }
    }
}

impl Invocation {
    /// If this is a backward call, its adjoint, and then that of each call which it differentiates.
    #[inline]
    pub(crate) fn adjoints(&self) -> impl Iterator<Item = &Adjoint> {
        let own = (self.traits.phase == Phase::Backward).then_some(&self.op).and_then(Adjoint::of);
        std::iter::successors(own, |adjoint| Adjoint::of(&adjoint.forward.op))
    }

    /// If this is a backward call, the operator that it belongs to and its arrays.
    #[inline]
    pub(crate) fn as_backward(&self) -> Option<(&Op, Operands<&NDArray>)> {
        let adjoint = self.adjoints().next()?;
        Some((&adjoint.forward.op, adjoint.operands(&self.inputs, &self.outputs)))
    }
}

impl Operator for Adjoint {
    fn name(&self) -> &str {
        self.forward.op.name()
    }

    fn signature(&self) -> Signature<'_> {
        let Operands { out_grads, inputs, outputs, in_grads } = &self.form;
        let arguments = out_grads.iter().chain(inputs).chain(outputs).flatten().count();
        Signature::with_arguments(Names::Numbered("data", arguments))
            .auxiliary(self.forward.op.signature().auxiliary)
            .outputs(Names::Numbered("gradient", in_grads.iter().flatten().count()))
    }

    fn traits(&self) -> Traits {
        Traits { phase: Phase::Backward, random: false, ..self.forward.op.traits() }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(self.form.in_grads.iter().flatten().cloned().collect())
    }

    fn start(&self, call: Call) {
        self.forward.op.start(call);
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let call = run.call();
        // SAFETY: each result is used through its new handle alone, until this returns.
        let results = run.outputs.iter().map(|result| unsafe { TensorMut::new(result.alias()) });
        let mut arrays = self.operands(run.inputs.iter().copied(), results);
        self.forward.op.backward(&mut Backward {
            out_grads: &arrays.out_grads,
            inputs: &arrays.inputs,
            outputs: &arrays.outputs,
            in_grads: &mut arrays.in_grads,
            aux: run.aux,
            saved: run.saved.expect("a backward call follows a recorded one"),
            is_train: run.is_train,
            device: run.device,
            seed: run.seed,
            gpu: run.gpu,
            call,
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(_)) || self.traits().any_order
    }

    /// With `g` for the gradients of its results, it has added `g · (Jᵀ dy)` to what is being
    /// differentiated. That is `(J g) · dy`, the forward operator's tangent along `g` weighted by `dy`.
    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        if self.traits().any_order {
            return step.queue_backward();
        }
        let arguments = (0..step.wanted.len()).map(|index| step.input(index).cloned());
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        let seeds = self.form.out_grads.iter().flatten().count();
        let varied: Vec<usize> = (seeds..arguments.len()).filter(|&i| step.wants(i)).collect();
        let originals: Vec<NDArray> = varied.iter().map(|&i| arguments[i].clone()).collect();
        let recording = Recording::start(step.cx, &originals)?;
        varied.iter().zip(recording.inputs()).for_each(|(&i, x)| arguments[i] = x.clone());

        let arrays = self.operands(arguments, step.out_grads.iter().cloned());
        let along: Vec<_> = arrays.in_grads.into_iter().map(Option::flatten).collect();
        let mut record = Record::clone(&self.forward);
        let kept = record.inputs.iter_mut().chain(&mut record.outputs);
        kept.zip(arrays.inputs.into_iter().chain(arrays.outputs)).for_each(|(k, x)| k.1 = x);
        let forward = Gradient {
            cx: &step.cx.with_training(record.is_train),
            record: &Arc::new(record),
            wanted: &along.iter().map(Option::is_some).collect::<Vec<_>>(),
            out_grads: &arrays.out_grads,
        };
        let tangents = self.forward.op.tangent(&forward, &along)?;

        let weighted = tangents.into_iter().zip(&arrays.out_grads).filter(|(_, dy)| dy.is_some());
        let (tangents, dys): (Vec<_>, Vec<_>) = weighted.map(|(t, dy)| (t, dy.clone())).unzip();
        let mut grads: Vec<_> = tangents.iter().cloned().map(Some).collect();
        grads.resize(step.wanted.len(), None);
        if !varied.is_empty() {
            let found = recording.finish(&tangents)?.queue(step.cx, &dys)?;
            varied.into_iter().zip(found).for_each(|(index, grad)| grads[index] = grad);
        }
        Ok(grads)
    }

    fn captures(&self) -> Option<&Captures> {
        self.forward.op.captures()
    }
}

impl Gradient<'_> {
    /// Queues the operator's own `backward`, and returns the gradients that it will fill.
    pub fn queue_backward(&self) -> Result<Vec<Option<NDArray>>> {
        self.queue_backward_for(|index| self.wants(index))
    }

    /// Like `queue_backward`, with a buffer for each argument that `filled` picks.
    pub(crate) fn queue_backward_for(
        &self,
        filled: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<NDArray>>> {
        let (cx, record) = (self.cx, self.record);
        let traits = record.op.traits();
        let out_grad = |index| {
            let grad = self.out_grad(index)?;
            if traits.strided { Ok(grad) } else { cx.contiguous(&grad) }
        };
        let out_grads = (record.outputs.iter().enumerate())
            .map(|(index, (spec, _))| spec.dtype.is_float().then(|| out_grad(index)).transpose())
            .collect::<Result<_>>()?;
        let in_grads: Vec<_> = (record.inputs.iter().enumerate())
            .map(|(index, (spec, array))| {
                // A sparse argument's may be far too large to be dense, and is often not wanted.
                let spec = array.as_ref().map_or_else(|| spec.clone(), NDArray::spec);
                filled(index).then(|| cx.allocate(spec, record.device)).transpose()
            })
            .collect::<Result<_>>()?;
        self.queue_backward_into(out_grads, in_grads)
    }

    /// Queues the operator's own `backward` on these gradients, and returns `in_grads`.
    pub(crate) fn queue_backward_into(
        &self,
        out_grads: Vec<Option<NDArray>>,
        in_grads: Vec<Option<NDArray>>,
    ) -> Result<Vec<Option<NDArray>>> {
        let (cx, record) = (self.cx, self.record);
        let present = |array: &Option<NDArray>| array.as_ref().map(drop);
        let form = Operands {
            out_grads: out_grads.iter().map(present).collect(),
            inputs: record.inputs.iter().map(|(_, array)| present(array)).collect(),
            outputs: record.outputs.iter().map(|(_, array)| present(array)).collect(),
            in_grads: in_grads.iter().map(|grad| grad.as_ref().map(NDArray::spec)).collect(),
        };
        let op: Op =
            Arc::new(Adjoint { forward: record.clone(), form, wanted: self.wanted.to_vec() });
        let kept = record.inputs.iter().chain(&record.outputs).map(|(_, array)| array);
        let inputs: Vec<_> =
            out_grads.iter().chain(kept).flatten().chain(&record.aux).cloned().collect();
        let outputs: Arrays = in_grads.iter().flatten().cloned().collect();
        cx.record(&op, (&inputs, &outputs), Some(record), |own| {
            let call = Invocation {
                is_train: record.is_train,
                seed: record.seed,
                saved: record.saved.clone(),
                wanted: self.wanted.to_vec(),
                ..Invocation::new(cx, &op, &inputs, &outputs, record.device)
            };
            if let Some(own) = own {
                (own.is_train, own.device, own.seed) = (call.is_train, call.device, call.seed);
                own.saved = call.saved.clone();
            }
            Arc::new(call).push(cx)
        })?;
        Ok(in_grads)
    }
}
