//! The few ways in which we touch files, each safe against a crash or a careless worker.

use std::fs::{self, File};
use std::io::{self, Write};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{Mode, OFlags};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Context, Result};

/// Opens a regular file. A link is not followed and a FIFO does not block: both are errors.
pub(crate) fn open(path: &Utf8Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let not_regular = || io::Error::other("it is not a regular file");
    let file = match rustix::fs::open(path.as_std_path(), flags, Mode::RUSR | Mode::WUSR) {
        Err(rustix::io::Errno::LOOP) => return Err(not_regular()),
        opened => File::from(opened?),
    };
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(not_regular())
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces a file atomically. Writers of one path must not overlap: they share the draft's name, so that
/// a writer that is killed leaves no litter beyond the next write.
pub(crate) fn replace(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let draft = draft_of(path);
    open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
        .and_then(|mut file| file.write_all(bytes))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .cannot("write", path)
}

pub(crate) fn draft_of(path: &Utf8Path) -> Utf8PathBuf {
    format!("{path}.draft").into()
}

pub(crate) fn save(path: &Utf8Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value).cannot("write", path)?)
}

pub(crate) fn load<T: DeserializeOwned>(path: &Utf8Path) -> Result<Option<T>> {
    let bytes = optional(fs::read(path)).cannot("read", path)?;
    bytes
        .map(|bytes| serde_json::from_slice(&bytes))
        .transpose()
        .cannot("read", path)
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Utf8Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let removed = if is_folder {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    optional(removed).map(drop).cannot("remove", path)
}

/// Appends with one write, so that records of several processes never mix.
pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    if file.write(bytes)? < bytes.len() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}
