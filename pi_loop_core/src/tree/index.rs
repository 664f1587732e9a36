//! The whole tree as the latest snapshot found it. The next snapshot reads only the files that differ from it.
//!
//! A snapshot that finds changes writes a new index file, and its record then names that. So a snapshot that is
//! killed before it is on record leaves the chain as it was.

use std::collections::BTreeSet;
use std::{fs, io};

use bstr::{BString, ByteSlice};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::git_view::GitView;
use super::pack;
use super::version::{Content, Delta, FileIdentity, TreePath, Version, is_same, join};
use crate::model::error::Result;
use crate::state::record::RecordId;
use crate::store::session_files::SessionFiles;
use crate::sys::files;
use crate::sys::io_failure::Context;

const PREFIX: &str = "index-";
const EXCERPT_PREFIX: &str = "excerpt-";

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    pub top: Entries,
    pub git: GitView,
    /// How many bytes of large ignored files this run has copied.
    pub large_ignored_bytes: u64,
    /// The files that a tool call has written by name. No tool can make such a file again, so it is followed even
    /// if it is in a cache.
    pub handwritten: BTreeSet<TreePath>,
    /// For a worktree without a sandbox, a listing of the user's own tree.
    pub origin: Option<Box<Index>>,
}

/// What is in a folder, sorted by name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entries(pub Vec<(BString, Node)>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    pub version: Version,
    /// A file that still has this stamp need not be read. It is `None` if the file had changed so shortly before
    /// the snapshot that a second change could leave the same stamp.
    pub stamp: Option<Stamp>,
    pub others_work: OthersWork,
    /// It is a cache or is in one. Such a folder may still have been looked into, for some of its files.
    pub is_in_cache: bool,
    /// For a folder that was not looked into, this is what it held when it last was.
    pub entries: Entries,
    #[serde(skip)]
    pub progress: Progress,
}

/// A file's identity, and the time of its last change of any kind, which no program can set back.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub identity: FileIdentity,
    pub changed: (i64, i64),
}

/// Whether a file holds uncommitted work that is not the worker's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum OthersWork {
    /// git is asked only when the worker first changes the file.
    #[default]
    NotAsked,
    Present,
    Absent,
}

/// How far the scan that is under way has come with a file.
#[derive(Clone, Copy, Default)]
pub(super) enum Progress {
    #[default]
    Done,
    NeedsReading,
}

/// It says nothing of the file, and so makes no two indexes differ.
impl PartialEq for Progress {
    fn eq(&self, _other: &Progress) -> bool {
        true
    }
}

impl Entries {
    pub fn get(&self, name: &[u8]) -> Option<&Node> {
        Some(&self.0[self.position(name)?].1)
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.search(name).ok()
    }

    fn search(&self, name: &[u8]) -> Result<usize, usize> {
        self.0
            .binary_search_by(|(known, _)| known.as_slice().cmp(name))
    }

    /// The node at `path` below this folder.
    pub fn find(&self, path: &[u8]) -> Option<&Node> {
        match path.split_once_str("/") {
            Some((folder, rest)) => self.get(folder)?.entries.find(rest),
            None => self.get(path),
        }
    }

    pub fn find_mut(&mut self, path: &[u8]) -> Option<&mut Node> {
        let (name, rest) = path.split_once_str("/").unwrap_or((path, b""));
        let position = self.position(name)?;
        let node = &mut self.0[position].1;
        if rest.is_empty() {
            Some(node)
        } else {
            node.entries.find_mut(rest)
        }
    }

    /// Whether the nearest folder above `path` that is on record is a cache.
    pub fn is_in_cache(&self, path: &[u8]) -> bool {
        let nearest = path
            .rfind_iter("/")
            .find_map(|slash| self.find(&path[..slash]));
        nearest.is_some_and(|folder| folder.is_in_cache)
    }

    /// Copies the node at `path` from `whole`, with the folders above it and any `.git` in those.
    pub fn copy_path_from(&mut self, whole: &Entries, path: &[u8]) {
        let (name, rest) = path.split_once_str("/").unwrap_or((path, b""));
        for name in [b".git", name] {
            if let (Some(node), Err(position)) = (whole.get(name), self.search(name)) {
                self.0.insert(
                    position,
                    (
                        name.into(),
                        Node {
                            entries: Entries::default(),
                            ..*node
                        },
                    ),
                );
            }
        }
        if let (Some(own), Some(whole), false) =
            (self.find_mut(name), whole.get(name), rest.is_empty())
        {
            own.entries.copy_path_from(&whole.entries, rest);
        }
    }

    /// Takes over the files of `excerpt`, all of which this has too.
    pub fn overlay(&mut self, excerpt: Entries) {
        for (name, newer) in excerpt.0 {
            match self.find_mut(&name) {
                Some(own) if own.version.is_folder() => own.entries.overlay(newer.entries),
                Some(own) => *own = newer,
                None => {}
            }
        }
    }

    /// Calls `visit` on every node below this folder, with the path of the folder that it is in and its name.
    pub fn for_each(&self, folder: &[u8], visit: &mut impl FnMut(&[u8], &[u8], &Node)) {
        for (name, node) in &self.0 {
            visit(folder, name, node);
            if !node.entries.0.is_empty() {
                node.entries.for_each(&join(folder, name), visit);
            }
        }
    }

