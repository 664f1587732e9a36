//! Taking the snapshots that are due, one at a time, beside the loop and within a time limit.

use std::time::Duration;

use super::background::Background;
use super::{Keeper, Worker};
use crate::state::record::{Edge, Record};
use crate::sys::deadline::Deadline;
use crate::tree::rounds::{SNAPSHOT_LIMIT, SnapshotPlan};

/// Only the worker waits for a span's first snapshot, and without it there is no diff and no undo.
const OPENING_LIMIT: Duration = Duration::from_mins(5);
/// A death must be told at once, and a stop must end.
const LIMIT_AFTER_DEATH: Duration = Duration::from_secs(5);

pub(super) struct RunningSnapshot {
    edge: Edge,
    work: Background,
    deadline: Deadline,
    /// The worker has died since, and the span's closing snapshot makes up for this one.
    is_overtaken: bool,
}

impl Keeper<'_> {
    pub(super) fn start_snapshot(&mut self) {
        if self.snapshot.is_none()
            && let Some(duty) = self.recorder.state().snapshot_duty()
        {
            let plan = SnapshotPlan::new(&self.recorder.journal, &self.settings, duty);
            self.run_snapshot(plan, |plan, deadline| {
                vec![Record::Snapshot(plan.take(deadline))]
            });
        }
    }

    /// Starts `work`, which carries out the plan and returns what to record.
    pub(super) fn run_snapshot(
        &mut self,
        plan: SnapshotPlan,
        work: impl FnOnce(SnapshotPlan, &Deadline) -> Vec<Record> + Send + 'static,
    ) {
        let edge = plan.edge();
        let deadline = Deadline::after(match (&self.worker, edge) {
            (Worker::Gone, _) => LIMIT_AFTER_DEATH,
            (_, Edge::Open) => OPENING_LIMIT,
            (_, Edge::Within | Edge::Close) => SNAPSHOT_LIMIT,
        });
        let for_work = deadline.clone();
        let work = Background::start(self.dir_watcher.waker(), move || work(plan, &for_work));
        self.snapshot = Some(RunningSnapshot {
            edge,
            work,
            deadline,
            is_overtaken: false,
        });
    }

    /// Called when the worker has died.
    pub(super) fn hurry_snapshot(&mut self) {
        let Some(running) = &mut self.snapshot else {
            return;
        };
        running.is_overtaken = running.edge != Edge::Close;
        running.deadline.shorten_to(if running.is_overtaken {
            Duration::ZERO
        } else {
            LIMIT_AFTER_DEATH
        });
    }

    pub(super) fn collect_snapshot(&mut self) {
        let Some(records) = self
            .snapshot
            .as_ref()
            .and_then(|running| running.work.result())
        else {
            return;
        };
        let is_overtaken = self
            .snapshot
            .take()
            .is_some_and(|running| running.is_overtaken);
        for record in records {
            // A snapshot within the span that did succeed is kept, because each finding is made only once.
            let is_useless = is_overtaken
                && matches!(&record, Record::Snapshot(taken) if taken.edge == Edge::Open || taken.tree.is_none());
            if !is_useless {
                self.recorder.record(record);
            }
        }
    }
}
