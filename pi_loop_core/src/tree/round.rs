//! The snapshots of a round, and what they show that slipped past the guard.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use serde::{Deserialize, Serialize};

use super::git::{self, line, lossy};
use super::snapshot::Capture;
use super::{NO_INDEX, Snapshots, Span};
use crate::model::change::{Change, Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::sys::files;

/// Carried from one snapshot of a span to the next, so that a file that becomes ignored is not taken for deleted.
const INDEX: &str = "round.index";
const BASELINE: &str = "baseline.json";
const HEAD: &str = "HEAD";
const REMOTES: &str = "refs/remotes/";

/// What later snapshots of a span are held against.
#[derive(Default, Serialize, Deserialize)]
struct Baseline {
    /// Ignored when the span opened, and so never the worker's, even if `.gitignore` loses a line.
    left_out: BTreeSet<String>,
    uncovered: Vec<Uncovered>,
    commit: Option<String>,
    refs: BTreeMap<String, String>,
    /// Files with uncommitted work that is not the worker's.
    users: BTreeSet<String>,
    /// Files whose only uncommitted work is the worker's.
    workers: BTreeSet<String>,
}

/// What a snapshot shows of its round.
pub(crate) struct RoundSoFar {
    pub tree: String,
    pub changes: Vec<Change>,
    pub uncovered: Vec<Uncovered>,
    pub findings: Vec<String>,
}

impl Snapshots {
    /// Begins a span of a round that already has the spans `closed`.
    pub fn open_span(&self, closed: &[Span]) -> Result<RoundSoFar> {
        self.seed(INDEX)?;
        let (capture, refs) = self.capture_with_refs(&BTreeSet::new())?;
        let (tree, uncovered) = (capture.tree.clone(), capture.uncovered());
        let dirty = self.uncommitted(capture.commit.as_deref(), &tree)?;
        let workers = &self.baseline()?.workers & &dirty;
        let Capture {
            left_out, commit, ..
        } = capture;
        let users = &dirty - &workers;
        let baseline = Baseline {
            left_out,
            uncovered: uncovered.clone(),
            commit,
            refs,
            users,
            workers,
        };
        files::save_json(&self.folder.join(BASELINE), &baseline)?;
        Ok(RoundSoFar {
            tree,
            changes: self.changes(&self.join(closed)?)?,
            uncovered,
            findings: Vec::new(),
        })
    }

    /// Takes a later snapshot of the span that opened at the tree `from`. Each finding is made once.
    pub fn review_span(&self, closed: &[Span], from: &str) -> Result<RoundSoFar> {
        let mut baseline = self.baseline()?;
        let (capture, refs) = self.capture_with_refs(&baseline.left_out)?;
        let changes = self
            .changes(&self.join(&[closed, &[(from.to_owned(), capture.tree.clone())]].concat())?)?;
        let mut findings = moved(&baseline.refs, &refs);
        findings.extend(self.pushed(&baseline.refs, &refs));
        findings.extend(self.destroyed(&mut baseline, &changes, &capture.tree)?);
        baseline.refs = refs;
        files::save_json(&self.folder.join(BASELINE), &baseline)?;

        // Such as a `.env`. Folders are mostly build output, which workers clean away all the time.
        let is_gone = |path: &&String| {
            !path.ends_with('/') && self.repo.top.join(path).symlink_metadata().is_err()
        };
        let gone = baseline
            .left_out
            .difference(&capture.left_out)
            .filter(is_gone);
        let gone = gone.map(|path| Uncovered::path(path, UncoveredReason::Gone));
        let uncovered: BTreeSet<_> = gone
            .chain(capture.uncovered())
            .chain(baseline.uncovered.clone())
            .collect();
        Ok(RoundSoFar {
            tree: capture.tree,
            changes,
            uncovered: uncovered.into_iter().collect(),
            findings,
        })
    }

    /// The tree as it is now, seen as the open span sees it.
    pub fn tree_now(&self) -> Result<String> {
        Ok(self.capture(INDEX, &self.baseline()?.left_out, &[])?.tree)
    }

    fn baseline(&self) -> Result<Baseline> {
        Ok(files::load_json(&self.folder.join(BASELINE))?.unwrap_or_default())
    }

    fn capture_with_refs(
        &self,
        skip: &BTreeSet<String>,
    ) -> Result<(Capture, BTreeMap<String, String>)> {
        let list = [
            "for-each-ref",
            "--format=%(refname) %(objectname)",
            "refs/heads",
            "refs/stash",
            REMOTES,
        ];
        let (capture, listing) = thread::scope(|scope| {
            let listing = scope.spawn(|| self.git(NO_INDEX, &list, b""));
            (self.capture(INDEX, skip, &[]), listing.join())
        });
        let (capture, listing) = (
            capture?,
            listing.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
        );
        let short = |id: &str| id.chars().take(10).collect::<String>();
        let name = |name: &str| {
            name.replacen("refs/heads/", "branch ", 1)
                .replacen("refs/stash", "the stash", 1)
        };
        let listing = lossy(&listing);
        let refs = listing
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(n, id)| (name(n), short(id)));
        let mut refs: BTreeMap<_, _> = refs.collect();
        let head = format!(
            "{} {}",
            capture.branch,
            capture
                .commit
                .as_deref()
                .map_or("(no commit)".into(), short)
        );
        refs.insert(HEAD.into(), head);
        Ok((capture, refs))
    }

    /// The files of `tree` that differ from `commit`.
    fn uncommitted(&self, commit: Option<&str>, tree: &str) -> Result<BTreeSet<String>> {
        let base = match commit {
            Some(commit) => commit.to_owned(),
            None => line(&self.git(NO_INDEX, &["hash-object", "-t", "tree", "/dev/null"], b"")?),
        };
        Ok(self
            .deltas(&base, tree)?
            .iter()
            .map(|delta| lossy(&delta.path))
            .collect())
    }

    /// A fetch moves these refs too, so git's log of each decides.
    fn pushed(
        &self,
        before: &BTreeMap<String, String>,
        after: &BTreeMap<String, String>,
    ) -> Vec<String> {
        let (remote, local): (Vec<_>, Vec<_>) = after
            .iter()
            .partition(|(name, _)| name.starts_with(REMOTES));
        let was_pushed = |name: &str, commit: &String| {
            let last_entry = || {
                git::ask(
                    &self.repo,
                    &["reflog", "-1", "--format=%gs", name],
                    &self.deadline,
                )
                .ok()
                .flatten()
            };
            before.get(name) != Some(commit)
                && local.iter().any(|(_, ours)| ours.ends_with(commit))
                && last_entry().is_some_and(|entry| entry == "update by push")
        };
        let pushed = remote
            .into_iter()
            .filter(|(name, commit)| was_pushed(name, commit));
        pushed
            .map(|(name, commit)| format!("{commit} was pushed to {}", &name[REMOTES.len()..]))
            .collect()
    }

    /// `reset --hard` and `clean` move no ref. They show as files that had someone's work in them and no
    /// longer do.
    fn destroyed(
        &self,
        baseline: &mut Baseline,
        changes: &[Change],
        tree: &str,
    ) -> Result<Option<String>> {
        let (mut lost, own): (BTreeSet<_>, BTreeSet<_>) = changes
            .iter()
            .map(|change| change.path.clone())
            .partition(|path| baseline.users.contains(path));
        baseline.workers.extend(own);
        if !lost.is_empty() {
            lost = &lost - &self.uncommitted(baseline.commit.as_deref(), tree)?;
            baseline.users = &baseline.users - &lost;
        }
        let names = lost
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(", ");
        Ok((!lost.is_empty())
            .then(|| format!("uncommitted work was discarded (undo brings it back): {names}")))
    }
}

fn moved(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let mut names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    names.retain(|name| !name.starts_with(REMOTES));
    // The branch that HEAD stayed on moved with it, and would say the same again.
    let branch = |refs: &BTreeMap<String, String>| {
        Some(format!("branch {}", refs.get(HEAD)?.split(' ').next()?))
    };
    if let Some(branch) = branch(before).filter(|old| Some(old) == branch(after).as_ref()) {
        names.remove(&branch);
    }
    let moves = names
        .into_iter()
        .filter_map(|name| match (before.get(name), after.get(name)) {
            (Some(old), Some(new)) if old != new => {
                Some(format!("{name} moved from {old} to {new}"))
            }
            (Some(old), None) => Some(format!("{name} was deleted (it was at {old})")),
            (None, Some(new)) => Some(format!("{name} was created at {new}")),
            _ => None,
        });
    moves.collect()
}
