//! The networks that the benchmark trains. bench/gpu/pytorch.py has the same ones, with the same values.

use std::cell::RefCell;

use super::{GPU, array, parse};
use crate::base::{DType, Result};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};
use crate::training::{Optimiser, Parameter};

/// Scattered values within `scale` of zero, which depend on `seed` alone.
fn scattered(shape: &[usize], seed: usize, scale: f64) -> Result<NDArray> {
    let value = |i: usize| ((i % 10007).pow(2) * 7919 + seed * 104_729) % 10007;
    let values = (0..shape.iter().product()).map(|i| scale * (value(i) as f64 / 5003.0 - 1.0));
    array(&Vec::from_iter(values), shape, DType::F32, GPU)
}

/// Calls in order. Value 0 is the data, and each call adds its result as the next value.
#[derive(Default)]
struct Builder {
    calls: Vec<(Op, Vec<Source>)>,
    weights: Vec<NDArray>,
}

enum Source {
    Value(usize),
    Weight(usize),
    Fixed(NDArray),
}

impl Builder {
    /// `call` of some values, then of new weights with these shapes, and then of `fixed`.
    fn call(
        &mut self,
        call: &str,
        values: &[usize],
        weights: &[&[usize]],
        fixed: &[NDArray],
    ) -> Result<usize> {
        let mut sources = Vec::from_iter(values.iter().map(|&value| Source::Value(value)));
        for shape in weights {
            let (index, inputs) = (self.weights.len(), shape[1..].iter().product::<usize>());
            self.weights.push(scattered(shape, 3 + index, (inputs as f64).sqrt().recip())?);
            sources.push(Source::Weight(index));
        }
        sources.extend(fixed.iter().cloned().map(Source::Fixed));
        self.calls.push((parse(call)?, sources));
        Ok(self.calls.len())
    }

    fn plain(&mut self, call: &str, values: &[usize]) -> Result<usize> {
        self.call(call, values, &[], &[])
    }

    fn dense(&mut self, x: usize, from: usize, to: usize) -> Result<usize> {
        self.call(
            &format!("FullyConnected num_hidden={to} flatten=0"),
            &[x],
            &[&[to, from], &[to]],
            &[],
        )
    }

    /// A convolution and its batch norm.
    fn convolution(&mut self, x: usize, [from, to, side, stride]: [usize; 4]) -> Result<usize> {
        let pad = side / 2;
        let window = format!("kernel=({side},{side}) stride=({stride},{stride}) pad=({pad},{pad})");
        let call = format!("Convolution {window} num_filter={to} no_bias=1");
        let y = self.call(&call, &[x], &[&[to, from, side, side]], &[])?;
        let moving = |value| array(&vec![value; to], [to], DType::F32, GPU);
        self.call(
            "BatchNorm eps=1e-5 fix_gamma=0",
            &[y],
            &[&[to], &[to]],
            &[moving(0.0)?, moving(1.0)?],
        )
    }

    fn finish(self, data: NDArray, optimiser: Optimiser) -> Result<Network> {
        let state = |weight| optimiser.new_state(&Context::default(), weight);
        let states = self.weights.iter().map(state).collect::<Result<_>>()?;
        Ok(Network { layers: self, data, optimiser, states, losses: RefCell::default() })
    }
}

pub(super) struct Network {
    layers: Builder,
    data: NDArray,
    optimiser: Optimiser,
    states: Vec<Vec<NDArray>>,
    /// That of each step so far.
    pub(super) losses: RefCell<Vec<NDArray>>,
}

