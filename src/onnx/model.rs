//! What a file says, with its functions written out and its nodes in order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::proto;
use super::registry::Entry;
use crate::base::{Error, Result};
use crate::graph::post_order;
use crate::lowering::Constant;
use crate::operator::Op;

#[derive(Clone)]
pub(super) enum Attribute {
    Int(i64),
    Float(f32),
    Text(Arc<str>),
    Ints(Arc<[i64]>),
    Floats(Arc<[f32]>),
    Texts(Arc<[String]>),
    Tensor(Constant),
    Graph(Arc<Body>),
}

/// As Python would write it. A precision limits the length of a list.
impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = f.precision().unwrap_or(usize::MAX);
        match self {
            Attribute::Int(value) => write!(f, "{value}"),
            Attribute::Float(value) => write!(f, "{value:?}"),
            Attribute::Text(text) => {
                write!(f, "{}", String::from_iter(text.chars().take(most.saturating_mul(8))))
            }
            Attribute::Ints(list) if list.len() <= most => write!(f, "{list:?}"),
            Attribute::Floats(list) if list.len() <= most => write!(f, "{list:?}"),
            Attribute::Texts(list) if list.len() <= most => write!(f, "{list:?}"),
            Attribute::Tensor(tensor) => match tensor.spec() {
                spec if spec.shape.count() > most => write!(f, "{spec}"),
                spec if spec.dtype.is_float() => write!(f, "{:?}", tensor.floats()),
                _ => write!(f, "{:?}", tensor.ints()),
            },
            Attribute::Graph(body) => write!(f, "{} nodes", body.statements.len()),
            _ => f.write_str("[…]"),
        }
    }
}

pub(super) type Attributes = BTreeMap<String, Attribute>;

/// One node of a file. An input or output that is left out has an empty name.
#[derive(Clone)]
pub(super) struct Statement {
    pub(super) name: String,
    /// Empty for ONNX's own operators.
    pub(super) domain: String,
    pub(super) op_type: String,
    /// That of the domain.
    pub(super) version: i64,
    pub(super) attributes: Attributes,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    /// The values from outside that the graphs among its attributes use.
    pub(super) captures: Vec<String>,
    /// Its operator, or what we lack to run it. That is empty if it has been noted already.
    pub(super) entry: Result<&'static Entry, String>,
    /// The operator that stands in for one that we lack, and the name that it is registered under.
    pub(super) stand_in: OnceLock<(Op, String)>,
}

impl Statement {
    /// Such as `Conv` or `com.microsoft::Attention`.
    pub(super) fn kind(&self) -> String {
        let separator = if self.domain.is_empty() { "" } else { "::" };
        format!("{}{separator}{}", self.domain, self.op_type)
    }

    /// The inputs that are given, and then the captures. These are the inputs of its graph node.
    pub(super) fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().filter(|name| !name.is_empty()).chain(&self.captures)
    }
}

/// The node as the place of an error.
impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} ({})", self.name, self.kind())
    }
}

/// A model's graph, or a branch or loop body in it.
pub(super) struct Body {
    pub(super) inputs: Vec<proto::ValueInfo>,
    /// Each comes after those whose outputs it reads.
    pub(super) statements: Vec<Arc<Statement>>,
    pub(super) outputs: Vec<proto::ValueInfo>,
    /// The values that it uses but does not define.
    pub(super) captures: BTreeSet<String>,
}

impl Body {
    /// Puts the statements in order.
    pub(super) fn new(
        inputs: Vec<proto::ValueInfo>,
        statements: Vec<Arc<Statement>>,
        outputs: Vec<proto::ValueInfo>,
    ) -> Result<Body> {
        let mut makers: HashMap<&str, Option<usize>> = HashMap::new();
        makers.extend(inputs.iter().map(|input| (&*input.name, None)));
        for (position, statement) in statements.iter().enumerate() {
            for name in statement.outputs.iter().filter(|name| !name.is_empty()) {
                if makers.insert(name, Some(position)).is_some() {
                    return Err(Error::argument(format!("{name} is defined twice")).at(statement));
                }
            }
        }
        let used = statements.iter().flat_map(|statement| statement.reads());
        let used = used.chain(outputs.iter().map(|output| &output.name));
        let captures = used.filter(|name| !makers.contains_key(name.as_str())).cloned().collect();

        let sources = |position: usize| {
            Vec::from_iter(statements[position].reads().filter_map(|name| *makers.get(&**name)?))
                .into_iter()
        };
        let (order, cycles) = post_order(0..statements.len(), |position| position, sources);
        if let Some(&position) = cycles.first() {
            return Err(Error::argument("it depends on itself, through a cycle of inputs")
                .at(&statements[position]));
        }
        let ordered = order.into_iter().map(|position| statements[position].clone()).collect();
        Ok(Body { inputs, statements: ordered, outputs, captures })
    }
}
