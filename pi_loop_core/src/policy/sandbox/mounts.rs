//! What each path is inside the sandbox, and that as bubblewrap's arguments.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileTypeExt;

use camino::{ReadDirUtf8, Utf8Path, Utf8PathBuf};

use crate::sys::files;

/// Each mount makes the next one slower, so a folder with this many entries is not sealed.
const MOST_SEALED_ENTRIES: usize = 500;

/// What is at a path, and below it as far as no deeper mount says otherwise. A path in a variant is one outside.
#[derive(Clone, Debug)]
pub(super) enum Mount {
    ReadOnly(Utf8PathBuf),
    Writable(Utf8PathBuf),
    /// An empty folder that goes with the sandbox.
    EmptyFolder,
    EmptyFile,
    /// A read-only folder that has only what is mounted in it.
    Sealed,
    /// A symlink with this target, in a sealed folder.
    Link(Utf8PathBuf),
    /// Like `ReadOnly`, for an entry of a sealed folder, which may be gone by the time that the sandbox starts.
    Entry,
    /// The `lower` folders, the last on top. What is written goes into `upper`, and `work` is the kernel's.
    CopyOnWrite {
        lower: Vec<Utf8PathBuf>,
        upper: Utf8PathBuf,
        work: Utf8PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Hidden,
    ReadOnly,
    Writable,
}

/// The mounts by their paths inside, which puts each folder before what is in it. All else is read-only. Of two
/// mounts at one path, the later counts.
#[derive(Default)]
pub(super) struct Mounts(BTreeMap<Utf8PathBuf, Mount>);

impl Mounts {
    pub fn put(&mut self, path: impl Into<Utf8PathBuf>, mount: Mount) {
        self.0.insert(path.into(), mount);
    }

    /// Gives a path this access. One that is not there is passed over.
    pub fn set(&mut self, path: &Utf8Path, access: Access) {
        let Ok(path) = path.canonicalize_utf8() else {
            return;
        };
        // People link a file to `/dev/null` to keep it empty. Everyone needs that device as it is.
        let is_device = path
            .metadata()
            .is_ok_and(|found| found.file_type().is_char_device());
        if is_device && access != Access::Writable {
            return;
        }
        let mount = match access {
            Access::Hidden if path.is_dir() => Mount::EmptyFolder,
            Access::Hidden => Mount::EmptyFile,
            Access::ReadOnly => Mount::ReadOnly(path.clone()),
            Access::Writable => Mount::Writable(path.clone()),
        };
        self.put(path, mount);
    }

    /// Makes a folder of ours read-only, unless it is also one that has a mount, such as `/tmp`.
    pub fn protect(&mut self, folder: &Utf8Path) {
        if !self.0.contains_key(&files::resolve(folder)) {
            self.set(folder, Access::ReadOnly);
        }
    }

    /// Whether what is written at `path` inside lands at the same path outside.
    pub fn writes_through(&self, path: &Utf8Path) -> bool {
        let nearest = path
            .ancestors()
            .find_map(|ancestor| self.0.get_key_value(ancestor));
        matches!(nearest, Some((inside, Mount::Writable(outside))) if inside == outside)
    }

    pub fn access_at(&self, path: &Utf8Path) -> Access {
        match path.ancestors().find_map(|ancestor| self.0.get(ancestor)) {
            Some(Mount::EmptyFolder | Mount::EmptyFile) => Access::Hidden,
            Some(Mount::ReadOnly(_) | Mount::Sealed | Mount::Link(_) | Mount::Entry) | None => {
                Access::ReadOnly
            }
            Some(Mount::Writable(_) | Mount::CopyOnWrite { .. }) => Access::Writable,
        }
    }

    /// Shows `folder` in the place of `path`. Of the mounts below `path`, those go that `folder` has no file for,
    /// because bubblewrap would make one.
    pub fn cover(&mut self, path: &Utf8Path, folder: &Utf8Path) {
        self.0
            .retain(|inner, mount| match inner.strip_prefix(path) {
                Ok(rest) => {
                    matches!(mount, Mount::EmptyFolder | Mount::EmptyFile)
                        && folder.join(rest).exists()
                }
                Err(_) => true,
            });
        self.put(path, Mount::Writable(folder.to_owned()));
    }

