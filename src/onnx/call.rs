//! Lowering one node: what its operator's recipe is given.

use std::collections::HashMap;
use std::ops::Index;

use super::model::{Attribute, Body, Statement};
use super::operators::selected;
use super::registry::{Entry, Lower};
use super::tensors::element_type;
use crate::base::{DType, Error, Result, Spec};
use crate::builtins::layers::window::LIMIT;
use crate::lowering::{Lowering, Recipe, Value, check_rank};
use crate::operator::Specs;

/// A node with its inputs, which fit its signature. `call[0]` is an input that cannot be left out.
pub(super) struct Call<'a> {
    pub(super) to: &'a Lowering,
    pub(super) node: &'a Statement,
    entry: &'static Entry,
    pub(super) inputs: Vec<Option<Value<'a>>>,
    captured: Vec<Value<'a>>,
}

impl Recipe for Statement {
    fn encloses(&self, kind: &str) -> bool {
        let has = |body: &Body| {
            body.statements.iter().any(|inner| inner.kind() == kind || inner.encloses(kind))
        };
        self.attributes.values().any(|value| matches!(value, Attribute::Graph(body) if has(body)))
    }

    fn assume(&self, inputs: &[Spec], length: usize) -> Option<Specs> {
        self.entry.as_ref().ok()?;
        let outputs = selected(self, inputs.first()?, length)?;
        Some(outputs.get(..self.outputs.len())?.iter().cloned().collect())
    }

    fn lower<'a>(&'a self, to: &'a Lowering, given: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        if let Some((op, _)) = self.stand_in.get() {
            return to.call_deferred(op, given);
        }
        let entry = self.entry.clone().map_err(Error::argument)?;
        let (mut given, mut inputs, mut narrows) = (given.iter().copied(), Vec::new(), false);
        for (index, name) in self.inputs.iter().enumerate() {
            let mut value = if name.is_empty() { None } else { given.next() };
            if let Some((x, input)) = value.zip(entry.signature().input(index)) {
                if !input.ranks.contains(&x.rank()) {
                    let (shape, least) = (x.shape(), *input.ranks.start());
                    let bound = if *input.ranks.end() > least { "at least " } else { "" };
                    return Err(Error::shape(format!(
                        "{} has shape {shape}, but needs {bound}{least} dimensions",
                        input.name
                    )));
                }
                narrows |= entry.widens && index == 0 && x.dtype() == DType::F16;
                value = Some(if entry.widens { x.widen()? } else { x });
            }
            inputs.push(value);
        }
        let call = Call { to, node: self, entry, inputs, captured: given.collect() };
        let outputs = match entry.lower {
            Lower::One(lower) => vec![lower(&call)?],
            Lower::Many(lower) => lower(&call)?,
        };
        let too_many = || Error::argument(format!("it has only {} outputs", outputs.len()));
        let narrow = |&y: &Value<'a>| {
            if narrows && y.dtype().is_float() { y.cast(DType::F16) } else { Ok(y) }
        };
        outputs.get(..self.outputs.len()).ok_or_else(too_many)?.iter().map(narrow).collect()
    }
}

impl<'a> Index<usize> for Call<'a> {
    type Output = Value<'a>;

    fn index(&self, index: usize) -> &Value<'a> {
        self.inputs[index].as_ref().expect("the signature asks for it")
    }
}

/// `value` as a length.
pub(super) fn length(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::argument(format!("{value} is no length")))
}

/// `value` as a size of a window or a number of groups, which is neither zero nor huge.
pub(super) fn positive(value: i64, what: &str) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|size| (1..=LIMIT).contains(size));
    size.ok_or_else(|| Error::argument(format!("{what} is {value}, but must be from 1 to {LIMIT}")))
}

/// Reads `value` as a shape.
pub(super) fn dims(value: Value) -> Result<Vec<usize>> {
    check_rank(value.count())?;
    value.read_ints()?.into_iter().map(length).collect()
}

/// The positions of `axes` among `rank`, none of which may be named twice.
pub(super) fn axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        let position = position.filter(|at| *at < rank && !found.contains(at));
        found.push(position.ok_or_else(|| {
            Error::argument(format!("axis {axis} is repeated, or outside {rank} dimensions"))
        })?);
    }
    Ok(found)
}

