//! Applying a worktree's work, and finding what would be lost with the worktree.

use std::collections::BTreeMap;

use super::authors::Evidence;
use super::chain::Chain;
use super::compare::text::{self, Side};
use super::history::History;
use super::restore::{Disk, Owners, Plan};
use super::selection::Selection;
use super::version::{Content, Delta, TreePath, Version, has_same_content, is_same};
use super::work::{self, Apply, Work, as_visible};
use super::{git, sync};
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::state::record::Record;
use crate::sys::lock::Lock;

/// Which conflicts the user has merged by hand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ByHand {
    /// Those whose lines the user has changed since an apply was refused for them.
    WhereEdited,
    All,
}

/// Merges into `origin` what it lacks of the worktree's work.
pub(crate) fn apply(
    chain: &mut Chain,
    origin: &Repo,
    selection: &Selection,
    by_hand: ByHand,
) -> Result<Merged> {
    // Other sessions may be applying their work to the same tree.
    let _lock = Lock::folder(&origin.top)?;
    let branch = git::current_branch(origin, &chain.deadline)?;
    let mut all = work::all(chain, origin, branch.as_deref())?;
    let changes: Vec<Delta> = all.iter().map(|work| work.since_seed.clone()).collect();
    let chosen = selection.among(&chain.pack, &changes)?;
    all.retain(|work| chosen.contains(&work.since_seed.path));
    let (left_out, carried): (Vec<Work>, Vec<Work>) = all
        .into_iter()
        .partition(|work| work.why_left_out().is_some());
    let mut disk = Disk::new(&chain.pack, &origin.top);
    let (mut deltas, taken_out) = deltas_to_make(&carried, branch.as_deref(), &mut disk)?;
    let history = History::read(&chain.journal)?;
    refuse_markers(chain, &history, &deltas)?;

    let mut applied = Vec::new();
    for delta in &deltas {
        applied.push(Delta {
            old: disk.version_at(&delta.path)?,
            ..delta.clone()
        });
    }
    let mut plan = Plan::new(&chain.pack, &origin.top, deltas.clone())?;
    let mut merged_by_hand = Vec::new();
    if !plan.conflicts().is_empty() {
        let refused = chain
            .pack
            .deltas(history.refusals)?
            .into_iter()
            .map(|delta| (delta.path.clone(), delta))
            .collect();
        let mut unsettled = Vec::new();
        for (delta, applied) in deltas
            .iter_mut()
            .zip(&mut applied)
            .filter(|(delta, _)| plan.conflicts().contains(&delta.path))
        {
            if settle_by_hand(chain, delta, applied, &refused, by_hand)? {
                merged_by_hand.push(delta.name());
            } else {
                unsettled.push(applied.clone());
            }
        }
        plan = Plan::new(&chain.pack, &origin.top, deltas)?;
        if !unsettled.is_empty() {
            chain.journal.append(Record::Conflicted {
                deltas: chain.pack.put_deltas(&unsettled)?,
            })?;
        }
        plan.require_no_conflict()?;
    }
    let mut merged = Merged {
        merged_by_hand,
        ..plan.outcome()?
    };
    merged
        .uncovered
        .extend(only_in_worktree(&left_out, &mut disk)?);
    merged.uncovered.extend(taken_out);
    if plan.moves_a_file() || !merged.merged_by_hand.is_empty() {
        plan.carry_out(Owners::OfTheFolder)?;
        let deltas = chain.pack.put_deltas(&applied)?;
        let moves = Some(chain.pack.put_deltas(&plan.moves())?);
        chain.record(Record::Applied {
            branch,
            deltas,
            moves,
        })?;
        note_own_changes(chain);
    }
    Ok(merged)
}

/// Without a sandbox, what we have done to the user's tree could pass for the work of a command of the worker's.
pub(crate) fn note_own_changes(chain: &mut Chain) {
    if chain.settings.sandbox.is_none() {
        let _ = chain.snapshot_with(Evidence::Applied);
    }
}

