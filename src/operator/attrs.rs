//! Attributes: strings in MXNet's spellings, and their typed values.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::base::{DType, Error, Result};

/// An operator's attributes by name, spelled as in MXNet: `"(3, 3)"`, `"True"`, `"None"`.
pub type Attrs = BTreeMap<String, String>;

/// A type that an attribute can have.
pub(crate) trait FromAttr: Sized {
    /// What a valid value looks like, for messages.
    const EXPECTED: &'static str;
    /// `text` has no space around it.
    fn parse(text: &str) -> Option<Self>;
}

macro_rules! integer_attr {
    ($($t:ty: $expected:literal),*) => {$(
        impl FromAttr for $t {
            const EXPECTED: &'static str = $expected;
            fn parse(text: &str) -> Option<Self> {
                // Python 2 wrote long integers with an `L`.
                text.strip_suffix('L').unwrap_or(text).parse().ok()
            }
        }
    )*};
}

integer_attr!(usize: "a whole number, zero or more", isize: "a whole number", i64: "a whole number");

impl FromAttr for f64 {
    const EXPECTED: &'static str = "a number";
    fn parse(text: &str) -> Option<f64> {
        text.parse().ok()
    }
}

impl FromAttr for bool {
    const EXPECTED: &'static str = "True or False";
    fn parse(text: &str) -> Option<bool> {
        let is = |word: &str, digit: &str| text.eq_ignore_ascii_case(word) || text == digit;
        is("true", "1").then_some(true).or(is("false", "0").then_some(false))
    }
}

impl FromAttr for String {
    const EXPECTED: &'static str = "text";
    fn parse(text: &str) -> Option<String> {
        Some(text.to_owned())
    }
}

impl FromAttr for DType {
    const EXPECTED: &'static str = "float16, float32, float64, int8, uint8, int32, int64 or bool";
    fn parse(text: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.to_string().eq_ignore_ascii_case(text))
    }
}

impl<T: FromAttr> FromAttr for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;
    fn parse(text: &str) -> Option<Option<T>> {
        if text == "None" { Some(None) } else { T::parse(text).map(Some) }
    }
}

impl<T: FromAttr> FromAttr for Vec<T> {
    const EXPECTED: &'static str = "a tuple such as (3, 3)";
    /// Takes `(3, 3)`, `[3, 3]`, `(3,)`, `()` and a bare `3`.
    fn parse(text: &str) -> Option<Vec<T>> {
        let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
        let items = between('(', ')').or_else(|| between('[', ']')).unwrap_or(text).trim();
        if items.is_empty() {
            return Some(Vec::new());
        }
        let items = items.strip_suffix(',').unwrap_or(items).split(',');
        items.map(|item| T::parse(item.trim())).collect()
    }
}

/// Reads one operator's attributes, and remembers which it knows so that others can be refused.
pub(crate) struct AttrReader<'a> {
    attrs: &'a Attrs,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> AttrReader<'a> {
    pub(crate) fn new(attrs: &'a Attrs) -> Self {
        AttrReader { attrs, known: RefCell::default() }
    }

    /// The value of `key`, if it is there.
    pub(crate) fn optional<T: FromAttr>(&self, key: &'static str) -> Result<Option<T>> {
        self.ignore(&[key]);
        let parse =
            |text: &String| T::parse(text.trim()).ok_or_else(|| invalid(key, text, T::EXPECTED));
        self.attrs.get(key).map(parse).transpose()
    }

    /// The value of `key`, or `default`.
    pub(crate) fn or<T: FromAttr>(&self, key: &'static str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// The value of `key`, which must be there.
    pub(crate) fn required<T: FromAttr>(&self, key: &'static str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| missing(key))
    }

    /// The one of `choices` that `key` names. Without a `default` it must be there.
    pub(crate) fn choice<T: Copy>(
        &self,
        key: &'static str,
        default: Option<T>,
        choices: &[(&str, T)],
    ) -> Result<T> {
        let Some(text) = self.optional::<String>(key)? else {
            return default.ok_or_else(|| missing(key));
        };
        choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            invalid(key, &text, &format!("one of {}", names.join(", ")))
        })
    }

    /// Accepts attributes that change no result, such as cuDNN's tuning.
    pub(crate) fn ignore(&self, keys: &[&'static str]) {
        self.known.borrow_mut().extend(keys);
    }

    /// Refuses any attribute that was not asked for, except annotations such as `__shape__`.
    pub(crate) fn finish(self) -> Result<()> {
        let mut known = self.known.into_inner();
        let is_annotation = |key: &str| key.starts_with("__") && key.ends_with("__");
        let Some(key) =
            self.attrs.keys().find(|key| !known.contains(&key.as_str()) && !is_annotation(key))
        else {
            return Ok(());
        };
        known.sort_unstable();
        known.dedup();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Err(Error::argument(format!("unknown attribute {key:?}; it takes {known}")))
    }
}

fn invalid(key: &str, text: &str, expected: &str) -> Error {
    Error::argument(format!("attribute {key} is {text:?}, but must be {expected}"))
}

fn missing(key: &str) -> Error {
    Error::argument(format!("attribute {key} is required"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_tuple_parses() {
        for text in ["(3, 4)", "(3,4)", "[3, 4]", "(3L, 4L)", "(3, 4,)"] {
            assert_eq!(Vec::<usize>::parse(text), Some(vec![3, 4]), "{text}");
        }
        assert_eq!(Vec::<Option<isize>>::parse("(None, -1)"), Some(vec![None, Some(-1)]));
        assert_eq!(Vec::<usize>::parse("()"), Some(vec![]));
        for text in ["(3, 4", "(3,,4)", "(-1,)", "(a)"] {
            assert_eq!(Vec::<usize>::parse(text), None, "{text}");
        }
    }
}
