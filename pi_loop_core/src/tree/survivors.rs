//! What is left of a worker's changes in a tree as it is now.
//!
//! Anyone may have undone, reverted or overwritten a part since. So each file is taken as it is, and the worker's
//! changes are taken out of it, the latest first, as far as they are still there.

use std::collections::BTreeMap;

use camino::Utf8Path;

use super::compare::text;
use super::history::History;
use super::pack::Pack;
use super::restore::Disk;
use super::version::{Content, Delta, TreePath, Version, has_same_content, is_same};
use crate::model::change::Author;
use crate::model::error::Result;

/// The changes to each path, oldest first.
pub(crate) type Steps = BTreeMap<TreePath, Vec<Delta>>;

pub(crate) struct Survivor {
    /// From the file without the worker's changes to the file as it is.
    pub delta: Delta,
    /// The file with only the first of those changes, with the first two, and so on.
    pub halfway: Vec<Option<Version>>,
}

/// The worker's changes that were not undone. What the checks did to a file after the worker, such as formatting
/// it, belongs to the worker's change.
pub(crate) fn workers_steps(pack: &Pack, history: &History) -> Result<Steps> {
    let taken_back = history.taken_back(pack)?;
    let mut steps = Steps::new();
    let mut syncs = history.syncs.iter().peekable();
    let links = history
        .links
        .iter()
        .filter(|past| past.is_of_its_round() && !past.is_undone);
    for past in links.map(Some).chain([None]) {
        // After a conflict, the worker's change is whatever it makes of the user's version.
        while let Some(sync) = syncs.next_if(|sync| past.is_none_or(|past| sync.id < past.id)) {
            steps.extend(
                pack.deltas([sync.conflicts])?
                    .into_iter()
                    .map(|delta| (delta.path.clone(), vec![delta])),
            );
        }
        let Some(past) = past else { break };
        for delta in pack.deltas([past.link.deltas])? {
            let is_the_workers =
                past.link.author == Author::Worker || steps.contains_key(&delta.path);
            if is_the_workers && !taken_back.contains(&(past.link.round, delta.path.clone())) {
                steps.entry(delta.path.clone()).or_default().push(delta);
            }
        }
    }
    Ok(steps)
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
    let mut disk = Disk::new(pack, top);
    let mut survivors = Vec::new();
    for (path, of_path) in steps {
        let is_ignored = of_path.iter().any(Delta::is_ignored);
        let now = disk.version_at(path)?;
        let mut versions = vec![now];
        let mut without = now;
        for step in of_path.iter().rev() {
            let step = Delta {
                new: disk.recognise(path, step.new)?,
                ..step.clone()
            };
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
        if !is_same(delta.old, delta.new) && delta.is_worth_naming() {
            survivors.push(Survivor {
                delta,
                halfway: versions.into_iter().rev().skip(1).collect(),
            });
        }
    }
    Ok(survivors)
}

/// `current` without what is left in it of `step`.
pub(super) fn take_out(
    pack: &Pack,
    current: Option<Version>,
    step: &Delta,
) -> Result<Option<Version>> {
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
