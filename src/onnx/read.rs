//! From a file's messages to a body. Calls of the model's functions are written out on the way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use prost::bytes::Bytes;

use super::model::{Attribute, Attributes, Body, Statement};
use super::proto::{self, decode, kind};
use super::registry::{self, OPSETS};
use super::tensors::{Files, Stored, element_type};
use crate::base::{Error, Result};
use crate::graph::check_name;

/// How deep functions, branches and loops may nest, all together.
pub(super) const MOST_NESTING: usize = 32;

/// What we lack, and the nodes or values that need it.
#[derive(Clone, Default)]
pub(super) struct Lacks(pub(super) BTreeMap<String, Vec<String>>);

impl Lacks {
    pub(super) fn add(&mut self, what: String, place: &str) {
        self.0.entry(what).or_default().push(place.to_owned());
    }
}

/// What the names in some nodes mean: in the model itself, or in one call of a function.
#[derive(Default)]
struct Scope {
    /// The version of each domain.
    versions: Rc<HashMap<String, i64>>,
    /// Goes before the names that the call defines.
    prefix: String,
    arguments: HashMap<String, String>,
    attributes: Attributes,
}

impl Scope {
    fn resolve(&self, name: &str) -> Result<String> {
        match self.arguments.get(name) {
            Some(argument) => Ok(argument.clone()),
            None if name.is_empty() => Ok(String::new()),
            None => check_name(&format!("{}{name}", self.prefix)),
        }
    }
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn versions(sets: &[proto::OperatorSet]) -> Rc<HashMap<String, i64>> {
    Rc::new(sets.iter().map(|set| (domain(&set.domain).to_owned(), set.version)).collect())
}

/// What a file is that starts as no model can.
fn other_format(content: &[u8]) -> Option<&'static str> {
    Some(match content {
        [] => "it is empty",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive, such as PyTorch saves; unpack it, or export the model as ONNX"
        }
        [b'{', ..] => "it is JSON, not ONNX; load_graph reads MXNet's graphs",
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => {
            "it is safetensors, with weights but no graph; load_arrays reads it"
        }
        _ => return None,
    })
}

struct Function {
    proto: proto::Function,
    versions: Rc<HashMap<String, i64>>,
    bytes: usize,
}

/// The arrays that a graph starts with. One of a type that we lack is `None`.
pub(super) type Initializers = Vec<(String, Option<Stored>)>;

/// What a model says of itself, such as the names of its classes.
pub(super) type Metadata = Arc<BTreeMap<String, String>>;

pub(super) struct Reader {
    pub(super) files: Files,
    pub(super) lacks: Lacks,
    /// The nodes, at any depth, for which another operator could stand in.
    pub(super) foreign: Vec<Arc<Statement>>,
    pub(super) metadata: Metadata,
    /// By domain, name and overload.
    functions: HashMap<[String; 3], Rc<Function>>,
    calls: usize,
    /// How many more bytes the calls of functions may stand for.
    allowance: usize,
}

impl Reader {
    pub(super) fn read(files: Files) -> Result<(Reader, Body, Initializers)> {
        if let Some(reason) = other_format(&files.content) {
            return Err(Error::argument(reason));
        }
        let model: proto::Model = decode(&files.content).map_err(|error| {
            proto::last_part(&files.content).into_iter().fold(error, |error, part| error.at(part))
        })?;
        let graph = model.graph.ok_or_else(|| Error::argument("it holds no ONNX graph"))?;
        let scope = Scope { versions: versions(&model.opset_import), ..Scope::default() };
        if scope.versions.is_empty() {
            return Err(Error::argument("it names no opset, and so is cut short or damaged"));
        }
        let mut functions = HashMap::new();
        for bytes in &model.functions {
            let proto: proto::Function = decode(bytes).map_err(|error| error.at("a function"))?;
            let key = [domain(&proto.domain), &proto.name, &proto.overload].map(str::to_owned);
            // A function's operators must mean the same in the model's versions.
            let mut versions = HashMap::clone(&versions(&proto.opset_import));
            versions
                .iter_mut()
                .for_each(|(domain, own)| *own = *scope.versions.get(domain).unwrap_or(own));
            let versions = Rc::new(versions);
            functions.insert(key, Rc::new(Function { proto, versions, bytes: bytes.len() }));
        }
        let allowance = (16 << 20) + 16 * model.functions.iter().map(Bytes::len).sum::<usize>();
        let pairs = model.metadata_props.iter().map(decode::<proto::Pair>);
        let pairs = pairs.map(|pair| pair.map(|pair| (pair.key, pair.value)));
        let metadata = Arc::new(pairs.collect::<Result<_>>().map_err(|e| e.at("its metadata"))?);
        let (lacks, foreign) = Default::default();
        let mut reader = Reader { files, lacks, foreign, metadata, functions, calls: 0, allowance };
        let (body, initializers) = reader.graph(&graph, &scope, 0)?;
        // The pages that were mapped make room for the weights.
        reader.files.content = Bytes::new();
        Ok((reader, body, initializers))
    }

