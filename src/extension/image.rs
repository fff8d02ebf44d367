//! A library's code in this process, and the one way to call it.
//!
//! An image is never unloaded: names, functions and states all point into it, and its own static
//! objects and threads may too. So nothing can outlive it, whatever is closed or dropped first.

use std::collections::HashMap;
use std::ffi::c_int;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;

use super::abi::{Address, EntryPoints, Token, VERSIONS, symbol};
use super::frame::catch;
use super::marshal::read_text;
use crate::base::{Error, Result, platform};

pub(super) struct Image {
    pub(super) path: PathBuf,
    pub(super) version: c_int,
    pub(super) entry: EntryPoints,
    /// A library's message queue, and perhaps much else in it, has no lock of its own.
    turn: Mutex<()>,
    /// States to destroy as soon as the library is idle.
    dropped: Mutex<Vec<Token>>,
}

#[derive(Default)]
struct Images {
    /// By device and inode, as the dynamic loader tells files apart.
    by_file: HashMap<(u64, u64), Result<&'static Image>>,
    /// How many different files have been opened under each path.
    generations: HashMap<PathBuf, usize>,
}

static IMAGES: LazyLock<Mutex<Images>> = LazyLock::new(Mutex::default);
static EXITING: AtomicBool = AtomicBool::new(false);

/// Runs at exit, before the libraries' static destructors: lets running calls end and starts no more.
extern "C" fn quiesce() {
    // A library that calls `exit` itself holds the locks, so the waits must end.
    const PATIENCE: Duration = Duration::from_secs(10);
    EXITING.store(true, Ordering::SeqCst);
    if let Some(images) = IMAGES.try_lock_for(PATIENCE) {
        images.by_file.values().flatten().for_each(|image| drop(image.turn.try_lock_for(PATIENCE)));
    }
}

