//! What an array file holds, in any format.

use crate::ndarray::NDArray;

/// The arrays of one file.
#[derive(Clone, Debug)]
pub struct ArrayList {
    pub(crate) arrays: Vec<NDArray>,
    /// One for each array, unless the list is unnamed.
    pub(crate) names: Option<Vec<String>>,
}

impl ArrayList {
    /// Arrays known by their names.
    pub fn named(entries: impl IntoIterator<Item = (String, NDArray)>) -> ArrayList {
        let (names, arrays) = entries.into_iter().unzip();
        ArrayList { arrays, names: Some(names) }
    }

    /// Arrays known by their positions.
    pub fn unnamed(arrays: Vec<NDArray>) -> ArrayList {
        ArrayList { arrays, names: None }
    }

    /// The arrays, in order.
    pub fn arrays(&self) -> &[NDArray] {
        &self.arrays
    }

    /// The name of each array, unless the list is unnamed.
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }
}
