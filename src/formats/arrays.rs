//! Loading and saving lists of arrays, in either format.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::atomic::Staged;
use super::source::{Source, check_rank};
use super::{ArrayList, params, safetensors};
use crate::base::{Error, Result, Tensor};
use crate::engine::{Blocking, Engine, Reading, Scope, Signal};
use crate::ndarray::NDArray;
use crate::operator::Context;

impl ArrayList {
    /// Reads a file in MXNet's format or as safetensors, whichever it holds, into host arrays.
    /// Element types that arrays lack are widened, such as bfloat16 to `f32`.
    pub fn load(cx: &Context, path: &Path) -> Result<ArrayList> {
        let (file, len) = open(path)?;
        ArrayList::read(&mut BufReader::new(file), len, &cx.scope).map_err(|e| e.at(path.display()))
    }

    pub(super) fn read(reader: &mut dyn Read, len: u64, scope: &Scope) -> Result<ArrayList> {
        let mut start = Vec::new();
        let peeked = (&mut *reader).take(9).read_to_end(&mut start);
        peeked.map_err(|error| Error::runtime(format!("cannot read: {error}")))?;
        let mut reader = start.as_slice().chain(reader);
        let source = &mut Source::new(&mut reader, len);
        let list = match &start[..] {
            // The length of a safetensors header can equal MXNet's magic number, so this is first.
            [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r'] => {
                safetensors::read(source, scope)
            }
            _ if start.starts_with(&params::MAGIC.to_le_bytes()) => params::read(source, scope),
            [b'P', b'K', ..] => Err(Error::argument(
                "this is a zip archive, as PyTorch, NumPy and MXNet 2 write; save it as safetensors",
            )),
            _ => Err(Error::argument(format!(
                "its {len} bytes start neither as MXNet's array files nor as safetensors do"
            ))),
        }?;
        list.check_names().map(|()| list)
    }

    fn check_names(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for name in self.names.iter().flatten() {
            let fault = if name.contains('\0') {
                "contains a NUL"
            } else if name.len() > params::MAX_NAME {
                "is too long"
            } else if !seen.insert(name) {
                "is used twice"
            } else {
                continue;
            };
            let start: String = name.chars().take(200).collect();
            return Err(Error::argument(format!("the name {start:?} {fault}")));
        }
        Ok(())
    }

    /// Waits for the arrays and writes them: as safetensors if `path` ends in `.safetensors`, and
    /// otherwise in MXNet's format. On any error an existing file is left as it was.
    pub fn save(&self, cx: &Context, path: &Path) -> Result<()> {
        self.snapshot(cx)?.block()?.stage(path)?.commit()
    }

    /// Queues a turn to read all the arrays. This never waits.
    pub(crate) fn snapshot(&self, cx: &Context) -> Result<Snapshot> {
        self.check_names()?;
        self.arrays
            .iter()
            .try_for_each(|a| check_rank(a.shape().rank()))
            .map_err(|e| e.at("an array"))?;
        let arrays = self.arrays.iter().map(|a| cx.on_host(a)).collect::<Result<Vec<_>>>()?;
        let reading = Engine::global()?.read_all(&cx.scope, arrays.iter().map(NDArray::var))?;
        Ok(Snapshot { list: ArrayList { arrays, names: self.names.clone() }, reading })
    }
}

/// Opens a regular file, and gives its length. Nothing bounds what a pipe or a device would give.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    let opened = fs::metadata(path).and_then(|about| match about.is_file() {
        true => File::open(path).and_then(check_download),
        false if about.is_dir() => Err(io::Error::other("it is a folder, not a regular file")),
        false => Err(io::Error::other("it is not a regular file")),
    });
    (opened.and_then(|file| file.metadata().map(|about| (file, about.len()))))
        .map_err(|error| Error::argument(format!("cannot read {}: {error}", path.display())))
}

/// Refuses what a clone or a download leaves in place of the file that was wanted.
fn check_download(file: File) -> io::Result<File> {
    let mut start = [0; 64];
    let len = file.read_at(&mut start, 0)?;
    let start = start[..len].trim_ascii_start().to_ascii_lowercase();
    if start.starts_with(b"version https://git-lfs.") {
        Err(io::Error::other("it is only a Git LFS pointer; run `git lfs pull` to get the file"))
    } else if start.starts_with(b"<!doctype html") || start.starts_with(b"<html") {
        Err(io::Error::other("it is a web page; download the file itself"))
    } else {
        Ok(file)
    }
}

/// Arrays as they are at one point of the program. From its signal until it is dropped, they can be
/// saved and nothing can change them.
pub(crate) struct Snapshot {
    list: ArrayList,
    reading: Reading,
}

impl Blocking for Snapshot {
    fn signal(&self) -> &Signal {
        self.reading.signal()
    }
}

impl Snapshot {
    /// The arrays, which must be dense, or the failure of one. The signal must have been raised.
    pub(crate) fn tensors(&self) -> Result<Vec<Tensor<'_>>> {
        self.reading.check()?;
        // SAFETY: `reading` holds the variable of every array, as its check has shown.
        self.list.arrays.iter().map(|array| unsafe { array.tensor() }).collect()
    }

    /// Writes the arrays beside `path`, in the format that its extension names, or reports the
    /// failure of one of them. The signal must have been raised.
    pub(crate) fn stage(&self, path: &Path) -> Result<Staged> {
        self.reading.check()?;
        // SAFETY: `reading` holds the variable of every array, as its check has shown.
        let tensor = |array| unsafe { NDArray::tensor(array) };
        let (arrays, names) = (self.list.arrays.iter(), self.list.names());
        if !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors")) {
            let values = arrays.map(|array| match array.is_sparse() {
                true => array.parts().map(params::Value::Sparse),
                false => tensor(array).map(params::Value::Dense),
            });
            let values = values.collect::<Result<Vec<_>>>()?;
            return Staged::new(path, |out| params::write(out, &values, names.unwrap_or(&[])));
        }
        let tensors = self.tensors().map_err(|error| error.at("safetensors").at(path.display()))?;
        let reserved = safetensors::RESERVED_NAME;
        if names.is_some_and(|names| names.iter().any(|name| name == reserved)) {
            let error = Error::argument(format!("the format reserves the name {reserved:?}"));
            return Err(error.at(path.display()));
        }
        Staged::new(path, |out| safetensors::write(out, &tensors, names))
    }
}
