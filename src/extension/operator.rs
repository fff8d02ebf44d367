//! A library's operator as an [`Operator`].

use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::abi::Token;
use super::catalog::{ByDevice, Definition};
use super::compute::{Kernel, Running, compute};
use super::inference::{MAX_ARITY, Rules, infer_from_body};
use super::marshal::{Pairs, to_json, type_code};
use super::state::State;
use crate::base::{Device, Error, Result, Spec, Storage};
use crate::engine::{Job, Scope, Var};
use crate::graph::{Attrs, Graph};
use crate::mxnet::AttrReader;
use crate::mxnet::symbol::Document;
use crate::ndarray::NDArray;
use crate::operator::{Backward, Captures, Forward, Gradient, Names, Operator};
use crate::operator::{Signature, Specs, Traits, known};

/// The annotation that adds trailing inputs, which inference does not see.
const EXTRA_INPUTS: &str = "__ext_extra_inputs__";

/// The attribute in which an operator gets the subgraph that it stands for.
const BODY: &str = "subgraph_sym_json";

/// For how many sets of inputs an operator remembers its inference, or its idle state.
const REMEMBERED: usize = 16;

/// Any library call may advance the shared generators or change its library's own variables, so
/// they all run in the order that they were made, as in MXNet.
static IN_CALL_ORDER: LazyLock<Captures> = LazyLock::new(|| Captures {
    order: Some(Var::new(&Scope::default(), true)),
    ..Captures::default()
});

type Few<T> = SmallVec<[T; 4]>;

fn remember<T>(recent: &mut Vec<T>, item: T) {
    recent.truncate(REMEMBERED - 1);
    recent.insert(0, item);
}

pub(super) struct LibraryOp {
    pub(super) definition: &'static Definition,
    attrs: Pairs,
    /// The subgraph that takes the place of the library's inference, if the operator runs one.
    body: Option<Graph>,
    /// The names of the arguments, and then of the mutable inputs, which are its auxiliary states.
    inputs: Vec<String>,
    arguments: usize,
    /// Where each of `inputs` stands in the library's order.
    positions: Vec<usize>,
    /// Which of `inputs` stands at each place in the library's order.
    sources: Vec<usize>,
    extra_inputs: usize,
    outputs: usize,
    inferred: Mutex<Vec<(Vec<Option<Spec>>, Specs)>>,
    /// Making a subgraph's state may mean compiling it, so those are used again. Any other
    /// operator gets a new state for each call.
    idle: Mutex<Vec<(Device, Vec<Spec>, State)>>,
}

impl LibraryOp {
    pub(super) fn new(
        definition: &'static Definition,
        attrs: &Attrs,
        body: Option<&Graph>,
    ) -> Result<LibraryOp> {
        let build = || {
            let extra_inputs = AttrReader::new(attrs).or(EXTRA_INPUTS, 0usize)?;
            if extra_inputs > MAX_ARITY {
                return Err(Error::argument(format!("it cannot take {extra_inputs} extra inputs")));
            }
            let mut attrs = attrs.clone();
            if let Some(body) = body {
                attrs.insert(BODY.to_owned(), to_json(&Document::of(body)?));
            }
            let (pairs, body) = (Pairs::new(&attrs)?, body.filter(|_| definition.runs_subgraph));
            let (mutable, outputs) = match body {
                Some(body) => {
                    let topology = body.topology()?;
                    let states = topology.variables.iter().map(|&node| topology.is_auxiliary[node]);
                    (states.chain(vec![false; extra_inputs]).collect(), body.heads().len())
                }
                None => {
                    let rules = Rules { definition, attrs: &pairs };
                    let (inputs, outputs) = rules.arity()?;
                    (rules.mutable_inputs(inputs + extra_inputs)?, outputs)
                }
            };
            let mut positions: Vec<usize> = (0..mutable.len()).collect();
            positions.sort_by_key(|&position| mutable[position]);
            let mut sources: Vec<usize> = (0..mutable.len()).collect();
            sources.sort_by_key(|&source| positions[source]);
            Ok(LibraryOp {
                definition,
                attrs: pairs,
                body: body.cloned(),
                inputs: positions.iter().map(|position| format!("data{position}")).collect(),
                arguments: mutable.iter().filter(|is_mutable| !**is_mutable).count(),
                positions,
                sources,
                extra_inputs,
                outputs,
                inferred: Mutex::default(),
                idle: Mutex::default(),
            })
        };
        build().map_err(|error| error.at(definition.image).at(&definition.name))
    }

