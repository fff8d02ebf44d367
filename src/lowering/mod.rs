//! Operators that are written as calls of the core operators.
//!
//! A [`Recipe`] is ordinary code over [`Value`]s, which have a type and a shape but no elements yet.
//! Running it for given inputs *lowers* the operator to a list of calls. So it needs no inference, no
//! kernel and no gradient of its own, and it has as many derivatives as the calls have.
//!
//! A small call whose inputs are all constants is *folded*: it is computed at once, and its result is
//! a constant. That is how arithmetic on shapes disappears from a plan.
//!
//! A recipe may [`read`](Value::read) a value, such as the shape for a reshape. If that is no
//! constant, lowering stops there. A [`Stepwise`] call then queues the calls so far, waits for the
//! value, and runs the recipe again. A recipe must therefore make the same calls each time. It stops
//! in the same way at an operator that only the host can [bind](Lowering::call_deferred).

mod arrays;
mod attention;
mod boxes;
mod constant;
mod einsum;
mod empty;
mod host;
mod indexing;
mod loops;
mod math;
mod norms;
mod recurrent;
mod sampling;
mod stepwise;
mod windows;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::{DType, Element, Error, Result, Shape, Spec, Storage, with_dtype};
use crate::builtins::axes::resolve;
use crate::builtins::create::{Create, Values};
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Context, Names, Op, Operator, Signature, Specs, Traits, known};
pub(crate) use boxes::{Survivors, overlap, suppress};
pub(crate) use constant::Constant;
pub(crate) use einsum::einsum;
pub(crate) use empty::Empty;
pub(crate) use loops::Turn;
pub(crate) use math::map;
pub(crate) use recurrent::{Activation, CellKind, Recurrence};
pub(crate) use sampling::{Beyond, Filter};
pub(crate) use stepwise::{Input, Stepwise};
pub(crate) use windows::Slide;

/// The most steps that one operator may lower to. Loops are unrolled, and files set their lengths.
const MOST_STEPS: usize = 1 << 20;
/// The most dimensions of a value. It is NumPy's limit.
const MOST_DIMENSIONS: usize = 64;
/// The most elements in the result of a folded call. Each plan holds its own.
const MOST_FOLDED: usize = 1 << 12;

/// How an operator's outputs follow from its inputs.
pub(crate) trait Recipe: Any + Send + Sync {
    fn lower<'a>(&'a self, to: &'a Lowering, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>>;

    /// The names of its inputs and outputs, if they have any.
    fn signature(&self) -> Option<Signature<'_>> {
        None
    }

    /// What holds of its calls together.
    fn traits(&self) -> Traits {
        Composite::TRAITS
    }

    /// Whether a branch or a loop's body in it has a node of this kind.
    fn encloses(&self, _kind: &str) -> bool {
        false
    }

    /// Its outputs if the data decided on this `length`, where nothing else about them is open.
    fn assume(&self, _inputs: &[Spec], _length: usize) -> Option<Specs> {
        None
    }

    /// Fills in the inputs that follow from the others, such as weights.
    fn complete(&self, _inputs: &mut [Option<Spec>]) -> Result<()> {
        Ok(())
    }
}

/// The operator of a recipe. A plan holds the calls that it lowers to, and a call of it queues them.
#[derive(Clone)]
pub(crate) struct Composite {
    pub(crate) name: String,
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    pub(crate) recipe: Arc<dyn Recipe>,
}

/// What is known of a value before a run.
#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) spec: Spec,
    pub(crate) constant: Option<Constant>,
}

/// One call of a core operator. The numbers are positions in [`Lowering::values`].
pub(crate) struct Call {
    pub(crate) op: Op,
    pub(crate) inputs: SmallVec<[usize; 3]>,
    pub(crate) outputs: Range<usize>,
}

/// How far lowering came.
pub(super) enum End {
    /// To the end, with these values as the outputs.
    Outputs(Vec<usize>),
    /// To where it needs the elements of this value.
    Reads(usize),
    /// To where it needs the host to bind this operator to such inputs.
    Asks(Unbound),
}

/// An operator that only the host can infer, and the inputs of a call of it.
pub(crate) type Unbound = (Op, Vec<Spec>);

/// What a composite operator does with inputs of some shapes.
pub(crate) struct Lowered {
    /// The inputs come first.
    pub(crate) values: Vec<Known>,
    pub(crate) calls: Vec<Call>,
    pub(crate) outputs: Vec<usize>,
}

