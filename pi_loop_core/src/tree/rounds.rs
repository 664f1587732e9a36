//! Rounds as the journal has them: making the records of their snapshots, and reading their spans back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Snapshots, Span};
use crate::model::change::{Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::state::OpenSpan;
use crate::state::duty::SnapshotDuty;
use crate::state::record::{Edge, Record, RecordId, Snapshot};
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;

/// How long a snapshot may take while a report waits for it.
pub(crate) const SNAPSHOT_LIMIT: Duration = Duration::from_secs(30);

/// All that it takes to make one snapshot, so that another thread can.
pub(crate) struct SnapshotPlan {
    files: SessionFiles,
    settings: Settings,
    duty: SnapshotDuty,
    through: RecordId,
    closed_spans: Vec<Span>,
    open_span: Option<OpenSpan>,
}

impl SnapshotPlan {
    pub fn new(journal: &Journal, settings: &Settings, duty: SnapshotDuty) -> SnapshotPlan {
        SnapshotPlan {
            files: journal.files().clone(),
            settings: settings.clone(),
            through: journal.offset(),
            closed_spans: journal.state().round(duty.round).spans.clone(),
            open_span: journal.state().span.clone(),
            duty,
        }
    }

    pub fn edge(&self) -> Edge {
        self.duty.edge
    }

    /// A failure is part of the result, because the session goes on without the snapshot.
    pub fn take(&self, deadline: &Deadline) -> Snapshot {
        let mut snapshot = Snapshot {
            edge: self.duty.edge,
            turn: self.duty.turn.clone(),
            round: self.duty.round,
            through: self.through,
            tree: None,
            changes: None,
            uncovered: Vec::new(),
            findings: Vec::new(),
        };
        if let Err(error) = self.fill_in(&mut snapshot, deadline) {
            snapshot.uncovered = vec![Uncovered::Everything(error.to_string())];
        }
        snapshot
    }

    fn fill_in(&self, snapshot: &mut Snapshot, deadline: &Deadline) -> Result<()> {
        let snapshots = Snapshots::of_worker(&self.files, &self.settings, deadline)?;
        let so_far = match &self.open_span {
            None => snapshots.open_span(&self.closed_spans)?,
            Some(OpenSpan {
                from: Some(from), ..
            }) => snapshots.review_span(&self.closed_spans, from)?,
            // The span's first snapshot has failed, so there is nothing to compare with.
            Some(OpenSpan { from: None, .. }) => return Ok(()),
        };
        snapshot.tree = Some(so_far.tree);
        snapshot.changes = Some(so_far.changes);
        snapshot.uncovered = so_far.uncovered;
        snapshot.findings = so_far.findings;
        Ok(())
    }

    /// Closes the span with the tree from `before` the checks, and names the files that have changed since. The
    /// worker may have gone on editing, and its edits cannot be told from the checks'.
    pub fn take_as_before_checks(
        &self,
        before: Snapshot,
        deadline: &Deadline,
    ) -> (Snapshot, Vec<Uncovered>) {
        let mut closing = self.take(deadline);
        let Some(since) = before.tree.clone().zip(closing.tree.clone()) else {
            return (closing, Vec::new());
        };
        let touched = Snapshots::of_worker(&self.files, &self.settings, deadline)
            .and_then(|all| all.changes(&[since]));
        let Ok(touched) = touched else {
            return (closing, Vec::new());
        };
        closing.tree = before.tree;
        closing.changes = before.changes;
        let name = |path| Uncovered::path(path, UncoveredReason::ChangedDuringChecks);
        (
            closing,
            touched
                .into_iter()
                .map(|change| name(change.path))
                .collect(),
        )
    }
}

/// What the journal has of one round.
#[derive(Default)]
pub(crate) struct PastRound {
    pub spans: Vec<Span>,
    pub uncovered: BTreeSet<Uncovered>,
    /// Why the snapshot at the edge of one of its spans failed. Its changes are unknown then.
    pub failure: Option<String>,
    pub is_undone: bool,
}

impl PastRound {
    pub fn may_have_changes(&self) -> bool {
        !self.spans.is_empty() || self.failure.is_some()
    }
}

/// Every round, by number. The state keeps only the last two, so that it stays small.
pub(crate) fn history(journal: &Journal) -> Result<BTreeMap<u32, PastRound>> {
    let mut rounds = BTreeMap::<u32, PastRound>::new();
    let mut span_start = None;
    let mut latest = 0;
    journal.scan(
        0,
        &["snapshot", "checked", "undone"],
        |_, entry| match entry.record {
            Record::Snapshot(snapshot) => {
                latest = snapshot.round;
                let round = rounds.entry(latest).or_default();
                match (snapshot.failure(), snapshot.edge) {
                    (Some(_), Edge::Within) => {}
                    (Some(reason), Edge::Open | Edge::Close) => {
                        round.failure = Some(reason.to_owned())
                    }
                    (None, _) => round.uncovered.extend(snapshot.uncovered),
                }
                match snapshot.edge {
                    Edge::Open => span_start = snapshot.tree,
                    Edge::Close => round.spans.extend(
                        span_start
                            .take()
                            .zip(snapshot.tree)
                            .filter(|(from, to)| from != to),
                    ),
                    Edge::Within => {}
                }
            }
            Record::Checked { uncovered, .. } => rounds
                .entry(latest)
                .or_default()
                .uncovered
                .extend(uncovered),
            Record::Undone { round, redo } => rounds.entry(round).or_default().is_undone = !redo,
            _ => {}
        },
    )?;
    Ok(rounds)
}
