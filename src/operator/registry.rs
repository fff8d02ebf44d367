//! Operators by name.

use std::collections::BTreeMap;

use super::{AttrReader, Attrs, Op};
use crate::base::{Error, Result};

/// One named operator.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// MXNet's name for it, then its aliases.
    pub(crate) names: &'static [&'static str],
    /// Makes the operator from its first name and its attributes.
    pub(crate) build: fn(&'static str, &AttrReader) -> Result<Op>,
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
