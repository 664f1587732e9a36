//! What a worktree has that the user's tree lacks, and applying that.
//!
//! A record of an apply does not prove that its work is still there: the user may have applied on another branch,
//! or thrown the changes away. So the files decide.

use std::collections::BTreeMap;

use super::authors::Evidence;
use super::chain::Chain;
use super::compare::merge::{Merge, SameChange, merge};
use super::git;
use super::history::History;
use super::pack::Pack;
use super::restore::{Disk, Owners, Plan};
use super::version::{Delta, TreePath, Version, has_same_content, is_same};
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::state::record::Record;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

/// A path that has changed in the worktree at some time.
struct Work {
    /// From what the worker was given to what the worktree has now.
    since_seed: Delta,
    /// Each time that it was applied, oldest first.
    applies: Vec<Apply>,
    /// How many of those the user's tree still shows.
    applies_in_place: usize,
    /// Whether what has changed since the last of them can be merged into the user's file by itself.
    does_rest_fit: bool,
}

struct Apply {
    branch: Option<String>,
    /// From what the user's tree had to what the worktree had.
    delta: Delta,
}

impl Work {
    /// The change that is left to make after the first `count` applies.
    fn after_applies(&self, count: usize) -> Delta {
        let base = self.applies[..count]
            .last()
            .map_or(self.since_seed.old, |apply| apply.delta.new);
        Delta {
            old: base,
            ..self.since_seed.clone()
        }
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
    fn why_left_out(&self) -> Option<UncoveredReason> {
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
fn all_work(chain: &mut Chain, origin: &Repo, branch: Option<&str>) -> Result<Vec<Work>> {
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
    for (branch, deltas) in &history.applies {
        for delta in chain.pack.deltas([*deltas])? {
            if let Some(work) = all.get_mut(&delta.path) {
                work.applies.push(Apply {
                    branch: branch.clone(),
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

/// Merges into `origin` what it lacks of the worktree's work.
pub(crate) fn apply(chain: &mut Chain, origin: &Repo) -> Result<Merged> {
    // Other sessions may be applying their work to the same tree.
    let _lock = Lock::folder(&origin.top)?;
    let branch = git::current_branch(origin, &chain.deadline)?;
    let (left_out, carried): (Vec<Work>, Vec<Work>) = all_work(chain, origin, branch.as_deref())?
        .into_iter()
        .partition(|work| work.why_left_out().is_some());
    let is_new = |work: &Work| {
        let rest = work.after_applies(work.applies.len());
        rest.is_worth_naming() && !is_same(rest.old, rest.new)
    };
    // What the user has taken out again on this branch stays out, unless they ask for it by applying again.
    let has_new_work = carried.iter().any(is_new);
    let stays_out = |work: &Work| {
        let was_applied_here = work
            .applies
            .last()
            .is_some_and(|apply| apply.branch == branch);
        has_new_work
            && was_applied_here
            && work.applies_in_place < work.applies.len()
            && work.does_rest_fit
    };
    let to_make = |work: &Work| {
        work.after_applies(if stays_out(work) {
            work.applies.len()
        } else {
            work.applies_in_place
        })
    };
    let deltas: Vec<Delta> = carried
        .iter()
        .map(to_make)
        .filter(|delta| !is_same(delta.old, delta.new))
        .collect();

    let mut disk = Disk::new(&chain.pack, &origin.top);
    let mut applied = Vec::new();
    for delta in &deltas {
        applied.push(Delta {
            old: disk.version_at(&delta.path)?,
            ..delta.clone()
        });
    }
    let plan = Plan::new(
        &chain.pack,
        &origin.top,
        deltas.into_iter().map(as_visible).collect(),
    )?;
    plan.require_no_conflict()?;
    let mut merged = plan.outcome()?;
    merged
        .uncovered
        .extend(only_in_worktree(&left_out, &mut disk)?);
    let taken_out = carried
        .iter()
        .filter(|work| stays_out(work) && work.since_seed.is_worth_naming());
    merged.uncovered.extend(
        taken_out.map(|work| Uncovered::path(work.since_seed.name(), UncoveredReason::TakenOut)),
    );
    if plan.moves_a_file() {
        plan.carry_out(Owners::OfTheFolder)?;
        let deltas = chain.pack.put_deltas(&applied)?;
        chain.record(Record::Applied { branch, deltas })?;
        if chain.settings.sandbox.is_none() {
            // Otherwise these changes to the user's tree could pass for those of a command of the worker's.
            let _ = chain.snapshot_with(Evidence::Applied);
        }
    }
    Ok(merged)
}

/// A file that is applied is merged and listed like any other, whatever the worktree's `.gitignore` now says.
fn as_visible(delta: Delta) -> Delta {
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

/// Of the work that no apply carries over, what the user's tree does not have by other means.
fn only_in_worktree(left_out: &[Work], origin: &mut Disk) -> Result<Vec<Uncovered>> {
    let mut only_here = Vec::new();
    for work in left_out {
        let Delta { path, old, new } = &work.since_seed;
        let is_a_changed_file =
            work.since_seed.files()[1].is_some() && !has_same_content(*old, *new);
        if is_a_changed_file
            && !has_same_content(origin.version_at(path)?, *new)
            && let Some(reason) = work.why_left_out()
        {
            only_here.push(Uncovered::path(work.since_seed.name(), reason));
        }
    }
    Ok(only_here)
}

/// The paths whose work would be lost with the worktree.
pub(crate) fn paths_at_risk(chain: &mut Chain, origin: &Repo) -> Result<Vec<String>> {
    let branch = git::current_branch(origin, &chain.deadline).unwrap_or_default();
    let (left_out, carried): (Vec<Work>, Vec<Work>) = all_work(chain, origin, branch.as_deref())?
        .into_iter()
        .partition(|work| work.why_left_out().is_some());
    let mut deltas = Vec::new();
    for work in &carried {
        let count = if is_committed_elsewhere(chain, origin, work)? {
            work.applies.len()
        } else {
            work.applies_in_place
        };
        deltas.push(as_visible(work.after_applies(count)));
    }
    let plan = Plan::new(&chain.pack, &origin.top, deltas)?;
    let mut paths: Vec<String> = plan.differing_files().map(TreePath::to_string).collect();
    let only_here = only_in_worktree(&left_out, &mut Disk::new(&chain.pack, &origin.top))?;
    paths.extend(only_here.iter().map(Uncovered::to_string));
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// Whether work that the user's tree no longer shows was committed on the branch that it was applied on.
fn is_committed_elsewhere(chain: &Chain, origin: &Repo, work: &Work) -> Result<bool> {
    let taken_out = work
        .applies
        .last()
        .filter(|_| work.applies_in_place < work.applies.len());
    let Some(Apply {
        branch: Some(branch),
        delta,
    }) = taken_out.filter(|_| git::is_there(origin))
    else {
        return Ok(false);
    };
    let committed = git::committed_files(
        origin,
        &format!("refs/heads/{branch}"),
        &[&delta.path],
        &chain.deadline,
    )?;
    committed.first().map_or(Ok(false), |file| {
        file.is_like(&chain.pack, delta.files()[1])
    })
}