    /// A mount cannot be renamed, but a writable folder above it can, and would take it along. So each of those
    /// becomes a mount too. The folders in `tree` are the worker's to rename.
    pub fn pin_folders_outside(&mut self, tree: &Utf8Path) {
        let above_mounts = self.0.keys().flat_map(|path| path.ancestors());
        let loose: Vec<Utf8PathBuf> = above_mounts
            .filter(|folder| !folder.starts_with(tree) && !self.0.contains_key(*folder))
            .filter(|folder| self.writes_through(folder))
            .map(Utf8Path::to_owned)
            .collect();
        for folder in loose {
            self.put(folder.clone(), Mount::Writable(folder));
        }
    }

    /// Makes a read-only folder keep the entries that it has now. Otherwise a file that is put there later would be
    /// seen, and so would a hidden one that is replaced, because its mount goes with the old file.
    pub fn seal(&mut self, folder: &Utf8Path) {
        let list = |listing: ReadDirUtf8| {
            listing
                .take(MOST_SEALED_ENTRIES)
                .collect::<io::Result<Vec<_>>>()
        };
        // What cannot be listed would be missing from it.
        let Ok(entries) = folder.read_dir_utf8().and_then(list) else {
            return;
        };
        let is_shown_as_it_is = match folder
            .ancestors()
            .find_map(|above| self.0.get_key_value(above))
        {
            Some((inside, Mount::ReadOnly(outside))) => inside == outside,
            Some((_, mount)) => matches!(mount, Mount::Entry),
            None => true,
        };
        if !is_shown_as_it_is || entries.len() == MOST_SEALED_ENTRIES {
            return;
        }
        self.put(folder, Mount::Sealed);
        for path in entries.into_iter().map(|entry| entry.into_path()) {
            let mount = match path.read_link_utf8() {
                Ok(target) => Mount::Link(target),
                Err(_) if path.exists() => Mount::Entry,
                // bubblewrap would fail on such a thing as a network drive that has gone away.
                Err(_) => continue,
            };
            self.0.entry(path).or_insert(mount);
        }
    }

    /// `empty_file` is what a hidden file reads as.
    pub fn arguments(&self, empty_file: &Utf8Path) -> Vec<String> {
        let mut words: Vec<&str> = vec!["--ro-bind", "/", "/"];
        let (top, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|(path, _)| path.parent().is_none());
        for (path, mount) in top {
            add_mount(&mut words, path, mount, empty_file);
        }
        words.extend(["--dev", "/dev", "--proc", "/proc"]);
        for (path, mount) in others {
            add_mount(&mut words, path, mount, empty_file);
        }
        for (path, _) in self
            .0
            .iter()
            .filter(|(_, mount)| matches!(mount, Mount::Sealed))
        {
            words.extend(["--remount-ro", path.as_str()]);
        }
        words.into_iter().map(String::from).collect()
    }
}

fn add_mount<'a>(
    words: &mut Vec<&'a str>,
    path: &'a Utf8Path,
    mount: &'a Mount,
    empty_file: &'a Utf8Path,
) {
    match mount {
        Mount::ReadOnly(source) => words.extend(["--ro-bind", source.as_str()]),
        Mount::Writable(source) if source.starts_with("/dev") => {
            words.extend(["--dev-bind", source.as_str()])
        }
        Mount::Writable(source) => words.extend(["--bind", source.as_str()]),
        Mount::EmptyFolder => words.extend(["--perms", "0700", "--tmpfs"]),
        Mount::EmptyFile => words.extend(["--ro-bind", empty_file.as_str()]),
        Mount::Sealed => words.push("--tmpfs"),
        Mount::Link(target) => words.extend(["--symlink", target.as_str()]),
        Mount::Entry => words.extend(["--ro-bind-try", path.as_str()]),
        Mount::CopyOnWrite { lower, upper, work } => {
            for layer in lower {
                words.extend(["--overlay-src", layer.as_str()]);
            }
            words.extend(["--overlay", upper.as_str(), work.as_str()]);
        }
    }
    words.push(path.as_str());
}
