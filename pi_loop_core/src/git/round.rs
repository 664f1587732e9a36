//! The snapshots of a round, and what they show that slipped past the guard.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use serde::{Deserialize, Serialize};

use super::snapshot::Capture;
use super::{NO_INDEX, Store, lossy};
use crate::error::{Error, Result};
use crate::files;
use crate::journal::{Edge, Journal, Record, Snapshot};
use crate::report::Change;
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state::SnapshotDuty;
use crate::state_dir::StateDir;

/// Carried from one snapshot of a span to the next, so that a file that becomes ignored is not taken for deleted.
const INDEX: &str = "round.index";
const BASELINE: &str = "baseline.json";
const HEAD: &str = "HEAD";

/// What later snapshots of a span are held against.
#[derive(Default, Serialize, Deserialize)]
struct Baseline {
    /// Ignored when the span opened, and so never the worker's, even if `.gitignore` loses a line.
    left_out: BTreeSet<String>,
    uncovered: Vec<String>,
    commit: Option<String>,
    refs: BTreeMap<String, String>,
    /// Files with uncommitted work that is not the worker's.
    users: BTreeSet<String>,
    /// Files whose only uncommitted work is the worker's.
    workers: BTreeSet<String>,
}

/// Takes the snapshot that `duty` asks for. A failure is part of the record: the session goes on without it.
pub(crate) fn snapshot_record(journal: &Journal, settings: &Settings, duty: SnapshotDuty) -> Record {
    let SnapshotDuty { edge, turn, round } = duty;
    let through = journal.offset();
    let mut snapshot = Snapshot {
        edge,
        turn,
        round,
        through,
        tree: None,
        changes: None,
        uncovered: vec![],
        findings: vec![],
    };
    if let Err(error) = take(journal, settings, &mut snapshot) {
        snapshot.uncovered.push(format!("everything ({error})"));
    }
    Record::Snapshot(snapshot)
}

fn take(journal: &Journal, settings: &Settings, snapshot: &mut Snapshot) -> Result<()> {
    let (store, state) = (settings.store(journal.dir())?, journal.state());
    let mut baseline = store.baseline()?;
    let mut spans = state.round(snapshot.round).spans.clone();
    let from = state.span.as_ref().and_then(|span| span.from.clone());
    if snapshot.edge == Edge::Open {
        store.seed(INDEX)?;
        baseline.left_out.clear();
    } else if from.is_none() {
        return Err(Error::program("the round's first snapshot", "see the log"));
    }
    let (capture, refs) = store.capture_with_refs(&baseline.left_out)?;
    spans.extend(from.map(|from| (from, capture.tree.clone())));
    let changes = store.changes(&store.join(&spans)?)?;
    (snapshot.tree, snapshot.uncovered) = (Some(capture.tree.clone()), capture.uncovered());

    if snapshot.edge == Edge::Open {
        let dirty = store.uncommitted(capture.commit.as_deref(), &capture.tree)?;
        baseline.workers.retain(|path| dirty.contains(path));
        baseline.users = &dirty - &baseline.workers;
        (baseline.left_out, baseline.commit) = (capture.left_out, capture.commit);
        baseline.uncovered.clone_from(&snapshot.uncovered);
    } else {
        snapshot.uncovered = Vec::from_iter(BTreeSet::from_iter(
            capture.uncovered().into_iter().chain(baseline.uncovered.clone()),
        ));
        snapshot.findings = moved(&baseline.refs, &refs);
        snapshot.findings.extend(store.destroyed(&mut baseline, &changes, &capture.tree)?);
    }
    baseline.refs = refs;
    files::save(&store.folder.join(BASELINE), &baseline)?;

    let secrets = Secrets::load(journal.dir())?;
    snapshot.findings.iter_mut().chain(&mut snapshot.uncovered).for_each(|text| *text = secrets.mask(text));
    snapshot.changes = Some(secrets.mask_paths(changes));
    Ok(())
}