impl Network {
    /// ResNet-18 if `width` is 64 and there are 1000 classes.
    pub(super) fn resnet([batch, side, width, classes]: [usize; 4]) -> Result<Network> {
        let mut net = Builder::default();
        let stem = net.convolution(0, [3, width, 7, 2])?;
        let stem = net.plain("relu", &[stem])?;
        let mut x = net.plain("Pooling kernel=(3,3) stride=(2,2) pad=(1,1)", &[stem])?;
        let mut from = width;
        for to in [1, 1, 2, 2, 4, 4, 8, 8].map(|factor| factor * width) {
            let y = net.convolution(x, [from, to, 3, to / from])?;
            let y = net.plain("relu", &[y])?;
            let y = net.convolution(y, [to, to, 3, 1])?;
            let shortcut = if to == from { x } else { net.convolution(x, [from, to, 1, 2])? };
            let sum = net.plain("elemwise_add", &[y, shortcut])?;
            (x, from) = (net.plain("relu", &[sum])?, to);
        }
        let features = net.plain("mean axis=(2,3)", &[x])?;
        let scores = net.dense(features, from, classes)?;
        let labels = Vec::from_iter((0..batch).map(|image| (image % classes) as f64));
        let logarithms = net.plain("log_softmax", &[scores])?;
        let chosen =
            net.call("pick", &[logarithms], &[], &[array(&labels, [batch], DType::I64, GPU)?])?;
        let mean = net.plain("mean", &[chosen])?;
        net.plain("negative", &[mean])?;
        let sgd = Optimiser::Sgd { lr: 0.01, momentum: 0.9, weight_decay: 0.0 };
        net.finish(scattered(&[batch, 3, side, side], 1, 1.0)?, sgd)
    }

    /// One layer of an encoder, as `dot_product_attention` and `layernorm` compute it in Julia.
    pub(super) fn transformer([batch, tokens, width, heads]: [usize; 4]) -> Result<Network> {
        let mut net = Builder::default();
        let add_and_norm = |net: &mut Builder, x, y| {
            let sum = net.plain("elemwise_add", &[x, y])?;
            net.call(
                "_nativeops_layernorm axis=(-1,) gamma=1 beta=1",
                &[sum],
                &[&[width], &[width]],
                &[],
            )
        };
        let [q, k, v] = [(); 3].map(|()| net.dense(0, width, width));
        let weights =
            net.plain(&format!("_nativeops_attention_scores nheads={heads}"), &[q?, k?])?;
        let attended = net.plain("_nativeops_attend", &[weights, v?])?;
        let mixed = net.dense(attended, width, width)?;
        let x = add_and_norm(&mut net, 0, mixed)?;
        let hidden = net.dense(x, width, 4 * width)?;
        let hidden = net.plain("LeakyReLU act_type=gelu", &[hidden])?;
        let y = net.dense(hidden, 4 * width, width)?;
        let y = add_and_norm(&mut net, x, y)?;
        let shape = [batch, tokens, width];
        let errors = net.call("elemwise_sub", &[y], &[], &[scattered(&shape, 2, 1.0)?])?;
        let squares = net.plain("square", &[errors])?;
        net.plain("mean", &[squares])?;
        let adam = Optimiser::Adam { lr: 1e-3, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0 };
        net.finish(scattered(&shape, 1, 1.0)?, adam)
    }

    /// Queues the forward pass, the backward pass and the update.
    pub(super) fn step(&self) -> Result<()> {
        let (cx, Builder { calls, weights }) = (&Context::default(), &self.layers);
        let (loss, pullback) = cx.pullback(weights, |cx, weights| {
            let mut values = vec![self.data.clone()];
            for (op, sources) in calls {
                let inputs = Vec::from_iter(sources.iter().map(|source| match source {
                    Source::Value(index) => values[*index].clone(),
                    Source::Weight(index) => weights[*index].clone(),
                    Source::Fixed(array) => array.clone(),
                }));
                values.push(cx.call_one(op, &inputs)?);
            }
            Ok(values.swap_remove(calls.len()))
        })?;
        let grads = pullback.back(cx, None)?.into_iter().flatten();
        let parameters = (weights.iter().cloned().zip(grads).zip(self.states.iter().cloned()))
            .map(|((value, grad), state)| Parameter { name: String::new(), value, grad, state });
        self.losses.borrow_mut().push(loss);
        self.optimiser.queue(cx, parameters.collect())
    }
}
