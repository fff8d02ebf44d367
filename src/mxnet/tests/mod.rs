//! Tests of the operators under MXNet's names. Most walk the samples in the registry.

mod arrays;
mod elementwise;
mod gradients;
mod layers;
mod manual;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::REGISTRY;
use super::registry::{Entry, Sample};
use crate::base::Shape;
use crate::graph::Attrs;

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
