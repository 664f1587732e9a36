//! The list of sessions that have ended and have nothing left to tell.
//!
//! It spares a watcher of all sessions from opening them. It is only a cache: each entry holds the stamps of the
//! session's files, and counts for nothing once those have changed.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use camino::Utf8PathBuf;

use super::session_files::JOURNAL;
use super::state_dir::{StateDir, StateRoot};
use crate::model::name::SessionName;
use crate::sys::files;

const FOLDER: &str = ".retired";
const WORKTREE_MARK: &str = " with a worktree";

fn entry(dir: &StateDir) -> Utf8PathBuf {
    dir.private_path()
        .with_file_name(FOLDER)
        .join(dir.name().as_str())
}

/// These change with every record, every ping and every launch by a script.
pub(crate) fn stamps(dir: &StateDir) -> String {
    let paths = [
        dir.private_path().join(JOURNAL),
        dir.shared().ping(),
        dir.shared().brief(),
    ];
    let stamp = |path: Utf8PathBuf| {
        path.metadata()
            .ok()
            .map(|found| (found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
    };
    format!("{:?}", paths.map(stamp))
}

/// `stamps` were taken before the session was last looked at. If this fails, it is only looked at again.
pub(crate) fn add(dir: &StateDir, stamps: &str, has_worktree: bool) {
    let entry = entry(dir);
    let _ = fs::create_dir(entry.parent().unwrap_or(&entry));
    let _ = fs::write(
        entry,
        [stamps, if has_worktree { WORKTREE_MARK } else { "" }].concat(),
    );
}

pub(crate) fn remove(dir: &StateDir) {
    let entry = entry(dir);
    if fs::remove_file(&entry).is_ok() {
        let _ = fs::remove_dir(entry.parent().unwrap_or(&entry));
    }
}

/// Whether the session is in the list and can hold no work, as one with a worktree could.
pub(crate) fn is_done_with(dir: &StateDir) -> bool {
    files::read_short_text(&entry(dir)).is_ok_and(|saved| saved == stamps(dir))
}

/// The names in the list. Whatever we do to a session takes it out, but a script does not: see [`still_holds`].
pub(crate) fn names(root: &StateRoot) -> BTreeSet<SessionName> {
    let entries = root
        .folder_in_store()
        .join(FOLDER)
        .read_dir_utf8()
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().parse().ok())
        .collect()
}

/// The sessions of [`names`], in order.
pub(crate) fn dirs(root: &StateRoot) -> Vec<StateDir> {
    let in_store = root.folder_in_store();
    names(root)
        .into_iter()
        .map(|name| StateDir::inside(root.path(), &in_store, name))
        .collect()
}

pub(crate) fn still_holds(dir: &StateDir) -> bool {
    files::read_short_text(&entry(dir))
        .is_ok_and(|saved| saved.trim_end_matches(WORKTREE_MARK) == stamps(dir))
}

pub(crate) fn since(dir: &StateDir) -> Option<SystemTime> {
    entry(dir).metadata().ok()?.modified().ok()
}
