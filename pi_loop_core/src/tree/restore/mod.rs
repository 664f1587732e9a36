//! Merging deltas into a tree as it is now, which is what an undo, a redo and an apply do.
//!
//! A [`Plan`] is made first, and changes nothing. If it has no conflict, it is carried out. After a kill each
//! file is whole, old or new, and the same command finishes the job, because a merge passes over what is done.

mod disk;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8Path;

pub(super) use self::disk::Disk;
pub(crate) use self::write::Owners;
pub(super) use self::write::STAGING;
use super::compare::listing::Listing;
use super::compare::merge::{Merge, SameChange, merge};
use super::compare::{net, renames};
use super::pack::Pack;
use super::version::{Content, Delta, TreePath, Version, has_same_content, is_same, join, split};
use crate::model::change::{Author, Merged, Uncovered, UncoveredReason};
use crate::model::error::{Error, Result};

pub(crate) struct Plan<'a> {
    disk: Disk<'a>,
    /// For each path that is to change, the delta from what it has now.
    moves: BTreeMap<TreePath, Delta>,
    /// For each file that is to come back although there is no copy of it, the path that it was moved to.
    sources: BTreeMap<TreePath, TreePath>,
    /// What stays as it is, though it should change.
    left: BTreeMap<TreePath, UncoveredReason>,
    conflicts: BTreeSet<TreePath>,
    /// The files that have their change already.
    unmoved: Vec<TreePath>,
}

