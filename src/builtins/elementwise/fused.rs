//! A program with its kernel and its gradients, and the operator that runs one.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::sloped::Sloped;
use crate::base::{Error, Result, Shape, Spec, Tensor, TensorMut};
use crate::builtins::sum_to;
use crate::kernels::cpu::elementwise::Plan;
use crate::kernels::cuda::{self, Queue};
use crate::kernels::expr::{Program, Scalar};
use crate::ndarray::NDArray;
use crate::operator::{
    Arrays, Context, Forward, Gradient, Names, Operator, Signature, Slot, Specs, To, Traits, known,
    only,
};

pub(super) const TRAITS: Traits =
    Traits { strided: true, in_place: usize::MAX, gpu: true, ..Traits::BUILTIN };

pub(super) type Scalars = SmallVec<[Scalar; 4]>;

/// A program that is ready to queue. Its maker caches it for the life of the process.
pub(crate) struct Compiled {
    /// What messages call it.
    name: &'static str,
    program: Program,
    pub(super) plan: Plan,
    partials: OnceLock<Result<Vec<Partial>>>,
}

/// The gradient of the inputs `of`, compiled. The first fields are those of a `Derivative`.
pub(super) struct Partial {
    pub(super) of: Vec<usize>,
    pub(super) reads: Vec<usize>,
    pub(super) is_masked: bool,
    pub(super) compiled: Compiled,
    /// The plan for the result together with this slope, if that saves time.
    pub(super) with_slope: OnceLock<Option<Plan>>,
}

impl Compiled {
    pub(crate) fn new(name: &'static str, program: Program) -> Compiled {
        Compiled { name, plan: Plan::new(&program), program, partials: OnceLock::new() }
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    /// Queues the program, with a result of the shape that `inputs` broadcast to.
    pub(crate) fn apply(
        &'static self,
        cx: &Context,
        inputs: &[NDArray],
        scalars: &[Scalar],
    ) -> Result<NDArray> {
        if let Some(output) = self.apply_now(cx, inputs, scalars) {
            return Ok(output);
        }
        let op = Fused { compiled: self, scalars: scalars.into(), shape: None };
        match cx.may_be_recorded().then(|| Sloped::of(cx, &op, inputs)).flatten() {
            Some(sloped) => cx.invoke(sloped, inputs, To::New).map(only),
            None => cx.invoke(op, inputs, To::New).map(only),
        }
    }

    /// A tiny call on arrays of one shape needs no inference, which would take longer than its kernel.
    #[inline]
    fn apply_now(&self, cx: &Context, inputs: &[NDArray], scalars: &[Scalar]) -> Option<NDArray> {
        let (shape, dtypes) = (inputs.first()?.shape(), &self.program.inputs);
        let fits = |(x, &dtype): (&NDArray, _)| {
            x.dtype() == dtype && x.shape() == shape && !x.is_unsized()
        };
        (inputs.len() == dtypes.len() && inputs.iter().zip(dtypes).all(fits)).then_some(())?;
        cx.compute_now(TRAITS, inputs, (self.program.dtype(), shape), |inputs, output| {
            self.plan.run(inputs, scalars, output)
        })
    }

    /// The operator that `apply` calls.
    pub(super) fn operator(&'static self, scalars: Scalars) -> impl Operator + use<> {
        Fused { compiled: self, scalars, shape: None }
    }

    /// Queues the program to overwrite `target`, to whose shape `inputs` must broadcast.
    pub(crate) fn apply_into(
        &'static self,
        cx: &Context,
        target: &NDArray,
        inputs: &[NDArray],
        scalars: &[Scalar],
    ) -> Result<()> {
        let shape = Some(target.shape().clone());
        let op = Fused { compiled: self, scalars: scalars.into(), shape };
        cx.invoke(op, inputs, To::These(std::slice::from_ref(target))).map(drop)
    }

    pub(super) fn run(
        &self,
        gpu: Option<&Queue>,
        inputs: &[Tensor],
        scalars: &[Scalar],
        output: &mut TensorMut,
    ) -> Result<()> {
        match gpu {
            Some(gpu) => cuda::evaluate(gpu, &self.program, inputs, scalars, output),
            None => self.plan.run(inputs, scalars, output),
        }
    }

    pub(super) fn partials(&self) -> Result<&[Partial]> {
        let compile = || {
            let partials = self.program.derivatives()?.into_iter().map(|derivative| Partial {
                of: derivative.of,
                reads: derivative.reads,
                is_masked: derivative.is_masked,
                with_slope: OnceLock::new(),
                compiled: Compiled::new(self.name, derivative.program),
            });
            Ok(partials.collect())
        };
        self.partials.get_or_init(compile).as_deref().map_err(Error::clone)
    }

    pub(super) fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        let index = match slot {
            Slot::Input(index) => index,
            Slot::Output(_) => self.program.inputs.len(),
        };
        let needs = |p: &Partial| p.reads.contains(&index) && p.of.iter().any(|&of| wanted[of]);
        self.partials().is_ok_and(|partials| partials.iter().any(needs))
    }

