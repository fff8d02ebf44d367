//! Handles to libraries, and finding an operator among the open ones.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::catalog::{Catalog, Definition};
use super::image::Image;
use super::operator::LibraryOp;
use crate::base::{Error, Result};
use crate::graph::{Attrs, Graph};
use crate::mxnet::REGISTRY;
use crate::mxnet::symbol::Description;
use crate::operator::Op;

/// An extension library. It stays open until [`Library::close`], whether or not the handle is kept.
#[derive(Clone)]
pub struct Library {
    id: u64,
    pub(super) image: &'static Image,
    catalog: &'static Catalog,
}

/// Oldest first.
static OPEN: Mutex<Vec<Library>> = Mutex::new(Vec::new());

/// `names` as a list for a message.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let list = names.collect::<Vec<_>>().join(", ");
    if list.is_empty() { "none".to_owned() } else { list }
}

impl Library {
    /// The version that libraries normally expect: MXNet 1.9.1.
    pub const MXNET_VERSION: i32 = 10901;

    /// Loads the library at `path`, and tells its `initialize` that this is MXNet `mxnet_version`.
    ///
    /// # Safety
    /// This runs the file's code, which must be sound and keep the rules of MXNet's `lib_api.h`.
    pub unsafe fn load(path: &Path, mxnet_version: i32) -> Result<Library> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let load = || {
            // SAFETY: the caller's promise.
            let image = unsafe { Image::open(path) }?;
            let catalog = image.initialize(mxnet_version, || Catalog::of(image))?;
            Ok(Library { id: NEXT.fetch_add(1, Ordering::Relaxed), image, catalog })
        };
        let library = load().map_err(|error: Error| error.at(path.display()))?;
        OPEN.lock().push(library.clone());
        Ok(library)
    }

    /// Ends lookups through this handle. Operators, graphs and queued calls go on working.
    pub fn close(&self) {
        OPEN.lock().retain(|open| open.id != self.id);
    }

    /// Whether it has not been closed.
    pub fn is_open(&self) -> bool {
        OPEN.lock().iter().any(|open| open.id == self.id)
    }

    /// The libraries that are open, oldest first.
    pub(crate) fn all_open() -> Vec<Library> {
        OPEN.lock().clone()
    }

    /// The file that it came from.
    pub fn path(&self) -> &Path {
        &self.image.path
    }

    /// The version of the interface that it was built for: 7, 10 or 11.
    pub(crate) fn interface_version(&self) -> i32 {
        self.image.version
    }

    /// The names of its operators.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.catalog.operators.keys().map(String::as_str)
    }

    /// The names of its partitioners.
    pub(crate) fn partitioners(&self) -> impl Iterator<Item = &str> {
        self.catalog.partitioners.keys().map(String::as_str)
    }

    /// The names of its graph passes.
    pub(crate) fn passes(&self) -> impl Iterator<Item = &str> {
        self.catalog.passes.keys().map(String::as_str)
    }

    pub(super) fn catalog(&self) -> Result<&'static Catalog> {
        if !self.is_open() {
            return Err(Error::argument("the library is closed; load it again").at(self.image));
        }
        Ok(self.catalog)
    }

    pub(super) fn definition(&self, name: &str) -> Result<&'static Definition> {
        self.catalog()?.operators.get(name).ok_or_else(|| {
            let known = listed(self.operators());
            Error::argument(format!("it has no operator {name:?}; it has {known}")).at(self.image)
        })
    }

    /// Its operator `name`, with these attributes.
    pub fn operator(&self, name: &str, attrs: &Attrs) -> Result<Op> {
        Ok(Arc::new(LibraryOp::new(self.definition(name)?, attrs, None)?))
    }

    /// The open library that has an operator `name`, if any does. Of several builds of one file
    /// that is the newest; between different files it would be a guess, and so is an error.
    pub(super) fn offering(name: &str) -> Result<Option<Library>> {
        let open = OPEN.lock();
        let mut offers = open.iter().rev().filter(|open| open.catalog.operators.contains_key(name));
        let Some(newest) = offers.next() else { return Ok(None) };
        match offers.find(|other| other.path() != newest.path()) {
            None => Ok(Some(newest.clone())),
            Some(other) => Err(Error::argument(format!(
                "both {} and {} have an operator {name:?}; close one, or use operator(lib, name)",
                other.image, newest.image
            ))),
        }
    }
}

/// The built-in operator `name`, or else that of an open library.
pub(crate) fn find_operator(name: &str, attrs: &Attrs) -> Result<Op> {
    match REGISTRY.get(name).map_or_else(|| Library::offering(name), |_| Ok(None))? {
        Some(library) => library.operator(name, attrs),
        None => REGISTRY.build(name, attrs),
    }
}

/// The operator of a node from a file, if it is no built-in one and an open library has it.
pub(crate) fn resolve(node: &Description, bodies: &[Graph]) -> Result<Option<Op>> {
    let Some(name) = node.op.as_deref().filter(|name| REGISTRY.get(name).is_none()) else {
        return Ok(None);
    };
    let Some(library) = Library::offering(name)? else { return Ok(None) };
    Ok(Some(Arc::new(LibraryOp::new(library.definition(name)?, &node.attrs, bodies.first())?)))
}