impl<'a> Plan<'a> {
    /// Works out what the changes of `deltas`, in order, would do to the tree at `top`. A copy of each file that
    /// they would replace goes into the pack.
    pub fn new(pack: &'a Pack, top: &'a Utf8Path, deltas: Vec<Delta>) -> Result<Plan<'a>> {
        let mut plan = Plan {
            disk: Disk::new(pack, top),
            moves: BTreeMap::new(),
            sources: BTreeMap::new(),
            left: BTreeMap::new(),
            conflicts: BTreeSet::new(),
            unmoved: Vec::new(),
        };
        let net = net::join_adjacent(deltas);
        for (path, of_path) in &net {
            plan.merge_path(path, of_path)?;
        }
        if !plan.conflicts.is_empty() {
            let single = net.values().filter(|of_path| of_path.len() == 1).flatten();
            for (deletion, addition) in renames::find(pack, single)? {
                plan.follow_rename(deletion, addition)?;
            }
        }
        plan.spare_files_without_copy()?;
        plan.spare_folders_in_use()?;
        plan.find_obstacles()?;
        Ok(plan)
    }

    pub fn moves(&self) -> Vec<Delta> {
        self.moves.values().cloned().collect()
    }

    pub fn moves_a_file(&self) -> bool {
        self.moves.values().any(Delta::is_worth_naming)
    }

    pub fn unmoved_files(&self) -> Vec<String> {
        self.unmoved.iter().map(TreePath::to_string).collect()
    }

    /// The files that the tree does not have as the deltas would make them.
    pub(super) fn differing_files(&self) -> impl Iterator<Item = &TreePath> {
        let moved = self
            .moves
            .values()
            .filter(|delta| delta.is_worth_naming())
            .map(|delta| &delta.path);
        moved.chain(&self.conflicts).chain(self.left.keys())
    }

    pub fn require_no_conflict(&self) -> Result<()> {
        if self.conflicts.is_empty() {
            return Ok(());
        }
        Err(Error::Conflict {
            paths: self.conflicts.iter().map(TreePath::to_string).collect(),
        })
    }

    pub fn leaves_alone(&self, path: &TreePath) -> bool {
        self.left.contains_key(path)
    }

    pub fn conflicts(&self) -> &BTreeSet<TreePath> {
        &self.conflicts
    }

    pub fn left_alone(&self) -> Vec<Uncovered> {
        self.left
            .iter()
            .map(|(path, reason)| Uncovered::path(path.to_string(), *reason))
            .collect()
    }

    /// What carrying out the plan does, in the terms of a report.
    pub fn outcome(&self) -> Result<Merged> {
        let mut listing = Listing::default();
        listing.add(self.disk.pack, Author::Worker, self.moves())?;
        listing
            .ignored
            .iter_mut()
            .for_each(|change| change.lost = false);
        listing.uncovered.extend(self.left_alone());
        Ok(Merged {
            changes: listing.changes,
            ignored: listing.ignored,
            uncovered: listing.uncovered,
            ..Merged::default()
        })
    }

    fn merge_path(&mut self, path: &TreePath, of_path: &[Delta]) -> Result<()> {
        let is_ignored = of_path.iter().any(Delta::is_ignored);
        let current = self.disk.version_at(path)?.map(|version| Version {
            is_ignored,
            ..version
        });
        let mut target = current;
        for delta in of_path {
            let delta = Delta {
                old: self.disk.recognise(path, delta.old)?,
                new: self.disk.recognise(path, delta.new)?,
                path: path.clone(),
            };
            match merge(self.disk.pack, target, &delta, SameChange::Agrees)? {
                Merge::Clean(merged) => target = merged,
                Merge::Conflict if is_ignored => {
                    self.left
                        .insert(path.clone(), UncoveredReason::ChangedSince);
                    return Ok(());
                }
                Merge::Conflict => {
                    self.conflicts.insert(path.clone());
                    return Ok(());
                }
            }
        }
        if !is_same(current, target) {
            self.moves.insert(
                path.clone(),
                Delta {
                    path: path.clone(),
                    old: current,
                    new: target,
                },
            );
        } else if of_path.iter().any(Delta::is_worth_naming) {
            self.unmoved.push(path.clone());
        }
        Ok(())
    }

    /// Where the deltas rename a file that someone has edited since, the edit goes along.
    fn follow_rename(&mut self, deletion: &Delta, addition: &Delta) -> Result<()> {
        let current = self.disk.version_at(&deletion.path)?;
        let is_free = self.disk.version_at(&addition.path)?.is_none();
        let edit = Delta {
            path: addition.path.clone(),
            old: deletion.old,
            new: addition.new,
        };
        if is_free
            && self.conflicts.contains(&deletion.path)
            && let Merge::Clean(merged) = merge(self.disk.pack, current, &edit, SameChange::Agrees)?
        {
            self.conflicts.remove(&deletion.path);
            self.moves.insert(
                deletion.path.clone(),
                Delta {
                    old: current,
                    ..deletion.clone()
                },
            );
            self.moves.insert(
                addition.path.clone(),
                Delta {
                    new: merged,
                    ..addition.clone()
                },
            );
        }
        Ok(())
    }

    /// A file of which there is no copy is never replaced or deleted. It can come back only if it was moved.
    fn spare_files_without_copy(&mut self) -> Result<()> {
        let mut deleted_by_inode = BTreeMap::new();
        for delta in self.moves.values().filter(|delta| delta.new.is_none()) {
            deleted_by_inode.extend(
                self.disk
                    .identity_at(&delta.path)?
                    .map(|found| (found.inode, (delta.path.clone(), found))),
            );
        }
        let changes_content = |delta: &&Delta| !has_same_content(delta.old, delta.new);
        for delta in self.moves.values().filter(changes_content) {
            match delta.new.map(|new| new.content) {
                Some(Content::Unsaved(wanted, reason)) => match deleted_by_inode.get(&wanted.inode)
                {
                    Some((source, found)) if *found == wanted => {
                        drop(self.sources.insert(delta.path.clone(), source.clone()))
                    }
                    edited => {
                        self.left.insert(delta.path.clone(), reason);
                        // What is left of it after a move and an edit is all that there is.
                        self.left.extend(
                            edited.map(|(path, _)| (path.clone(), UncoveredReason::ChangedSince)),
                        );
                    }
                },
                Some(Content::ClosedFolder(reason)) => {
                    self.left.insert(delta.path.clone(), reason);
                }
                _ => {}
            }
        }
        let moved_back: BTreeSet<&TreePath> = self.sources.values().collect();
        for delta in self
            .moves
            .values()
            .filter(changes_content)
            .filter(|delta| !moved_back.contains(&delta.path))
        {
            if let Some(reason) = delta.old.and_then(|old| old.why_unsaved()) {
                self.left.insert(delta.path.clone(), reason);
            }
        }
        self.moves.retain(|path, _| !self.left.contains_key(path));
        Ok(())
    }

    /// A folder goes only if everything in it does. Where a file is to take its place, that is a conflict.
    fn spare_folders_in_use(&mut self) -> Result<()> {
        let is_removed_folder = |delta: &&Delta| {
            delta.old.is_some_and(|old| old.is_folder())
                && !delta.new.is_some_and(|new| new.is_folder())
        };
        let innermost_first: Vec<Delta> = self
            .moves
            .values()
            .rev()
            .filter(is_removed_folder)
            .cloned()
            .collect();
        for folder in innermost_first {
            let is_deleted = |path: &TreePath| {
                self.moves
                    .get(path)
                    .is_some_and(|delta| delta.new.is_none())
            };
            let has_leftovers = self
                .disk
                .names_in(&folder.path)
                .iter()
                .any(|name| !is_deleted(&join(&folder.path, name)));
            if has_leftovers && folder.new.is_some() {
                self.conflicts.insert(folder.path);
            } else if has_leftovers {
                self.moves.remove(&folder.path);
            }
        }
        Ok(())
    }

    /// A file cannot be written where something else than a folder is, and stays, above it.
    fn find_obstacles(&mut self) -> Result<()> {
        let mut new_folders = Vec::new();
        for delta in self.moves.values().filter(|delta| delta.new.is_some()) {
            let mut folder = split(&delta.path).0;
            while !folder.is_empty() {
                let planned = self.moves.get(folder).map(|above| above.new);
                match planned.map_or_else(|| self.disk.version_at(folder), Ok)? {
                    Some(version) if version.is_folder() => {}
                    Some(_) => drop(self.conflicts.insert(delta.path.clone())),
                    None => new_folders.push(TreePath::from(folder)),
                }
                folder = split(folder).0;
            }
        }
        // A folder that has been deleted since, or that was to go, is needed after all.
        for path in new_folders {
            let old = self.disk.version_at(&path)?;
            let mode = old.filter(Version::is_folder).map_or(0o755, |old| old.mode);
            let new = Some(Version {
                content: Content::Folder,
                mode,
                owner: self.disk.owner_around(&path),
                is_ignored: false,
            });
            self.moves.insert(path.clone(), Delta { path, old, new });
        }
        Ok(())
    }
}
