//! Partitioning: replacing each group of nodes by one node that holds it as a subgraph.

use std::collections::HashSet;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use super::annotate::notes_for;
use super::assemble::{Replacement, assemble};
use super::chooser::selector;
use super::groups::{self, Role};
use super::parameters::{Parameters, call_with_parameters};
use super::subgraph::{Cut, Use, borders};
use crate::base::{Error, Result};
use crate::extension::Library;
use crate::extension::abi::Token;
use crate::extension::catalog::{Definition, Strategy};
use crate::extension::marshal::{Pairs, c_string, read_list, read_text, to_json};
use crate::extension::operator::LibraryOp;
use crate::graph::{Attrs, Edge, Graph, Node, Operation};
use crate::mxnet::is_annotation;
use crate::mxnet::symbol::Document;

pub(super) struct Partitioner<'a> {
    pub(super) library: &'a Library,
    pub(super) options: Pairs,
    pub(super) merges_edges: bool,
    pub(super) parameters: &'a Parameters,
}

impl Partitioner<'_> {
    pub(super) fn apply(&self, strategy: &Strategy, graph: &Graph) -> Result<Graph> {
        let (topology, definition) = (graph.topology()?, self.definition(&strategy.operator)?);
        let text = c_string(&to_json(&Document::of(graph)?))?;
        let count = topology.nodes.len();
        let mut selector =
            selector(self.library.image, strategy.chooser, &text, count, &self.options)?;
        let role = |node: &Arc<Node>| match &node.operation {
            None => Role::Variable,
            // No library can run an operator that is written in Julia.
            Some(operation) if operation.deferred().is_some() => Role::Fixed,
            Some(_) => Role::Operator,
        };
        let sources = |edges: &Vec<Edge>| edges.iter().map(|edge| edge.node).collect();
        let inputs: Vec<Vec<usize>> = topology.inputs.iter().map(sources).collect();
        let roles: Vec<Role> = topology.nodes.iter().map(role).collect();
        let groups = groups::find(&inputs, &roles, &mut *selector)?;

        let taken: HashSet<&str> = topology.nodes.iter().map(|node| &*node.name).collect();
        let ids = (0..).filter(|id| !taken.contains(&*format!("_op{id}")));
        let (mut replacements, mut replaced_by) = (Vec::new(), vec![None; count]);
        for ((members, border), id) in groups.iter().zip(borders(topology, &groups)).zip(ids) {
            let source_name = |place: Use, edge: Edge| match replaced_by[edge.node] {
                Some(earlier) => Replacement::output_name(&replacements[earlier], place),
                None => topology.output_name(edge),
            };
            let cut =
                Cut { merges_edges: self.merges_edges, notes_states: strategy.review.is_some() };
            let subgraph = cut.extract(topology, members, &border, &source_name)?;
            let reviewed = strategy.review.map(|review| self.review(review, &subgraph.body, id));
            let Some(mut attrs) = reviewed.unwrap_or(Ok(Some(Attrs::new())))? else { continue };
            attrs.extend(notes_for(subgraph.body.heads()));
            let op = Arc::new(LibraryOp::new(definition, &attrs, Some(&subgraph.body))?);
            let (annotations, attrs) = attrs.into_iter().partition(|(key, _)| is_annotation(key));
            let subgraphs = vec![subgraph.body.clone()];
            let operation = Operation { subgraphs, ..Operation::new(op, &definition.name, attrs) };
            members.iter().for_each(|&node| replaced_by[node] = Some(replacements.len()));
            replacements.push(Replacement {
                name: format!("_op{id}"),
                operation,
                annotations,
                subgraph,
            });
        }
        assemble(topology, replacements, replaced_by)
    }

    /// The operator that stands for subgraphs: this library's, or else another open one's.
    fn definition(&self, name: &str) -> Result<&'static Definition> {
        match self.library.catalog()?.operators.get(name) {
            Some(definition) => Ok(definition),
            None => Library::offering(name)?
                .ok_or_else(|| Error::argument(format!("no open library has its operator {name}")))?
                .definition(name),
        }
    }

    /// The attributes for the subgraph's node, or `None` if the library rejects it.
    fn review(&self, function: Token, body: &Graph, id: c_int) -> Result<Option<Attrs>> {
        let (image, text) = (self.library.image, c_string(&to_json(&Document::of(body)?))?);
        let (tables, (keys, values, count)) = (self.parameters.tables()?, self.options.raw());
        let (mut accepted, mut attrs) = (0, Attrs::new());
        // SAFETY: the token is this library's, and only the library is using the parameters. The
        // attributes that it gives, and their lists, are the host's to free.
        let reviewed = image.call(&mut || unsafe {
            let (mut names, mut texts, mut len) = (null_mut(), null_mut(), 0);
            let status = call_with_parameters!(
                (image.entry.review), tables;
                function, text.as_ptr(), id, &mut accepted, keys, values, count, &mut names,
                &mut texts, &mut len;
            );
            if status != 0 && len > 0 {
                for (&name, &text) in read_list(names, len).iter().zip(read_list(texts, len)) {
                    attrs.insert(read_text(name), read_text(text));
                    [name, text].into_iter().for_each(|string| image.free(string));
                }
                [names, texts].into_iter().for_each(|list| image.free(list));
            }
            status
        });
        reviewed.map_err(|fault| Error::runtime(format!("reviewing subgraph {id} {fault}")))?;
        Ok((accepted != 0).then_some(attrs))
    }
}
