//! What has changed in a worktree, and how much of that the user's tree has.
//!
//! A record of an apply does not prove that its work is still there: the user may have applied on another branch,
//! or thrown the changes away. So the files decide.

use std::collections::BTreeMap;

use super::chain::Chain;
use super::compare::merge::{Merge, SameChange, merge};
use super::history::History;
use super::pack::Pack;
use super::restore::Disk;
use super::version::{Delta, TreePath, Version, has_same_content, is_same};
use crate::model::change::UncoveredReason;
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::sys::io_failure::Context;

/// A path that has changed in the worktree at some time.
pub(super) struct Work {
    /// From what the worker was given to what the worktree has now.
    pub since_seed: Delta,
    /// Each time that it was applied, oldest first.
    pub applies: Vec<Apply>,
    /// How many of those the user's tree still shows.
    pub applies_in_place: usize,
    /// Whether what has changed since the last of them can be merged into the user's file by itself.
    pub does_rest_fit: bool,
}

pub(super) struct Apply {
    pub branch: Option<String>,
    /// From what the user's tree had to what the worktree had.
    pub delta: Delta,
}

impl Work {
    /// The change that is left to make after the first `count` applies.
    pub fn after_applies(&self, count: usize) -> Delta {
        let base = self.applies[..count]
            .last()
            .map_or(self.since_seed.old, |apply| apply.delta.new);
        Delta {
            old: base,
            ..self.since_seed.clone()
        }
    }

    /// The change that would put back into `users` what was applied on this branch and taken out again. A sync records
    /// it as an apply, so that it does not pass for new work.
    pub fn taken_out_of(
        &self,
        pack: &Pack,
        users: Option<Version>,
        branch: Option<&str>,
    ) -> Result<Option<Delta>> {
        let last = self.applies[self.applies_in_place..].last();
        let Some(last) = last.filter(|last| last.branch.as_deref() == branch) else {
            return Ok(None);
        };
        let taken_out = as_visible(Delta {
            new: last.delta.new,
            ..self.after_applies(self.applies_in_place)
        });
        Ok(match merge(pack, users, &taken_out, SameChange::Agrees)? {
            Merge::Clean(new) => Some(Delta {
                old: users,
                new,
                ..taken_out
            }),
            Merge::Conflict => None,
        })
    }

    /// How many of the applies show in `users`, which is the file in the user's tree, now on `branch`.
    fn count_applies_in(
        &self,
        pack: &Pack,
        users: Option<Version>,
        branch: Option<&str>,
    ) -> Result<usize> {
        if has_same_content(users, self.since_seed.old) {
            return Ok(0);
        }
        for (number, apply) in self.applies.iter().enumerate().rev() {
            let shows_since = |count: usize| -> Result<bool> {
                let change = as_visible(Delta {
                    new: apply.delta.new,
                    ..self.after_applies(count)
                });
                Ok(match merge(pack, users, &change, SameChange::Agrees)? {
                    Merge::Clean(merged) => has_same_content(merged, users),
                    // On the branch of the apply, the user has gone on working on the same lines.
                    Merge::Conflict => {
                        apply.branch.as_deref() == branch
                            && !has_same_content(users, apply.delta.old)
                    }
                })
            };
            // Both what this apply added and all the work up to it must show.
            if shows_since(number)? && shows_since(0)? {
                return Ok(number + 1);
            }
        }
        Ok(0)
    }

    /// Why an apply never carries it over, if so.
    pub fn why_left_out(&self) -> Option<UncoveredReason> {
        let latest = self.since_seed.new.or(self.since_seed.old)?;
        // A file of the user's is theirs to get back, even if the worker has made git ignore it.
        let is_ignored =
            latest.is_ignored && self.since_seed.old.is_none_or(|seed| seed.is_ignored);
        if is_ignored {
            Some(UncoveredReason::Ignored)
        } else {
            latest.why_unsaved()
        }
    }
}

/// Takes a snapshot of the worktree, and returns all that has ever changed in it. `branch` is the origin's.
pub(super) fn all(chain: &mut Chain, origin: &Repo, branch: Option<&str>) -> Result<Vec<Work>> {
    chain
        .repo
        .top
        .read_dir()
        .cannot("enter the worktree", &chain.repo.top)?;
    chain.snapshot()?;
    let history = History::read(&chain.journal)?;
    let index = chain.index()?;
    let lists = history
        .imported_since_seed
        .into_iter()
        .chain(history.links.iter().map(|past| past.link.deltas));
    let mut all = BTreeMap::<TreePath, Work>::new();
    for first in chain.pack.deltas(lists)? {
        let now = index
            .top
            .find(&first.path)
            .map(|node| node.version)
            .filter(Version::is_on_record);
        let since_seed = Delta { new: now, ..first };
        all.entry(since_seed.path.clone()).or_insert(Work {
            since_seed,
            applies: Vec::new(),
            applies_in_place: 0,
            does_rest_fit: true,
        });
    }
    // A sync gives a path a new seed. One apply stands for all that was applied to it before and is still there, and
    // another for what was taken out.
    let mut last_sync = BTreeMap::new();
    for sync in &history.syncs {
        for seed in chain.pack.deltas([sync.seeds])? {
            let Some(work) = all.get_mut(&seed.path) else {
                continue;
            };
            if last_sync.insert(seed.path.clone(), sync.id) != Some(sync.id) {
                work.since_seed.old = seed.old;
                work.applies.clear();
            }
            if !is_same(seed.old, seed.new) {
                work.applies.push(Apply {
                    branch: sync.branch.clone(),
                    delta: seed,
                });
            }
        }
    }
    for apply in &history.applies {
        for delta in chain.pack.deltas([apply.deltas])? {
            let is_in_seed = last_sync
                .get(&delta.path)
                .is_some_and(|sync| *sync > apply.id);
            if let Some(work) = all.get_mut(&delta.path).filter(|_| !is_in_seed) {
                work.applies.push(Apply {
                    branch: apply.branch.clone(),
                    delta,
                });
            }
        }
    }
    let mut disk = Disk::new(&chain.pack, &origin.top);
    for work in all.values_mut().filter(|work| !work.applies.is_empty()) {
        let users = disk.version_at(&work.since_seed.path)?;
        work.applies_in_place = work.count_applies_in(&chain.pack, users, branch)?;
        let rest = as_visible(work.after_applies(work.applies.len()));
        work.does_rest_fit = matches!(
            merge(&chain.pack, users, &rest, SameChange::Agrees)?,
            Merge::Clean(_)
        );
    }
    Ok(all.into_values().collect())
}

/// A file that is applied is merged and listed like any other, whatever the worktree's `.gitignore` now says.
pub(super) fn as_visible(delta: Delta) -> Delta {
    let [old, new] = [delta.old, delta.new].map(|version| {
        version.map(|version| Version {
            is_ignored: false,
            ..version
        })
    });
    Delta {
        path: delta.path,
        old,
        new,
    }
}
