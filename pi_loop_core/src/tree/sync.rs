//! Merging the user's tree into a worktree, so that the worker can solve what conflicts.

use std::collections::BTreeMap;

use super::chain::Chain;
use super::compare::merge::{Merge, SameChange, merge};
use super::compare::text;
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
    let mut users_files = Disk::new(pack, &origin.top);
    let mut differing: BTreeMap<TreePath, Delta> = differences(chain, origin)?
        .into_iter()
        .map(|delta| (delta.path.clone(), delta))
        .collect();
    let mut moves = Vec::new();
    let mut seeds = Vec::new();
    let mut conflicts = Vec::new();
    let mut unmerged = Vec::new();
    // Where both have come to the same version, that is the seed from now on too.
    for work in all_work.iter().filter(|work| work.why_left_out().is_none()) {
        let Delta {
            path, new: ours, ..
        } = work.since_seed.clone();
        let users = users_files.version_at(&path)?;
        differing.entry(path.clone()).or_insert(Delta {
            path,
            old: ours,
            new: users,
        });
    }
    for Delta {
        path,
        old: ours,
        new: users,
    } in differing.into_values()
    {
        let work = by_path.get(&path);
        let base = work.map_or(ours, |work| work.after_applies(work.applies_in_place).old);
        if is_same(base, users) {
            continue;
        }
        let users_change = Delta {
            path: path.clone(),
            old: base,
            new: users,
        };
        let merged = match merge(pack, ours, &users_change, SameChange::Agrees)? {
            Merge::Clean(merged) => merged,
            Merge::Conflict => {
                let (Some([base, our_text, users_text]), Some(like)) =
                    (pack.texts([base, ours, users])?, ours.or(users))
                else {
                    unmerged.push(Uncovered::path(path.to_string(), UncoveredReason::NoText));
                    continue;
                };
                let marked = Some(Version {
                    content: Content::File(pack.put(&text::merge_marking(
                        &base,
                        &our_text,
                        &users_text,
                    ))?),
                    ..like
                });
                conflicts.push(Delta {
                    path: path.clone(),
                    old: users,
                    new: marked,
                });
                marked
            }
        };
        moves.push(Delta {
            path: path.clone(),
            old: ours,
            new: merged,
        });
        let mut seed = users;
        for step in applied.get(&path).into_iter().flatten().rev() {
            seed = survivors::take_out(pack, seed, step)?;
        }
        seeds.push(Delta {
            path,
            old: seed,
            new: users,
        });
    }
    moves.retain(|delta| !is_same(delta.old, delta.new));
    let plan = Plan::new(pack, &chain.repo.top, moves)?;
    plan.require_no_conflict()?;
    seeds.retain(|seed| !plan.leaves_alone(&seed.path));
    let mut merged = plan.outcome()?;
    merged.uncovered.extend(unmerged);
    merged.conflicts = conflicts.iter().map(Delta::name).collect();
    if !seeds.is_empty() {
        chain.journal.append(Record::Syncing)?;
        plan.carry_out(Owners::OfTheFolder)?;
        let record = Record::Synced {
            branch,
            seeds: pack.put_deltas(&seeds)?,
            conflicts: pack.put_deltas(&conflicts)?,
        };
        chain.record(record)?;
        chain.snapshot()?;
    }
    Ok(merged)
}
