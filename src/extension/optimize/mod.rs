//! Rewriting a graph with a library's passes and partitioners.

mod annotate;
mod assemble;
mod chooser;
mod groups;
mod parameters;
mod partitioner;
mod pass;
mod subgraph;

use super::Library;
use super::library::listed;
use super::marshal::Pairs;
use crate::base::{Error, Result};
use crate::graph::{Attrs, Graph, Inference};
use crate::mxnet::AttrReader;
use crate::ndarray::NDArray;
use crate::operator::Context;
pub(crate) use parameters::Parameters;

impl Library {
    /// Runs the partitioner `name`, or else the pass, on the graph of `inference`, which may be
    /// unfinished. The copies in `parameters` must be ready. Gives the new graph, and the
    /// parameters that it uses.
    pub(crate) fn optimize(
        &self,
        cx: &Context,
        name: &str,
        inference: &Inference,
        mut parameters: Parameters,
        options: &Attrs,
    ) -> Result<(Graph, Vec<(String, NDArray)>)> {
        let catalog = self.catalog()?;
        parameters.check_ready()?;
        let rewritten = if let Some(strategies) = catalog.partitioners.get(name) {
            let partition = || {
                let partitioner = partitioner::Partitioner {
                    library: self,
                    options: Pairs::new(options)?,
                    merges_edges: AttrReader::new(options).or("dedup_subgraph", false)?,
                    parameters: &parameters,
                };
                let graph = annotate::with_specs(inference, "[None]")?;
                strategies.iter().try_fold(graph, |graph, strategy| {
                    let place = format_args!("strategy {}", strategy.name);
                    partitioner.apply(strategy, &graph).map_err(|error| error.at(place))
                })
            };
            partition().map_err(|error| error.at(format_args!("partitioner {name}")))
        } else if let Some(&body) = catalog.passes.get(name) {
            let graph = annotate::with_specs(inference, "None")?;
            let pass = pass::Pass { library: self, name, body, options };
            pass.apply(&graph, &mut parameters).map_err(|e| e.at(format_args!("pass {name}")))
        } else {
            Err(Error::argument(format!(
                "it has no partitioner or pass {name:?}; its partitioners: {}; its passes: {}",
                listed(self.partitioners()),
                listed(self.passes())
            )))
        };
        let graph = rewritten.map_err(|error| error.at(self.image))?;
        let parameters = parameters.used_by(cx, &graph)?;
        Ok((graph, parameters))
    }
}