    /// What differs between this folder and its `new` version. A folder comes before what is in it.
    pub fn deltas_to(&self, new: &Entries) -> Vec<Delta> {
        let mut deltas = Vec::new();
        compare_folders(b"", self, new, &mut deltas);
        deltas
    }
}

fn compare_folders(folder: &[u8], old: &Entries, new: &Entries, deltas: &mut Vec<Delta>) {
    for (name, old_node) in &old.0 {
        compare_nodes(folder, name, Some(old_node), new.get(name), deltas);
    }
    for (name, new_node) in new.0.iter().filter(|(name, _)| old.get(name).is_none()) {
        compare_nodes(folder, name, None, Some(new_node), deltas);
    }
}

fn compare_nodes(
    folder: &[u8],
    name: &[u8],
    old: Option<&Node>,
    new: Option<&Node>,
    deltas: &mut Vec<Delta>,
) {
    let is_cache =
        |node: Option<&Node>| node.is_some_and(|node| node.version.content == Content::Cache);
    let was_unseen = |node: Option<&Node>| {
        is_cache(node)
            || node.is_some_and(|node| matches!(node.version.content, Content::ClosedFolder(_)))
    };
    if is_cache(new) || (is_cache(old) && !new.is_some_and(|new| new.version.is_folder())) {
        return;
    }
    let path = || -> TreePath { join(folder, name) };
    let old_version = old.map(|node| node.version);
    let new_version = new.map(|node| node.version);
    if !is_cache(old) && !is_same(old_version, new_version) {
        deltas.push(Delta {
            path: path(),
            old: old_version,
            new: new_version,
        });
    }
    let nothing = Entries::default();
    let old_entries = old.map_or(&nothing, |node| &node.entries);
    let new_entries = new.map_or(&nothing, |node| &node.entries);
    if old_entries.0.is_empty() && new_entries.0.is_empty() {
        return;
    }
    let mut inside = Vec::new();
    compare_folders(&path(), old_entries, new_entries, &mut inside);
    if was_unseen(old) {
        // The ignored files that we now see for the first time are not new. An undo must not delete them.
        inside.retain(|delta| delta.old.is_some() || !delta.is_ignored());
    }
    deltas.append(&mut inside);
}

impl Index {
    /// `run` is the run's id.
    fn path(files: &SessionFiles, run: &str, number: u32) -> Utf8PathBuf {
        pack::folder(files).join(format!("{PREFIX}{run}-{number}"))
    }

    pub fn load(files: &SessionFiles, run: &str, number: u32) -> Result<Index> {
        Index::read(Index::path(files, run, number))
    }

    /// Any index that an earlier run has left. It spares a new run's first snapshot from copying every file again.
    pub fn left_by_earlier_run(files: &SessionFiles) -> Option<Index> {
        Index::all(files, PREFIX)
            .into_iter()
            .find_map(|path| Index::read(path).ok())
    }

    fn read(path: Utf8PathBuf) -> Result<Index> {
        let bytes = fs::read(&path).cannot("read", &path)?;
        Ok(postcard::from_bytes(&bytes)
            .map_err(io::Error::other)
            .cannot("read", &path)?)
    }

    pub fn save(&self, files: &SessionFiles, run: &str, number: u32) -> Result<()> {
        self.write(Index::path(files, run, number))
    }

    /// `id` tells an excerpt from the others of its run.
    fn excerpt_path(files: &SessionFiles, id: RecordId) -> Utf8PathBuf {
        pack::folder(files).join(format!("{EXCERPT_PREFIX}{id}"))
    }

    pub fn load_excerpt(files: &SessionFiles, id: RecordId) -> Result<Index> {
        Index::read(Index::excerpt_path(files, id))
    }

    pub fn save_as_excerpt(&self, files: &SessionFiles, id: RecordId) -> Result<()> {
        self.write(Index::excerpt_path(files, id))
    }

    fn write(&self, path: Utf8PathBuf) -> Result<()> {
        let bytes = postcard::to_stdvec(self)
            .map_err(io::Error::other)
            .cannot("write", &path)?;
        Ok(files::replace(&path, &bytes)?)
    }

    /// Also removes the excerpts, which a whole index has taken in.
    pub fn remove_all_but(files: &SessionFiles, run: &str, number: u32) {
        Index::remove_others(files, PREFIX, Some(Index::path(files, run, number)));
        Index::remove_excerpts_but(files, None);
    }

    pub fn remove_excerpts_but(files: &SessionFiles, id: Option<RecordId>) {
        Index::remove_others(
            files,
            EXCERPT_PREFIX,
            id.map(|id| Index::excerpt_path(files, id)),
        );
    }

    fn remove_others(files: &SessionFiles, prefix: &str, current: Option<Utf8PathBuf>) {
        for stale in Index::all(files, prefix)
            .into_iter()
            .filter(|path| Some(path) != current.as_ref())
        {
            let _ = files::remove(&stale);
        }
    }

    fn all(files: &SessionFiles, prefix: &str) -> Vec<Utf8PathBuf> {
        let entries = files::entries_of(&pack::folder(files));
        entries
            .filter(|entry| entry.file_name().starts_with(prefix))
            .map(|entry| entry.into_path())
            .collect()
    }
}