    /// Queues the gradients of a call. `input` gives a kept input as the program saw it.
    pub(super) fn gradient(
        &'static self,
        step: &Gradient,
        scalars: &[Scalar],
        input: impl Fn(usize) -> Result<NDArray>,
    ) -> Result<Vec<Option<NDArray>>> {
        let count = self.program.inputs.len();
        let mut grads = vec![None; count];
        for partial in self.partials()?.iter().filter(|p| p.of.iter().any(|&of| step.wants(of))) {
            let read = |&index: &usize| match index.checked_sub(count) {
                None => input(index),
                Some(0) => step.output(0).cloned(),
                Some(_) => step.out_grad(0),
            };
            let mut arrays = partial.reads.iter().map(read).collect::<Result<Arrays>>()?;
            let passes_on = partial.compiled.program.nodes.len() == 1 && arrays.len() == 1;
            let grad = match passes_on {
                true => arrays.swap_remove(0),
                false => partial.compiled.apply(step.cx, &arrays, scalars)?,
            };
            for &index in partial.of.iter().filter(|&&of| step.wants(of)) {
                grads[index] = Some(sum_to(step.cx, &grad, &step.input_spec(index).shape)?);
            }
        }
        Ok(grads)
    }
}

/// The shape that all of `inputs` broadcast to.
pub(super) fn common_shape(inputs: &[Option<Spec>]) -> Result<Shape> {
    if inputs.is_empty() {
        return Ok(Shape::default());
    }
    let mut shape = known(inputs, 0)?.shape.clone();
    for index in 1..inputs.len() {
        shape = shape.broadcast(&known(inputs, index)?.shape)?;
    }
    Ok(shape)
}

/// One call of a compiled program.
#[derive(Clone)]
pub(crate) struct Fused {
    pub(super) compiled: &'static Compiled,
    pub(super) scalars: Scalars,
    /// The shape of the destination, if there is one.
    shape: Option<Shape>,
}

impl Fused {
    /// A call of a program that was put together at run time. Equal programs are compiled once.
    pub(crate) fn of(program: Program, scalars: &[Scalar]) -> Fused {
        static COMPILED: LazyLock<Mutex<HashMap<Program, &Compiled>>> =
            LazyLock::new(Mutex::default);
        let compile =
            |program: &Program| &*Box::leak(Box::new(Compiled::new("broadcast", program.clone())));
        let compiled = *COMPILED.lock().entry(program).or_insert_with_key(compile);
        Fused { compiled, scalars: scalars.into(), shape: None }
    }

    /// Computes it here and now, on the host.
    pub(crate) fn evaluate(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        self.compiled.run(None, inputs, &self.scalars, output)
    }

    pub(crate) fn program(&self) -> (&Program, &[Scalar]) {
        (&self.compiled.program, &self.scalars)
    }
}

impl Operator for Fused {
    fn name(&self) -> &str {
        self.compiled.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("data", self.compiled.program.inputs.len()))
    }

    fn traits(&self) -> Traits {
        TRAITS
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let program = &self.compiled.program;
        for (index, &wanted) in program.inputs.iter().enumerate() {
            let given = known(inputs, index)?.dtype;
            if given != wanted {
                return Err(Error::argument(format!("was compiled for {wanted}, but got {given}")));
            }
        }
        let mut shape = common_shape(inputs)?;
        if let Some(target) = self.shape.as_ref().filter(|target| **target != shape) {
            if shape.broadcast(target).ok().as_ref() != Some(target) {
                let message =
                    format!("values of shape {shape} do not fit a destination of {target}");
                return Err(Error::shape(message));
            }
            shape = target.clone();
        }
        Ok(Specs::from_buf([Spec::new(program.dtype(), shape)]))
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        self.compiled.run(run.gpu, run.inputs, &self.scalars, &mut run.outputs[0])
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        self.compiled.keeps(slot, wanted)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        self.compiled.gradient(step, &self.scalars, |index| step.input(index).cloned())
    }
}
