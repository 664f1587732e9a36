//! Merging the user's tree into a worktree, so that the worker can solve what conflicts.

use std::collections::BTreeMap;

use super::chain::Chain;
use super::compare::merge::{Merge, SameChange, merge};
use super::compare::{renames, text};
use super::pack::Pack;
use super::restore::{Disk, Owners, Plan};
use super::scan::Purpose;
use super::survivors;
use super::version::{Content, Delta, TreePath, Version, is_same};
use super::work::{self, Work};
use super::worktree::relocation::Relocation;
use super::{git, history::History};
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::state::record::Record;
use crate::sys::lock::Lock;

/// From the worktree's version of each path to the user's, wherever they differ in what git does not ignore.
pub(super) fn differences(chain: &Chain, origin: &Repo) -> Result<Vec<Delta>> {
    let ours = chain.index()?;
    let users = chain.scan(origin, Purpose::Copying, &ours)?;
    let relocation = Relocation::of(&chain.settings);
    let mut differing = Vec::new();
    for delta in ours.top.deltas_to(&users.top) {
        let is_as_seeded = match [delta.old, delta.new].map(|version| Some(version?.content)) {
            [
                Some(Content::Unsaved(ours, _)),
                Some(Content::Unsaved(users, _)),
            ] => ours.size == users.size,
            [Some(Content::Link(ours)), Some(Content::Link(users))] => {
                relocation.of_text(&chain.pack.get(users)?) == chain.pack.get(ours)?
            }
            _ => false,
        };
        if !is_as_seeded && !delta.old.is_some_and(|ours| ours.is_ignored) {
            differing.push(delta);
        }
    }
    Ok(differing)
}

/// The three versions of a path that a sync merges.
#[derive(Clone, Copy)]
struct Sides {
    /// What the worktree and the user's tree both had at last.
    base: Option<Version>,
    ours: Option<Version>,
    users: Option<Version>,
}

/// What merging some paths comes to.
#[derive(Default)]
struct Merges {
    /// From the worktree's version to the merged one.
    moves: Vec<Delta>,
    /// From the user's version to the merged one, where that is the worker's change from now on.
    restarts: Vec<Delta>,
    conflicts: Vec<String>,
    unmerged: Vec<Uncovered>,
}

pub(crate) fn sync(chain: &mut Chain, origin: &Repo) -> Result<Merged> {
    let _lock = Lock::folder(&origin.top)?;
    let branch = git::current_branch(origin, &chain.deadline)?;
    let all_work = work::all(chain, origin, branch.as_deref())?;
    let pack = &chain.pack;
    let by_path: BTreeMap<&TreePath, &Work> = all_work
        .iter()
        .map(|work| (&work.since_seed.path, work))
        .collect();
    let applied = survivors::applied_steps(pack, &History::read(&chain.journal)?)?;
    let all_sides = sides_of_paths(chain, origin, &by_path)?;
    let new_names = renamed_by_worker(pack, &all_sides)?;
    let mut merges = Merges::default();
    let mut seeds = Vec::new();
    for (path, sides) in all_sides
        .iter()
        .filter(|(_, sides)| !is_same(sides.base, sides.users))
    {
        // The user's edit follows a file that the worker has renamed.
        let place = new_names
            .get(path)
            .filter(|_| sides.users.is_some())
            .unwrap_or(path);
        let users_change = Delta {
            path: path.clone(),
            old: sides.base,
            new: sides.users,
        };
        if merges.add(pack, &users_change, place, all_sides[place])? {
            let steps = applied.get(path).map_or(&[][..], Vec::as_slice);
            seeds.push(Delta {
                old: survivors::take_all_out(pack, sides.users, steps)?,
                ..users_change
            });
            if let Some(work) = by_path.get(path) {
                seeds.extend(work.taken_out_of(pack, sides.users, branch.as_deref())?);
            }
        }
    }
    let plan = Plan::new(pack, &chain.repo.top, merges.moves)?;
    plan.require_no_conflict()?;
    seeds.retain(|seed| !plan.leaves_alone(&seed.path));
    let mut merged = plan.outcome()?;
    merged.uncovered.extend(merges.unmerged);
    merged.conflicts = merges.conflicts;
    if !seeds.is_empty() {
        chain.journal.append(Record::Syncing)?;
        plan.carry_out(Owners::OfTheFolder)?;
        let record = Record::Synced {
            branch,
            seeds: pack.put_deltas(&seeds)?,
            restarts: pack.put_deltas(&merges.restarts)?,
        };
        chain.record(record)?;
        chain.snapshot()?;
    }
    Ok(merged)
}