/// The tree as it is now, seen as the last span sees it.
pub(crate) fn tree_now(store: &Store) -> Result<String> {
    Ok(store.capture(INDEX, &store.baseline()?.left_out, &[])?.tree)
}

/// The files that differ from the snapshot `tree`.
pub(crate) fn touched_since(dir: &StateDir, settings: &Settings, tree: &str) -> Result<Vec<String>> {
    let store = settings.store(dir)?;
    Ok(store.deltas(tree, &tree_now(&store)?)?.iter().map(|delta| lossy(&delta.path)).collect())
}

impl Store {
    fn baseline(&self) -> Result<Baseline> {
        Ok(files::load(&self.folder.join(BASELINE))?.unwrap_or_default())
    }

    fn capture_with_refs(&self, skip: &BTreeSet<String>) -> Result<(Capture, BTreeMap<String, String>)> {
        let list = ["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/stash"];
        let (capture, listing) = thread::scope(|scope| {
            let listing = scope.spawn(|| self.git(NO_INDEX, &list, b""));
            (self.capture(INDEX, skip, &[]), listing.join())
        });
        let (capture, listing) =
            (capture?, listing.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        let short = |id: &str| id.chars().take(10).collect::<String>();
        let name = |name: &str| {
            name.strip_prefix("refs/heads/").map_or("the stash".into(), |b| format!("branch {b}"))
        };
        let listing = lossy(&listing);
        let refs =
            listing.lines().filter_map(|line| line.split_once(' ')).map(|(n, id)| (name(n), short(id)));
        let mut refs: BTreeMap<_, _> = refs.collect();
        let head =
            format!("{} {}", capture.branch, capture.commit.as_deref().map_or("(no commit)".into(), short));
        refs.insert(HEAD.into(), head);
        Ok((capture, refs))
    }

    /// The files of `tree` that differ from `commit`.
    fn uncommitted(&self, commit: Option<&str>, tree: &str) -> Result<BTreeSet<String>> {
        let base = match commit {
            Some(commit) => commit.to_owned(),
            None => super::line(&self.git(NO_INDEX, &["hash-object", "-t", "tree", "/dev/null"], b"")?),
        };
        Ok(self.deltas(&base, tree)?.iter().map(|delta| lossy(&delta.path)).collect())
    }

    /// `reset --hard` and `clean` move no ref. They show as files that had someone's work in them and no
    /// longer do.
    fn destroyed(&self, baseline: &mut Baseline, changes: &[Change], tree: &str) -> Result<Option<String>> {
        let (mut lost, own): (BTreeSet<_>, BTreeSet<_>) =
            changes.iter().map(|change| change.path.clone()).partition(|path| baseline.users.contains(path));
        baseline.workers.extend(own);
        if !lost.is_empty() {
            lost = &lost - &self.uncommitted(baseline.commit.as_deref(), tree)?;
            baseline.users = &baseline.users - &lost;
        }
        let names = lost.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        Ok((!lost.is_empty())
            .then(|| format!("uncommitted work was discarded (undo brings it back): {names}")))
    }
}

fn moved(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let mut names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    // The branch that HEAD stayed on moved with it, and would say the same again.
    let branch =
        |refs: &BTreeMap<String, String>| Some(format!("branch {}", refs.get(HEAD)?.split(' ').next()?));
    if let Some(branch) = branch(before).filter(|old| Some(old) == branch(after).as_ref()) {
        names.remove(&branch);
    }
    let moves = names.into_iter().filter_map(|name| match (before.get(name), after.get(name)) {
        (Some(old), Some(new)) if old != new => Some(format!("{name} moved from {old} to {new}")),
        (Some(old), None) => Some(format!("{name} was deleted (it was at {old})")),
        (None, Some(new)) => Some(format!("{name} was created at {new}")),
        _ => None,
    });
    moves.collect()
}