    /// An inner graph's initializers become `Constant` nodes. The model's own are returned.
    fn graph(
        &mut self,
        bytes: &Bytes,
        scope: &Scope,
        depth: usize,
    ) -> Result<(Body, Initializers)> {
        let graph: proto::Graph = decode(bytes)?;
        let (mut initializers, mut statements) = (Vec::new(), Vec::new());
        for bytes in &graph.initializer {
            let tensor: proto::Tensor =
                decode(bytes).map_err(|error| error.at("an initializer"))?;
            let name = scope.resolve(&tensor.name)?;
            if name.is_empty() {
                return Err(Error::argument("an initializer has no name"));
            }
            let stored = self
                .tensor(&tensor, &name)
                .map_err(|e| e.at(format_args!("initializer {name}")))?;
            match stored {
                Some(stored) if depth > 0 => {
                    let value =
                        ("value".to_owned(), Attribute::Tensor(self.files.constant(&stored)?));
                    statements.push(plain("Constant", [value].into(), Vec::new(), name, scope));
                }
                stored => initializers.push((name, stored)),
            }
        }
        if !graph.sparse_initializer.is_empty() {
            self.lacks.add("sparse initializers".to_owned(), &graph.name);
        }
        let [inputs, outputs] = [&graph.input, &graph.output].map(|infos| {
            let info = |bytes| {
                let info: proto::ValueInfo = decode(bytes)?;
                match scope.resolve(&info.name)? {
                    name if name.is_empty() => Err(Error::argument("it has no name")),
                    name => Ok(proto::ValueInfo { name, ..info }),
                }
            };
            infos
                .iter()
                .map(info)
                .collect::<Result<Vec<_>>>()
                .map_err(|e| e.at("an input or output"))
        });
        self.nodes(&graph.node, scope, depth, &mut statements)?;
        Ok((Body::new(inputs?, statements, outputs?)?, initializers))
    }

    fn tensor(&mut self, tensor: &proto::Tensor, place: &str) -> Result<Option<Stored>> {
        let dtype =
            element_type(tensor.data_type.into()).map_err(|what| self.lacks.add(what, place));
        dtype.ok().map(|dtype| self.files.locate(tensor, dtype)).transpose()
    }

    fn nodes(
        &mut self,
        nodes: &[Bytes],
        scope: &Scope,
        depth: usize,
        statements: &mut Vec<Arc<Statement>>,
    ) -> Result<()> {
        if depth > MOST_NESTING {
            return Err(Error::argument(format!(
                "functions and graphs nest more than {MOST_NESTING} deep"
            )));
        }
        for (bytes, number) in nodes.iter().zip(1..) {
            let node: proto::Node =
                decode(bytes).map_err(|e| e.at(format_args!("node number {number}")))?;
            let names = [&node.name].into_iter().chain(&node.output);
            let Some(name) = names.into_iter().find(|name| !name.is_empty()) else {
                return Err(Error::argument(format!("node number {number} has no name or output")));
            };
            let place = |error: Error| error.at(format_args!("node {name} ({})", node.op_type));
            self.node(&node, name, scope, depth, statements).map_err(place)?;
        }
        Ok(())
    }

    fn node(
        &mut self,
        node: &proto::Node,
        name: &str,
        scope: &Scope,
        depth: usize,
        statements: &mut Vec<Arc<Statement>>,
    ) -> Result<()> {
        let name = check_name(&format!("{}{name}", scope.prefix))?;
        let [inputs, outputs] = [&node.input, &node.output].map(|names| {
            let resolve = |name: &String| {
                let name = scope.resolve(name)?;
                self.spend(if scope.prefix.is_empty() { 0 } else { name.len() + 32 })?;
                Ok(name)
            };
            let mut names = names.iter().map(resolve).collect::<Result<Vec<_>>>()?;
            names.truncate(
                names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            );
            Ok::<_, Error>(names)
        });
        let (inputs, outputs) = (inputs?, outputs?);
        let (attributes, is_whole) = self.attributes(&node.attribute, &name, scope, depth)?;
        let key = [domain(&node.domain), &node.op_type, &node.overload].map(str::to_owned);
        if let Some(function) = self.functions.get(&key).cloned() {
            return self.call(&function, [inputs, outputs], attributes, depth + 1, statements);
        }
        let [domain, op_type, _] = key;
        let mut captures = BTreeSet::new();
        for attribute in attributes.values() {
            if let Attribute::Graph(body) = attribute {
                self.spend(if scope.prefix.is_empty() { 0 } else { 32 * body.captures.len() })?;
                captures.extend(body.captures.iter().cloned());
            }
        }
        let version = scope.versions.get(&domain).copied();
        let version = version.ok_or_else(|| {
            Error::argument(format!("no opset is named for the domain {domain:?}"))
        })?;
        let (captures, entry) = (Vec::from_iter(captures), Err(String::new()));
        let mut statement = Statement {
            name,
            domain,
            op_type,
            version,
            attributes,
            inputs,
            outputs,
            captures,
            entry,
            stand_in: Default::default(),
        };
        if statement.outputs.is_empty() {
            return Ok(());
        } else if statement.domain.is_empty() && !OPSETS.contains(&version) {
            let (first, last) = OPSETS.into_inner();
            self.lacks.add(
                format!("opset {version}, since only {first} to {last} are known"),
                &statement.name,
            );
        } else if is_whole {
            statement.entry = registry::find(&statement)?;
        }
        let statement = Arc::new(statement);
        if statement.entry.as_ref().is_err_and(|what| !what.is_empty()) {
            self.foreign.push(statement.clone());
        }
        statements.push(statement);
        Ok(())
    }

