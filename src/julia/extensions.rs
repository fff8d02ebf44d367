//! Extension libraries.

use std::path::PathBuf;
use std::sync::Arc;

use jlrs::memory::gc::gc_safe;
use parking_lot::Mutex;

use super::export;
use crate::base::Error;
use crate::extension::{Library, Parameters};
use crate::graph::{Attrs, Graph, Inference};
use crate::ndarray::NDArray;
use crate::operator::Op;

/// Parameters until `optimize` takes them.
type Pending = Arc<Mutex<Option<Parameters>>>;

export! {
    /// A library, with its path, its interface version, and its operators, partitioners and passes.
    fn nativeops_load_library(
        path: PathBuf,
        mxnet_version: i64,
    ) -> (Arc<Library>, String, i64, Vec<Vec<String>>) {
        let version = i32::try_from(mxnet_version)
            .map_err(|_| Error::argument("mxnet_version is too large"))?;
        // SAFETY: to load a library is to trust it, as its docstring says. Nothing here uses Julia.
        let library = unsafe { gc_safe(|| Library::load(&path, version)) }?;
        let names = vec![
            library.operators().map(String::from).collect(),
            library.partitioners().map(String::from).collect(),
            library.passes().map(String::from).collect(),
        ];
        let (path, version) = (library.path().display().to_string(), library.interface_version());
        Ok((Arc::new(library), path, version.into(), names))
    }

    fn nativeops_close_library(library: Arc<Library>) {
        library.close();
        Ok(())
    }

    fn nativeops_is_library_open(library: Arc<Library>) -> bool {
        Ok(library.is_open())
    }

    fn nativeops_open_library_paths() -> Vec<String> {
        Ok(Library::all_open().iter().map(|open| open.path().display().to_string()).collect())
    }

    fn nativeops_library_operator(library: Arc<Library>, name: String, attrs: Attrs) -> Op {
        library.operator(&name, &attrs)
    }

    /// Queues copies of the variables' values, and gives the arrays that Julia must wait for.
    fn nativeops_copy_parameters(cx, graph: Graph, values: Vec<Option<NDArray>>) -> (Pending, Vec<NDArray>) {
        let parameters = Parameters::new(&cx, &graph, &values)?;
        let copies = parameters.copies();
        Ok((Arc::new(Mutex::new(Some(parameters))), copies))
    }

    fn nativeops_optimize(
        cx,
        library: Arc<Library>,
        name: String,
        inference: Arc<Mutex<Inference>>,
        parameters: Pending,
        options: Attrs,
    ) -> (Graph, Vec<(String, NDArray)>) {
        let parameters = parameters.lock().take();
        let parameters = parameters.ok_or_else(|| Error::runtime("the parameters are used up"))?;
        // SAFETY: nothing here uses Julia.
        unsafe { gc_safe(|| library.optimize(&cx, &name, &inference.lock(), parameters, &options)) }
    }
}
