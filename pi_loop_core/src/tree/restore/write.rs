//! Carrying out a plan.
//!
//! Every new file is written beside the tree first, so a full disk changes nothing. Each is then renamed into its
//! place, so a kill leaves no file half written.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::Access;

use super::Plan;
use crate::model::error::Result;
use crate::sys::files;
use crate::sys::io_failure::{Context, IoResult};
use crate::tree::version::{Content, Delta, TreePath, Version, has_same_content, split};

/// This is in the tree's top folder, because a rename cannot cross file systems.
pub(in crate::tree) const STAGING: &str = ".pi-loop-staging";

/// Who is to own a file that is written.
#[derive(Clone, Copy)]
pub(crate) enum Owners {
    /// Its owner in the snapshot, which is of this same tree.
    AsRecorded,
    /// The owner of the file that it replaces, or else of the folder that it goes into.
    OfTheFolder,
}

impl Plan<'_> {
    /// The caller has made sure that there is no conflict.
    pub fn carry_out(&self, owners: Owners) -> Result<()> {
        let staging = self.disk.top.join(STAGING);
        files::remove(&staging)?;
        fs::create_dir_all(&staging).cannot("write in", self.disk.top)?;
        let done = self
            .stage(staging.as_std_path(), owners)
            .and_then(|staged| {
                // The pack has the only copy of what is about to be replaced.
                self.disk.pack.sync()?;
                let opened = self.open_read_only_folders()?;
                let moved = self.move_files(&staged, owners);
                self.sync_folders();
                self.set_folder_modes(opened)?;
                moved
            });
        files::remove(&staging)?;
        done
    }

    /// Writes each new file and link into `staging`, and returns where each is.
    fn stage(&self, staging: &Path, owners: Owners) -> Result<BTreeMap<&TreePath, PathBuf>> {
        // With this, nobody's `git add` picks up what a kill has left here.
        fs::write(staging.join(".gitignore"), "*\n").cannot("write in", self.disk.top)?;
        let mut staged = BTreeMap::new();
        for (number, delta) in self.moves.values().enumerate() {
            let Some(new) = delta
                .new
                .filter(|_| !has_same_content(delta.old, delta.new))
            else {
                continue;
            };
            if let Some(source) = self.sources.get(&delta.path) {
                staged.insert(&delta.path, self.disk.path_of(source));
            } else if let Some(blob) = new.blob() {
                let file = staging.join(number.to_string());
                let written = write_file(
                    &file,
                    new,
                    &self.disk.pack.get(blob)?,
                    self.owner_for(delta, owners),
                );
                failing_at(delta, "write", written)?;
                staged.insert(&delta.path, file);
            }
        }
        Ok(staged)
    }

    fn owner_for(&self, delta: &Delta, owners: Owners) -> (u32, u32) {
        match (delta.new, owners) {
            (Some(new), Owners::AsRecorded) => new.owner,
            _ => self.disk.owner_around(&delta.path),
        }
    }

    fn changed_folders(&self) -> BTreeSet<&[u8]> {
        self.moves.keys().map(|path| split(path).0).collect()
    }

    /// Makes the renames outlast a power cut. Some folders are gone, and some file systems cannot do it.
    fn sync_folders(&self) {
        for folder in self.changed_folders() {
            let _ = File::open(self.disk.path_of(folder)).and_then(|folder| folder.sync_all());
        }
    }

    /// Makes each folder writable in which something changes. Returns the modes that they had.
    fn open_read_only_folders(&self) -> Result<BTreeMap<TreePath, u32>> {
        let mut opened = BTreeMap::new();
        for folder in self.changed_folders() {
            let path = self.disk.path_of(folder);
            if let Some(found) = path.symlink_metadata().ok().filter(|found| found.is_dir())
                && rustix::fs::access(&path, Access::WRITE_OK).is_err()
            {
                let mode = found.permissions().mode() & 0o7777;
                set_mode(&path, mode | 0o700)
                    .cannot("write in", path.to_string_lossy().as_ref())?;
                opened.insert(folder.into(), mode);
            }
        }
        Ok(opened)
    }

    /// Deletions come last, so that a renamed file is never missing under both of its names. The exceptions are
    /// those that are in the way: where a file and a folder swap, and where names differ only in case.
    fn move_files(&self, staged: &BTreeMap<&TreePath, PathBuf>, owners: Owners) -> Result<()> {
        let arriving: BTreeSet<Vec<u8>> = self
            .moves
            .values()
            .filter(|delta| is_arrival(delta))
            .map(|delta| delta.path.to_lowercase())
            .collect();
        let moved_back: BTreeSet<&TreePath> = self.sources.values().collect();
        let is_in_the_way = |delta: &&Delta| {
            let lowercase = delta.path.to_lowercase();
            let mut ends = lowercase.find_iter("/").chain([lowercase.len()]);
            ends.any(|end| arriving.contains(&lowercase[..end]))
        };
        let departures = self
            .moves
            .values()
            .rev()
            .filter(|delta| is_departure(delta) && !moved_back.contains(&delta.path));
        let (first, last): (Vec<&Delta>, Vec<&Delta>) = departures.partition(is_in_the_way);

        for delta in first {
            self.remove(delta)?;
        }
        for delta in self.moves.values() {
            let Some(new) = delta.new else {
                continue;
            };
            let path = self.disk.path_of(&delta.path);
            let written = match staged.get(&delta.path) {
                Some(file) => fs::rename(file, &path),
                None if is_arrival(delta) => make_folder(&path, self.owner_for(delta, owners)),
                None if new.is_folder() => Ok(()),
                None => set_mode(&path, new.mode),
            };
            failing_at(delta, "write", written)?;
        }
        for delta in last {
            self.remove(delta)?;
        }
        Ok(())
    }

    fn remove(&self, delta: &Delta) -> Result<()> {
        let path = self.disk.path_of(&delta.path);
        let is_folder = delta.old.is_some_and(|old| old.is_folder());
        let removed = if is_folder {
            fs::remove_dir(path)
        } else {
            fs::remove_file(path)
        };
        failing_at(delta, "remove", files::optional(removed))?;
        Ok(())
    }

    /// This comes last and from the inside out, because a mode may forbid what was done before.
    fn set_folder_modes(&self, mut modes: BTreeMap<TreePath, u32>) -> Result<()> {
        for delta in self.moves.values() {
            modes.extend(
                delta
                    .new
                    .filter(Version::is_folder)
                    .map(|new| (delta.path.clone(), new.mode)),
            );
        }
        for (folder, mode) in modes.into_iter().rev() {
            let path = self.disk.path_of(&folder);
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                set_mode(&path, mode).cannot("set the mode of", folder.to_string())?;
            }
        }
        Ok(())
    }
}