fn sides_of_paths(
    chain: &Chain,
    origin: &Repo,
    all_work: &BTreeMap<&TreePath, &Work>,
) -> Result<BTreeMap<TreePath, Sides>> {
    let mut pairs: BTreeMap<TreePath, _> = differences(chain, origin)?
        .into_iter()
        .map(|delta| (delta.path, (delta.old, delta.new)))
        .collect();
    // Where both have come to the same version, that is the seed from now on too.
    let mut users_files = Disk::new(&chain.pack, &origin.top);
    for (path, work) in all_work
        .iter()
        .filter(|(_, work)| work.why_left_out().is_none())
    {
        let pair = (work.since_seed.new, users_files.version_at(path)?);
        pairs.entry((*path).clone()).or_insert(pair);
    }
    let with_base = |(path, (ours, users)): (TreePath, _)| {
        let work = all_work.get(&path);
        let base = work.map_or(ours, |work| work.after_applies(work.applies_in_place).old);
        (path, Sides { base, ours, users })
    };
    Ok(pairs.into_iter().map(with_base).collect())
}

/// Each old name with its new one, where the user's tree does not have that.
fn renamed_by_worker(
    pack: &Pack,
    all_sides: &BTreeMap<TreePath, Sides>,
) -> Result<BTreeMap<TreePath, TreePath>> {
    let changes: Vec<Delta> = all_sides
        .iter()
        .filter(|(_, sides)| sides.base.is_some() || sides.users.is_none())
        .map(|(path, sides)| Delta {
            path: path.clone(),
            old: sides.base,
            new: sides.ours,
        })
        .collect();
    let pairs = renames::find(pack, changes.iter())?.into_iter();
    Ok(pairs
        .map(|(from, to)| (from.path.clone(), to.path.clone()))
        .collect())
}

impl Merges {
    /// Merges the user's change into the worktree's file at `place`, whose versions are `there`. That is another path if
    /// the worker has renamed the file. Returns false if it cannot be done.
    fn add(
        &mut self,
        pack: &Pack,
        users_change: &Delta,
        place: &TreePath,
        there: Sides,
    ) -> Result<bool> {
        let at_place = |old, new| Delta {
            path: place.clone(),
            old,
            new,
        };
        let outcome = merge(pack, there.ours, users_change, SameChange::Agrees)?;
        let is_conflict = matches!(outcome, Merge::Conflict);
        let merged = match outcome {
            Merge::Clean(merged) => merged,
            Merge::Conflict => {
                let texts = pack.texts([users_change.old, there.ours, users_change.new])?;
                let (Some([base, ours, users]), Some(like)) =
                    (texts, there.ours.or(users_change.new))
                else {
                    self.unmerged.push(Uncovered::path(
                        users_change.name(),
                        UncoveredReason::NoText,
                    ));
                    return Ok(false);
                };
                self.conflicts.push(place.to_string());
                Some(Version {
                    content: Content::File(pack.put(&text::merge_marking(&base, &ours, &users))?),
                    ..like
                })
            }
        };
        let is_renamed = *place != users_change.path;
        if is_conflict || is_renamed {
            self.restarts.push(at_place(there.users, merged));
        }
        if is_renamed {
            self.restarts.push(Delta {
                path: users_change.path.clone(),
                old: users_change.new,
                new: None,
            });
        }
        if !is_same(there.ours, merged) {
            self.moves.push(at_place(there.ours, merged));
        }
        Ok(true)
    }
}