    fn rules(&self) -> Rules<'_> {
        Rules { definition: self.definition, attrs: &self.attrs }
    }

    /// Puts one item for each of the signature's inputs into the library's order.
    fn arrange<T: Clone>(&self, items: impl Iterator<Item = T>) -> Few<T> {
        let items: Few<T> = items.collect();
        self.sources.iter().map(|&source| items[source].clone()).collect()
    }

    fn infer_anew(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        inputs.iter().flatten().try_for_each(|spec| type_code(spec.dtype).map(drop))?;
        if inputs[self.arguments..].iter().flatten().any(|spec| spec.storage != Storage::Dense) {
            return Err(Error::argument("an input that it writes in place must be dense"));
        }
        let mut arranged = self.arrange(inputs.iter().cloned());
        let visible = arranged.len() - self.extra_inputs;
        let outputs = match &self.body {
            Some(body) => infer_from_body(body, &mut arranged[..visible])?,
            None => self.rules().infer(&mut arranged[..visible], self.outputs)?,
        };
        for (input, &position) in inputs.iter_mut().zip(&self.positions) {
            *input = Some(known(&arranged, position)?.clone());
        }
        Ok(outputs)
    }

    fn function(&self, table: &ByDevice, device: Device, what: &str) -> Result<Token> {
        table.on(device).ok_or_else(|| Error::argument(format!("it has no {what} for {device}")))
    }

    fn take_state(&self, inputs: &[&NDArray], specs: &[Spec], device: Device) -> Result<State> {
        let mut idle = self.idle.lock();
        if let Some(found) = idle.iter().position(|state| state.0 == device && state.1 == specs) {
            return Ok(idle.remove(found).2);
        }
        drop(idle);
        let creator = self.function(&self.definition.create_state, device, "forward")?;
        State::create(self.definition, creator, &self.attrs, inputs, device)
    }

    /// Runs `kernel`, so that an error or a later fault of the GPU names the library.
    fn watch(&self, (call, gpu): Running, kernel: impl FnOnce() -> Result<()>) -> Result<()> {
        let run = || kernel().map_err(|error| error.at(self.definition.image));
        match gpu {
            Some(gpu) => gpu.stream.watch(self.name(), call.invocation.phase(), run),
            None => run(),
        }
    }

    fn run_forward(&self, running: Running) -> Result<()> {
        let (definition, invocation) = (self.definition, &*running.0.invocation);
        let inputs = self.arrange(invocation.inputs.iter().chain(&invocation.aux));
        let (outputs, device) = (Few::from_iter(&invocation.outputs), invocation.device);
        if !definition.create_state.any() {
            let function = self.function(&definition.forward, device, "forward")?;
            let kernel = Kernel::Stateless(function, &self.attrs);
            return compute(definition, kernel, running, &inputs, &outputs);
        }
        let specs: Vec<Spec> = inputs.iter().map(|array| array.spec()).collect();
        let state = self.take_state(&inputs, &specs, device)?;
        compute(definition, Kernel::Stateful(&state), running, &inputs, &outputs)?;
        match &invocation.saved {
            Some(saved) => saved.set(state),
            None if self.body.is_some() => remember(&mut self.idle.lock(), (device, specs, state)),
            None => {}
        }
        Ok(())
    }

    fn run_backward(&self, run: &Backward) -> Result<()> {
        let (definition, invocation) = (self.definition, &*run.call.invocation);
        let (_, arrays) = invocation.as_backward().expect("only an adjoint calls `backward`");
        let state = run.saved.get::<State>();
        let kernel = match &state {
            Some(state) => Kernel::Stateful(state),
            None => {
                let function = self.function(&definition.backward, run.device, "backward")?;
                Kernel::Stateless(function, &self.attrs)
            }
        };
        let mut inputs: Few<&NDArray> = arrays.out_grads.into_iter().flatten().collect();
        inputs.extend(self.arrange(arrays.inputs.into_iter().flatten().chain(&invocation.aux)));
        inputs.extend(arrays.outputs.into_iter().flatten());
        let outputs = self.arrange(arrays.in_grads.into_iter().flatten());
        compute(definition, kernel, (run.call, run.gpu), &inputs, &outputs)
    }

    /// Queues the library's backward, which needs an array for every gradient, wanted or not.
    fn queue_gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        let (cx, record) = (step.cx, step.record);
        if !(self.definition.backward.any() || self.definition.create_state.any()) {
            return Err(Error::argument("it has no backward; use stop_gradient on its inputs"));
        }
        let arguments = (0..self.arguments).map(|index| step.input(index));
        let inputs = arguments.chain(record.aux.iter().map(Ok)).collect::<Result<Vec<_>>>()?;
        let outputs = (0..self.outputs).map(|index| Ok(step.output(index)?.storage()));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        // The gradient of a sparse output arrives dense. A library may want it stored like the output.
        let forward = self.arrange(inputs.iter().map(|array| array.storage()));
        let with = |given: Vec<Storage>| {
            let kinds = [&given[..], &forward, &outputs].concat();
            Ok((given, self.rules().storage(&kinds, inputs.len())?))
        };
        let (given, filled) = with(vec![Storage::Dense; self.outputs])
            .or_else(|_: Error| -> Result<_> { with(outputs.clone()) })?;

        let out_grad = |(index, storage)| {
            cx.cast_storage(&cx.contiguous(&step.out_grad(index)?)?, storage).map(Some)
        };
        let in_grad = |(array, &position): (&&NDArray, &usize)| {
            cx.allocate(array.spec().stored_as(filled[position]), record.device).map(Some)
        };
        let mut grads = step.queue_backward_into(
            given.into_iter().enumerate().map(out_grad).collect::<Result<_>>()?,
            inputs.iter().zip(&self.positions).map(in_grad).collect::<Result<_>>()?,
        )?;
        grads.truncate(self.arguments);
        Ok(grads)
    }
}

