//! Calling a composite operator that reads values, a piece at a time.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use smallvec::smallvec;

use super::{Call, Composite, Constant, End, Known, Lowering, Unbound, needs_values};
use crate::base::{Layout, Result, Shape, Spec};
use crate::builtins::rearrange::{Plan, Rearrange};
use crate::kernels::copy;
use crate::ndarray::NDArray;
use crate::operator::{
    Arrays, Context, Forward, Op, Operator, Slot, Specs, To, Traits, known, only,
};

/// Copies an array to a vector whose length is left to the data. Whoever has waited for that length
/// has also waited for the elements.
struct Reveal;

impl Operator for Reveal {
    fn name(&self) -> &str {
        "read"
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, resizes: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(known(inputs, 0)?.dtype, [Shape::UNKNOWN])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let x = run.inputs[0];
        let layout = Layout::dense(x.shape().clone());
        copy(None, &x, &mut run.resize(0, [x.shape().count()].into())?.view(&layout))
    }
}

pub(crate) enum Input {
    Array(NDArray),
    Constant(Constant),
}

/// One call of a composite operator, which stops wherever its recipe reads a value.
pub(crate) struct Stepwise {
    op: Composite,
    lowering: Lowering,
    arrays: HashMap<usize, NDArray>,
    /// The value that the recipe waits for, and the copy that will show it.
    awaited: Option<(usize, NDArray)>,
    /// The operator that the recipe waits for the host to bind.
    pub(crate) unbound: Option<Unbound>,
}

impl Stepwise {
    pub(crate) fn new(op: &Composite, inputs: impl Iterator<Item = Input>) -> Result<Stepwise> {
        let mut arrays = HashMap::new();
        let known = |(position, input)| match input {
            Input::Constant(constant) => Known { spec: constant.spec(), constant: Some(constant) },
            Input::Array(array) => {
                Known { spec: arrays.entry(position).or_insert(array).spec(), constant: None }
            }
        };
        let lowering = Lowering::new(inputs.enumerate().map(known).collect())?;
        Ok(Stepwise { op: op.clone(), lowering, arrays, awaited: None, unbound: None })
    }

    /// Queues a whole call as one step. The recipe must not read a value.
    pub(super) fn queue_at_once(
        op: &Composite,
        cx: &Context,
        inputs: &[NDArray],
    ) -> Result<Arrays> {
        op.signature().check_arity(inputs.len())?;
        let mut call = Stepwise::new(op, inputs.iter().cloned().map(Input::Array))?;
        let End::Outputs(outputs) = call.lowering.advance(op)? else { return Err(needs_values()) };
        let cx = Context { device: cx.common_device(inputs.iter())?, ..cx.clone() };
        cx.one_step(inputs, |cx| call.finish(cx, &outputs))
    }

    /// The shape that `call` gives to its input, if a view can do that. A gradient must not come to
    /// keep a view of the caller's array, which may be changed afterwards.
    fn reshapes(&self, cx: &Context, call: &Call) -> Option<Shape> {
        let (op, &[x]) = ((&*call.op as &dyn Any).downcast_ref::<Rearrange>()?, &call.inputs[..])
        else {
            return None;
        };
        let shape = &self.lowering.values.borrow()[x].spec.shape;
        let Ok(Plan::Reshape(shape)) = (op.planner)(shape, shape) else { return None };
        (x >= self.op.inputs || !cx.may_be_recorded()).then_some(shape)
    }