impl Composite {
    pub(crate) const TRAITS: Traits = Traits { gpu: true, ..Traits::BUILTIN };

    /// `None` if the calls depend on the elements of an input that is no constant.
    pub(crate) fn lower(&self, inputs: Vec<Known>) -> Result<Option<Lowered>> {
        self.lower_to(Lowering::new(inputs)?)
    }

    /// The calls for inputs that are no constants, none of them folded.
    pub(crate) fn unfolded(&self, inputs: impl Iterator<Item = Spec>) -> Result<Lowered> {
        let to = Lowering::new(inputs.map(|spec| Known { spec, constant: None }).collect())?;
        self.lower_to(Lowering { keeps_calls: true, ..to })?.ok_or_else(needs_values)
    }

    fn lower_to(&self, mut to: Lowering) -> Result<Option<Lowered>> {
        let End::Outputs(outputs) = to.advance(self)? else { return Ok(None) };
        Ok(Some(Lowered { values: to.values.take(), calls: to.calls.take(), outputs }))
    }
}

impl Operator for Composite {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> Signature<'_> {
        let numbered = Signature::with_arguments(Names::Numbered("input", self.inputs));
        self.recipe.signature().unwrap_or(numbered.outputs(Names::Numbered("output", self.outputs)))
    }

    fn traits(&self) -> Traits {
        self.recipe.traits()
    }

    fn expand(&self, cx: &Context, inputs: &[NDArray]) -> Option<Result<Arrays>> {
        Some(Stepwise::queue_at_once(self, cx, inputs))
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        self.recipe.complete(inputs)?;
        let input = |index| Ok(Known { spec: known(inputs, index)?.clone(), constant: None });
        let inputs = (0..inputs.len()).map(input).collect::<Result<_>>()?;
        let Lowered { values, outputs, .. } = self.lower(inputs)?.ok_or_else(needs_values)?;
        Ok(outputs.iter().map(|&y| values[y].spec.clone()).collect())
    }
}

/// What a recipe has done so far.
#[derive(Default)]
pub(crate) struct Lowering {
    values: RefCell<Vec<Known>>,
    /// How many of the values this run of the recipe has come to. An earlier run made the rest.
    reached: Cell<usize>,
    /// The calls that have not been queued.
    calls: RefCell<Vec<Call>>,
    /// The elements of the values at which earlier runs stopped.
    readings: HashMap<usize, Constant>,
    /// What the host has bound the operators to at which earlier runs stopped.
    bindings: Vec<(Unbound, Op)>,
    /// Why the recipe could not go on.
    stop: Cell<Option<End>>,
    loops: RefCell<loops::Loops>,
    /// Whether a call on constants stays a call.
    keeps_calls: bool,
}

/// An array in a recipe.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub(crate) to: &'a Lowering,
    id: usize,
}

fn needs_values() -> Error {
    Error::argument("its sizes depend on the values of its inputs")
}

fn check_steps(steps: usize) -> Result<()> {
    if steps >= MOST_STEPS {
        return Err(Error::argument(format!("it takes more than {MOST_STEPS} steps")));
    }
    Ok(())
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    if rank > MOST_DIMENSIONS {
        return Err(Error::argument(format!("an array has over {MOST_DIMENSIONS} dimensions")));
    }
    Ok(())
}

impl Lowering {
    fn new(inputs: Vec<Known>) -> Result<Lowering> {
        let to = Lowering::default();
        inputs.into_iter().try_for_each(|input| to.add(input).map(drop))?;
        Ok(to)
    }

    /// Runs the recipe from its start. At its end, only the calls that the outputs need remain.
    fn advance(&mut self, op: &Composite) -> Result<End> {
        self.reached.set(op.inputs);
        let inputs = Vec::from_iter((0..op.inputs).map(|id| Value { to: self, id }));
        let outputs = op.recipe.lower(self, &inputs);
        if let Some(end) = self.stop.take() {
            return Ok(end);
        }
        let outputs = Vec::from_iter(outputs?.iter().map(|output| output.id));
        let mut is_needed = vec![false; self.values.get_mut().len()];
        outputs.iter().for_each(|&output| is_needed[output] = true);
        let calls = self.calls.get_mut();
        calls.reverse();
        calls.retain(|call| {
            let counts = is_needed[call.outputs.clone()].contains(&true);
            call.inputs.iter().for_each(|&input| is_needed[input] |= counts);
            counts
        });
        calls.reverse();
        Ok(End::Outputs(outputs))
    }

