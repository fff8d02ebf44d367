//! The core operators on arrays, as ONNX's nodes.

use std::any::Any;

use super::nodes::{Nodes, int, ints};
use super::sizes::{Shapes, Trials, agree, fixed, varies};
use crate::base::{DType, Error, Layout, Result, Shape, Spec};
use crate::builtins::argmax::Locate;
use crate::builtins::axes::{position, resolve};
use crate::builtins::concat::{Concat, Split};
use crate::builtins::create::{Create, Values};
use crate::builtins::cumsum::Cumsum;
use crate::builtins::elementwise::Elementwise;
use crate::builtins::gather::{Form, Gather, OneHot};
use crate::builtins::product::{Dense, Dot};
use crate::builtins::rearrange::{Plan, Rearrange, cut};
use crate::builtins::reduce::Reduce;
use crate::graph::{Edge, Operation, Topology};
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::cuda::gather::Mode;
use crate::onnx::model::Attribute;

/// An input or output of the node that is being translated.
pub(super) struct Array {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shapes: Shapes,
}

impl Array {
    pub(super) fn shape(&self) -> &Shape {
        &self.shapes[0]
    }

    pub(super) fn rank(&self) -> usize {
        self.shape().rank()
    }
}

pub(super) struct Translation<'a> {
    pub(super) nodes: &'a Nodes,
    pub(super) trials: &'a Trials<'a>,
    /// Without the labels.
    pub(super) inputs: Vec<Array>,
    /// The first output.
    pub(super) y: Array,
}

/// Adds the nodes that compute what the node at `position` does outside training.
pub(super) fn translate(
    nodes: &Nodes,
    trials: &Trials,
    topology: &Topology,
    position: usize,
    inputs: &[String],
    outputs: &[String],
) -> Result<()> {
    let node = &topology.nodes[position];
    let operation = node.operation.as_ref().expect("it is no variable");
    let array = |(&edge, name): (&Edge, &String)| {
        let (shapes, dtype) =
            (trials.shapes(edge)?, trials.any_spec(edge).map_or(DType::F32, |spec| spec.dtype));
        Ok(Array { name: name.clone(), dtype, shapes })
    };
    let inputs = topology.inputs[position].iter().zip(inputs).enumerate();
    let inputs =
        inputs.filter(|(index, _)| !operation.op.is_label(*index)).map(|(_, input)| array(input));
    let (inputs, y) =
        (inputs.collect::<Result<_>>()?, array((&Edge { node: position, index: 0 }, &outputs[0]))?);
    let (translation, first) =
        (Translation { nodes, trials, inputs, y }, nodes.list.borrow().len());
    let op: &dyn Any = &**trials.op(position).unwrap_or(&operation.op);
    if !op.is::<Elementwise>() && !op.is::<Concat>() {
        trials.check_distinct(position, translation.inputs.iter().map(|x| &x.shapes))?;
    }
    nodes.stem.replace(node.name.clone());
    let results = match trials.lowered(position) {
        Some(calls) => translation
            .of_nnlib(operation)
            .or_else(|| translation.of_rnn(operation))
            .unwrap_or_else(|| translation.lowered(op, &calls, operation)),
        None => translation.core(op).unwrap_or_else(|| {
            let y = operation.front_end.as_ref().map(|_| translation.of_mxnet(operation));
            Ok(vec![y.transpose()?.flatten().ok_or_else(|| lacking(operation))?])
        }),
    };
    let results = nodes.fault.take().map_or(results, Err)?;
    let is_used = |edge: &Edge| edge.node == position && edge.index >= results.len();
    if results.len() < outputs.len()
        && topology.inputs.iter().flatten().chain(&topology.heads).any(is_used)
    {
        return Err(Error::argument("ONNX has only its first output"));
    }
    for (result, output) in results.iter().zip(outputs) {
        let mut list = nodes.list.borrow_mut();
        match list[first..]
            .last_mut()
            .filter(|last| last.output[0] == *result && results.len() == 1)
        {
            Some(last) => last.output[0].clone_from(output),
            None => {
                drop(list);
                nodes.rename(result, output);
            }
        }
    }
    Ok(())
}