/// The changes that the user's tree lacks. What the user has taken out again on this branch stays out and is named,
/// unless they ask for it by applying again.
fn deltas_to_make(
    carried: &[Work],
    branch: Option<&str>,
    users: &mut Disk,
) -> Result<(Vec<Delta>, Vec<Uncovered>)> {
    let mut has_new_work = false;
    for work in carried {
        let rest = work.after_applies(work.applies.len());
        has_new_work = has_new_work
            || (rest.is_worth_naming()
                && !is_same(rest.old, rest.new)
                && !is_same(users.version_at(&rest.path)?, rest.new));
    }
    let mut deltas = Vec::new();
    let mut taken_out = Vec::new();
    for work in carried {
        let was_applied_here = work
            .applies
            .last()
            .is_some_and(|apply| apply.branch.as_deref() == branch);
        let stays_out = has_new_work
            && was_applied_here
            && work.applies_in_place < work.applies.len()
            && work.does_rest_fit;
        deltas.push(as_visible(work.after_applies(if stays_out {
            work.applies.len()
        } else {
            work.applies_in_place
        })));
        if stays_out && work.since_seed.is_worth_naming() {
            taken_out.push(Uncovered::path(
                work.since_seed.name(),
                UncoveredReason::TakenOut,
            ));
        }
    }
    deltas.retain(|delta| !is_same(delta.old, delta.new));
    Ok((deltas, taken_out))
}

/// Only a file that a sync may have marked is looked at, because another may hold such lines for a reason.
fn refuse_markers(chain: &Chain, history: &History, deltas: &[Delta]) -> Result<()> {
    let marked = chain
        .pack
        .deltas(history.syncs.iter().map(|sync| sync.restarts))?;
    let mut paths = Vec::new();
    for delta in deltas
        .iter()
        .filter(|delta| marked.iter().any(|marked| marked.path == delta.path))
    {
        if let Some([old, new]) = chain.pack.texts(delta.files())?
            && text::count_markers(&new) > text::count_markers(&old)
        {
            paths.push(delta.name());
        }
    }
    if paths.is_empty() {
        Ok(())
    } else {
        Err(Error::LeftoverMarkers { paths })
    }
}

/// If the user has merged a conflict by hand, this makes `delta` keep their side of it, and returns true.
/// `applied` starts from the user's version, and `refused` has the same for each path's last refusal.
fn settle_by_hand(
    chain: &Chain,
    delta: &mut Delta,
    applied: &mut Delta,
    refused: &BTreeMap<TreePath, Delta>,
    by_hand: ByHand,
) -> Result<bool> {
    let users = applied.old;
    let refusal = refused
        .get(&delta.path)
        .filter(|refusal| is_same(refusal.new, delta.new) && !has_same_content(refusal.old, users));
    let then = refusal.map_or(delta.old, |refusal| refusal.old);
    let texts = chain.pack.texts([delta.old, users, then, delta.new])?;
    let is_edited = refusal.is_some()
        && texts.as_ref().is_none_or(|[base, now, then, workers]| {
            text::are_conflicts_edited(base, then, now, workers)
        });
    if !is_edited && by_hand == ByHand::WhereEdited {
        return Ok(false);
    }
    delta.new = match (texts, users, delta.new) {
        (Some([base, now, _, workers]), Some(users), Some(_)) => {
            let merged = text::merge_preferring(&base, &now, &workers, Side::Ours);
            Some(Version {
                content: Content::File(chain.pack.put(&merged)?),
                ..users
            })
        }
        _ => users,
    };
    delta.old = users;
    // The work counts as applied for as long as the user's file is not as it was before their merge.
    applied.old = then;
    Ok(true)
}

/// Whether the checks have passed on the very files that the user's tree has now.
pub(crate) fn has_passed_checks(chain: &Chain, origin: &Repo) -> Result<bool> {
    Ok(chain.journal.state().checks.have_passed_this_tree
        && !sync::differences(chain, origin)?
            .iter()
            .any(Delta::is_worth_naming))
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
    let (left_out, mut paths) = left_out_and_unapplied(chain, origin)?;
    let only_here = only_in_worktree(&left_out, &mut Disk::new(&chain.pack, &origin.top))?;
    paths.extend(only_here.iter().map(Uncovered::to_string));
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The paths that an apply would change, or would refuse for.
pub(crate) fn unapplied_paths(chain: &mut Chain, origin: &Repo) -> Result<Vec<String>> {
    Ok(left_out_and_unapplied(chain, origin)?.1)
}

fn left_out_and_unapplied(chain: &mut Chain, origin: &Repo) -> Result<(Vec<Work>, Vec<String>)> {
    let branch = git::current_branch(origin, &chain.deadline).unwrap_or_default();
    let (left_out, carried): (Vec<Work>, Vec<Work>) = work::all(chain, origin, branch.as_deref())?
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
    Ok((
        left_out,
        plan.differing_files().map(TreePath::to_string).collect(),
    ))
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