/// `list`, if it has `count` items.
pub(super) fn exactly<T>(count: usize, list: Vec<T>, what: &str) -> Result<Vec<T>> {
    if list.len() != count {
        return Err(Error::argument(format!("{what} has {} items, but needs {count}", list.len())));
    }
    Ok(list)
}

impl<'a> Call<'a> {
    /// An input that may be left out.
    pub(super) fn get(&self, index: usize) -> Option<Value<'a>> {
        self.inputs.get(index).copied().flatten()
    }

    /// An input that is `value` if it is left out, in the type of the first.
    pub(super) fn or_full(&self, index: usize, dims: &[usize], value: f64) -> Result<Value<'a>> {
        self.get(index).map_or_else(|| self.to.full(self[0].dtype(), dims, value), Ok)
    }

    /// The inputs from `start` on.
    pub(super) fn rest(&self, start: usize) -> Vec<Value<'a>> {
        self.inputs.iter().skip(start).flatten().copied().collect()
    }

    /// The attribute, or its default if it has one.
    pub(super) fn attribute(&self, key: &str) -> Option<&'a Attribute> {
        self.node.attributes.get(key).or(self.entry.signature().fields[key].default.as_ref())
    }

    pub(super) fn maybe_int(&self, key: &str) -> Option<i64> {
        if let Attribute::Int(value) = self.attribute(key)? { Some(*value) } else { None }
    }

    pub(super) fn maybe_float(&self, key: &str) -> Option<f64> {
        if let Attribute::Float(value) = self.attribute(key)? {
            Some((*value).into())
        } else {
            None
        }
    }

    pub(super) fn ints(&self, key: &str) -> Option<Vec<i64>> {
        if let Attribute::Ints(values) = self.attribute(key)? {
            Some(values.to_vec())
        } else {
            None
        }
    }

    pub(super) fn floats(&self, key: &str) -> Option<Vec<f64>> {
        let Attribute::Floats(values) = self.attribute(key)? else { return None };
        Some(values.iter().map(|&value| value.into()).collect())
    }

    pub(super) fn int(&self, key: &str) -> i64 {
        self.maybe_int(key).expect("it is required, or has a default")
    }

    pub(super) fn float(&self, key: &str) -> f64 {
        self.maybe_float(key).expect("it is required, or has a default")
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        self.int(key) != 0
    }

    pub(super) fn text(&self, key: &str) -> &'a str {
        if let Some(Attribute::Text(text)) = self.attribute(key) { text } else { "" }
    }

    pub(super) fn dtype(&self, key: &str) -> Option<DType> {
        element_type(self.maybe_int(key)?).ok()
    }

    /// An attribute that is `positive`.
    pub(super) fn size(&self, key: &str) -> Result<usize> {
        positive(self.maybe_int(key).unwrap_or(0), key)
    }

    /// The attribute `axis`, as a position among those of the first input.
    pub(super) fn axis(&self) -> Result<usize> {
        self[0].axis(self.int("axis"))
    }

    /// A list that early versions have as an attribute, and later ones as an input.
    pub(super) fn list(&self, key: &str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.get(index).map(Value::read_ints).transpose()?.or_else(|| self.ints(key)))
    }

    /// Like `list`, for one that must be given.
    pub(super) fn needed_list(&self, key: &str, index: usize) -> Result<Vec<i64>> {
        self.list(key, index)?.ok_or_else(|| Error::argument(format!("it has no {key}")))
    }

    pub(super) fn body(&self, key: &str) -> &'a Body {
        let Some(Attribute::Graph(body)) = self.attribute(key) else {
            unreachable!("it is required")
        };
        body
    }

    /// The outputs of the graph in the attribute `key`.
    pub(super) fn run(&self, key: &str, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let body = self.body(key);
        let inputs = exactly(body.inputs.len(), inputs.to_vec(), "what its body is given")?;
        let mut values: HashMap<&String, Value> =
            self.node.captures.iter().zip(self.captured.iter().copied()).collect();
        values.extend(body.inputs.iter().map(|input| &input.name).zip(inputs));
        for statement in &body.statements {
            let inputs = Vec::from_iter(statement.reads().map(|name| values[name]));
            let outputs = statement.lower(self.to, &inputs).map_err(|error| error.at(statement))?;
            values.extend(statement.outputs.iter().zip(outputs));
        }
        Ok(body.outputs.iter().map(|output| values[&output.name]).collect())
    }
}
