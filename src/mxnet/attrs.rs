//! Reading attributes in MXNet's spellings, such as `"(3, 3)"`, `"True"` and `"None"`.

use std::cell::RefCell;

use crate::base::{DType, Error, Result};
use crate::graph::Attrs;

/// Whether `key` is a note about a node, such as `__shape__`, and no attribute of its operator.
pub(crate) fn is_annotation(key: &str) -> bool {
    key.len() > 4 && key.starts_with("__") && key.ends_with("__")
}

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
        DType::from_name(text)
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
    /// The bad values that `read_all` has read past.
    faults: Option<RefCell<Vec<Error>>>,
}

impl<'a> AttrReader<'a> {
    pub(crate) fn new(attrs: &'a Attrs) -> Self {
        AttrReader { attrs, known: RefCell::default(), faults: None }
    }

    /// The result of `build`, unless a value was bad or an attribute was never asked for. It reads on
    /// past a bad value that has a default, so that the error lists them all.
    pub(crate) fn read_all<T>(
        attrs: &'a Attrs,
        build: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let reader = AttrReader { faults: Some(RefCell::default()), ..AttrReader::new(attrs) };
        let built = build(&reader);
        reader.finish(built)
    }

    /// Notes `error` and goes on with `default`, if that is possible.
    fn read_past<T>(&self, error: Error, default: Option<T>) -> Result<T> {
        let (Some(faults), Some(default)) = (&self.faults, default) else { return Err(error) };
        faults.borrow_mut().push(error);
        Ok(default)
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
        match self.optional(key) {
            Ok(value) => Ok(value.unwrap_or(default)),
            Err(error) => self.read_past(error, Some(default)),
        }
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
        if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
            return Ok(*value);
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        self.read_past(invalid(key, &text, &format!("one of {}", names.join(", "))), default)
    }

    /// Accepts attributes that change no result, such as cuDNN's tuning.
    pub(crate) fn ignore(&self, keys: &[&'static str]) {
        self.known.borrow_mut().extend(keys);
    }

    /// Annotations such as `__shape__` need not have been asked for.
    fn finish<T>(self, built: Result<T>) -> Result<T> {
        let (mut known, faults) =
            (self.known.into_inner(), self.faults.unwrap_or_default().into_inner());
        let is_unknown = |key: &&String| !known.contains(&key.as_str()) && !is_annotation(key);
        // A build that failed may not have asked for all that it knows.
        let unknown = self.attrs.keys().filter(is_unknown).filter(|_| built.is_ok());
        let unknown: Vec<String> = unknown.map(|key| format!("{key:?}")).collect();
        if faults.is_empty() && unknown.is_empty() {
            return built;
        }
        let mut faults =
            Vec::from_iter(faults.into_iter().chain(built.err()).map(|e| e.to_string()));
        faults.dedup();
        if !unknown.is_empty() {
            known.sort_unstable();
            known.dedup();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let plural = if unknown.len() == 1 { "" } else { "s" };
            faults.push(format!(
                "unknown attribute{plural} {}; it takes {known}",
                unknown.join(", ")
            ));
        }
        Err(Error::argument(faults.join("; ")))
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
