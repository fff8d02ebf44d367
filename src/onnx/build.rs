//! From a file to a graph and its weights.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use super::model::{Body, Statement};
use super::proto;
use super::read::{Initializers, Lacks, Metadata, Reader};
use super::tensors::{Files, Stored, element_type};
use crate::base::{Error, Result};
use crate::graph::{Attrs, Declared, Graph, Node, Operation, Origin, Output};
use crate::lowering::{Composite, check_rank};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

/// The annotation of an input that has the names of its free dimensions, a line for each dimension.
pub(super) const DIMENSION_NAMES: &str = "__dimension_names__";
/// The annotation of an input that has its position among the file's.
pub(super) const POSITION: &str = "__position__";

/// What a graph's node keeps of its file.
pub(super) struct Kept {
    pub(super) statement: Arc<Statement>,
    /// What the file says of those of its outputs that are the model's.
    pub(super) results: Vec<proto::ValueInfo>,
    pub(super) metadata: Metadata,
}

/// A file that has been read, apart from its weights.
pub(crate) struct Model {
    source: Arc<str>,
    files: Files,
    body: Body,
    initializers: Initializers,
    lacks: Lacks,
    foreign: Vec<Arc<Statement>>,
    metadata: Metadata,
}

/// A node that we cannot run: its number among those, the name that `register_op` knows it by, its attributes,
/// and how many inputs it has.
pub(crate) type Foreign = (usize, String, Attrs, usize);

/// For some of the foreign nodes, an operator and the name that it is registered under, or else the
/// reason why that does not fit the node.
pub(crate) type Supplied = HashMap<usize, Result<(Op, String), String>>;

impl Model {
    pub(crate) fn read(path: &Path) -> Result<Model> {
        let source: Arc<str> = path.display().to_string().into();
        let (reader, body, initializers) =
            Reader::read(Files::open(path)?).map_err(|e| e.at(&source))?;
        let Reader { files, lacks, foreign, metadata, .. } = reader;
        Ok(Model { source, files, body, initializers, lacks, foreign, metadata })
    }

