//! Turning a working tree into a git tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::Snapshots;
use super::git::{items, line, lossy};
use crate::model::change::{Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::sys::files::{self, optional};
use crate::sys::io_failure::Context;

/// A larger file is named instead of copied.
const HUGE: u64 = 32 << 20;

pub(super) struct Capture {
    pub tree: String,
    /// Untracked paths that are not in the tree. A folder ends in `/`.
    pub left_out: BTreeSet<String>,
    /// Paths whose changes the tree does not show, each with the reason.
    pub uncovered: Vec<(String, UncoveredReason)>,
    /// `None` before the first commit.
    pub commit: Option<String>,
    pub branch: String,
}

impl Capture {
    pub fn uncovered(&self) -> Vec<Uncovered> {
        self.uncovered
            .iter()
            .map(|(path, why)| Uncovered::path(path, *why))
            .collect()
    }
}

impl Snapshots {
    /// Makes `index` a copy of the repository's, which spares hashing every file.
    pub(super) fn seed(&self, index: &str) -> Result<()> {
        let (theirs, ours) = (self.repo.git_dir.join("index"), self.folder.join(index));
        files::remove(&ours)?;
        files::remove(&self.folder.join(format!("{index}.lock")))?;
        let Some(mut source) = optional(File::open(&theirs)).cannot("read", &theirs)? else {
            return Ok(());
        };
        let mut copy = || {
            let mut copy = File::create(&ours)?;
            std::io::copy(&mut source, &mut copy)?;
            // git trusts a file's size and time only if they are older than the index.
            copy.set_modified(source.metadata()?.modified()?)
        };
        copy().cannot("copy the index to", &ours)?;

        // A user can tell git not to look at a file. The worker may edit it all the same.
        let listing = self.git(index, &["ls-files", "-v", "-z"], b"")?;
        for (flag, tags) in [
            ("--no-assume-unchanged", b"hs"),
            ("--no-skip-worktree", b"Ss"),
        ] {
            let flagged = items(&listing)
                .filter(|item| tags.contains(&item[0]))
                .filter_map(|item| item.get(2..));
            let present = flagged.filter(|path| self.on_disk(path).symlink_metadata().is_ok());
            self.update_index(index, &[flag], &present.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Brings `index` up to date with the files, and writes it as a tree. Untracked files under `skip` stay
    /// out whatever `.gitignore` now says; those in `force` go in.
    pub(super) fn capture(
        &self,
        index: &str,
        skip: &BTreeSet<String>,
        force: &[Vec<u8>],
    ) -> Result<Capture> {
        // Ours to remove: we hold the store's lock, so whoever made it was killed.
        files::remove(&self.folder.join(format!("{index}.lock")))?;
        // The worker may delete a file between git's listing it and reading it.
        self.try_capture(index, skip, force)
            .or_else(|_| self.try_capture(index, skip, force))
    }

    fn try_capture(
        &self,
        index: &str,
        skip: &BTreeSet<String>,
        force: &[Vec<u8>],
    ) -> Result<Capture> {
        let status = [
            &[
                "status",
                "--porcelain=v2",
                "-z",
                "--branch",
                "--no-ahead-behind",
                "--no-renames",
            ][..],
            &[
                "--untracked-files=all",
                "--ignored=matching",
                "--ignore-submodules=none",
            ],
        ];
        let listing = self.git(index, &status.concat(), b"")?;
        let (mut left_out, mut uncovered) = (BTreeSet::new(), Vec::new());
        let (mut commit, mut branch) = (None, String::new());
        let mut changed: Vec<&[u8]> = force.iter().map(Vec::as_slice).collect();
        let is_skipped = |path: &str| {
            let folders = path.match_indices('/').map(|(at, _)| &path[..=at]);
            folders
                .chain([path])
                .any(|part| skip.contains(part) || self.excluded.iter().any(|ours| ours == part))
        };
        for item in items(&listing) {
            let fields = |count| item.splitn(count, |&byte| byte == b' ').collect::<Vec<_>>();
            match fields(match item[0] {
                b'1' => 9,
                b'u' => 11,
                b'#' => 3,
                _ => 2,
            })[..]
            {
                [b"#", b"branch.oid", id] => {
                    commit = Some(lossy(id)).filter(|id| id != "(initial)")
                }
                [b"#", b"branch.head", name] => branch = lossy(name),
                [b"!", path] => drop(left_out.insert(lossy(path))),
                [b"?", path] if is_skipped(&lossy(path)) => {}
                [b"?", path] if path.ends_with(b"/") => {
                    uncovered.push((lossy(path), UncoveredReason::NestedRepository))
                }
                [b"?", path] => changed.push(path),
                [b"1", [_, b'.'], ..] => {}
                [b"1" | b"u", _, [b'S', ..], .., path] => {
                    uncovered.push((lossy(path), UncoveredReason::Submodule))
                }
                [b"1" | b"u", .., path] => changed.push(path),
                _ => {}
            }
        }

        let (mut present, mut gone) = (Vec::new(), Vec::new());
        for path in changed {
            let file = self.on_disk(path);
            match file
                .symlink_metadata()
                .ok()
                .filter(|_| self.file_above(path).is_none())
            {
                Some(found) if found.is_symlink() => present.push(path),
                Some(found) if found.is_file() && found.len() > HUGE => {
                    uncovered.push((lossy(path), UncoveredReason::TooLarge))
                }
                Some(found) if found.is_file() => {
                    match rustix::fs::access(&file, Access::READ_OK) {
                        Ok(()) => present.push(path),
                        Err(_) => uncovered.push((lossy(path), UncoveredReason::NotReadable)),
                    }
                }
                _ => gone.push(path),
            }
        }
        self.update_index(index, &["--force-remove"], &gone)?;
        self.update_index(index, &["--add", "--remove", "--replace"], &present)?;
        let tree = line(&self.git(index, &["write-tree", "--missing-ok"], b"")?);

        // Should one of these become an ordinary file, it would look new, and an undo would delete it.
        left_out.extend(uncovered.iter().map(|(path, _)| path.clone()));
        uncovered.sort();
        uncovered.dedup();
        Ok(Capture {
            tree,
            left_out,
            uncovered,
            commit,
            branch,
        })
    }

    fn update_index(&self, index: &str, flags: &[&str], paths: &[&[u8]]) -> Result<()> {
        if !paths.is_empty() {
            let input: Vec<u8> = paths
                .iter()
                .flat_map(|path| path.iter().chain(b"\0"))
                .copied()
                .collect();
            self.git(
                index,
                &[&["update-index"], flags, &["-z", "--stdin"]].concat(),
                &input,
            )?;
        }
        Ok(())
    }

    pub(super) fn on_disk(&self, path: &[u8]) -> PathBuf {
        self.repo.top.as_std_path().join(OsStr::from_bytes(path))
    }

    /// The file or link that stands where `path` needs a folder, if any.
    pub(super) fn file_above<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let folders = Path::new(OsStr::from_bytes(path))
            .ancestors()
            .skip(1)
            .map(|f| f.as_os_str().as_bytes());
        let is_file = |above: &&[u8]| {
            fs::symlink_metadata(self.on_disk(above)).is_ok_and(|found| !found.is_dir())
        };
        folders
            .filter(|folder| !folder.is_empty())
            .filter(is_file)
            .last()
    }
}
