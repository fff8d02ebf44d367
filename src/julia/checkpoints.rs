//! Loading and saving graphs and checkpoints.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use jlrs::memory::gc::gc_safe;

use super::export;
use super::waits::Ticket;
use crate::base::Error;
use crate::extension;
use crate::graph::{Attrs, Graph};
use crate::mxnet::symbol::{CUSTOM, CUSTOM_TYPE, Description, Document, FIELD_TYPES};
use crate::mxnet::{REGISTRY, checkpoint, is_annotation};
use crate::ndarray::NDArray;
use crate::operator::Op;

/// The name and attributes of a node that may be a Julia operator, which together decide that. An
/// operator that we lack counts as a `Custom` node of that type.
fn custom(node: &Description) -> Option<(String, Attrs)> {
    let op = node.op.as_ref().filter(|op| REGISTRY.get(op).is_none())?;
    let mut attrs = node.attrs.clone();
    attrs.retain(|key, _| !is_annotation(key) || key == FIELD_TYPES);
    attrs.extend((op != CUSTOM).then(|| (CUSTOM_TYPE.to_owned(), op.clone())));
    Some((node.name.clone(), attrs))
}

export! {
    /// A graph's file, with the name and attributes of each `Custom` node.
    fn nativeops_read_graph(path: PathBuf) -> (Arc<Document>, Vec<(String, Vec<(String, String)>)>) {
        let document = Document::load(&path)?;
        let (mut found, mut parts) = (BTreeSet::new(), vec![&document]);
        while let Some(part) = parts.pop() {
            found.extend(part.nodes.iter().filter_map(custom));
            parts.extend(part.nodes.iter().flat_map(|node| &node.subgraphs));
        }
        let found = found.into_iter().map(|(name, attrs)| (name, attrs.into_iter().collect()));
        Ok((Arc::new(document), found.collect()))
    }

    /// Each `Custom` node whose type is registered has its operator in `made`, or in `refused` the
    /// reason why there is none.
    fn nativeops_build_graph(
        document: Arc<Document>,
        made: Vec<((String, Attrs), Op)>,
        refused: Vec<((String, Attrs), String)>,
    ) -> Graph {
        let refused = refused.into_iter().map(|(key, reason)| (key, Err(Error::argument(reason))));
        let made = made.into_iter().map(|(key, op)| (key, Ok(op)));
        let customs: HashMap<_, _> = made.chain(refused).collect();
        document.build(&mut |node, bodies| match custom(node).and_then(|key| customs.get(&key)) {
            Some(op) => op.clone().map(Some),
            None if node.op.as_deref() == Some(CUSTOM) => Ok(None),
            None => extension::resolve(node, bodies),
        })
    }

    fn nativeops_load_parameters(cx, graph: Graph, path: PathBuf) -> Vec<(String, NDArray)> {
        // SAFETY: reading a file has no access to Julia.
        unsafe { gc_safe(|| checkpoint::load_parameters(&cx, &graph, &path)) }
    }

    /// `forms` has the position, operator name and attributes of each Julia operator's node.
    fn nativeops_describe_graph(graph: Graph, forms: Vec<(usize, String, Attrs)>) -> Arc<Document> {
        let mut document = Document::of(&graph)?;
        for (position, op, attrs) in forms {
            let node = &mut document.nodes[position];
            node.attrs.retain(|key, _| is_annotation(key) && key != FIELD_TYPES);
            node.attrs.extend(attrs);
            if op == CUSTOM && node.op.as_ref().is_some_and(|own| own != CUSTOM) {
                node.attrs.remove(CUSTOM_TYPE);
            } else {
                node.op = Some(op);
            }
        }
        Ok(Arc::new(document))
    }

    fn nativeops_start_checkpoint(cx, graph: Graph, variables: Vec<Option<NDArray>>) -> Arc<Ticket> {
        let snapshot = checkpoint::list_parameters(&graph, variables)?.snapshot(&cx)?;
        Ok(Arc::new(Ticket::Snapshot(snapshot)))
    }

    /// `arrays` is an awaited ticket from `start_checkpoint`, and the file to save it in.
    fn nativeops_save_graph(
        document: Arc<Document>,
        path: PathBuf,
        arrays: Option<(Arc<Ticket>, PathBuf)>,
    ) {
        let arrays = arrays.as_ref().map(|(ticket, path)| ticket.snapshot().map(|s| (s, &**path)));
        let arrays = arrays.transpose()?;
        // SAFETY: writing files has no access to Julia.
        unsafe { gc_safe(|| checkpoint::save(&document, &path, arrays)) }
    }
}
