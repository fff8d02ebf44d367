//! Loading and saving ONNX files.

use std::path::PathBuf;
use std::sync::Arc;

use jlrs::memory::gc::gc_safe;
use parking_lot::Mutex;

use super::export;
use super::waits::Ticket;
use crate::graph::{Graph, Inference};
use crate::ndarray::NDArray;
use crate::onnx::{Dimension, Export, Form, Model, Role, input_dimensions};
use crate::operator::Op;

/// A node's position, its kind, its attributes, and how many inputs it has.
type Foreign = (usize, String, Vec<(String, String)>, usize);

export! {
    /// A file without its weights, and its nodes of the `registered` kinds that we cannot run.
    fn nativeops_read_onnx(path: PathBuf, registered: Vec<String>) -> (Arc<Model>, Vec<Foreign>) {
        // SAFETY: reading a file has no access to Julia.
        let model = unsafe { gc_safe(|| Model::read(&path)) }?;
        let nodes = model.foreign(|kind| registered.iter().any(|name| name == kind)).into_iter();
        let nodes = nodes.map(|(at, kind, attrs, inputs)| (at, kind, Vec::from_iter(attrs), inputs));
        Ok((Arc::new(model), nodes.collect()))
    }

    /// Each of those nodes has in `supplied` its operator and that one's registered name, or else
    /// the reason why there is none.
    fn nativeops_build_onnx(
        cx,
        model: Arc<Model>,
        supplied: Vec<(usize, Option<Op>, String)>,
    ) -> (Graph, Vec<(String, NDArray)>) {
        let entry = |(at, op, text): (_, Option<Op>, String)| (at, op.map(|op| (op, text.clone())).ok_or(text));
        let supplied = supplied.into_iter().map(entry).collect();
        // SAFETY: reading a file has no access to Julia.
        unsafe { gc_safe(|| model.build(&cx, &supplied)) }
    }

    /// The dimensions of each variable that declares them as an input, in Julia's order.
    fn nativeops_onnx_inputs(graph: Graph) -> Vec<Option<Vec<Dimension>>> {
        let topology = graph.topology()?;
        let dims = |&node: &usize| Some(input_dimensions(&topology.nodes[node])?.into_iter().rev().collect());
        Ok(topology.variables.iter().map(dims).collect())
    }

    /// Each variable is a weight, or an input with these dimensions, or neither.
    fn nativeops_describe_onnx(
        graph: Graph,
        variables: Vec<(bool, Option<Vec<Dimension>>)>,
        trials: Vec<Arc<Mutex<Inference>>>,
        failure: Option<String>,
        forms: Vec<(usize, Form)>,
    ) -> Arc<Export> {
        let role = |variable: (bool, Option<Vec<Dimension>>)| match variable {
            (true, _) => Role::Weight,
            (_, Some(dims)) => Role::Input(dims.into_iter().rev().collect()),
            _ => Role::Unknown,
        };
        let (roles, trials) = (Vec::from_iter(variables.into_iter().map(role)), Vec::from_iter(trials.iter().map(|trial| trial.lock())));
        let trials = Vec::from_iter(trials.iter().map(|trial| &**trial));
        Export::new(&graph, &roles, &trials, failure, &forms.into_iter().collect()).map(Arc::new)
    }

    /// `weights` is an awaited snapshot of the variables that are weights.
    fn nativeops_save_onnx(export: Arc<Export>, path: PathBuf, weights: Arc<Ticket>) {
        let weights = weights.snapshot()?.tensors()?;
        // SAFETY: writing files has no access to Julia.
        unsafe { gc_safe(|| export.save(&path, &weights)) }
    }
}
