//! Graph nodes from MXNet's operators and annotations.

use std::sync::Arc;

use super::attrs::FromAttr;
use super::operators::REGISTRY;
use crate::base::{DType, Result, Storage};
use crate::builtins::created_spec;
use crate::graph::{Attrs, Declared, Graph, Node, Operation, Origin, check_name};
use crate::operator::Op;

/// Marks the operations whose name and attributes are those of a registered operator.
pub(crate) struct Registered;

/// The node's operation for `op`, which a file would call `name` and give these attributes.
pub(crate) fn operation(op: Op, name: &str, attrs: Attrs) -> Operation {
    let Some(entry) = REGISTRY.get(name) else { return Operation::new(op, name, attrs) };
    let dims = attrs.get("shape").and_then(|text| open_dims(text));
    let is_open = dims.as_ref().is_none_or(|dims| dims.contains(&None));
    let dtype = created_spec(&op).filter(|_| is_open).map(|spec| spec.dtype);
    let open = dtype.is_some().then(|| Declared { dtype, dims, ..Declared::default() });
    let name = if entry.names[0] == op.name() { entry.names[0] } else { name };
    Operation { front_end: Some(Arc::new(Registered)), open, ..Operation::new(op, name, attrs) }
}

/// The operation of the registered operator that has this name or alias.
pub(crate) fn builtin(name: &str, attrs: Attrs) -> Result<Operation> {
    let op = REGISTRY.build(name, &attrs)?;
    Ok(operation(op, REGISTRY.get(name).map_or(name, |entry| entry.names[0]), attrs))
}

/// A named input. Variables of one name are one variable.
pub(crate) fn variable(name: &str, annotations: Attrs) -> Result<Graph> {
    Ok(Graph::of(&annotated(check_name(name)?, annotations, Origin::Named)))
}

/// The variable that declares what its `annotations` say.
pub(crate) fn annotated(name: String, annotations: Attrs, origin: Origin) -> Arc<Node> {
    let text = |key| annotations.get(key).map(|text| text.trim());
    let storage = text("__storage_type__").and_then(|code| Storage::from_code(code.parse().ok()?));
    let declared = Declared {
        dtype: text("__dtype__").and_then(|code| DType::from_code(code.parse().ok()?)),
        dims: text("__shape__").and_then(open_dims),
        storage: storage.unwrap_or_default(),
        is_binding: false,
    };
    Node::variable(name, declared, annotations, origin)
}

/// A shape in which 0 is an open length, and `()` an open rank.
fn open_dims(text: &str) -> Option<Vec<Option<usize>>> {
    let dims = Vec::<isize>::parse(text.trim())?;
    let dim = |&n: &isize| usize::try_from(n).ok().filter(|&n| n > 0);
    (!dims.is_empty()).then(|| dims.iter().map(dim).collect())
}
