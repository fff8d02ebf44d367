//! In an inference run, images stay with their channels last from one convolution to the next.
//!
//! Steps that can work in that order and that feed each other form a region. A region changes its
//! order if it transposes little at its borders, beside what its convolutions read and write.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::smallvec;

use super::flow::Flow;
use crate::base::{Layout, Shape, Spec};
use crate::builtins::axes::{at_least, resolve};
use crate::builtins::concat::Concat;
use crate::builtins::layers::pooling::Pooling;
use crate::builtins::planned::{
    CHANNELS_FIRST, CHANNELS_LAST, FusedConvolution, PoolingChannelsLast, permuted,
};
use crate::builtins::rearrange::{Plan, Rearrange};
use crate::builtins::reduce::{Axes, Reduce};
use crate::graph::program::{Mode, Program, Step, Value};
use crate::kernels::cpu::conv;
use crate::kernels::cpu::pooling::Pool;
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::cpu::window::Axis;
use crate::operator::Op;

/// How many elements a region's convolutions must read and write for each one that it transposes.
const GAIN: usize = 4;

/// A step as it would be with the channels last.
struct Form {
    op: Op,
    /// Which of its inputs are images.
    images: Vec<bool>,
    /// Whether its result is one.
    gives_image: bool,
    /// The elements that it reads and writes, if it is a convolution.
    weight: usize,
}

pub(super) fn arrange(program: &mut Program, mode: Mode) {
    if !mode.packs() || !program.steps.iter().any(|step| step.op_as::<FusedConvolution>().is_some())
    {
        return;
    }
    let flow = Flow::new(program, mode);
    let mut forms = Vec::from_iter(flow.steps().iter().map(|step| form(&flow, step)));
    let leaves = choose(&flow, &mut forms);
    // The values that have a twin with its channels last.
    let mut twins = HashMap::new();
    for (mut step, form) in std::mem::take(&mut program.steps).into_iter().zip(forms) {
        let Some(Form { op, images, gives_image, .. }) = form else {
            program.steps.push(step);
            continue;
        };
        let transpose = |axes, from, to| {
            Step::new(&step.node, transposition(axes), smallvec![from], smallvec![to])
        };
        for (input, _) in step.inputs.iter_mut().zip(images).filter(|(_, is_image)| *is_image) {
            *input = *twins.entry(*input).or_insert_with(|| {
                let twin = add_twin(program, *input);
                program.steps.push(transpose(CHANNELS_LAST, *input, twin));
                twin
            });
        }
        let (y, mut back) = (step.outputs[0], None);
        if gives_image {
            let twin = *twins.entry(y).or_insert(add_twin(program, y));
            back = leaves[y].then(|| transpose(CHANNELS_FIRST, twin, y));
            step.outputs[0] = twin;
        }
        program.steps.extend([Step { op, ..step }].into_iter().chain(back));
    }
}

/// Permutes the axes of an array, after as many of length 1 as make four of them.
fn transposition(axes: [usize; 4]) -> Op {
    let planner = Box::new(move |shape: &Shape, _: &Shape| {
        Layout::dense(at_least(4, shape.clone())).permute(&axes).map(Plan::Select)
    });
    Arc::new(Rearrange { name: "transpose", arguments: &["data"], planner })
}

fn add_twin(program: &mut Program, value: Value) -> Value {
    let twin = |spec: &Spec| Spec::new(spec.dtype, permuted(&spec.shape, CHANNELS_LAST));
    program.add(program.specs[value].as_ref().map(twin))
}