    /// Queues the last calls, and gives each output as an array that nothing else reads or holds.
    fn finish(&mut self, cx: &Context, outputs: &[usize]) -> Result<Arrays> {
        let (calls, mut readers) = (self.lowering.calls.borrow(), HashMap::<usize, usize>::new());
        for &value in calls.iter().flat_map(|call| &call.inputs).chain(outputs) {
            *readers.entry(value).or_default() += 1;
        }
        let mut unshared = HashSet::new();
        for call in calls.iter() {
            let is_new = self.reshapes(cx, call).is_none() || unshared.contains(&call.inputs[0]);
            let is_kept = |slot| {
                let wanted = vec![true; call.inputs.len()];
                call.op.keeps(slot, &wanted) || call.op.keeps_if_nested(slot)
            };
            for (index, y) in call.outputs.clone().enumerate() {
                if is_new
                    && readers.get(&y) == Some(&1)
                    && !(cx.may_be_recorded() && is_kept(Slot::Output(index)))
                {
                    unshared.insert(y);
                }
            }
        }
        drop(calls);
        self.queue_calls(&cx.lazy(), readers)?;
        let result = |y: &usize| match self.array(cx, *y)? {
            array if unshared.contains(y) => Ok(array),
            array => cx.copy(&array),
        };
        outputs.iter().map(result).collect()
    }

    fn array(&self, cx: &Context, value: usize) -> Result<NDArray> {
        match &self.lowering.values.borrow()[value].constant {
            Some(constant) => constant.value(cx),
            None => Ok(self.arrays[&value].clone()),
        }
    }

    /// Supplies what the host has bound the unbound operator to.
    pub(crate) fn bind(&mut self, op: Op) {
        self.lowering.bindings.extend(self.unbound.take().zip(Some(op)));
    }

    /// Queues what it can, and gives the outputs once it has queued everything. Until then the error
    /// is `Unsized`, and the caller waits and calls this again. It may do so after any other error too.
    /// It gives `None` when it has come to an unbound operator.
    pub(crate) fn queue(&mut self, cx: &Context) -> Result<Option<Vec<NDArray>>> {
        loop {
            if let Some((value, copy)) = &self.awaited {
                let shape = self.lowering.values.get_mut()[*value].spec.shape.clone();
                let elements = copy.clone().sized()?.view(Layout::dense(shape));
                // SAFETY: the call that made the copy has finished, and nothing else knows of it.
                self.lowering.readings.insert(*value, unsafe { Constant::adopt(elements) });
                self.awaited = None;
            }
            let end = self.lowering.advance(&self.op)?;
            match end {
                End::Reads(value) => {
                    self.queue_calls(&cx.lazy(), HashMap::new())?;
                    let source = cx.on_host(&self.arrays[&value])?;
                    self.awaited = Some((value, only(cx.invoke(Reveal, &[source], To::New)?)));
                }
                End::Asks(unbound) => {
                    self.queue_calls(&cx.lazy(), HashMap::new())?;
                    self.unbound = Some(unbound);
                    return Ok(None);
                }
                End::Outputs(outputs) => return Ok(Some(self.finish(cx, &outputs)?.into_vec())),
            }
        }
    }

    /// A value whose `readers` are counted is let go after the last, so that its memory can be reused.
    fn queue_calls(&mut self, cx: &Context, mut readers: HashMap<usize, usize>) -> Result<()> {
        let mut calls = self.lowering.calls.take().into_iter();
        while let Some(call) = calls.as_slice().first() {
            let inputs: Result<Arrays> = call.inputs.iter().map(|&x| self.array(cx, x)).collect();
            let queue = |inputs: Arrays| match self.reshapes(cx, call) {
                Some(shape) => cx.reshape(&inputs[0], shape).map(|view| smallvec![view]),
                None => cx.invoke(&call.op, &inputs, To::New),
            };
            match inputs.and_then(queue) {
                Ok(outputs) => self.arrays.extend(call.outputs.clone().zip(outputs)),
                Err(error) => {
                    self.lowering.calls.get_mut().extend(calls);
                    return Err(error);
                }
            }
            for x in &call.inputs {
                if let Some(left) = readers.get_mut(x) {
                    *left -= 1;
                    if *left == 0 {
                        self.arrays.remove(x);
                    }
                }
            }
            calls.next();
        }
        for value in self.lowering.loops.get_mut().spent.drain(..) {
            self.arrays.remove(&value);
            self.lowering.readings.remove(&value);
        }
        Ok(())
    }
}