    fn add(&self, known: Known) -> Result<Value<'_>> {
        let (id, spec) = (self.reached.get(), &known.spec);
        spec.bytes()?;
        if spec.storage != Storage::Dense {
            return Err(Error::argument(format!("takes dense arrays, not {spec}")));
        }
        check_rank(spec.shape.rank())?;
        check_steps(id)?;
        let mut values = self.values.borrow_mut();
        if id == values.len() {
            values.push(known);
        }
        self.reached.set(id + 1);
        Ok(Value { to: self, id })
    }

    pub(crate) fn constant(&self, constant: Constant) -> Result<Value<'_>> {
        self.add(Known { spec: constant.spec(), constant: Some(constant) })
    }

    /// The constant whose element at each row-major position is `element(position)`.
    pub(crate) fn table<T: Element>(
        &self,
        shape: impl Into<Shape>,
        element: impl FnMut(usize) -> T,
    ) -> Result<Value<'_>> {
        self.constant(Constant::tabulate(shape.into(), element)?)
    }

    /// The vector of the integers from zero up to `len`.
    pub(crate) fn positions(&self, len: usize) -> Result<Value<'_>> {
        self.table([len], |position| position as i64)
    }

    /// An array with `value` in every element.
    pub(crate) fn full(&self, dtype: DType, dims: &[usize], value: f64) -> Result<Value<'_>> {
        with_dtype!(dtype, T => self.table([], |_| T::from_f64(value)))?.broadcast(dims)
    }

    /// Like `table`, with the elements rounded to `dtype`.
    pub(crate) fn numbers(
        &self,
        dtype: DType,
        dims: &[usize],
        element: impl Fn(usize) -> f64,
    ) -> Result<Value<'_>> {
        with_dtype!(dtype, T => self.table(dims, |at| T::from_f64(element(at))))
    }

    pub(crate) fn vector(&self, elements: &[i64]) -> Result<Value<'_>> {
        self.table([elements.len()], |at| elements[at])
    }

    /// Random numbers, which each run draws anew.
    pub(crate) fn draw(&self, dtype: DType, dims: &[usize], values: Values) -> Result<Value<'_>> {
        if !dtype.is_float() {
            return Err(Error::argument(format!("cannot draw floats as {dtype}")));
        }
        self.call(Create { name: "random", spec: Some(Spec::new(dtype, dims)), values }, &[])
    }

    /// Calls a core operator that has no auxiliary states.
    pub(crate) fn call_op(&self, op: Op, inputs: &[Value]) -> Result<Vec<Value<'_>>> {
        op.signature().check_arity(inputs.len())?;
        let specs = op.infer(&mut Vec::from_iter(inputs.iter().map(|x| Some(x.spec()))))?;
        specs.iter().try_for_each(|spec| spec.bytes().map(drop))?;
        if specs.iter().all(|spec| spec.shape.count() == 0) {
            return specs.into_iter().map(|spec| self.empty(spec, inputs)).collect();
        }
        let constants: Option<Vec<_>> = inputs.iter().map(|x| x.known().constant).collect();
        let is_small = specs.iter().all(|spec| spec.shape.count() <= MOST_FOLDED);
        let folded = constants
            .filter(|_| is_small && !self.keeps_calls)
            .and_then(|inputs| constant::fold(&op, &inputs, &specs));
        if let Some(outputs) = folded {
            return outputs.into_iter().map(|output| self.constant(output)).collect();
        }
        self.list_call(op, inputs, specs)
    }

    /// Calls an operator that the host binds to each set of inputs. A recipe must pass the error on.
    pub(crate) fn call_deferred(&self, op: &Op, inputs: &[Value]) -> Result<Vec<Value<'_>>> {
        op.signature().check_arity(inputs.len())?;
        let specs = Vec::from_iter(inputs.iter().map(|x| x.spec()));
        let fits = |((own, given), _): &&(Unbound, Op)| Arc::ptr_eq(own, op) && *given == specs;
        let Some((_, bound)) = self.bindings.iter().rev().find(fits) else {
            return Err(self.stop_at(End::Asks((op.clone(), specs))));
        };
        let results = bound.infer(&mut Vec::from_iter(specs.into_iter().map(Some)))?;
        if results.iter().any(|y| y.shape.is_unsized()) {
            return Err(Error::argument(
                "in a branch or a loop, infer_shape must give every length",
            ));
        }
        self.list_call(bound.clone(), inputs, results)
    }

    /// The error that ends this run of the recipe.
    fn stop_at(&self, end: End) -> Error {
        self.stop.set(self.stop.take().or(Some(end)));
        Error::runtime("a value is not known yet")
    }

    fn list_call(&self, op: Op, inputs: &[Value], specs: Specs) -> Result<Vec<Value<'_>>> {
        let first = self.reached.get();
        if first == self.values.borrow().len() {
            let (inputs, outputs) =
                (inputs.iter().map(|x| x.id).collect(), first..first + specs.len());
            self.calls.borrow_mut().push(Call { op, inputs, outputs });
        }
        specs.into_iter().map(|spec| self.add(Known { spec, constant: None })).collect()
    }

    /// The first output of a core operator.
    pub(crate) fn call(&self, op: impl Operator, inputs: &[Value]) -> Result<Value<'_>> {
        Ok(self.call_op(Arc::new(op), inputs)?[0])
    }
}

