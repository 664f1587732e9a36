//! What is left of a worker's changes in a tree as it is now.
//!
//! Anyone may have undone, reverted or overwritten a part since. So each file is taken as it is, and the worker's
//! changes are taken out of it, the latest first, as far as they are still there.

use std::collections::BTreeMap;

use camino::Utf8Path;

use super::compare::merge::{Merge, SameChange, merge};
use super::compare::text;
use super::history::History;
use super::pack::Pack;
use super::restore::Disk;
use super::unrelated::UnrelatedEdits;
use super::version::{Content, Delta, TreePath, Version, has_same_content, is_same};
use crate::model::change::Author;
use crate::model::error::Result;
use crate::store::settings::Settings;

/// The changes to each path, oldest first.
pub(crate) type Steps = BTreeMap<TreePath, Vec<Delta>>;

pub(crate) struct Survivor {
    /// From the file without the worker's changes to the file as it is.
    pub delta: Delta,
    /// The file with only the first of those changes, with the first two, and so on.
    pub halfway: Vec<Option<Version>>,
    /// Someone else has since changed, moved or deleted lines of the worker's, or lines next to those.
    pub is_overwritten: bool,
}

impl Survivor {
    pub fn has_anything_left(&self) -> bool {
        !is_same(self.delta.old, self.delta.new) && self.delta.is_worth_naming()
    }
}

/// The worker's changes, and the undos of those. What the checks did to a file after the worker, such as formatting
/// it, belongs to the worker's change, unless it is [unrelated](UnrelatedEdits).
pub(crate) fn workers_steps(pack: &Pack, history: &History, settings: &Settings) -> Result<Steps> {
    Ok(workers_steps_and_unrelated(pack, history, settings)?.0)
}

pub(super) fn workers_steps_and_unrelated(
    pack: &Pack,
    history: &History,
    settings: &Settings,
) -> Result<(Steps, BTreeMap<TreePath, UnrelatedEdits>)> {
    #[derive(PartialEq)]
    enum Source {
        Worker,
        Checks,
        Undo,
        Restart,
    }
    let mut lists = Vec::new();
    for past in history.links.iter().filter(|past| past.is_of_its_round()) {
        let source = if past.link.author == Author::Worker {
            Source::Worker
        } else {
            Source::Checks
        };
        lists.push((past.id, past.link.deltas, source));
    }
    lists.extend(
        history
            .moves
            .iter()
            .map(|(id, deltas)| (*id, *deltas, Source::Undo)),
    );
    lists.extend(
        history
            .syncs
            .iter()
            .map(|sync| (sync.id, sync.restarts, Source::Restart)),
    );
    lists.sort_by_key(|(id, ..)| *id);

    let mut steps = Steps::new();
    let mut unrelated = BTreeMap::<TreePath, UnrelatedEdits>::new();
    for (_, deltas, source) in lists {
        for delta in pack.deltas([deltas])? {
            match source {
                // After a conflict or a rename in a sync, the worker's change is whatever it makes of the user's version.
                Source::Restart => drop(steps.remove(&delta.path)),
                Source::Checks | Source::Undo if !steps.contains_key(&delta.path) => continue,
                Source::Worker | Source::Checks | Source::Undo => {}
            }
            let of_path = steps.entry(delta.path.clone()).or_default();
            let unrelated = unrelated.entry(delta.path.clone()).or_default();
            if source == Source::Checks && settings.worktree.is_none() {
                let without_worker = take_all_out(pack, delta.old, of_path)?;
                unrelated.add_if_unrelated(pack, &delta, without_worker)?;
            }
            of_path.push(unrelated.leave_out_of(pack, delta)?);
        }
    }
    Ok((steps, unrelated))
}

/// What applying a worktree has done to the user's tree.
pub(super) fn applied_steps(pack: &Pack, history: &History) -> Result<Steps> {
    let mut steps = Steps::new();
    for delta in pack.deltas(
        history
            .applies
            .iter()
            .map(|apply| apply.moves.unwrap_or(apply.deltas)),
    )? {
        steps.entry(delta.path.clone()).or_default().push(delta);
    }
    Ok(steps)
}

/// The files of the tree at `top` that still have something of `steps`.
pub(crate) fn find(pack: &Pack, top: &Utf8Path, steps: &Steps) -> Result<Vec<Survivor>> {
    let mut survivors = trace(pack, top, steps)?;
    survivors.retain(Survivor::has_anything_left);
    Ok(survivors)
}

/// Like [`find`], with the files that have nothing of them any more.
pub(super) fn trace(pack: &Pack, top: &Utf8Path, steps: &Steps) -> Result<Vec<Survivor>> {
    let mut disk = Disk::new(pack, top);
    let mut survivors = Vec::new();
    for (path, of_path) in steps {
        let is_ignored = of_path.iter().any(Delta::is_ignored);
        let now = disk.version_at(path)?;
        let mut versions = vec![now];
        let mut without = now;
        let mut is_overwritten = false;
        for step in of_path.iter().rev() {
            let step = Delta {
                new: disk.recognise(path, step.new)?,
                ..step.clone()
            };
            is_overwritten |= matches!(
                merge(pack, without, &step.clone().reversed(), SameChange::Agrees)?,
                Merge::Conflict
            );
            without = take_out(pack, without, &step)?;
            versions.push(without);
        }
        let marked = |version: Option<Version>| {
            version.map(|version| Version {
                is_ignored,
                ..version
            })
        };
        let delta = Delta {
            path: path.clone(),
            old: marked(without),
            new: marked(now),
        };
        if of_path.iter().any(Delta::is_worth_naming) {
            survivors.push(Survivor {
                delta,
                halfway: versions.into_iter().rev().skip(1).collect(),
                is_overwritten,
            });
        }
    }
    Ok(survivors)
}

/// `current` without what is left in it of `steps`, which are oldest first.
pub(super) fn take_all_out(
    pack: &Pack,
    current: Option<Version>,
    steps: &[Delta],
) -> Result<Option<Version>> {
    steps
        .iter()
        .rev()
        .try_fold(current, |version, step| take_out(pack, version, step))
}

/// `current` without what is left in it of `step`.
fn take_out(pack: &Pack, current: Option<Version>, step: &Delta) -> Result<Option<Version>> {
    let mut without = current;
    if has_same_content(current, step.new) {
        without = step.old;
    } else if let (Some(now), Some(_), false) = (current, step.new, step.is_ignored())
        && let Some([now_text, old, new]) = pack.texts([current, step.old, step.new])?
    {
        let rest = text::take_out(&now_text, &old, &new);
        let is_all_the_steps = rest.is_empty() && step.old.is_none();
        without = if is_all_the_steps {
            None
        } else {
            Some(Version {
                content: Content::File(pack.put(&rest)?),
                ..now
            })
        };
    }
    if let (Some(without), Some(now), Some(old), Some(new)) =
        (&mut without, current, step.old, step.new)
    {
        without.mode = if now.mode == new.mode {
            old.mode
        } else {
            now.mode
        };
    }
    Ok(without)
}
