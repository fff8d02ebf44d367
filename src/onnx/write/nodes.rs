//! The nodes of a file that is being written, and the names of their values.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use prost::Message;
use prost::bytes::Bytes;

use crate::base::{DType, Element, Error, Shape, with_dtype};
use crate::lowering::Constant;
use crate::onnx::model::{Attribute, Body, Statement};
use crate::onnx::proto::{self, kind};
use crate::onnx::tensors::{code, header};

/// The first version of each operator that translations use, where that is later than 7.
#[rustfmt::skip]
const SINCE: &[(i64, &[&str])] = &[
    (8, &["Expand"]),
    (9, &["Where", "Erf", "Sign", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]),
    (10, &["Mod"]),
    (11, &["Round", "Equal", "CumSum", "GatherElements", "Resize"]),
    (18, &["BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"]),
];

/// Names that are all different.
#[derive(Default)]
struct Names(RefCell<HashMap<String, usize>>);

impl Names {
    /// `wanted`, or if that is taken, with a number after it.
    fn take(&self, wanted: &str) -> String {
        let (mut taken, mut name) = (self.0.borrow_mut(), wanted.to_owned());
        while taken.contains_key(&name) {
            let count = taken.entry(wanted.to_owned()).or_default();
            *count += 1;
            name = format!("{wanted}_{count}");
        }
        taken.insert(name.clone(), 0);
        name
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    pub(super) versions: RefCell<BTreeMap<String, i64>>,
    pub(super) list: RefCell<Vec<proto::Node>>,
    pub(super) initializers: RefCell<Vec<(String, Constant)>>,
    /// What the names of a translation's values start with.
    pub(super) stem: RefCell<String>,
    /// The first thing that a translation could not write, so that its formulas need no `?`.
    pub(super) fault: RefCell<Option<Error>>,
    values: Names,
    nodes: Names,
}

pub(super) fn ints<T: TryInto<i64>>(list: impl IntoIterator<Item = T>) -> Attribute {
    Attribute::Ints(list.into_iter().map(|n| n.try_into().unwrap_or(i64::MAX)).collect())
}

pub(super) fn int(value: impl TryInto<i64>) -> Attribute {
    Attribute::Int(value.try_into().unwrap_or(i64::MAX))
}

impl Nodes {
    pub(super) fn new(versions: BTreeMap<String, i64>) -> Nodes {
        Nodes { versions: versions.into(), ..Nodes::default() }
    }

    pub(super) fn version(&self) -> i64 {
        self.versions.borrow()[""]
    }

    /// A name for one more value.
    pub(super) fn name(&self, wanted: &str) -> String {
        self.values.take(wanted)
    }

    /// Adds a statement under new names. `inputs` are what it reads.
    pub(super) fn add(
        &self,
        statement: &Statement,
        name: &str,
        inputs: &[String],
        outputs: &[String],
    ) {
        let node = self.statement(statement, name, inputs, outputs);
        self.list.borrow_mut().push(node);
    }

    fn statement(
        &self,
        statement: &Statement,
        name: &str,
        inputs: &[String],
        outputs: &[String],
    ) -> proto::Node {
        self.versions.borrow_mut().entry(statement.domain.clone()).or_insert(statement.version);
        let mut inputs = inputs.iter().cloned();
        let given = |old: &String| {
            if old.is_empty() { String::new() } else { inputs.next().unwrap_or_default() }
        };
        let input = statement.inputs.iter().map(given).collect();
        let captures = statement.captures.iter().zip(inputs).collect();
        let output = statement
            .outputs
            .iter()
            .zip(outputs)
            .map(|(old, new)| if old.is_empty() { old } else { new });
        proto::Node {
            input,
            output: output.cloned().collect(),
            name: self.nodes.take(name),
            op_type: statement.op_type.clone(),
            domain: statement.domain.clone(),
            attribute: statement
                .attributes
                .iter()
                .map(|(key, value)| self.attribute(key, value, &captures))
                .collect(),
            overload: String::new(),
        }
    }

