//! The list of sessions that have ended and have nothing left to tell.
//!
//! It spares a watcher of all sessions, and a status of all, from opening them. It is only a cache. Our launch,
//! resume, ping and purge take a session off the list. A script does not, so each entry is a file with the time of the session's
//! `brief.md`, and counts for nothing once there is another brief or a `PING`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use camino::{Utf8DirEntry, Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use rustix::fs::{AtFlags, statat};

use super::shared_folder::{BRIEF, PING};
use super::state_dir::{StateDir, StateRoot};
use crate::sys::files;

const FOLDER: &str = ".retired";
/// The text of the entry of a session that can hold no work. Any other is empty, as a full disk would leave it.
const NO_WORKTREE: &str = "no worktree";

/// Which entries of the list are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entries {
    /// This costs next to nothing, and includes a session that a script has pinged or launched since.
    All,
    /// Those that no script has touched.
    Untouched,
    /// Those of them that can hold no work either, as one with a worktree could.
    DoneWith,
}

fn entry(dir: &StateDir) -> Utf8PathBuf {
    dir.private_path()
        .with_file_name(FOLDER)
        .join(dir.name().as_str())
}

pub(crate) fn time_of_brief(dir: &StateDir) -> SystemTime {
    let brief = dir.shared().brief().metadata();
    brief
        .and_then(|brief| brief.modified())
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

/// `time_of_brief` was taken before the session was last looked at. If this fails, it is only looked at again.
pub(crate) fn add(dir: &StateDir, time_of_brief: SystemTime, may_have_worktree: bool) {
    let entry = entry(dir);
    let _ = fs::create_dir(entry.parent().unwrap_or(&entry));
    let _ = fs::write(&entry, if may_have_worktree { "" } else { NO_WORKTREE });
    let _ = File::open(&entry).and_then(|entry| entry.set_modified(time_of_brief));
}

pub(crate) fn remove(dir: &StateDir) {
    let entry = entry(dir);
    if fs::remove_file(&entry).is_ok() {
        let _ = fs::remove_dir(entry.parent().unwrap_or(&entry));
    }
}

fn list(in_store: &Utf8Path) -> Vec<Utf8DirEntry> {
    files::entries_of(&in_store.join(FOLDER)).collect()
}

pub(crate) fn names(root: &StateRoot, wanted: Entries) -> HashSet<String> {
    let mut entries = list(&root.folder_in_store());
    if wanted != Entries::All && !entries.is_empty() {
        // There may be thousands, and a path from an open folder is much quicker to look up than a whole one.
        let root = File::open(root.path()).ok();
        entries = entries
            .into_par_iter()
            .filter(|entry| still_holds(entry, root.as_ref(), wanted))
            .collect();
    }
    entries
        .iter()
        .map(|entry| entry.file_name().to_owned())
        .collect()
}

fn still_holds(entry: &Utf8DirEntry, root: Option<&File>, wanted: Entries) -> bool {
    let Ok(noted) = entry.metadata() else {
        return false;
    };
    let look_at =
        |file: &str| statat(root?, [entry.file_name(), file].join("/"), AtFlags::empty()).ok();
    let has_same_brief = look_at(BRIEF).is_none_or(|brief| {
        brief.st_mtime == noted.mtime()
            && i128::from(brief.st_mtime_nsec) == noted.mtime_nsec().into()
    });
    (wanted != Entries::DoneWith || noted.len() > 0) && has_same_brief && look_at(PING).is_none()
}

/// The sessions on the list, from the one that was added last.
pub(crate) fn latest_first(root: &StateRoot) -> Vec<StateDir> {
    let in_store = root.folder_in_store();
    let mut entries = list(&in_store);
    entries.sort_by_cached_key(|entry| {
        entry
            .metadata()
            .map(|noted| (noted.ctime(), noted.ctime_nsec()))
            .ok()
    });
    let names = entries
        .iter()
        .rev()
        .filter_map(|entry| entry.file_name().parse().ok());
    names
        .map(|name| StateDir::inside(root.path(), &in_store, name))
        .collect()
}
