//! What can be checked of a graph's parameters before the shape of its data is known.

use super::attrs::FromAttr;
use super::nodes::Registered;
use crate::base::{Error, Result, Shape};
use crate::graph::{Node, Operation, Topology};

/// Dimensions, with `None` for those that are open.
type Pattern = Vec<Option<usize>>;

/// Refuses the parameters that no data could fit. `shape_of` gives that of a variable, by its name.
pub(super) fn check_parameters<'a>(
    topology: &Topology,
    shape_of: impl Fn(&str) -> Option<&'a Shape>,
) -> Result<()> {
    let shape = |node: &Node| shape_of(&node.name).filter(|_| node.operation.is_none());
    let mut misfits = Vec::new();
    for node in &topology.nodes {
        let mut check = |variable: &Node, pattern: Option<Pattern>, verb: &str| {
            let (Some(shape), Some(pattern)) = (shape(variable), pattern) else { return };
            let fits = |(dim, &n): (&Option<usize>, &usize)| dim.is_none_or(|dim| dim == n);
            if pattern.len() == shape.rank() && pattern.iter().zip(shape.iter()).all(fits) {
                return;
            }
            let wanted: Shape = pattern.iter().map(|dim| dim.unwrap_or(0)).collect();
            let (name, key) = (&variable.name, pattern.contains(&None));
            let key = if key { ", where 0 is any length" } else { "" };
            misfits.push(format!("{name} has shape {shape}, but {node} {verb} {wanted}{key}"));
        };
        let Some(operation) = &node.operation else {
            check(node, node.declared.dims.clone(), "declares");
            continue;
        };
        let first = node.inputs.get(1).and_then(|input| shape(&input.node));
        for (index, input) in node.inputs.iter().enumerate().skip(1) {
            check(&input.node, pattern(operation, index, first), "needs");
        }
    }
    if misfits.is_empty() { Ok(()) } else { Err(Error::shape(misfits.join("\n  "))) }
}

/// What a layer needs of input `index`, which follows its data, given its `first` parameter's shape.
fn pattern(operation: &Operation, index: usize, first: Option<&Shape>) -> Option<Pattern> {
    operation.kept::<Registered>()?;
    let text = |key| operation.attrs.get(key).map(|text| text.trim());
    let count = |key| text(key).and_then(usize::parse);
    let with_kernel = |leading: [Option<usize>; 2]| {
        let kernel = Vec::<usize>::parse(text("kernel")?)?;
        Some(leading.into_iter().chain(kernel.into_iter().map(Some)).collect())
    };
    match (operation.name.as_str(), index) {
        ("FullyConnected", 1) => Some(vec![count("num_hidden"), None]),
        ("FullyConnected", _) => Some(vec![count("num_hidden")]),
        ("Convolution", 1) => with_kernel([count("num_filter"), None]),
        ("Deconvolution", 1) => {
            with_kernel([None, count("num_filter")?.checked_div(count("num_group").unwrap_or(1))])
        }
        ("Convolution" | "Deconvolution", _) => Some(vec![count("num_filter")]),
        ("Embedding", _) => Some(vec![count("input_dim"), count("output_dim")]),
        ("BatchNorm" | "BatchNorm_v1" | "LayerNorm", 1) => Some(vec![None]),
        ("BatchNorm" | "BatchNorm_v1" | "LayerNorm", _) => Some(vec![first.map(Shape::count)]),
        _ => None,
    }
}
