//! Operators of MXNet's that are written as calls of the core operators.
//!
//! None of them reads a value. So their sizes follow from those of their inputs, and they can be called
//! outside a graph.

use std::sync::Arc;

use crate::base::{DType, Error, Result, Shape, Spec};
use crate::lowering::{Composite, Lowering, Recipe, Value};
use crate::operator::{Names, Op, Signature, Traits};

type Complete = dyn Fn(&mut [Option<Spec>]) -> Result<()> + Send + Sync;

/// All of such an operator but its steps.
pub(super) struct Outline {
    name: &'static str,
    arguments: Vec<String>,
    outputs: Vec<String>,
    traits: Traits,
    complete: Box<Complete>,
}

struct Written<F>(Outline, F);

/// The most inputs or outputs that an attribute may ask for.
pub(super) const MOST_PARTS: usize = 1 << 16;

/// `count` names that start with `prefix`.
pub(super) fn numbered(prefix: &str, count: usize) -> Result<Vec<String>> {
    if count > MOST_PARTS {
        return Err(Error::argument(format!("it has over {MOST_PARTS} inputs or outputs")));
    }
    Ok(Names::Numbered(prefix, count).iter().map(String::from).collect())
}

/// An operator with these arguments and one output.
pub(super) fn outline(name: &'static str, arguments: &[impl ToString]) -> Outline {
    Outline {
        name,
        arguments: arguments.iter().map(ToString::to_string).collect(),
        outputs: vec!["output".to_owned()],
        traits: Composite::TRAITS,
        complete: Box::new(|_| Ok(())),
    }
}

impl Outline {
    /// Adds an argument if it is `given`.
    pub(super) fn optional(mut self, argument: &str, given: bool) -> Outline {
        self.arguments.extend(given.then(|| argument.to_owned()));
        self
    }

    pub(super) fn outputs(self, outputs: &[impl ToString]) -> Outline {
        Outline { outputs: outputs.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Says that no gradient passes its steps.
    pub(super) fn constant(self) -> Outline {
        Outline { traits: Traits { differentiable: false, ..self.traits }, ..self }
    }

    /// Says that its steps draw random numbers.
    pub(super) fn random(self) -> Outline {
        Outline { traits: Traits { random: true, ..self.traits }, ..self }
    }

    /// `complete` fills in the inputs that follow from others, or checks them if they are there.
    pub(super) fn completing(
        self,
        complete: impl Fn(&mut [Option<Spec>]) -> Result<()> + Send + Sync + 'static,
    ) -> Outline {
        Outline { complete: Box::new(complete), ..self }
    }

    /// The operator. It drops the results of `steps` that are past its outputs.
    pub(super) fn many<F>(self, steps: F) -> Result<Op>
    where
        F: for<'a> Fn(&'a Lowering, &[Value<'a>]) -> Result<Vec<Value<'a>>> + Send + Sync + 'static,
    {
        let (name, inputs, outputs) = (self.name.into(), self.arguments.len(), self.outputs.len());
        Ok(Arc::new(Composite { name, inputs, outputs, recipe: Arc::new(Written(self, steps)) }))
    }

    /// Like `many`, for one output.
    pub(super) fn one<F>(self, steps: F) -> Result<Op>
    where
        F: for<'a> Fn(&'a Lowering, &[Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    {
        self.many(move |to, inputs| Ok(vec![steps(to, inputs)?]))
    }
}

impl<F> Recipe for Written<F>
where
    F: for<'a> Fn(&'a Lowering, &[Value<'a>]) -> Result<Vec<Value<'a>>> + Send + Sync + 'static,
{
    fn lower<'a>(&'a self, to: &'a Lowering, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        self.complete(&mut Vec::from_iter(inputs.iter().map(|x| Some(x.spec()))))?;
        let mut outputs = self.1(to, inputs)?;
        outputs.truncate(self.0.outputs.len());
        Ok(outputs)
    }

    fn signature(&self) -> Option<Signature<'_>> {
        let (arguments, outputs) =
            (Names::Listed(&self.0.arguments), Names::Listed(&self.0.outputs));
        Some(Signature::with_arguments(arguments).outputs(outputs))
    }

    fn traits(&self) -> Traits {
        self.0.traits
    }

    fn complete(&self, inputs: &mut [Option<Spec>]) -> Result<()> {
        (self.0.complete)(inputs)
    }
}

/// The type and the `N` dimensions of the first input, which must hold floats.
pub(super) fn data<const N: usize>(inputs: &[Option<Spec>]) -> Result<(DType, [usize; N])> {
    let Spec { dtype, shape, .. } = crate::builtins::layers::float_data(inputs, 0)?;
    let wrong = |_| Error::shape(format!("data has shape {shape}, but needs {N} dimensions"));
    Ok((dtype, shape[..].try_into().map_err(wrong)?))
}

/// Like `expect`, for lengths or indices, which may have any type.
pub(super) fn expect_shape(
    input: &mut Option<Spec>,
    name: &str,
    shape: impl Into<Shape>,
) -> Result<()> {
    let dtype = input.as_ref().map_or(DType::F32, |spec| spec.dtype);
    crate::operator::expect(input, name, Spec::new(dtype, shape))
}

/// `op`, which has one input, with its result in `dtype` if that is given. It computes in the wider type.
pub(super) fn giving(name: &'static str, dtype: Option<DType>, op: Op) -> Result<Op> {
    let Some(dtype) = dtype else { return Ok(op) };
    outline(name, &["data"]).one(move |to, x| {
        to.call_op(op.clone(), &[x[0].cast(x[0].dtype().promote(dtype))?])?[0].cast(dtype)
    })
}
