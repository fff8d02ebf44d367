//! Checkpoints: a graph's file, and an array file whose names start with `arg:` or `aux:`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::parameters::check_parameters;
use super::symbol::Document;
use crate::base::{Error, Result};
use crate::formats::{ArrayList, Snapshot, Staged};
use crate::graph::Graph;
use crate::ndarray::NDArray;
use crate::operator::Context;

/// The arrays in `path`, under the names of the variables of `graph`.
pub(crate) fn load_parameters(
    cx: &Context,
    graph: &Graph,
    path: &Path,
) -> Result<Vec<(String, NDArray)>> {
    let list = ArrayList::load(cx, path)?;
    let file: Arc<str> = path.display().to_string().into();
    name_parameters(graph, list, &file).map_err(|error| error.at(file))
}

fn name_parameters(
    graph: &Graph,
    list: ArrayList,
    file: &Arc<str>,
) -> Result<Vec<(String, NDArray)>> {
    if list.names.is_none() && !list.arrays.is_empty() {
        return Err(Error::argument("its arrays have no names, so they are no graph's parameters"));
    }
    let mut parameters = HashMap::new();
    let mut prefixed = false;
    for (key, array) in list.names.iter().flatten().zip(list.arrays) {
        let name = key.strip_prefix("arg:").or_else(|| key.strip_prefix("aux:"));
        prefixed |= name.is_some();
        let name = name.unwrap_or(key);
        if parameters.insert(name.to_owned(), array).is_some() {
            return Err(Error::argument(format!("it has two arrays for {name}")));
        }
    }
    let topology = graph.topology()?;
    let variables = topology.variables.iter().map(|&node| &topology.nodes[node]);
    let used: Vec<_> = variables.filter_map(|v| Some((v, parameters.get(&v.name)?))).collect();
    if let Some(name) = parameters.keys().min().filter(|_| used.is_empty() && !prefixed) {
        return Err(Error::argument(format!(
            "none of its names, such as {name:?}, is a variable of the graph; Gluon's \
             save_parameters writes such files, and its export writes a checkpoint"
        )));
    }
    check_parameters(topology, |name| parameters.get(name).map(NDArray::shape))?;
    for (variable, array) in used {
        variable.stored.get_or_init(|| (file.clone(), array.spec()));
    }
    Ok(parameters.into_iter().collect())
}

/// The array file's content, given an entry for each of the topology's variables.
pub(crate) fn list_parameters(graph: &Graph, variables: Vec<Option<NDArray>>) -> Result<ArrayList> {
    let topology = graph.topology()?;
    let given = topology.variables.iter().zip(&variables);
    let given = given.filter_map(|(&node, array)| Some((node, array.as_ref()?)));
    let shapes: HashMap<&str, _> =
        given.clone().map(|(node, array)| (&*topology.nodes[node].name, array.shape())).collect();
    check_parameters(topology, |name| shapes.get(name).copied())?;
    Ok(ArrayList::named(given.map(|(node, array)| {
        let kind = if topology.is_auxiliary[node] { "aux" } else { "arg" };
        (format!("{kind}:{}", topology.nodes[node].name), array.clone())
    })))
}

/// Writes a graph's file, and with `arrays` its parameters' too. Neither replaces an old file until
/// both are complete.
pub(crate) fn save(
    document: &Document,
    path: &Path,
    arrays: Option<(&Snapshot, &Path)>,
) -> Result<()> {
    let arrays = arrays.map(|(snapshot, path)| snapshot.stage(path)).transpose()?;
    let graph = Staged::new(path, |out| out.write_all(document.to_json().as_bytes()))?;
    arrays.into_iter().chain([graph]).try_for_each(Staged::commit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Attrs;

    #[test]
    fn names_lose_their_prefixes_and_misfits_are_refused() {
        let declared = Attrs::from([("__shape__".to_owned(), "(2, 0)".to_owned())]);
        let graph = crate::mxnet::variable("w", declared).unwrap();
        let load = |entries: &[(&str, [usize; 2])]| {
            let entry = |&(name, shape): &(&str, [usize; 2])| {
                (name.to_owned(), Context::default().array(&[0f32; 6], shape).unwrap())
            };
            name_parameters(&graph, ArrayList::named(entries.iter().map(entry)), &"file".into())
        };
        for key in ["arg:w", "aux:w", "w"] {
            assert_eq!(load(&[(key, [2, 3])]).unwrap()[0].0, "w");
        }
        for (entries, expected) in [
            (&[("arg:w", [3, 2])][..], "w has shape (3, 2), but variable w declares (2, 0)"),
            (&[("arg:w", [2, 3]), ("aux:w", [2, 3])], "two arrays for w"),
            (&[("0.weight", [2, 3])], "save_parameters"),
        ] {
            let error = load(entries).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