impl Image {
    /// The image of the file at `path`, which is loaded unless it has been already.
    ///
    /// # Safety
    /// The file's initialisers are sound, and its entry points keep the interface's rules.
    pub(super) unsafe fn open(path: &Path) -> Result<&'static Image> {
        let unreadable = |error| Error::argument(format!("cannot open the library: {error}"));
        let path = path.canonicalize().map_err(unreadable)?;
        let file = path.metadata().map_err(unreadable)?;
        let (Some(folder), Some(name), true) = (path.parent(), path.file_name(), file.is_file())
        else {
            return Err(Error::argument("it is not a file; give the path of a shared library"));
        };
        let mut images = IMAGES.lock();
        if let Some(image) = images.by_file.get(&(file.dev(), file.ino())) {
            return image.clone();
        }
        platform::check_library(&path)?;
        // The loader answers a path that it knows with the old code, even if the file was rebuilt.
        let generation = images.generations.entry(path.clone()).or_default();
        let mut spelling = folder.as_os_str().to_owned();
        spelling.push(format!("/{}", "./".repeat(*generation)));
        spelling.push(name);
        // SAFETY: the caller's promise. Every library exports the same names, hence `RTLD_LOCAL`.
        // Without `RTLD_NOW`, the first call of an undefined function would end the process.
        let library = unsafe { Library::open(Some(&spelling), RTLD_NOW | RTLD_LOCAL) };
        let library = Box::leak(Box::new(library.map_err(|error| {
            let reason = std::error::Error::source(&error).unwrap_or(&error);
            Error::argument(format!("it cannot be loaded as a shared library: {reason}"))
        })?));
        *generation += 1;
        // SAFETY: the caller's promise.
        let image = unsafe { Image::new(library, path) };
        images.by_file.insert((file.dev(), file.ino()), image.clone());
        image
    }

    /// # Safety
    /// As for `open`.
    unsafe fn new(library: &'static Library, path: PathBuf) -> Result<&'static Image> {
        // SAFETY: the caller's promise, and this is its type in every version.
        let version =
            unsafe { symbol::<unsafe extern "C" fn() -> c_int>(library, "_opVersion")?() };
        if !VERSIONS.contains(&version) {
            return Err(Error::argument(format!(
                "it has version {version} of the extension interface, but only {VERSIONS:?} are \
                 supported; build it with the lib_api.h of MXNet 1.9"
            )));
        }
        Ok(Box::leak(Box::new(Image {
            path,
            version,
            // SAFETY: the library has just told its version.
            entry: unsafe { EntryPoints::resolve(library, version) }?,
            turn: Mutex::new(()),
            dropped: Mutex::default(),
        })))
    }

    /// Asks the library whether it works with MXNet `version`, and if so runs `list`.
    pub(super) fn initialize<T>(
        &self,
        version: c_int,
        list: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // SAFETY: it takes any number.
        let accepted = self.call(&mut || unsafe { (self.entry.initialize)(version) });
        let listed = match accepted {
            Ok(()) => list(),
            Err(fault) => Err(Error::argument(format!(
                "offered MXNet version {version}, its initialize {fault}; set mxnet_version if it \
                 needs another"
            ))),
        };
        // SAFETY: `quiesce` may run at any time, and more than once. Handlers run in reverse order,
        // so it precedes the destructors of all that the library has made so far.
        unsafe { libc::atexit(quiesce) };
        listed
    }

    /// Runs `body`, which calls entry points and gives a status, while no other thread is in the
    /// library. `body` must not panic. An error is the rest of a sentence, such as "threw: ...".
    pub(super) fn call(&self, body: &mut dyn FnMut() -> c_int) -> Result<(), String> {
        let turn = self.turn.lock();
        if EXITING.load(Ordering::SeqCst) {
            return Err("was not run, since the process is exiting".to_owned());
        }
        let (before, mut status) = (self.message_count(), 0);
        let thrown = catch(&mut || status = body()).err();
        let fault = (status == 0).then(|| self.fault(thrown, before));
        drop(turn);
        self.destroy_dropped();
        fault.map_or(Ok(()), Err)
    }

    /// Like `call`, for entry points that fail only by throwing.
    pub(super) fn run(&self, body: &mut dyn FnMut()) -> Result<(), String> {
        self.call(&mut || {
            body();
            1
        })
    }

    fn message_count(&self) -> c_int {
        // SAFETY: the caller has the turn, and this only reads a length.
        self.entry.messages.as_ref().map_or(0, |messages| unsafe { (messages.count)() })
    }

    /// Describes a failure with the messages after the first `old` ones. The queue is never emptied.
    fn fault(&self, thrown: Option<String>, old: c_int) -> String {
        let mut text = thrown.map_or("failed".to_owned(), |what| format!("threw: {what}"));
        if let Some(messages) = &self.entry.messages {
            for index in old..self.message_count() {
                let mut message = std::ptr::null();
                // SAFETY: the caller has the turn, and the index is in range.
                if catch(&mut || unsafe { (messages.get)(index, &mut message) }).is_ok() {
                    // SAFETY: the library has just given this string.
                    let message = unsafe { read_text(message) };
                    text += if index == old { ": " } else { "; " };
                    text += message.trim();
                }
            }
        }
        text
    }

    /// Frees a result that the library allocated.
    ///
    /// # Safety
    /// The caller is inside `call`, and the interface gives `address` to the host.
    pub(super) unsafe fn free<T>(&self, address: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { (self.entry.free)(address as Address) }
    }

    /// Destroys a state. It never waits, since a finalizer may be what drops the state.
    ///
    /// # Safety
    /// This library made `state`, and nothing uses it any more.
    pub(super) unsafe fn destroy(&self, state: Token) {
        self.dropped.lock().push(state);
        self.destroy_dropped();
    }

    fn destroy_dropped(&self) {
        while !self.dropped.lock().is_empty() {
            // Whoever has the turn comes here after giving it up.
            let Some(_turn) = self.turn.try_lock() else { return };
            let states = std::mem::take(&mut *self.dropped.lock());
            let destroy = self.entry.destroy_state.filter(|_| !EXITING.load(Ordering::SeqCst));
            for (state, destroy) in states.into_iter().zip(destroy.into_iter().cycle()) {
                // SAFETY: `destroy`'s contract. A destructor that throws has nobody to tell.
                let _ = catch(&mut || unsafe { destroy(state) });
            }
        }
    }
}

/// An image is known by its path.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