    /// The attributes, and whether we have the types of them all.
    fn attributes(
        &mut self,
        attributes: &[Bytes],
        place: &str,
        scope: &Scope,
        depth: usize,
    ) -> Result<(Attributes, bool)> {
        let (mut read, mut is_whole) = (Attributes::new(), true);
        for bytes in attributes {
            let attribute: proto::Attribute = decode(bytes)?;
            let key = attribute.name.clone();
            let value = match &*attribute.ref_attr_name {
                "" => self
                    .attribute(attribute, place, scope, depth)
                    .map_err(|error| error.at(&key))?,
                name if scope.attributes.contains_key(name) => scope.attributes.get(name).cloned(),
                _ => continue,
            };
            is_whole &= value.is_some();
            read.extend(value.map(|value| (key, value)));
        }
        Ok((read, is_whole))
    }

    fn attribute(
        &mut self,
        attribute: proto::Attribute,
        place: &str,
        scope: &Scope,
        depth: usize,
    ) -> Result<Option<Attribute>> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(match attribute.kind {
            kind::FLOAT => Attribute::Float(attribute.f()),
            kind::INT => Attribute::Int(attribute.i()),
            kind::STRING => Attribute::Text(text(&attribute.s.unwrap_or_default()).into()),
            kind::FLOATS => Attribute::Floats(attribute.floats.into()),
            kind::INTS => Attribute::Ints(attribute.ints.into()),
            kind::STRINGS => Attribute::Texts(attribute.strings.iter().map(text).collect()),
            kind::TENSOR => match self.tensor(&decode(&attribute.t.unwrap_or_default())?, place)? {
                Some(stored) => Attribute::Tensor(self.files.constant(&stored)?),
                None => return Ok(None),
            },
            kind::GRAPH => {
                let (body, _) = self.graph(&attribute.g.unwrap_or_default(), scope, depth + 1)?;
                Attribute::Graph(Arc::new(body))
            }
            0 => return Err(Error::argument("it has no type")),
            _ => {
                self.lacks.add(format!("the type of the attribute {}", attribute.name), place);
                return Ok(None);
            }
        }))
    }

    /// Adds the nodes of a function, under names of their own.
    fn call(
        &mut self,
        function: &Function,
        [inputs, outputs]: [Vec<String>; 2],
        given: Attributes,
        depth: usize,
        statements: &mut Vec<Arc<Statement>>,
    ) -> Result<()> {
        let proto = &function.proto;
        if inputs.len() > proto.input.len() || outputs.len() > proto.output.len() {
            return Err(Error::argument("it has more inputs or outputs than its function"));
        }
        self.calls += 1;
        let prefix = format!("{:.64}#{}/", proto.name, self.calls);
        self.spend(function.bytes + 64 * (1 + proto.node.len()))?;
        let inputs = inputs.into_iter().chain(std::iter::repeat(String::new()));
        let arguments = proto.input.iter().cloned().zip(inputs).collect();
        let mut scope =
            Scope { versions: function.versions.clone(), prefix, arguments, ..Scope::default() };
        (scope.attributes, _) =
            self.attributes(&proto.attribute_proto, &proto.name, &scope, depth)?;
        scope.attributes.extend(given);
        for (own, output) in proto.output.iter().zip(outputs).filter(|(_, name)| !name.is_empty()) {
            match scope.arguments.get(own) {
                Some(same) => statements.push(plain(
                    "Identity",
                    Attributes::new(),
                    vec![same.clone()],
                    output,
                    &scope,
                )),
                None => drop(scope.arguments.insert(own.clone(), output)),
            }
        }
        self.nodes(&proto.node, &scope, depth, statements)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let refusal =
            || Error::argument("the model's functions call each other too often to be written out");
        self.allowance = self.allowance.checked_sub(bytes).ok_or_else(refusal)?;
        Ok(())
    }
}

/// A node that the file does not have, of an operator that is the same in all versions.
fn plain(
    op_type: &str,
    attributes: Attributes,
    inputs: Vec<String>,
    output: String,
    scope: &Scope,
) -> Arc<Statement> {
    Arc::new(Statement {
        name: output.clone(),
        domain: String::new(),
        op_type: op_type.to_owned(),
        version: scope.versions.get("").copied().unwrap_or(0),
        attributes,
        inputs,
        outputs: vec![output],
        captures: Vec::new(),
        entry: Ok(registry::REGISTRY[op_type]),
        stand_in: Default::default(),
    })
}