pub(super) fn lacking(operation: &Operation) -> Error {
    Error::argument(format!("ONNX has no operator for {}", operation.op.name()))
}

/// Calls the method that takes the type of `op`.
macro_rules! by_type {
    ($this:ident, $op:ident: $($method:ident),*) => {
        None$(.or_else(|| $op.downcast_ref().map(|op| $this.$method(op))))*
    };
}

pub(super) use by_type;

impl Translation<'_> {
    /// The outputs of a core operator, if ONNX has it.
    pub(super) fn core(&self, op: &dyn Any) -> Option<Result<Vec<String>>> {
        let one = || {
            Some(
                self.array(op)
                    .or_else(|| self.layer(op))
                    .or_else(|| self.selection(op))?
                    .map(|y| vec![y]),
            )
        };
        op.downcast_ref().map(|op| self.split(op)).or_else(one)
    }

    fn array(&self, op: &dyn Any) -> Option<Result<String>> {
        by_type!(self, op: elementwise, rearrange, concat, create, gather, one_hot, reduce, locate, cumsum, dot, dense)
    }

    /// The first input.
    pub(super) fn x(&self) -> &Array {
        &self.inputs[0]
    }

    /// What `describe` gives for each trial, which must be the same.
    pub(super) fn constant<T: PartialEq>(
        &self,
        describe: impl Fn(usize) -> Result<T>,
    ) -> Result<T> {
        (1..self.y.shapes.len()).try_fold(describe(0)?, |first, trial| {
            (describe(trial)? == first).then_some(first).ok_or_else(varies)
        })
    }

    pub(super) fn length(&self, shapes: &Shapes, axis: usize) -> Result<String> {
        let near = Vec::from_iter(self.inputs.iter().map(|input| (&*input.name, &input.shapes)));
        self.trials.length(self.nodes, shapes, axis, &near).ok_or_else(varies)
    }

    /// A shape, with the number that `known` gives for a length, or else one from another array.
    fn shape(&self, shapes: &Shapes, known: impl Fn(usize) -> Option<i64>) -> Result<String> {
        let (nodes, axes) = (self.nodes, 0..shapes[0].rank());
        if let Some(lengths) = axes.clone().map(&known).collect::<Option<Vec<_>>>() {
            return Ok(nodes.vector(lengths));
        }
        let parts = axes.map(|axis| {
            known(axis).map_or_else(|| self.length(shapes, axis), |len| Ok(nodes.vector([len])))
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(nodes.emit(
            "Concat",
            &Vec::from_iter(parts.iter().map(String::as_str)),
            &[("axis", int(0))],
        ))
    }

    /// Reshapes `x`, which has the shapes `from` if those are known.
    pub(super) fn reshape(&self, x: &str, from: Option<&Shapes>, to: &Shapes) -> Result<String> {
        let simple = |axis| {
            fixed(to, axis)
                .map(|len| len as i64)
                .or(from.filter(|from| agree(from, axis, to, axis)).map(|_| 0))
        };
        let hard = Vec::from_iter((0..to[0].rank()).filter(|&axis| simple(axis).is_none()));
        // ONNX works out one length by itself.
        let near = |axis| {
            self.inputs.iter().any(|x| (0..x.rank()).any(|own| agree(&x.shapes, own, to, axis)))
        };
        let open = hard.iter().copied().min_by_key(|&axis| near(axis));
        let shape = || {
            self.shape(to, |axis| simple(axis).or(open.filter(|&open| open == axis).map(|_| -1)))
        };
        if from == Some(to) {
            Ok(x.to_owned())
        } else {
            Ok(self.nodes.op("Reshape", &[x, &shape()?]))
        }
    }

    /// Gives a result that may have no dimensions the one that MXNet's has.
    fn at_least(&self, y: String) -> Result<String> {
        if self.y.shapes.iter().all(|shape| shape[..] == [1]) {
            self.reshape(&y, None, &self.y.shapes)
        } else {
            Ok(y)
        }
    }

    fn rearrange(&self, op: &Rearrange) -> Result<String> {
        self.rearrange_each(&vec![op; self.y.shapes.len()])
    }

    /// `ops` has the operator of each trial.
    pub(super) fn rearrange_each(&self, ops: &[&Rearrange]) -> Result<String> {
        let (nodes, x, like) = (self.nodes, self.x(), &self.inputs[self.inputs.len() - 1]);
        let plans = (0..ops.len()).map(|at| (ops[at].planner)(&x.shapes[at], &like.shapes[at]));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        match &plans[0] {
            Plan::Reshape(_) => self.reshape(&x.name, Some(&x.shapes), &self.y.shapes),
            Plan::Permute(axes) if axes.is_empty() => Ok(x.name.clone()),
            Plan::Permute(axes) => {
                Ok(nodes.emit("Transpose", &[&x.name], &[("perm", ints(axes.iter().copied()))]))
            }
            Plan::Select(_) => self.select(ops[0], &plans).or_else(|_| self.select_alike(&plans)),
            Plan::Repeat { .. } => {
                let repeats = plans.iter().filter_map(|plan| {
                    if let Plan::Repeat { from, to, .. } = plan {
                        Some((from.clone(), to.clone()))
                    } else {
                        None
                    }
                });
                let (from, to): (Shapes, Shapes) = repeats.unzip();
                let known = |axis| {
                    if agree(&from, axis, &to, axis) {
                        Some(1)
                    } else {
                        fixed(&to, axis).map(|len| len as i64)
                    }
                };
                let repeated = nodes.op(
                    "Expand",
                    &[&self.reshape(&x.name, Some(&x.shapes), &from)?, &self.shape(&to, known)?],
                );
                self.reshape(&repeated, Some(&to), &self.y.shapes)
            }
        }
    }

    /// The slice is read off what it does to a long axis, where its ends are far from each other.
    fn select(&self, op: &Rearrange, plans: &[Plan]) -> Result<String> {
        const LONG: usize = 1 << 31;
        let (x, mut ranges) = (self.x(), Vec::new());
        for axis in 0..x.rank() {
            let (mut shape, is_free) =
                (x.shapes[x.shapes.len() - 1].clone(), fixed(&x.shapes, axis).is_none());
            shape[axis] = if is_free { LONG } else { shape[axis] };
            Spec::new(DType::U8, shape.clone()).bytes()?;
            let Plan::Select(part) = (op.planner)(&shape, &shape)? else { return Err(varies()) };
            let (len, unit) = (shape[axis] as isize, Layout::dense(shape).strides()[axis]);
            let (count, start) =
                (part.shape()[axis] as isize, part.offset() as isize / unit % len.max(1));
            let step = if count > 1 { part.strides()[axis] / unit } else { 1 };
            if step == 0 {
                return Err(varies());
            }
            // An end is as far out as it can be, so that it is none if the slice goes all the way.
            let end = start + (count - 1) * step + step.signum();
            let end =
                Some(end).filter(|_| count == 0 || (0..len).contains(&(start + count * step)));
            let place = |at: isize| if is_free && at > len / 2 { at - len } else { at };
            ranges.push((place(start), end.map(place), step));
        }
        for (plan, shape) in plans.iter().zip(&x.shapes) {
            let part =
                |layout, (axis, &(start, end, step))| cut(&layout, axis, [Some(start), end], step);
            let ours = ranges.iter().enumerate().try_fold(Layout::dense(shape.clone()), part)?;
            if !matches!(plan, Plan::Select(own) if *own == ours) {
                return Err(varies());
            }
        }
        let ranges = ranges.into_iter().enumerate().filter(|(_, range)| *range != (0, None, 1));
        Ok(ranges.fold(x.name.clone(), |x, (axis, (start, end, step))| {
            self.slice(
                &x,
                axis,
                start as i64,
                end.map_or(if step > 0 { i64::MAX } else { -i64::MAX }, |end| end as i64),
                step as i64,
            )
        }))
    }

    /// For a slice whose plan takes no other lengths than those of the trials. Each end must keep its
    /// distance from an end of the axis, or be the length of another array.
    fn select_alike(&self, plans: &[Plan]) -> Result<String> {
        let (x, mut y) = (self.x(), self.x().name.clone());
        for axis in 0..x.rank() {
            let trial = |(plan, shape): (&Plan, &Shape)| {
                let Plan::Select(part) = plan else { return Err(varies()) };
                let (len, unit) =
                    (shape[axis] as isize, Layout::dense(shape.clone()).strides()[axis].max(1));
                let (start, count) =
                    (part.offset() as isize / unit % len.max(1), part.shape()[axis] as isize);
                let step = if count > 1 { part.strides()[axis] / unit } else { 1 };
                Ok([len, start, start + count * step, step].map(|n| n as i64))
            };
            let trials = plans.iter().zip(&x.shapes).map(trial).collect::<Result<Vec<_>>>()?;
            let same =
                |of: &dyn Fn(&[i64; 4]) -> i64| self.constant(|trial| Ok(of(&trials[trial]))).ok();
            let (step, from_back) =
                (same(&|t| t[3]).ok_or_else(varies)?, |at: usize| same(&|t| t[at] - t[0]));
            let start = same(&|t| t[1]).or(from_back(1).filter(|&at| at < 0)).ok_or_else(varies)?;
            let end = same(&|t| t[2]).map(|at| if at < 0 { -i64::MAX } else { at });
            y = match (
                start,
                from_back(2)
                    .map(|at| if at < 0 { at } else { i64::MAX })
                    .filter(|_| step > 0)
                    .or(end),
                step,
            ) {
                (0, Some(i64::MAX), 1) => y,
                (_, Some(end), _) => self.slice(&y, axis, start, end, step),
                (0, None, 1) => {
                    self.nodes.needs(10, "a slice of a free length");
                    let [start, axes] = [0, axis as i64].map(|at| self.nodes.vector([at]));
                    self.nodes
                        .op("Slice", &[&y, &start, &self.length(&self.y.shapes, axis)?, &axes])
                }
                _ => return Err(varies()),
            };
        }
        Ok(y)
    }

    pub(super) fn slice(&self, x: &str, axis: usize, start: i64, end: i64, step: i64) -> String {
        let nodes = self.nodes;
        if nodes.version() < 10 && step == 1 {
            return nodes.emit(
                "Slice",
                &[x],
                &[("starts", ints([start])), ("ends", ints([end])), ("axes", ints([axis]))],
            );
        }
        nodes.needs(10, "a slice with a step");
        let [start, end, axis, step] =
            [start, end, axis as i64, step].map(|value| nodes.vector([value]));
        nodes.op("Slice", &[x, &start, &end, &axis, &step])
    }

    fn concat(&self, op: &Concat) -> Result<String> {
        let axis = position(op.axis, self.y.rank(), self.y.shape())?;
        let parts = Vec::from_iter(
            self.inputs.iter().map(|x| self.nodes.unsqueeze(&x.name, op.stacks.then_some(axis))),
        );
        Ok(self.nodes.emit(
            "Concat",
            &Vec::from_iter(parts.iter().map(String::as_str)),
            &[("axis", int(axis))],
        ))
    }

    /// The parts are the slices along one more axis.
    fn split(&self, op: &Split) -> Result<Vec<String>> {
        let (nodes, x, axis) = (self.nodes, self.x(), resolve(op.axis, self.x().shape())?);
        let grouped = |shape: &Shape| {
            [&shape[..axis], &[op.count, shape[axis] / op.count], &shape[axis + 1..]]
                .concat()
                .into()
        };
        let whole =
            self.reshape(&x.name, Some(&x.shapes), &x.shapes.iter().map(grouped).collect())?;
        let part = |index: usize| {
            let part = nodes.emit(
                "Gather",
                &[&whole, &nodes.number(DType::I64, index as f64)],
                &[("axis", int(axis))],
            );
            if self.y.rank() < x.rank() {
                nodes.along("Squeeze", &part, &[axis], 13, &[])
            } else {
                part
            }
        };
        Ok((0..op.count).map(part).collect())
    }

    fn create(&self, op: &Create) -> Result<String> {
        let (nodes, y) = (self.nodes, &self.y);
        let shape = self.shape(&y.shapes, |axis| fixed(&y.shapes, axis).map(|len| len as i64))?;
        let full = |dtype, value| nodes.op("Expand", &[&nodes.number(dtype, value), &shape]);
        let draw = |op_type, dtype, pairs: [(&str, f64); 2]| {
            nodes.emit(
                op_type,
                &[&full(dtype, 0.0)],
                &pairs.map(|(key, value)| (key, Attribute::Float(value as f32))),
            )
        };
        Ok(match op.values {
            Values::Constant(value) => full(y.dtype, value),
            Values::Uniform { low, high } => {
                draw("RandomUniformLike", y.dtype, [("low", low), ("high", high)])
            }
            Values::Normal { mean, deviation } => {
                draw("RandomNormalLike", y.dtype, [("mean", mean), ("scale", deviation)])
            }
            Values::Integers { low, last } => {
                let draws = draw(
                    "RandomUniformLike",
                    DType::F64,
                    [("low", low as f64), ("high", last as f64 + 1.0)],
                );
                nodes.cast(&nodes.op("Floor", &[&draws]), DType::F64, y.dtype)
            }
        })
    }

    fn gather(&self, op: &Gather) -> Result<String> {
        self.gather_from(op, self.x(), &self.inputs[1])
    }

    pub(super) fn gather_from(&self, op: &Gather, x: &Array, indices: &Array) -> Result<String> {
        let (nodes, axis) = (self.nodes, resolve(op.axis, x.shape())?);
        let mut index = nodes.cast(&indices.name, indices.dtype, DType::I64);
        let len =
            || self.length(&x.shapes, axis).map(|len| nodes.along("Squeeze", &len, &[0], 13, &[]));
        if op.mode == Mode::Wrap {
            index = nodes.op("Mod", &[&index, &len()?]);
        } else if op.mode == Mode::Clip {
            let [zero, one] = [0.0, 1.0].map(|value| nodes.number(DType::I64, value));
            let last = nodes.op("Sub", &[&len()?, &one]);
            index = nodes.op("Where", &[&nodes.op("Less", &[&index, &zero]), &zero, &index]);
            index = nodes.op("Where", &[&nodes.op("Less", &[&last, &index]), &last, &index]);
        }
        if op.form == Form::Take {
            return Ok(nodes.emit("Gather", &[&x.name, &index], &[("axis", int(axis))]));
        }
        let lanes: Shapes = x
            .shapes
            .iter()
            .map(|shape| [&shape[..axis], &[1], &shape[axis + 1..]].concat().into())
            .collect();
        let index = self.reshape(&index, Some(&indices.shapes), &lanes)?;
        self.reshape(
            &nodes.emit("GatherElements", &[&x.name, &index], &[("axis", int(axis))]),
            Some(&lanes),
            &self.y.shapes,
        )
    }

    fn one_hot(&self, op: &OneHot) -> Result<String> {
        let (nodes, x) = (self.nodes, self.x());
        let index = nodes.unsqueeze(&nodes.cast(&x.name, x.dtype, DType::I64), [x.rank()]);
        let is_on = nodes.op("Equal", &[&index, &nodes.vector(0..op.depth as i64)]);
        Ok(nodes.op(
            "Where",
            &[&is_on, &nodes.number(op.dtype, op.on), &nodes.number(op.dtype, op.off)],
        ))
    }

    fn reduce(&self, op: &Reduce) -> Result<String> {
        let (x, marks) = (self.x(), op.marks(self.x().shape())?);
        let axes = Vec::from_iter((0..x.rank()).filter(|&axis| marks[axis]));
        let op_type = match op.fold {
            Fold::Norm1 | Fold::Norm2 if axes.is_empty() => {
                return Ok(self.nodes.op("Abs", &[&x.name]));
            }
            Fold::Sum if op.mean => "ReduceMean",
            Fold::Sum => "ReduceSum",
            Fold::Product => "ReduceProd",
            Fold::Max => "ReduceMax",
            Fold::Min => "ReduceMin",
            Fold::Norm1 => "ReduceL1",
            Fold::Norm2 => "ReduceL2",
        };
        self.at_least(self.nodes.reduce(op_type, &x.name, &axes, op.keepdims))
    }

    fn flat(&self) -> String {
        self.nodes.op("Reshape", &[&self.x().name, &self.nodes.vector([-1])])
    }

    fn locate(&self, op: &Locate) -> Result<String> {
        let (nodes, x) = (self.nodes, self.x());
        let (source, axis) = op.axis.map_or_else(
            || Ok((self.flat(), 0)),
            |axis| Ok::<_, Error>((x.name.clone(), resolve(axis, x.shape())?)),
        )?;
        let found = nodes.emit(
            if op.largest { "ArgMax" } else { "ArgMin" },
            &[&source],
            &[("axis", int(axis)), ("keepdims", int(op.keepdims))],
        );
        let found = nodes.cast(&found, DType::I64, self.y.dtype);
        if op.axis.is_none() {
            self.reshape(&found, None, &self.y.shapes)
        } else {
            self.at_least(found)
        }
    }

    fn cumsum(&self, op: &Cumsum) -> Result<String> {
        let (nodes, x) =
            (self.nodes, if op.axis.is_none() { self.flat() } else { self.x().name.clone() });
        let (x, axis) = (
            nodes.cast(&x, self.x().dtype, self.y.dtype),
            nodes.number(DType::I64, op.axis.unwrap_or(0) as f64),
        );
        Ok(nodes.emit("CumSum", &[&x, &axis], &[("reverse", int(op.backwards))]))
    }

    fn dot(&self, op: &Dot) -> Result<String> {
        let (nodes, [a, b]) = (self.nodes, [0, 1].map(|index| &self.inputs[index]));
        let first = |x: &Array| if op.batched { x.rank() - 2 } else { 0 };
        let left = nodes.move_axis(
            &a.name,
            a.rank(),
            if op.transposed[0] { first(a) } else { a.rank() - 1 },
            a.rank() - 1,
        );
        let right = nodes.move_axis(
            &b.name,
            b.rank(),
            if op.transposed[1] { b.rank() - 1 } else { first(b) },
            first(b),
        );
        if op.batched || b.rank() <= 2 {
            return self.at_least(nodes.op("MatMul", &[&left, &right]));
        }
        self.reshape(
            &nodes.op("MatMul", &[&left, &nodes.op("Flatten", &[&right])]),
            None,
            &self.y.shapes,
        )
    }

    fn dense(&self, op: &Dense) -> Result<String> {
        let (nodes, x, weight) = (self.nodes, self.x(), &self.inputs[1].name);
        let rows = if op.flatten && x.rank() != 2 {
            nodes.op("Flatten", &[&x.name])
        } else {
            x.name.clone()
        };
        if op.bias && self.y.rank() == 2 && x.dtype.is_float() {
            return Ok(nodes.emit(
                "Gemm",
                &[&rows, weight, &self.inputs[2].name],
                &[("transB", int(1))],
            ));
        }
        let y = nodes.op("MatMul", &[&rows, &nodes.move_axis(weight, 2, 0, 1)]);
        Ok(if op.bias { nodes.op("Add", &[&y, &self.inputs[2].name]) } else { y })
    }
}