impl Value<'_> {
    fn known(self) -> Known {
        self.to.values.borrow()[self.id].clone()
    }

    pub(crate) fn spec(self) -> Spec {
        self.to.values.borrow()[self.id].spec.clone()
    }

    pub(crate) fn dtype(self) -> DType {
        self.to.values.borrow()[self.id].spec.dtype
    }

    pub(crate) fn shape(self) -> Shape {
        self.spec().shape
    }

    pub(crate) fn rank(self) -> usize {
        self.shape().rank()
    }

    pub(crate) fn count(self) -> usize {
        self.shape().count()
    }

    /// The dimensions, of which there must be `N`.
    pub(crate) fn dims<const N: usize>(self) -> Result<[usize; N]> {
        let shape = self.expect_rank(N)?.shape();
        Ok(std::array::from_fn(|axis| shape[axis]))
    }

    /// Itself, if it has `rank` dimensions.
    pub(crate) fn expect_rank(self, rank: usize) -> Result<Self> {
        if self.rank() != rank {
            return Err(Error::shape(format!(
                "an array of shape {} needs {rank} dimensions",
                self.shape()
            )));
        }
        Ok(self)
    }

    /// Itself, if it has these dimensions.
    pub(crate) fn expect(self, dims: &[usize]) -> Result<Self> {
        let (shape, wanted) = (self.shape(), Shape::from(dims));
        if shape != wanted {
            return Err(Error::shape(format!(
                "an array has shape {shape}, but must have {wanted}"
            )));
        }
        Ok(self)
    }

    /// The position of `axis`, which counts from the end if it is negative.
    pub(crate) fn axis(self, axis: i64) -> Result<usize> {
        resolve(axis as isize, &self.shape())
    }

    /// The elements. What is computed from them is a constant to a gradient. A recipe must pass the
    /// error on.
    pub(crate) fn read(self) -> Result<Constant> {
        if self.count() == 0 {
            return Constant::empty(self.spec());
        }
        let constant = self.known().constant.or_else(|| self.to.readings.get(&self.id).cloned());
        constant.ok_or_else(|| self.to.stop_at(End::Reads(self.id)))
    }

    /// Reads a short list, with a number or two for each dimension of some array.
    pub(crate) fn read_ints(self) -> Result<Vec<i64>> {
        check_steps(self.count())?;
        Ok(self.read()?.ints())
    }

    /// Its one element, if it is a constant without dimensions.
    pub(crate) fn as_number(self) -> Option<f64> {
        Some(self.known().constant.filter(|_| self.rank() == 0)?.floats()[0])
    }

    /// Reads the only element.
    pub(crate) fn read_int(self) -> Result<i64> {
        Ok(self.expect_one()?.read()?.ints()[0])
    }

    /// Reads the only element.
    pub(crate) fn read_float(self) -> Result<f64> {
        Ok(self.expect_one()?.read()?.floats()[0])
    }

    /// Itself, if it has one element.
    pub(crate) fn expect_one(self) -> Result<Self> {
        if self.count() == 1 { Ok(self) } else { self.expect(&[]) }
    }
}
