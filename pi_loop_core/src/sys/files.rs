//! The few ways in which we touch files, each safe against a crash or a careless worker.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use camino::{Utf8DirEntry, Utf8Path, Utf8PathBuf};
use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::io_failure::{Context, IoResult};

/// Opens a regular file. A link is not followed and a FIFO does not block: both are errors.
pub(crate) fn open(path: &Utf8Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let not_regular = || io::Error::other("it is not a regular file");
    let file = match rustix::fs::open(path.as_std_path(), flags, Mode::RUSR | Mode::WUSR) {
        Err(rustix::io::Errno::LOOP) => return Err(not_regular()),
        opened => File::from(opened?),
    };
    if !file.metadata()?.is_file() {
        return Err(not_regular());
    }
    Ok(file)
}

/// Reads a regular file that should hold a name or a path. No more than 4 KiB is read.
pub(crate) fn read_short_text(path: &Utf8Path) -> io::Result<String> {
    io::read_to_string(open(path, OFlags::RDONLY)?.take(4096))
}

/// Tells a folder from a later one at the same path: its inode, which can be used again, and its birth.
pub(crate) type FolderIdentity = (u64, Option<SystemTime>);

pub(crate) fn identity_of(folder: &Utf8Path) -> io::Result<FolderIdentity> {
    let found = folder.metadata()?;
    Ok((found.ino(), found.created().ok()))
}

/// Turns "no such file" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether anything has this name, even a link that leads nowhere.
pub(crate) fn exists(path: &Utf8Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// What is in a folder, as far as it can be listed. One that is missing has nothing.
pub(crate) fn entries_of(folder: &Utf8Path) -> impl Iterator<Item = Utf8DirEntry> + use<> {
    folder.read_dir_utf8().into_iter().flatten().flatten()
}

/// Creates an empty file, unless the file is there.
pub(crate) fn touch(path: &Utf8Path) -> IoResult<()> {
    open(path, OFlags::WRONLY | OFlags::CREATE).cannot("create", path)?;
    Ok(())
}

/// Makes a folder, and those above it, that only this user can enter.
pub(crate) fn make_folder(path: &Utf8Path) -> IoResult<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .cannot("make the folder", path)
}

/// Replaces a file atomically with `bytes`. See [`replace_with`].
pub(crate) fn replace(path: &Utf8Path, bytes: &[u8]) -> IoResult<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Replaces a file atomically with what `write` writes.
///
/// Two writers of one path must not overlap, because they share the draft's name. In return, a writer that is
/// killed leaves no litter beyond the next write.
pub(crate) fn replace_with(
    path: &Utf8Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> IoResult<()> {
    let draft = draft_of(path);
    let written = open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
        .and_then(|mut file| write(&mut file))
        .and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.cannot("write", path)
}

/// The name under which the next version of `path` is written.
pub(crate) fn draft_of(path: &Utf8Path) -> Utf8PathBuf {
    format!("{path}.draft").into()
}

pub(crate) fn save_json(path: &Utf8Path, value: &impl Serialize) -> IoResult<()> {
    replace(path, &serde_json::to_vec(value).cannot("write", path)?)
}

/// Returns `None` if there is no such file.
pub(crate) fn load_json<T: DeserializeOwned>(path: &Utf8Path) -> IoResult<Option<T>> {
    let Some(bytes) = optional(fs::read(path)).cannot("read", path)? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes).cannot("read", path)
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Utf8Path) -> IoResult<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let removed = if is_folder {
        fs::remove_dir_all(path).or_else(|_| {
            make_folders_writable(path.as_std_path());
            fs::remove_dir_all(path)
        })
    } else {
        fs::remove_file(path)
    };
    optional(removed).cannot("remove", path)?;
    Ok(())
}

/// Nothing can be deleted from a read-only folder, and some tools make those.
fn make_folders_writable(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_folders_writable(&entry.path());
        }
    }
}

/// Appends with one write, so that the records of several processes never mix.
pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    if file.write(bytes)? < bytes.len() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

/// Copies a file, a link or a whole folder, if it is there. Files keep their time of last change. A FIFO or a
/// socket holds no data, and is passed over.
pub(crate) fn copy_all(from: &Utf8Path, to: &Utf8Path) -> IoResult<()> {
    let Some(found) = optional(from.symlink_metadata()).cannot("read", from)? else {
        return Ok(());
    };
    if found.is_dir() {
        make_folder(to)?;
        for entry in from.read_dir_utf8().cannot("list", from)? {
            let entry = entry.cannot("list", from)?;
            copy_all(entry.path(), &to.join(entry.file_name()))?;
        }
    } else if found.is_symlink() {
        let target = from.read_link().cannot("read", from)?;
        symlink(target, to).cannot("write", to)?;
    } else if found.is_file() {
        fs::copy(from, to).cannot("copy", from)?;
        let modified = found.modified().cannot("read", from)?;
        File::open(to)
            .and_then(|copy| copy.set_modified(modified))
            .cannot("write", to)?;
    }
    Ok(())
}

/// Moves a file or a whole folder, if it is there, also to another file system.
pub(crate) fn move_all(from: &Utf8Path, to: &Utf8Path) -> IoResult<()> {
    match optional(fs::rename(from, to)) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            copy_all(from, to)?;
            remove(from)
        }
        Err(error) => Err(error).cannot("move", from),
    }
}

/// `path` with its links resolved, as far as it exists. So it is the same before and after its last folders
/// are made.
pub(crate) fn resolve(path: &Utf8Path) -> Utf8PathBuf {
    let resolved = path.ancestors().find_map(|ancestor| {
        let real = ancestor.canonicalize_utf8().ok()?;
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(real.iter().chain(rest).collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

/// The file that writing to `path` would write. Unlike [`resolve`], this follows a link to a file that is not there.
pub(crate) fn end_of_links(path: &Utf8Path) -> Utf8PathBuf {
    const MOST_LINKS: usize = 40;
    let target_of = |link: &Utf8PathBuf| Some(link.parent()?.join(link.read_link_utf8().ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), target_of);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}

/// `path` from the top of the file system. It stays as it is if the current folder is gone.
pub(crate) fn absolute(path: &Utf8Path) -> Utf8PathBuf {
    camino::absolute_utf8(path).unwrap_or_else(|_| path.to_owned())
}
