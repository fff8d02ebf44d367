//! The operators that we have, each with a signature against which a file's nodes are checked.
//!
//! A signature is a line of text, such as `x:3+ weight bias?; group=1 pads:ints`. It covers all
//! versions of its operator.
//!
//! | An input | Means |
//! |---|---|
//! | `x:3`, `x:3+` | It has 3 dimensions, or at least 3. |
//! | `#shape` | It is a setting, and so no weight even if it holds floats. |
//! | `bias?`, `parts*` | It may be left out, or there may be any number of them. |
//!
//! | An attribute | Means |
//! |---|---|
//! | `axis=1`, `alpha=0.5` | An integer or a float, with its default. |
//! | `mode=edge/wrap` | One of these words, by default the first. |
//! | `pads:ints`, `to:type!` | One of this type, without a default. With `!` it must be given. |

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::{LazyLock, OnceLock};

use super::call::Call;
use super::model::{Attribute, Statement};
use super::operators::FAMILIES;
use super::tensors::element_type;
use crate::base::{Error, Result};
use crate::lowering::Value;

pub(super) const OPSETS: RangeInclusive<i64> = 7..=29;

type One = for<'a> fn(&Call<'a>) -> Result<Value<'a>>;
type Many = for<'a> fn(&Call<'a>) -> Result<Vec<Value<'a>>>;

pub(super) enum Lower {
    One(One),
    Many(Many),
}

pub(super) struct Entry {
    pub(super) name: &'static str,
    text: &'static str,
    signature: OnceLock<Signature>,
    pub(super) lower: Lower,
    /// Whether it computes in `Float32` when it is given `Float16`.
    pub(super) widens: bool,
}

/// An operator with one output.
pub(super) const fn one(name: &'static str, text: &'static str, lower: One) -> Entry {
    Entry { name, text, signature: OnceLock::new(), lower: Lower::One(lower), widens: false }
}

/// An operator with several outputs, of which a node may want only the first few.
pub(super) const fn many(name: &'static str, text: &'static str, lower: Many) -> Entry {
    Entry { name, text, signature: OnceLock::new(), lower: Lower::Many(lower), widens: false }
}

pub(super) struct Input {
    pub(super) name: &'static str,
    pub(super) ranks: RangeInclusive<usize>,
    pub(super) is_setting: bool,
    pub(super) is_optional: bool,
}

pub(super) struct Field {
    /// The name of its type, or the words that it may be.
    pub(super) kind: &'static str,
    pub(super) default: Option<Attribute>,
    pub(super) is_required: bool,
}

pub(super) struct Signature {
    inputs: Vec<Input>,
    is_variadic: bool,
    pub(super) fields: BTreeMap<&'static str, Field>,
}

impl Signature {
    fn parse(text: &'static str) -> Signature {
        let (inputs, fields) = text.split_once(';').unwrap_or((text, ""));
        let input = |word: &'static str| {
            let plain = word.trim_matches(['#', '?', '*']);
            let (name, rank) = plain.split_once(':').unwrap_or((plain, "0+"));
            let least = rank.trim_end_matches('+').parse().expect("a rank");
            let ranks = least..=if rank.ends_with('+') { usize::MAX } else { least };
            Input {
                name,
                ranks,
                is_setting: word.starts_with('#'),
                is_optional: word.ends_with('?'),
            }
        };
        let field = |word: &'static str| {
            let (key, value) = word.trim_end_matches('!').split_once([':', '=']).expect("a field");
            let (kind, default) = match (value.parse(), value.parse()) {
                _ if word.contains(':') => (value, None),
                (Ok(value), _) => ("int", Some(Attribute::Int(value))),
                (_, Ok(value)) => ("float", Some(Attribute::Float(value))),
                _ => (value, value.split('/').next().map(|word| Attribute::Text(word.into()))),
            };
            (key, Field { kind, default, is_required: word.ends_with('!') })
        };
        Signature {
            inputs: inputs.split_whitespace().map(input).collect(),
            is_variadic: inputs.contains('*'),
            fields: fields.split_whitespace().map(field).collect(),
        }
    }

    pub(super) fn input(&self, index: usize) -> Option<&Input> {
        self.inputs.get(index).or(self.inputs.last().filter(|_| self.is_variadic))
    }
}

impl Entry {
    pub(super) const fn widened(mut self) -> Entry {
        self.widens = true;
        self
    }

    pub(super) fn signature(&self) -> &Signature {
        self.signature.get_or_init(|| Signature::parse(self.text))
    }
}

pub(super) static REGISTRY: LazyLock<HashMap<&str, &Entry>> =
    LazyLock::new(|| FAMILIES.iter().copied().flatten().map(|entry| (entry.name, entry)).collect());

/// The operator of a node, or what we lack to run it. The error is for a node that no version allows.
pub(super) fn find(node: &Statement) -> Result<Result<&'static Entry, String>> {
    let Some(&entry) = REGISTRY.get(&*node.op_type).filter(|_| node.domain.is_empty()) else {
        return Ok(Err(format!("the operator {}", node.kind())));
    };
    let (signature, mut lacks) = (entry.signature(), Vec::new());
    if let Some(extra) = (0..node.inputs.len()).find(|&index| signature.input(index).is_none()) {
        return Err(Error::argument(format!("it has more than {extra} inputs")));
    }
    for index in 0..node.inputs.len().max(signature.inputs.len()) {
        let is_absent = node.inputs.get(index).is_none_or(String::is_empty);
        if let Some(input) = signature.input(index).filter(|input| is_absent && !input.is_optional)
        {
            return Err(Error::argument(format!("its input {} is missing", input.name)));
        }
    }
    if matches!(entry.lower, Lower::One(_)) && node.outputs.len() > 1 {
        return Err(Error::argument("it has more than one output"));
    }
    for (key, field) in &signature.fields {
        if field.is_required && !node.attributes.contains_key(*key) {
            return Err(Error::argument(format!("its attribute {key} is missing")));
        }
    }
    for (key, value) in &node.attributes {
        let Some(field) = signature.fields.get(&**key) else {
            lacks.push(format!("the attribute {key}"));
            continue;
        };
        use Attribute::*;
        match (field.kind, value) {
            ("type", &Int(code)) => {
                lacks.extend(element_type(code).err().filter(|_| code != 0 || field.is_required))
            }
            ("int", Int(_)) | ("float", Float(_)) | ("text", Text(_)) | ("tensor", Tensor(_)) => {}
            ("ints", Ints(_))
            | ("floats", Floats(_))
            | ("texts", Texts(_))
            | ("graph", Graph(_)) => {}
            (words, Text(word)) if matches!(field.default, Some(Text(_))) => {
                let is_known = words.split('/').any(|known| known == &**word);
                lacks.extend((!is_known).then(|| format!("{key} = {value:.8}")));
            }
            _ => return Err(Error::argument(format!("its attribute {key} has the wrong type"))),
        }
    }
    Ok(if lacks.is_empty() {
        Ok(entry)
    } else {
        Err(format!("{} with {}", entry.name, lacks.join(" and ")))
    })
}