impl Operator for LibraryOp {
    fn name(&self) -> &str {
        &self.definition.name
    }

    fn signature(&self) -> Signature<'_> {
        let (arguments, aux) = self.inputs.split_at(self.arguments);
        let signature =
            Signature::with_arguments(Names::Listed(arguments)).auxiliary(Names::Listed(aux));
        match self.outputs {
            1 => signature,
            count => signature.outputs(Names::Numbered("output", count)),
        }
    }

    fn traits(&self) -> Traits {
        let is_quick = self.definition.is_quick.load(Ordering::Relaxed);
        let tiny = if is_quick { Traits::BUILTIN.tiny } else { 0 };
        let gpu = self.definition.forward.gpu.or(self.definition.create_state.gpu).is_some();
        Traits { gpu, sparse: true, shares_generators: true, tiny, ..Traits::default() }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        if let Some((_, outputs)) = self.inferred.lock().iter().find(|(seen, _)| seen == inputs) {
            return Ok(outputs.clone());
        }
        let outputs = self.infer_anew(inputs).map_err(|error| error.at(self.definition.image))?;
        remember(&mut self.inferred.lock(), (inputs.to_vec(), outputs.clone()));
        Ok(outputs)
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let running = (run.call(), run.gpu);
        self.watch(running, || self.run_forward(running))
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        self.watch((run.call, run.gpu), || self.run_backward(run))
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        self.queue_gradient(step).map_err(|error| error.at(self.definition.image))
    }

    fn positions(&self) -> Option<&[usize]> {
        (!self.positions.is_sorted()).then_some(&self.positions)
    }

    fn captures(&self) -> Option<&Captures> {
        Some(&IN_CALL_ORDER)
    }
}