/// Keeps the forms of the regions that pay. Gives for each value whether it is needed in the usual order.
fn choose(flow: &Flow, forms: &mut [Option<Form>]) -> Vec<bool> {
    // A forest of steps, with a tree for each region.
    let mut parents = Vec::from_iter(0..forms.len());
    let root = |parents: &mut [usize], mut step: usize| {
        while parents[step] != step {
            parents[step] = parents[parents[step]];
            step = parents[step];
        }
        step
    };
    let (mut makers, mut borders) = (HashMap::new(), HashMap::new());
    let mut leaves = Vec::from_iter((0..flow.value_count()).map(|value| flow.is_head(value)));
    for (position, (step, form)) in flow.steps().iter().zip(&mut *forms).enumerate() {
        let is_fed = |form: &Form| {
            step.inputs
                .iter()
                .zip(&form.images)
                .any(|(x, &is_image)| is_image && makers.contains_key(x))
        };
        form.take_if(|form| form.weight == 0 && !is_fed(form));
        for (index, &x) in step.inputs.iter().enumerate() {
            match (form.as_ref().is_some_and(|form| form.images[index]), makers.get(&x)) {
                (false, _) => leaves[x] = true,
                (true, None) => drop(borders.insert(x, position)),
                (true, Some(&maker)) => {
                    let (own, other) = (root(&mut parents, position), root(&mut parents, maker));
                    parents[own] = other;
                }
            }
        }
        if form.as_ref().is_some_and(|form| form.gives_image) {
            makers.insert(step.outputs[0], position);
        }
    }
    borders.extend(makers.into_iter().filter(|&(value, _)| leaves[value]));
    let mut totals = vec![[0usize; 2]; forms.len()];
    for (value, position) in borders {
        let cost = &mut totals[root(&mut parents, position)][0];
        *cost = cost.saturating_add(flow.shape(value).count());
    }
    for (position, form) in forms.iter().enumerate() {
        let weight = &mut totals[root(&mut parents, position)][1];
        *weight = weight.saturating_add(form.as_ref().map_or(0, |form| form.weight));
    }
    for (position, form) in forms.iter_mut().enumerate() {
        let [cost, weight] = totals[root(&mut parents, position)];
        form.take_if(|_| cost > weight / GAIN);
    }
    leaves
}

fn form(flow: &Flow, step: &Step) -> Option<Form> {
    let (&x, &[y]) = (step.inputs.first()?, &step.outputs[..]) else { return None };
    flow.maker(y)
        .filter(|_| flow.is_packable(y) && !step.inputs.iter().any(|&x| flow.changes(x)))?;
    let is_image = |value| flow.is_packable(value) && flow.shape(value).rank() == 4;
    let plain = |op: Op| {
        Some(Form {
            op,
            images: vec![true; step.inputs.len()],
            gives_image: is_image(y),
            weight: 0,
        })
    };
    if flow.formula(step).is_some() && is_image(y) {
        let images = Vec::from_iter(step.inputs.iter().map(|&x| flow.shape(x).count() > 1));
        let fits = step.inputs.iter().zip(&images).all(|(&x, &is)| !is || flow.is_packable(x));
        return fits.then_some(Form { images, ..plain(step.op.clone())? });
    }
    let shape = is_image(x).then(|| flow.shape(x))?;
    let over_pixels = |name, fold, mean, keepdims| {
        let axes = Axes::Only(vec![1, 2]);
        plain(Arc::new(Reduce {
            name,
            fold,
            mean,
            axes,
            keepdims,
            share_ties: true,
            least_rank: 0,
        }))
    };
    if let Some(op) = step.op_as::<FusedConvolution>() {
        let geometry = op.convolution.geometry(shape).ok()?;
        let (count, weight) =
            (step.inputs.len(), shape.count().saturating_add(flow.shape(y).count()));
        let images =
            (0..count).map(|index| index == 0 || (op.adds && index == count - 1)).collect();
        let op = Arc::new(FusedConvolution { channels_last: true, ..op.clone() });
        (conv::last::applies(&geometry) && flow.is_given(step.inputs[1])).then_some(Form {
            op,
            images,
            gives_image: true,
            weight,
        })
    } else if let Some(op) = step.op_as::<Pooling>().filter(|op| !op.is_maximum_with_zeros()) {
        let (name, pooling) = (op.name, op.over(shape).ok()?);
        let is_filled =
            |axis: Axis| ![0, axis.output - 1].into_iter().any(|i| axis.covered(i).is_empty());
        match (op.window, op.pool) {
            (None, Pool::Max) => over_pixels(name, Fold::Max, false, true),
            (None, pool) => over_pixels(name, Fold::Sum, pool != Pool::Sum, true),
            _ => plain(Arc::new(PoolingChannelsLast { name, pooling }))
                .filter(|_| is_filled(pooling.y) && is_filled(pooling.x)),
        }
    } else if let Some(op) = step.op_as::<Reduce>() {
        let fits = op.marks(shape).ok()?[..] == [false, false, true, true] && op.least_rank <= 2;
        over_pixels(op.name, op.fold, op.mean, op.keepdims).filter(|_| fits)
    } else {
        let op = step.op_as::<Concat>().filter(|op| !op.stacks)?;
        let axis = CHANNELS_FIRST[resolve(op.axis, shape).ok()?] as isize;
        plain(Arc::new(Concat { axis, ..*op })).filter(|_| step.inputs.iter().all(|&x| is_image(x)))
    }
}
