//! Deciding whose each change between two snapshots is.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8Path;
use jiff::Timestamp;

use super::chain::{Chain, inside};
use super::git_view::GitView;
use super::scan::TICK;
use super::version::{Delta, TreePath, changed_at, on_disk};
use crate::model::change::Author;
use crate::model::error::Result;
use crate::model::name::SessionName;
use crate::state::record::{Link, Writes};
use crate::state::tree::Claim;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::files;

/// What the taker of a snapshot knows that the journal does not.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Evidence {
    #[default]
    None,
    /// The keeper was killed, and no activity of its went on after this time.
    KeeperGoneBy(Timestamp),
    /// The taker has run the checks since the snapshot before.
    ChecksRan,
    /// The taker has applied the worktree to the user's tree since the snapshot before.
    Applied,
}

/// The changes of one author in one round.
pub(super) struct Share {
    pub author: Author,
    round: u32,
    pub deltas: Vec<Delta>,
    /// Whether any of them is the author's only because it was made at the right time.
    is_by_time: bool,
}

pub(super) fn share_out(
    chain: &Chain,
    deltas: Vec<Delta>,
    claims: &[Claim],
    evidence: Evidence,
) -> Vec<Share> {
    let state = chain.journal.state();
    let unclaimed = match evidence {
        Evidence::ChecksRan => Author::Checks,
        // Nobody else works in a worker's own worktree.
        _ if chain.settings.worktree.is_some() => Author::Worker,
        _ => Author::Unknown,
    };
    // After a failed snapshot or a killed keeper, the time since the snapshot before is more than the activities'.
    // Each file's own time must then tell.
    let is_late = state.tree.failure.is_some() || matches!(evidence, Evidence::KeeperGoneBy(_));
    let paths: Vec<Vec<TreePath>> = claims
        .iter()
        .map(|claim| paths_of(chain, &claim.writes))
        .collect();

    let mut shares = BTreeMap::new();
    for delta in deltas {
        let fits = |(claim, paths): &(&Claim, &Vec<TreePath>)| {
            let is_in_reach =
                claim.writes == Writes::Anything || paths.iter().any(|path| is_for(&delta, path));
            is_in_reach && (!is_late || is_in_time(chain, &delta, claim, evidence))
        };
        let claim = claims.iter().zip(&paths).find(fits).map(|(claim, _)| claim);
        let author = claim.map_or(unclaimed, |claim| claim.author);
        let round = claim.map_or(state.round.number.max(1), |claim| claim.round);
        let share = shares.entry((round, author)).or_insert(Share {
            author,
            round,
            deltas: Vec::new(),
            is_by_time: false,
        });
        share.is_by_time |= claim.is_some_and(|claim| claim.writes == Writes::Anything);
        share.deltas.push(delta);
    }
    shares.into_values().collect()
}

/// Where a write to `file` lands, if that is in the tree.
pub(super) fn path_in_tree(chain: &Chain, file: &Utf8Path) -> Option<TreePath> {
    let settings = &chain.settings;
    let outside_sandbox = file
        .strip_prefix(settings.tree_as_seen())
        .map_or(file.to_owned(), |rest| settings.tree().join(rest));
    inside(&chain.repo, &files::end_of_links(&outside_sandbox))
}

/// The files of the tool calls that are about to write one, or that have done so since the latest snapshot.
pub(super) fn files_being_written(chain: &Chain) -> BTreeSet<TreePath> {
    let tree = &chain.journal.state().tree;
    let activities = tree.missed.iter().chain(&tree.activities);
    activities
        .flat_map(|activity| paths_of(chain, &activity.writes))
        .collect()
}

fn paths_of(chain: &Chain, writes: &Writes) -> Vec<TreePath> {
    writes
        .files()
        .iter()
        .filter_map(|file| path_in_tree(chain, file))
        .collect()
}

/// Whether writing the file at `path` explains the delta: it is that file, or a new folder above it.
fn is_for(delta: &Delta, path: &[u8]) -> bool {
    let is_above = path
        .strip_prefix(delta.path.as_slice())
        .is_some_and(|rest| rest.starts_with(b"/"));
    delta.path == path || (is_above && delta.old.is_none())
}

fn is_in_time(chain: &Chain, delta: &Delta, claim: &Claim, evidence: Evidence) -> bool {
    // A deletion shows in the time of the nearest folder that is left.
    let file = on_disk(&chain.repo.top, &delta.path);
    let found = file
        .ancestors()
        .find_map(|path| path.symlink_metadata().ok());
    let Some(changed) = found.and_then(|found| changed_at(&found)) else {
        return false;
    };
    let until = match evidence {
        Evidence::KeeperGoneBy(time) => claim.until.or(Some(time)),
        Evidence::None | Evidence::ChecksRan | Evidence::Applied => claim.until,
    };
    claim.since.duration_since(changed) <= TICK && until.is_none_or(|until| changed <= until)
}

impl Share {
    pub fn into_link(self, chain: &Chain, git: &GitView) -> Result<Link> {
        let may_be_a_neighbours = self.author != Author::Unknown && self.is_by_time;
        Ok(Link {
            author: self.author,
            round: self.round,
            deltas: chain.pack.put_deltas(&self.deltas)?,
            branch: git.refs.value.branch.clone(),
            overlaps: if may_be_a_neighbours {
                active_neighbour(chain)
            } else {
                None
            },
        })
    }
}

/// A session in the same tree that may have changed it since our snapshot before.
fn active_neighbour(chain: &Chain) -> Option<SessionName> {
    let state = chain.journal.state();
    let since = state.tree.latest?.began;
    let was_active = |name: &SessionName| -> Result<bool> {
        let files = SessionFiles::open(&chain.journal.files().dir().sibling(name.clone()))?;
        let is_in_same_tree = Settings::load(&files)?.tree() == chain.settings.tree();
        Ok(is_in_same_tree && Journal::open(&files)?.state().was_active_since(since))
    };
    state
        .neighbours
        .iter()
        .find(|name| was_active(name).unwrap_or(false))
        .cloned()
}
