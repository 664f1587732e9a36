//! What is at one path at one moment, and how two such versions differ.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use camino::Utf8Path;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::blob::Blob;
use crate::model::change::UncoveredReason;

/// A path from the top of the tree, with `/` between its parts. It need not be UTF-8.
pub(crate) type TreePath = BString;

pub(super) fn on_disk(top: &Utf8Path, path: &[u8]) -> PathBuf {
    top.as_std_path().join(Path::new(OsStr::from_bytes(path)))
}

/// When the file, or anything about it, last changed. Unlike its modification time, no program can set this.
pub(super) fn changed_at(found: &Metadata) -> Option<Timestamp> {
    Timestamp::new(found.ctime(), found.ctime_nsec() as i32).ok()
}

/// The path of `name` in `folder`, which is empty for the top.
pub(super) fn join(folder: &[u8], name: &[u8]) -> TreePath {
    if folder.is_empty() {
        name.into()
    } else {
        [folder, b"/", name].concat().into()
    }
}

/// The folder that `path` is in, and its name there.
pub(super) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub content: Content,
    /// The permission bits.
    pub mode: u32,
    /// The user and the group. A change of these alone is no change.
    pub owner: (u32, u32),
    /// git ignores it, so its content is never shown.
    pub is_ignored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    File(Blob),
    /// A symlink, with its target.
    Link(Blob),
    /// A file of which there is no copy, for this reason.
    Unsaved(FileIdentity, UncoveredReason),
    Folder,
    /// A folder that was not looked into, for this reason.
    ClosedFolder(UncoveredReason),
    /// An ignored file or folder that a tool can make again. It is not looked at, and is in no delta.
    Cache,
}

/// Tells a file from any other without reading it. A rename keeps it, and an edit does not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    pub inode: u64,
    pub size: u64,
    pub modified: (i64, i64),
}

impl FileIdentity {
    pub fn of(found: &Metadata) -> FileIdentity {
        FileIdentity {
            inode: found.ino(),
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
        }
    }
}

impl Version {
    pub(super) fn new(content: Content, found: &Metadata) -> Version {
        // A link's own mode means nothing, and differs between systems.
        let mode = if found.is_symlink() {
            0o777
        } else {
            found.mode() & 0o7777
        };
        Version {
            content,
            mode,
            owner: (found.uid(), found.gid()),
            is_ignored: false,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.content, Content::Folder | Content::ClosedFolder(_))
    }

    /// False for a cache, of which a snapshot knows only that it is there.
    pub fn is_on_record(&self) -> bool {
        self.content != Content::Cache
    }

    /// Why there is no copy of it, if there is none.
    pub fn why_unsaved(&self) -> Option<UncoveredReason> {
        match self.content {
            Content::Unsaved(_, reason) | Content::ClosedFolder(reason) => Some(reason),
            Content::File(_) | Content::Link(_) | Content::Folder | Content::Cache => None,
        }
    }

    /// The bytes of a file, or the target of a link.
    pub fn blob(&self) -> Option<Blob> {
        match self.content {
            Content::File(blob) | Content::Link(blob) => Some(blob),
            Content::Unsaved(..) | Content::Folder | Content::ClosedFolder(_) | Content::Cache => {
                None
            }
        }
    }
}

/// Whether two versions are the same apart from their modes. `None` is a path at which there is nothing.
pub(super) fn has_same_content(a: Option<Version>, b: Option<Version>) -> bool {
    let (Some(a), Some(b)) = (a, b) else {
        return a.is_none() && b.is_none();
    };
    match (a.content, b.content) {
        (Content::Unsaved(a, _), Content::Unsaved(b, _)) => a == b,
        _ => a.content == b.content || (a.is_folder() && b.is_folder()),
    }
}

pub(super) fn is_same(a: Option<Version>, b: Option<Version>) -> bool {
    has_same_content(a, b) && a.map(|a| a.mode) == b.map(|b| b.mode)
}

/// One path that differs between two moments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delta {
    pub path: TreePath,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

impl Delta {
    pub fn reversed(self) -> Delta {
        Delta {
            path: self.path,
            old: self.new,
            new: self.old,
        }
    }

    /// A file that the worker has just put into `.gitignore` was no secret, so its first version decides.
    pub fn is_ignored(&self) -> bool {
        let [old, new] = self.files();
        old.or(new).is_some_and(|version| version.is_ignored)
    }

    /// The old and the new version, as far as they are worth naming. As in git, a folder counts only by what is in
    /// it, unless we could not look into it and it has come or gone.
    pub fn files(&self) -> [Option<Version>; 2] {
        let stays_a_folder = self
            .old
            .zip(self.new)
            .is_some_and(|(old, new)| old.is_folder() && new.is_folder());
        [self.old, self.new].map(|version| {
            version.filter(|version| version.content != Content::Folder && !stays_a_folder)
        })
    }

    /// Whether a report would name it.
    pub fn is_worth_naming(&self) -> bool {
        self.files().iter().any(Option::is_some)
    }

    /// The path as reports show it.
    pub fn name(&self) -> String {
        let is_folder = self.old.or(self.new).is_some()
            && self.files().iter().flatten().all(Version::is_folder);
        format!("{}{}", self.path, if is_folder { "/" } else { "" })
    }
}
