//! Looking at a whole tree: `walk.rs` lists it, and `contents.rs` copies the files that are new or have changed.

mod caches;
pub(super) mod contents;
mod ignore_rules;
mod mount_points;
mod walk;

use std::collections::BTreeSet;

use jiff::SignedDuration;

pub(super) use self::caches::{is_cache, is_install, may_be_needed};
pub(super) use self::ignore_rules::{IgnoreRules, ignores_itself};
use super::index::Index;
use super::pack::Pack;
use super::version::TreePath;
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::sys::deadline::Deadline;

/// File times advance in ticks, so that of a change can be this much behind the clock.
pub(super) const TICK: SignedDuration = SignedDuration::from_millis(20);

/// A tree to look at.
pub(super) struct Scan<'a> {
    pub repo: &'a Repo,
    /// Paths in the tree that are ours and not the user's.
    pub excluded: &'a BTreeSet<TreePath>,
    pub pack: &'a Pack,
    pub deadline: &'a Deadline,
    pub purpose: Purpose,
    /// False once the worker is dead. Mount points that are still there then have been left behind.
    pub skips_mount_points: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The scan follows another in the chain. What was ignored then stays so, even if `.gitignore` has lost a line.
    NextSnapshot,
    /// The scan begins a chain. The index before it only spares reading files.
    FirstSnapshot,
    /// Like the first snapshot, for a tree that is only to be copied. What git ignores is only named, like a cache.
    Copying,
}

impl Scan<'_> {
    /// The index of the tree as it is now.
    pub fn run(&self, before: &Index) -> Result<Index> {
        let mut index = self.list(before)?;
        contents::save_new_files(self, before, &mut index)?;
        Ok(index)
    }

    /// Like [`Scan::run`], but no file is read. One that is new or has changed is known only by its identity.
    pub fn list(&self, before: &Index) -> Result<Index> {
        let git = before.git.refreshed(self.repo, self.pack, self.deadline)?;
        let top = walk::list_tree(self, before, &git)?;
        let large_ignored_bytes = if self.purpose == Purpose::NextSnapshot {
            before.large_ignored_bytes
        } else {
            0
        };
        Ok(Index {
            top,
            git,
            large_ignored_bytes,
            handwritten: before.handwritten.clone(),
            origin: None,
        })
    }
}
