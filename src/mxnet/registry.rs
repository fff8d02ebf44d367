//! Operators by name.

use std::collections::BTreeMap;

use super::attrs::AttrReader;
use crate::base::{Error, Result};
use crate::graph::Attrs;
use crate::operator::Op;

/// One named operator.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// MXNet's name for it, then its aliases.
    pub(crate) names: &'static [&'static str],
    /// Makes the operator from its first name and its attributes.
    pub(crate) build: fn(&'static str, &AttrReader) -> Result<Op>,
    /// The calls with which the tests check it and fill in its row of the manual.
    pub(crate) samples: &'static [Sample],
}

/// One call of an operator, on random inputs.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) attrs: &'static str,
    shapes: &'static [&'static [usize]],
    /// How its inputs are drawn.
    usual: Draw,
    /// The one input that is drawn in another way than the others.
    special: Option<(usize, Draw)>,
    /// Why its gradient is not the derivative of its result, if so.
    #[cfg_attr(not(test), allow(dead_code))]
    pub(crate) unchecked: Option<&'static str>,
}

/// The range of an input's values.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub(crate) low: f64,
    pub(crate) high: f64,
    /// Whether they are whole numbers, whose gradient is not checked.
    pub(crate) is_index: bool,
}

impl Sample {
    /// `attrs` reads `"kernel=(3, 3); no_bias=True"`. `shapes` has one for each argument and
    /// auxiliary state, whose values lie between -1 and 1.
    pub(super) const fn new(attrs: &'static str, shapes: &'static [&'static [usize]]) -> Sample {
        let usual = Draw { low: -1.0, high: 1.0, is_index: false };
        Sample { attrs, shapes, usual, special: None, unchecked: None }
    }

    /// A call on one array of four dimensions, of which the second has length 1.
    pub(super) const fn unary(attrs: &'static str) -> Sample {
        Sample::new(attrs, &[&[2, 1, 3, 2]])
    }

    /// A call on a batch of images with three channels.
    pub(super) const fn images(attrs: &'static str) -> Sample {
        Sample::new(attrs, &[&[2, 3, 2, 3]])
    }

    /// Draws the values of one input from another range.
    pub(super) const fn within(self, input: usize, low: f64, high: f64) -> Sample {
        Sample { special: Some((input, Draw { low, high, is_index: false })), ..self }
    }

    /// Draws the values of every input from another range.
    pub(super) const fn all_within(self, low: f64, high: f64) -> Sample {
        Sample { usual: Draw { low, high, is_index: false }, ..self }
    }

    /// Makes one input hold whole numbers below `count`.
    pub(super) const fn indices(self, input: usize, count: usize) -> Sample {
        let draw = Draw { low: 0.0, high: count as f64, is_index: true };
        Sample { special: Some((input, draw)), ..self }
    }

    /// Like `indices`, counting from one.
    pub(super) const fn ordinals(self, input: usize, count: usize) -> Sample {
        let draw = Draw { low: 1.0, high: count as f64 + 1.0, is_index: true };
        Sample { special: Some((input, draw)), ..self }
    }

    /// For an operator such as a loss layer, whose gradient is by design not the derivative of its
    /// result. The gradient then only has to be finite, and the operator's own tests check it.
    pub(super) const fn unchecked(self, reason: &'static str) -> Sample {
        Sample { unchecked: Some(reason), ..self }
    }

    /// The shape of each input, and how it is drawn.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&'static [usize], Draw)> {
        self.shapes.iter().enumerate().map(|(index, &shape)| match self.special {
            Some((special, draw)) if special == index => (shape, draw),
            _ => (shape, self.usual),
        })
    }
}

/// A table of entries under all their names.
pub(crate) struct Registry(BTreeMap<&'static str, &'static Entry>);

impl Registry {
    pub(crate) fn new(families: &[&'static [Entry]]) -> Registry {
        let mut table = BTreeMap::new();
        for entry in families.iter().copied().flatten() {
            for name in entry.names {
                assert!(table.insert(*name, entry).is_none(), "{name} is registered twice");
            }
        }
        Registry(table)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'static Entry> {
        self.0.get(name).copied()
    }

    /// Each entry once, in the order of its first name.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &'static Entry> {
        self.0.iter().filter(|(name, entry)| **name == entry.names[0]).map(|(_, entry)| *entry)
    }

    pub(crate) fn build(&self, name: &str, attrs: &Attrs) -> Result<Op> {
        let Some(entry) = self.get(name) else {
            let similar = self.0.keys().find(|known| known.eq_ignore_ascii_case(name));
            let hint =
                similar.map(|known| format!("; did you mean {known:?}?")).unwrap_or_default();
            return Err(Error::argument(format!("there is no operator named {name:?}{hint}")));
        };
        let op = AttrReader::read_all(attrs, |reader| (entry.build)(entry.names[0], reader));
        op.map_err(|error| error.at(name))
    }
}
