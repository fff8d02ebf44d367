//! Tests of the operators under MXNet's names. Most walk the samples in the registry.

mod arrays;
mod elementwise;
mod gradients;
mod layers;
mod manual;

use std::any::Any;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::REGISTRY;
use super::registry::{Entry, Sample};
use crate::base::{DType, Shape, Spec};
use crate::graph::Attrs;
use crate::lowering::{Composite, Known};
use crate::operator::Op;

/// Reads `"kernel=(3, 3); no_bias=True"`.
pub(crate) fn parse_attrs(text: &str) -> Attrs {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

/// A sample, with the name of its operator.
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) attrs: Attrs,
    sample: &'static Sample,
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    REGISTRY.entries().flat_map(Case::all_of)
}

impl Case {
    fn all_of(entry: &'static Entry) -> impl Iterator<Item = Case> {
        let name = entry.names[0];
        entry.samples.iter().map(move |sample| Case {
            name,
            attrs: parse_attrs(sample.attrs),
            sample,
        })
    }

    /// The operators that a call runs: its own, or those that it is made of.
    pub(crate) fn kernels(&self) -> Vec<Op> {
        let op = REGISTRY.build(self.name, &self.attrs).unwrap();
        let Some(composite) = (&*op as &dyn Any).downcast_ref::<Composite>() else {
            return vec![op];
        };
        let input = |(dims, _)| Known { spec: Spec::new(DType::F32, dims), constant: None };
        let lowered = composite.lower(self.sample.inputs().map(input).collect()).unwrap().unwrap();
        lowered.calls.into_iter().map(|call| call.op).collect()
    }

    /// Values for each input, and its shape.
    pub(crate) fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> Vec<(Vec<f64>, Shape)> {
        let inputs = self.sample.inputs().map(|(dims, draw)| {
            let shape = Shape::from(dims);
            let values = (0..shape.count()).map(|_| rng.random_range(draw.low..draw.high));
            (values.map(|x| if draw.is_index { x.floor() } else { x }).collect(), shape)
        });
        inputs.collect()
    }
}