/// Whether a name comes into its folder, or turns from a file into a folder or the reverse.
fn is_arrival(delta: &Delta) -> bool {
    delta.new.is_some_and(|new| {
        delta
            .old
            .is_none_or(|old| old.is_folder() != new.is_folder())
    })
}

fn is_departure(delta: &Delta) -> bool {
    delta.old.is_some_and(|old| {
        delta
            .new
            .is_none_or(|new| old.is_folder() != new.is_folder())
    })
}

fn failing_at<T>(delta: &Delta, action: &'static str, result: io::Result<T>) -> IoResult<T> {
    result.cannot(action, delta.path.to_string())
}

fn write_file(file: &Path, version: Version, bytes: &[u8], owner: (u32, u32)) -> io::Result<()> {
    if matches!(version.content, Content::Link(_)) {
        symlink(OsStr::from_bytes(bytes), file)?;
        give_to(file, owner);
        return Ok(());
    }
    let mut opened = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(file)?;
    opened.write_all(bytes)?;
    // The other copy may be deleted right after, and a power cut must not leave this one empty.
    opened.sync_data()?;
    // A change of owner clears the set-id bits, so it comes first.
    give_to(file, owner);
    set_mode(file, version.mode)
}

/// The folder stays private until its own mode is set.
fn make_folder(path: &Path, owner: (u32, u32)) -> io::Result<()> {
    fs::create_dir(path)?;
    give_to(path, owner);
    set_mode(path, 0o700)
}

/// Only root may give a file away. For anyone else this sets the group at most, and the file stays theirs.
fn give_to(path: &Path, (user, group): (u32, u32)) {
    let _ = lchown(path, Some(user), Some(group));
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