    /// The nodes that we cannot run, and whose kinds `is_wanted` picks.
    pub(crate) fn foreign(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Foreign> {
        let nodes = self.foreign.iter().enumerate().filter(|(_, node)| is_wanted(&node.kind()));
        nodes
            .map(|(at, node)| (at, node.kind(), spelled(node, usize::MAX), node.reads().count()))
            .collect()
    }

    /// The graph and its weights.
    pub(crate) fn build(
        &self,
        cx: &Context,
        supplied: &Supplied,
    ) -> Result<(Graph, Vec<(String, NDArray)>)> {
        self.supply(supplied).and_then(|()| self.assemble(cx)).map_err(|e| e.at(&self.source))
    }

    /// Gives the foreign nodes their operators, and lists everything that we still lack.
    fn supply(&self, supplied: &Supplied) -> Result<()> {
        let (mut lacks, mut suggestion) = (self.lacks.clone(), None);
        for input in &self.body.inputs {
            if let Err(what) = declared(input) {
                lacks.add(what, &input.name);
            }
        }
        for (number, node) in self.foreign.iter().enumerate() {
            match supplied.get(&number) {
                Some(Ok((op, _))) if op.signature().outputs.len() < node.outputs.len() => {
                    let (kind, count) = (node.kind(), node.outputs.len());
                    let reason =
                        format!("{kind}: it has {count} outputs, and {} has fewer", op.name());
                    lacks.add(reason, &node.name);
                }
                Some(Ok(stand_in)) => drop(node.stand_in.set(stand_in.clone())),
                Some(Err(reason)) => lacks.add(format!("{}: {reason}", node.kind()), &node.name),
                None => {
                    suggestion.get_or_insert_with(|| node.kind());
                    lacks.add(node.entry.clone().err().unwrap_or_default(), &node.name);
                }
            }
        }
        let mut message = "it needs what is not supported:".to_owned();
        for (what, places) in &lacks.0 {
            let more = if places.len() > 3 {
                format!(" and {} more", places.len() - 3)
            } else {
                String::new()
            };
            let _ = write!(
                message,
                "\n  {what}, at {}{more}",
                places[..places.len().min(3)].join(", ")
            );
        }
        if let Some(kind) = suggestion {
            let _ = write!(
                message,
                "\nA NativeOp of type T can stand in for an operator: register_op({kind:?}, T)"
            );
        }
        if lacks.0.is_empty() { Ok(()) } else { Err(Error::argument(message)) }
    }

    /// The values whose elements reach an output other than as some node's setting, and all that are used.
    fn uses(&self) -> [HashSet<&String>; 2] {
        let mut flows: HashSet<_> = self.body.outputs.iter().map(|output| &output.name).collect();
        let mut used = flows.clone();
        for node in self.body.statements.iter().rev() {
            used.extend(node.reads());
            if node.outputs.iter().any(|name| !name.is_empty() && flows.contains(name)) {
                let is_setting = |index| {
                    node.entry.as_ref().is_ok_and(|entry| {
                        entry.signature().input(index).is_some_and(|x| x.is_setting)
                    })
                };
                let data = node.inputs.iter().enumerate().filter(|(index, _)| !is_setting(*index));
                flows.extend(data.map(|(_, name)| name).chain(&node.captures));
            }
        }
        [flows, used]
    }

    fn assemble(&self, cx: &Context) -> Result<(Graph, Vec<(String, NDArray)>)> {
        let origin = Origin::Loaded(self.source.clone());
        let (mut values, mut weights) = (HashMap::<&str, Output>::new(), Vec::new());
        for (position, input) in self.body.inputs.iter().enumerate() {
            let declared = declared(input).map_err(Error::argument)?;
            let names = dimensions(input)
                .unwrap_or_default()
                .iter()
                .map(|dim| dim.param().replace('\n', " "));
            let notes = Attrs::from([
                (DIMENSION_NAMES.to_owned(), Vec::from_iter(names).join("\n")),
                (POSITION.to_owned(), position.to_string()),
            ]);
            let node = Node::variable(input.name.clone(), declared, notes, origin.clone());
            values.insert(&input.name, Output { node, index: 0 });
        }
        let ([flows, used], mut seen) = (self.uses(), HashSet::new());
        for (name, stored) in self.initializers.iter().filter(|(name, _)| used.contains(name)) {
            let Some(stored @ Stored { spec, .. }) = stored else { continue };
            let place = |error: Error| error.at(format_args!("initializer {name}"));
            if !seen.insert(name) {
                return Err(place(Error::argument("it is defined twice")));
            }
            let node = if spec.dtype.is_float() && spec.shape.rank() > 0 && flows.contains(name) {
                let array = NDArray::from_bytes(&cx.scope, spec.clone(), |bytes| {
                    self.files.fill(stored, bytes)
                });
                weights.push((name.clone(), array.map_err(place)?));
                let dims = Some(spec.shape.iter().copied().map(Some).collect());
                let declared = Declared { dtype: Some(spec.dtype), dims, ..Declared::default() };
                Node::variable(name.clone(), declared, Attrs::new(), origin.clone())
            } else {
                let op: Op = Arc::new(self.files.constant(stored).map_err(place)?);
                let operation = Operation {
                    labels: vec![name.clone()],
                    ..Operation::new(op, "Constant", Attrs::new())
                };
                Node::apply(name.clone(), operation, Vec::new(), Attrs::new(), origin.clone())?
            };
            values.insert(name, Output { node, index: 0 });
        }
        let results: HashMap<_, _> =
            self.body.outputs.iter().map(|info| (&info.name, info)).collect();
        let find = |values: &HashMap<&str, Output>, name: &String| {
            values
                .get(&**name)
                .cloned()
                .ok_or_else(|| Error::argument(format!("nothing defines {name}")))
        };
        for statement in &self.body.statements {
            let make = || {
                let inputs =
                    statement.reads().map(|name| find(&values, name)).collect::<Result<_>>()?;
                let results =
                    statement.outputs.iter().filter_map(|name| results.get(name).copied().cloned());
                let kept = Kept {
                    statement: statement.clone(),
                    results: results.collect(),
                    metadata: self.metadata.clone(),
                };
                let (name, operation) = (statement.name.clone(), operation(kept));
                Node::apply(name, operation, inputs, Attrs::new(), origin.clone())
            };
            let node = make().map_err(|error| error.at(statement))?;
            for (index, name) in
                statement.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty())
            {
                if values.insert(name, Output { node: node.clone(), index }).is_some() {
                    return Err(Error::argument(format!("{name} is defined twice")).at(statement));
                }
            }
        }
        let heads = self.body.outputs.iter().map(|output| find(&values, &output.name));
        match heads.collect::<Result<Vec<_>>>()? {
            heads if heads.is_empty() => Err(Error::argument("its graph has no outputs")),
            heads => Ok((Graph::new(heads), weights)),
        }
    }
}

/// The attributes as text, without the lists that are longer than `most`.
fn spelled(statement: &Statement, most: usize) -> Attrs {
    let text =
        |value| if most == usize::MAX { format!("{value}") } else { format!("{value:.most$}") };
    statement.attributes.iter().map(|(key, value)| (key.clone(), text(value))).collect()
}

/// The operation of a statement, with its stand-in or else our own operator.
fn operation(kept: Kept) -> Operation {
    let statement = &kept.statement;
    let (name, inputs, outputs) =
        (statement.kind(), statement.reads().count(), statement.outputs.len());
    let (stand_in, registered) = statement.stand_in.get().cloned().unzip();
    let mut attrs = spelled(statement, if stand_in.is_some() { usize::MAX } else { 16 });
    attrs.extend(registered.map(|name| ("op_type".to_owned(), name)));
    let op = stand_in.unwrap_or_else(|| {
        Arc::new(Composite { name: name.clone(), inputs, outputs, recipe: statement.clone() })
    });
    let labels = statement.outputs.clone();
    Operation { front_end: Some(Arc::new(kept)), labels, ..Operation::new(op, &name, attrs) }
}

pub(super) fn dimensions(info: &proto::ValueInfo) -> Option<&[proto::Dimension]> {
    Some(&info.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()?.dim)
}

/// What an input must be, or what we lack to hold it.
fn declared(input: &proto::ValueInfo) -> Result<Declared, String> {
    let tensor = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let tensor = tensor.ok_or("an input that is no dense array, such as a sequence")?;
    let length = |dim: &proto::Dimension| usize::try_from(dim.value?).ok();
    let dims: Option<Vec<_>> = dimensions(input).map(|dims| dims.iter().map(length).collect());
    check_rank(dims.as_ref().map_or(0, Vec::len)).map_err(|error| error.to_string())?;
    Ok(Declared {
        dtype: Some(element_type(tensor.elem_type.into())?),
        dims,
        is_binding: true,
        ..Declared::default()
    })
}