    fn attribute(
        &self,
        key: &str,
        value: &Attribute,
        captures: &HashMap<&String, String>,
    ) -> Bytes {
        let plain = |kind| proto::Attribute { name: key.to_owned(), kind, ..Default::default() };
        let text = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let attribute = match value {
            &Attribute::Int(i) => proto::Attribute { i: Some(i), ..plain(kind::INT) },
            &Attribute::Float(f) => proto::Attribute { f: Some(f), ..plain(kind::FLOAT) },
            Attribute::Text(s) => proto::Attribute { s: Some(text(s)), ..plain(kind::STRING) },
            Attribute::Ints(list) => proto::Attribute { ints: list.to_vec(), ..plain(kind::INTS) },
            Attribute::Floats(list) => {
                proto::Attribute { floats: list.to_vec(), ..plain(kind::FLOATS) }
            }
            Attribute::Texts(list) => proto::Attribute {
                strings: list.iter().map(|s| text(s)).collect(),
                ..plain(kind::STRINGS)
            },
            Attribute::Tensor(value) => {
                let tensor = proto::Tensor {
                    raw_data: Bytes::copy_from_slice(value.bytes()),
                    ..header("", &value.spec())
                };
                proto::Attribute { t: Some(tensor.encode_to_vec().into()), ..plain(kind::TENSOR) }
            }
            Attribute::Graph(body) => proto::Attribute {
                g: Some(self.body(key, body, captures.clone())),
                ..plain(kind::GRAPH)
            },
        };
        attribute.encode_to_vec().into()
    }

    /// `names` has the new name of each value from outside.
    fn body<'a>(
        &self,
        name: &str,
        body: &'a Body,
        mut names: HashMap<&'a String, String>,
    ) -> Bytes {
        let renamed = |info: &proto::ValueInfo, name: &String| {
            proto::ValueInfo { name: name.clone(), ..info.clone() }.encode_to_vec().into()
        };
        let mut graph = proto::Graph { name: name.to_owned(), ..Default::default() };
        for input in &body.inputs {
            names.insert(&input.name, self.name(&input.name));
            graph.input.push(renamed(input, &names[&input.name]));
        }
        for statement in &body.statements {
            let inputs = Vec::from_iter(statement.reads().map(|old| names[old].clone()));
            let outputs = Vec::from_iter(statement.outputs.iter().map(|old| self.name(old)));
            graph.node.push(
                self.statement(statement, &statement.name, &inputs, &outputs)
                    .encode_to_vec()
                    .into(),
            );
            names.extend(statement.outputs.iter().zip(outputs));
        }
        graph
            .output
            .extend(body.outputs.iter().map(|output| renamed(output, &names[&output.name])));
        graph.encode_to_vec().into()
    }

    /// Makes `value` known as `name` too.
    pub(super) fn rename(&self, value: &str, name: &str) {
        self.push("Identity", &[value], &[], name.to_owned());
    }

    fn push(
        &self,
        op_type: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
        output: String,
    ) {
        self.list.borrow_mut().push(proto::Node {
            input: inputs.iter().copied().map(str::to_owned).collect(),
            name: self.nodes.take(&output),
            output: vec![output],
            op_type: op_type.to_owned(),
            attribute: attributes
                .iter()
                .map(|(key, value)| self.attribute(key, value, &HashMap::new()))
                .collect(),
            ..Default::default()
        });
    }

    pub(super) fn refuse(&self, error: Error) {
        self.fault.borrow_mut().get_or_insert(error);
    }

    /// Refuses what only `version` and later ones have.
    pub(super) fn needs(&self, version: i64, what: &str) {
        if self.version() < version {
            self.refuse(Error::argument(format!(
                "{what} needs opset {version}, but the loaded nodes have {}",
                self.version()
            )));
        }
    }

    fn fresh(&self, what: &str) -> String {
        self.name(&format!("{}/{what}", self.stem.borrow()))
    }

