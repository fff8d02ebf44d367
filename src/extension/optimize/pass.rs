//! Graph passes: the library gets the whole graph as text, and gives a whole graph back.

use std::any::Any;
use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::Arc;

use super::parameters::{Parameters, allocate, call_with_parameters};
use crate::base::{Error, Result};
use crate::extension::abi::Token;
use crate::extension::marshal::{Pairs, c_string, read_text, to_json};
use crate::extension::operator::LibraryOp;
use crate::extension::{Library, resolve};
use crate::graph::{Attrs, Graph, Operation};
use crate::mxnet::symbol::{Description, Document};
use crate::mxnet::{REGISTRY, is_annotation};
use crate::operator::Op;

/// Marks a node whose operator its name would not find again, such as one written in Julia or one
/// from a library that has been closed.
const TAG: &str = "__nativeops_operator__";

pub(super) struct Pass<'a> {
    pub(super) library: &'a Library,
    pub(super) name: &'a str,
    pub(super) body: Token,
    pub(super) options: &'a Attrs,
}

fn as_library_op(operation: &Operation) -> Option<&LibraryOp> {
    (&*operation.op as &dyn Any).downcast_ref()
}

/// Tags the nodes of `document`, which describes `graph`, with their places in `tagged`.
fn tag(document: &mut Document, graph: &Graph, tagged: &mut Vec<Operation>) -> Result<()> {
    for (description, node) in document.nodes.iter_mut().zip(&graph.topology()?.nodes) {
        let Some(operation) = &node.operation else { continue };
        if REGISTRY.get(&operation.name).is_none() || as_library_op(operation).is_some() {
            description.attrs.insert(TAG.to_owned(), tagged.len().to_string());
            tagged.push(operation.clone());
        }
        for (document, body) in description.subgraphs.iter_mut().zip(&operation.subgraphs) {
            tag(document, body, tagged)?;
        }
    }
    Ok(())
}

/// Removes the tags, and notes each under the address of its node.
fn untag(document: &mut Document, tags: &mut HashMap<*const Description, usize>) {
    for node in &mut document.nodes {
        let tag = node.attrs.remove(TAG).and_then(|text| text.parse().ok());
        tags.extend(tag.map(|tag: usize| (&raw const *node, tag)));
        node.subgraphs.iter_mut().for_each(|body| untag(body, tags));
    }
}

impl Pass<'_> {
    pub(super) fn apply(&self, graph: &Graph, parameters: &mut Parameters) -> Result<Graph> {
        let (mut document, mut tagged) = (Document::of(graph)?, Vec::new());
        tag(&mut document, graph, &mut tagged)?;
        let text = self.run(&to_json(&document), parameters)?;

        let mut document = Document::parse(text.as_bytes(), "the graph that it returned")?;
        let mut tags = HashMap::new();
        untag(&mut document, &mut tags);
        let graph = document.build(&mut |node, bodies| {
            let original = tags.get(&&raw const *node).and_then(|&tag| tagged.get(tag));
            self.operator(node, bodies, original.filter(|o| Some(&o.name) == node.op.as_ref()))
        })?;
        graph.topology()?;
        Ok(graph)
    }

    fn run(&self, text: &str, parameters: &mut Parameters) -> Result<String> {
        let (image, options) = (self.library.image, Pairs::new(self.options)?);
        let (text, name, (keys, values, count)) =
            (c_string(text)?, c_string(self.name)?, options.raw());
        let (mut additions, tables) = (parameters.additions(), parameters.tables()?);
        let (host, mut result) = ((&raw mut additions).cast(), String::new());
        // SAFETY: the token is this library's, and only the library is using the parameters. On
        // success the text is the host's to free.
        let ran = image.call(&mut || unsafe {
            let mut output = null_mut();
            let status = call_with_parameters!(
                (image.entry.run_pass), tables;
                self.body, text.as_ptr(), &mut output, keys, values, count, name.as_ptr();
                allocate, host
            );
            if status != 0 {
                result = read_text(output);
                image.free(output);
            }
            status
        });
        drop(tables);
        let ran = ran.map_err(|fault| Error::runtime(format!("it {fault}")));
        additions.failure.take().map_or(ran, Err)?;
        parameters.extend(additions);
        Ok(result)
    }

    /// The operator of a node that the pass returned, which may have been `original` before.
    fn operator(
        &self,
        node: &Description,
        bodies: &[Graph],
        original: Option<&Operation>,
    ) -> Result<Option<Op>> {
        let name = node.op.as_deref().unwrap_or_default();
        let definition = match original.map(|original| (original, as_library_op(original))) {
            Some((_, Some(op))) => Some(op.definition),
            Some((original, None))
                if node.attrs.iter().filter(|(key, _)| !is_annotation(key)).eq(&original.attrs) =>
            {
                return Ok(Some(original.op.clone()));
            }
            Some(_) => {
                return Err(Error::argument("a pass cannot change a Julia operator's attributes"));
            }
            None if REGISTRY.get(name).is_some() => None,
            None => self.library.catalog()?.operators.get(name),
        };
        let Some(definition) = definition else { return resolve(node, bodies) };
        Ok(Some(Arc::new(LibraryOp::new(definition, &node.attrs, bodies.first())?)))
    }
}
