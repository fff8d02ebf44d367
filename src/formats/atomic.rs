//! Replacing a file so that it is always the old one or the new one, whole.
//!
//! To replace several files together, stage them all and only then commit each: whatever can run
//! out of room happens while staging.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::base::{Error, Result};

/// A file's next contents, complete on disk beside it. Dropping it leaves the old file as it is.
#[must_use = "the file is replaced only by `commit`"]
pub(crate) struct Staged {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    /// Puts what `write` writes in a temporary file beside `path`.
    pub(crate) fn new(
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Staged> {
        let staged = Staged::create(path).map_err(|error| {
            Error::argument(format!("cannot write {}: {error}", path.display()))
        })?;
        let mut out = BufWriter::with_capacity(1 << 16, staged.temporary.as_file());
        let written = write(&mut out).and_then(|()| out.flush());
        drop(out);
        written
            .and_then(|()| staged.temporary.as_file().sync_all())
            .map_err(|e| unsaved(path, e))?;
        Ok(staged)
    }

    fn create(path: &Path) -> io::Result<Staged> {
        let target = follow_links(path)?;
        let permissions = match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => {
                return Err(io::Error::other("it is read-only"));
            }
            Ok(old) => Some(old.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let temporary = tempfile::Builder::new()
            .prefix(".nativeops-")
            .permissions(permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(folder(&target))
            // The message would name the temporary file, which means nothing to the user.
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
                kind => kind.into(),
            })?;
        // Creating applied the umask, which is right only for a new file. Some file systems have
        // no permissions to set, and that is no reason not to save.
        let _ = permissions.map(|old| temporary.as_file().set_permissions(old));
        Ok(Staged { temporary, target })
    }

    /// Replaces the file.
    pub(crate) fn commit(self) -> Result<()> {
        self.temporary.persist(&self.target).map_err(|e| unsaved(&self.target, e.error))?;
        // This makes the rename outlast a power cut, on the file systems that support it.
        let _ = File::open(folder(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn unsaved(path: &Path, error: io::Error) -> Error {
    Error::runtime(format!("cannot write {}, which is left as it was: {error}", path.display()))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that writing to `path` would reach, which need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(next) => path = folder(&path).join(next),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(path: &Path, text: &str) -> Result<()> {
        Staged::new(path, |out| out.write_all(text.as_bytes()))?.commit()
    }

    #[test]
    fn a_full_disk_or_no_commit_leaves_only_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        save(&path, "old").unwrap();
        let failed = Staged::new(&path, |out| {
            out.write_all(&[0; 100_000])?;
            Err(io::Error::from_raw_os_error(libc::ENOSPC))
        });
        let message = failed.err().unwrap().to_string();
        assert!(message.contains("model") && message.contains("No space"), "{message}");
        drop(Staged::new(&path, |out| out.write_all(b"new")).unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn links_and_permissions_survive() {
        let folder = tempfile::tempdir().unwrap();
        let (link, path) = (folder.path().join("latest"), folder.path().join("model"));
        std::os::unix::fs::symlink("model", &link).unwrap();
        save(&link, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
        save(&link, "new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);

        fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
        for refused in [&path, folder.path(), &folder.path().join("missing/model")] {
            assert!(matches!(save(refused, "newer"), Err(Error::Argument(_))), "{refused:?}");
        }
    }
}