    /// Adds a node, and gives the name of its output.
    pub(super) fn emit(
        &self,
        op_type: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> String {
        SINCE
            .iter()
            .filter(|(_, names)| names.contains(&op_type))
            .for_each(|&(version, _)| self.needs(version, op_type));
        let output = self.fresh(op_type);
        self.push(op_type, inputs, attributes, output.clone());
        output
    }

    /// Like `emit`, for a node with `count` outputs.
    pub(super) fn emit_many(
        &self,
        op_type: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
        count: usize,
    ) -> Vec<String> {
        let mut outputs = vec![self.emit(op_type, inputs, attributes)];
        outputs.resize_with(count, || self.fresh(op_type));
        self.list.borrow_mut().last_mut().expect("it was just added").output.clone_from(&outputs);
        outputs
    }

    /// Like `emit`, without attributes.
    pub(super) fn op(&self, op_type: &str, inputs: &[&str]) -> String {
        self.emit(op_type, inputs, &[])
    }

    /// Like `emit`, for an operator whose `axes` are an input from version `moved` on.
    pub(super) fn along(
        &self,
        op_type: &str,
        x: &str,
        axes: &[usize],
        moved: i64,
        attributes: &[(&str, Attribute)],
    ) -> String {
        if axes.is_empty() {
            x.to_owned()
        } else if self.version() < moved {
            self.emit(
                op_type,
                &[x],
                &[attributes, &[("axes", ints(axes.iter().copied()))]].concat(),
            )
        } else {
            self.emit(op_type, &[x, &self.vector(axes.iter().map(|&axis| axis as i64))], attributes)
        }
    }

    pub(super) fn reduce(&self, op_type: &str, x: &str, axes: &[usize], keepdims: bool) -> String {
        self.along(
            op_type,
            x,
            axes,
            if op_type == "ReduceSum" { 13 } else { 18 },
            &[("keepdims", int(keepdims))],
        )
    }

    pub(super) fn unsqueeze(&self, x: &str, axes: impl IntoIterator<Item = usize>) -> String {
        self.along("Unsqueeze", x, &Vec::from_iter(axes), 13, &[])
    }

    /// Makes axis `from` of `rank` axis `to`, and keeps the order of the others.
    pub(super) fn move_axis(&self, x: &str, rank: usize, from: usize, to: usize) -> String {
        let mut order = Vec::from_iter((0..rank).filter(|&axis| axis != from));
        order.insert(to, from);
        if from == to {
            x.to_owned()
        } else {
            self.emit("Transpose", &[x], &[("perm", ints(order))])
        }
    }

    pub(super) fn cast(&self, x: &str, from: DType, to: DType) -> String {
        if from == to { x.to_owned() } else { self.emit("Cast", &[x], &[("to", int(code(to)))]) }
    }

    /// An initializer that is a list of floats would load as a weight, so that is a node.
    pub(super) fn constant(&self, value: Constant) -> String {
        let (spec, name) = (value.spec(), self.fresh("constant"));
        if spec.dtype.is_float() && spec.shape.rank() > 0 {
            self.push("Constant", &[], &[("value", Attribute::Tensor(value))], name.clone());
        } else {
            self.initializers.borrow_mut().push((name.clone(), value));
        }
        name
    }

    /// The constant whose element at each row-major position is `element(position)`.
    pub(super) fn table<T: Element>(
        &self,
        shape: impl Into<Shape>,
        element: impl FnMut(usize) -> T,
    ) -> String {
        let value = Constant::tabulate(shape.into(), element).map_err(|error| self.refuse(error));
        value.map(|value| self.constant(value)).unwrap_or_default()
    }

    pub(super) fn vector(&self, elements: impl IntoIterator<Item = i64>) -> String {
        let elements = Vec::from_iter(elements);
        self.table([elements.len()], |at| elements[at])
    }

    pub(super) fn number(&self, dtype: DType, value: f64) -> String {
        with_dtype!(dtype, T => self.table([], |_| T::from_f64(value)))
    }
}
