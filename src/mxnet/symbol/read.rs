//! From text to a document, in every spelling since MXNet 0.8.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::{Description, Document, FIELD_TYPES, field_types_key, old_annotation};
use crate::base::{Error, Result};
use crate::formats::open;
use crate::graph::{Attrs, Edge, check_name};
use crate::mxnet::is_annotation;

/// What a partitioner notes on the variables of a subgraph.
const BODY_NOTES: [&str; 3] = ["isArg", "argName", "isAux"];

impl Document {
    pub(crate) fn load(path: &Path) -> Result<Document> {
        let source = path.display().to_string();
        let mut bytes = Vec::new();
        (open(path)?.0.read_to_end(&mut bytes))
            .map_err(|error| Error::argument(format!("cannot read {source}: {error}")))?;
        Document::parse(&bytes, &source)
    }

    /// `source` is what errors call the text.
    pub(crate) fn parse(bytes: &[u8], source: &str) -> Result<Document> {
        let parse = || {
            let root: Value = serde_json::from_slice(&to_utf8(bytes)?).map_err(|error| {
                let cause = if error.is_eof() { "is cut short" } else { "is not valid JSON" };
                Error::argument(format!("the graph {cause}: {error}"))
            })?;
            document(&root, &source.into(), root["attrs"]["mxnet_version"][1].as_u64())
        };
        parse().map_err(|error| error.at(source))
    }
}

/// The text without its byte-order mark. Windows tools also write UTF-16.
fn to_utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => return Ok(Cow::Borrowed(rest)),
        [0x12, 0x01, 0, 0, ..] => {
            return Err(Error::argument("this is an array file, not a graph"));
        }
        [0xFF, 0xFE, rest @ ..] => (u16::from_le_bytes, rest),
        [0xFE, 0xFF, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return Ok(Cow::Borrowed(bytes)),
    };
    let units: Vec<u16> = rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    let text = String::from_utf16(&units).map_err(|error| Error::argument(error.to_string()))?;
    Ok(Cow::Owned(text.into_bytes()))
}

/// Subgraphs recurse, as deep as the JSON parser's limit allows.
fn document(root: &Value, source: &Arc<str>, version: Option<u64>) -> Result<Document> {
    let listed = list(root, "nodes")?;
    let describe = |(position, node): (usize, &Value)| {
        description(node, listed.len(), source, version).map_err(|error| {
            let name = node["name"].as_str().map(|name| format!(" ({name})"));
            error.at(format_args!("node {position}{}", name.unwrap_or_default()))
        })
    };
    let mut nodes = listed.iter().enumerate().map(describe).collect::<Result<Vec<_>>>()?;
    for (position, node) in nodes.iter_mut().enumerate() {
        if let Some(types) = root["attrs"][field_types_key(position)][1].as_str() {
            node.attrs.insert(FIELD_TYPES.to_owned(), types.to_owned());
        }
    }
    let heads = edges(root, "heads", listed.len())?;
    if heads.is_empty() {
        return Err(Error::argument("\"heads\" is empty, so the graph has no output"));
    }
    Ok(Document { source: source.clone(), nodes, heads })
}

fn description(
    node: &Value,
    count: usize,
    source: &Arc<str>,
    version: Option<u64>,
) -> Result<Description> {
    let text = |key| node[key].as_str().ok_or_else(|| expected(key, "a string", &node[key]));
    let op = Some(text("op")?).filter(|&op| op != "null");
    let mut attrs = attributes(node, op.is_none())?;
    let is_old = version.map_or(node["attrs"].is_null(), |version| version < 905);
    if is_old && matches!(op, Some("argmax" | "argmin")) {
        attrs.retain(|key, value| key != "axis" || value != "-1");
    }
    let inputs = edges(node, "inputs", count)?;
    if op.is_none() && !inputs.is_empty() {
        return Err(Error::argument("a variable cannot have inputs"));
    }
    let bodies = if node["subgraphs"].is_null() { &[][..] } else { list(node, "subgraphs")? };
    let subgraph = |body| document(body, source, version).map_err(|error| error.at("its subgraph"));
    Ok(Description {
        op: op.map(str::to_owned),
        name: check_name(text("name")?)?,
        attrs,
        inputs,
        states: Vec::new(),
        subgraphs: bodies.iter().map(subgraph).collect::<Result<_>>()?,
    })
}

/// Merges the three keys that have held attributes.
fn attributes(node: &Value, is_variable: bool) -> Result<Attrs> {
    let mut attrs = Attrs::new();
    for table in ["attr", "param", "attrs"].into_iter().filter(|&table| !node[table].is_null()) {
        let entries = node[table].as_object();
        for (key, value) in entries.ok_or_else(|| expected(table, "an object", &node[table]))? {
            let value = match value {
                Value::String(text) => text.clone(),
                Value::Number(number) => number.to_string(),
                Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
                other => return Err(expected(key, "a string", other)),
            };
            let key = match old_annotation(key) {
                Some(("", annotation)) => annotation,
                // Beside `param`, everything in `attr` is a note of the user's.
                None if table == "attr" && !node["param"].is_null() && !is_annotation(key) => {
                    format!("__{key}__")
                }
                _ => key.clone(),
            };
            // A variable repeats the attributes of the operator that made it.
            if !is_variable || is_annotation(&key) || BODY_NOTES.contains(&key.as_str()) {
                attrs.insert(key, value);
            }
        }
    }
    Ok(attrs)
}

fn edges(parent: &Value, key: &str, count: usize) -> Result<Vec<Edge>> {
    let edge = |reference: &Value| {
        let number = |value: &Value| usize::try_from(value.as_u64()?).ok();
        let numbers = match reference.as_array().map(Vec::as_slice) {
            Some([node, index] | [node, index, _]) => number(node).zip(number(index)),
            _ => None,
        };
        match numbers {
            Some((node, index)) if node < count => Ok(Edge { node, index }),
            Some((node, _)) => Err(Error::argument(format!(
                "{key:?} refers to node {node}, but there are {count} nodes, counted from 0"
            ))),
            None => Err(expected(key, "a list of references such as [3, 0, 0]", reference)),
        }
    };
    list(parent, key)?.iter().map(edge).collect()
}

fn list<'a>(parent: &'a Value, key: &str) -> Result<&'a [Value]> {
    parent[key].as_array().map(Vec::as_slice).ok_or_else(|| expected(key, "a list", &parent[key]))
}

fn expected(key: &str, kind: &str, found: &Value) -> Error {
    Error::argument(match found {
        Value::Null => format!("{key:?} is missing; it must be {kind}"),
        _ => format!("{key:?} must be {kind}, but has {:.60}", found.to_string()),
    })
}
