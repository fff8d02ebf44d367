//! Tests against `test/libraries/mock.cc`.

mod operators;
mod optimize;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::Library;
use crate::base::Result;
use crate::graph::Attrs;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

fn compile(path: &Path, flags: &[&str]) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/test/libraries/mock.cc");
    let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-shared", "-fPIC", source, "-o"]).arg(path).args(flags);
    assert!(compiler.status().unwrap().success());
}

/// A build of the mock in a file of its own, and so with counters of its own.
struct Mock(PathBuf, TempDir);

impl Mock {
    fn with(flags: &[&str]) -> Mock {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libmock.so");
        compile(&path, flags);
        Mock(path, folder)
    }

    fn new() -> Mock {
        static BYTES: LazyLock<Vec<u8>> =
            LazyLock::new(|| std::fs::read(&Mock::with(&[]).0).unwrap());
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libmock.so");
        std::fs::write(&path, &*BYTES).unwrap();
        Mock(path, folder)
    }

    fn load(&self) -> Library {
        load(&self.0).unwrap()
    }
}

fn load(path: &Path) -> Result<Library> {
    // SAFETY: these tests load only the mock, and files that are no libraries.
    unsafe { Library::load(path, Library::MXNET_VERSION) }
}

fn attrs(pairs: &[(&str, &str)]) -> Attrs {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn op(library: &Library, name: &str) -> Op {
    library.operator(name, &Attrs::new()).unwrap()
}

fn vector(values: &[f32]) -> NDArray {
    Context::default().array(values, [values.len()]).unwrap()
}

fn values(array: &NDArray) -> Vec<f32> {
    Context::default().to_vec(array).unwrap()
}

fn run(op: &Op, inputs: &[&NDArray]) -> Result<Vec<f32>> {
    let (cx, inputs) = (Context::default(), Vec::from_iter(inputs.iter().copied().cloned()));
    cx.to_vec(&cx.call(op, &inputs)?[0])
}

/// The live states, the states ever made, and digests of the input's version and the generators.
fn probe(library: &Library, x: &NDArray) -> Vec<f32> {
    run(&op(library, "probe"), &[x]).unwrap()
}

/// Checks that `result` is an error that names `path` and says `text`, and returns the message.
#[track_caller]
fn refused<T>(result: Result<T>, path: &(impl AsRef<Path> + Debug), text: &str) -> String {
    let message = result.err().expect("it must fail").to_string();
    let name = path.as_ref().file_name().unwrap().to_str().unwrap();
    assert!(message.contains(name) && message.contains(text), "{message}");
    message
}

#[test]
fn each_bad_library_has_its_own_error() {
    let mock = Mock::new();
    let [missing, text, cut] =
        ["missing.so", "text.so", "cut.so"].map(|name| mock.1.path().join(name));
    std::fs::write(&text, "no library").unwrap();
    std::fs::write(&cut, &std::fs::read(&mock.0).unwrap()[..6000]).unwrap();
    refused(load(&missing), &missing, "cannot open");
    refused(load(mock.1.path()), &mock.1.path(), "not a file");
    refused(load(&text), &text, "cannot be loaded as a shared library");
    refused(load(&cut), &cut, "cut short");
    for (flag, text) in [
        ("-DINCOMPLETE", "no entry point _opCallFree"),
        ("-DVERSION=12", "version 12 of the extension interface"),
        ("-DUNLINKED", "undefined symbol: left_out"),
        ("-DINVALID", "operator twice has no inferShape"),
    ] {
        let mock = Mock::with(&[flag]);
        refused(load(&mock.0), &mock.0, text);
        refused(load(&mock.0), &mock.0, text);
    }
    // SAFETY: it is the mock.
    refused(
        unsafe { Library::load(&mock.0, 10800) },
        &mock.0,
        "initialize failed: it needs MXNet 1.9",
    );
    assert_eq!(mock.load().interface_version(), 11);
}

#[test]
fn older_interfaces_run_stateful_operators() {
    for (version, failure) in [(7, "the operator failed"), (10, "failed: failed on request")] {
        let mock = Mock::with(&[&format!("-DVERSION={version}")]);
        let (library, x) = (mock.load(), vector(&[1.0, 2.0]));
        assert_eq!(library.interface_version(), version);
        assert_eq!(run(&op(&library, "remember"), &[&x]).unwrap(), [1.0, 2.0]);
        let failing = library.operator("add", &attrs(&[("fault", "fail")])).unwrap();
        assert!(refused(run(&failing, &[&x, &x]), &mock.0, failure).ends_with(failure));
    }
}

#[test]
fn closing_ends_lookups_and_nothing_else() {
    let (mock, cx, x) = (Mock::new(), Context::default(), vector(&[3.0]));
    let (library, other) = (mock.load(), mock.load());
    let slow = library.operator("add", &attrs(&[("sleep", "20")])).unwrap();
    let remember = op(&library, "remember");
    let (_, pullback) =
        cx.pullback(std::slice::from_ref(&x), |cx, xs| cx.call_one(&remember, xs)).unwrap();
    let queued = cx.call_one(&slow, &[x.clone(), x.clone()]).unwrap();
    library.close();
    library.close();
    refused(library.operator("add", &Attrs::new()), &mock.0, "closed");
    assert!(other.is_open() && !library.is_open());
    assert_eq!(values(&queued), [6.0]);
    assert_eq!(values(pullback.back(&cx, None).unwrap()[0].as_ref().unwrap()), [3.0]);
    assert_eq!(run(&op(&mock.load(), "add"), &[&x, &x]).unwrap(), [6.0]);
}

#[test]
fn a_rebuilt_file_loads_as_new_code_beside_the_old() {
    let (mock, x) = (Mock::new(), vector(&[1.0]));
    let old = op(&mock.load(), "add");
    std::fs::remove_file(&mock.0).unwrap();
    compile(&mock.0, &["-DSCALE=10"]);
    assert_eq!(run(&op(&mock.load(), "add"), &[&x, &x]).unwrap(), [20.0]);
    assert_eq!(run(&old, &[&x, &x]).unwrap(), [2.0]);
}
