//! Taking the snapshots that are due, one at a time, beside the loop and within a time limit.

use std::time::{Duration, Instant};

use super::background::Background;
use super::{Keeper, Worker};
use crate::model::error::Result;
use crate::state::record::{Record, Snapshot};
use crate::state::tree::Activity;
use crate::store::keeper_sign;
use crate::sys::deadline::Deadline;
use crate::tree::chain::{Chain, SNAPSHOT_LIMIT};

/// No report waits for the snapshot before an activity, and without it there is no diff and no undo.
const LIMIT_BEFORE_WORK: Duration = Duration::from_mins(5);
/// A death must be told at once, and a stop must end.
const LIMIT_AFTER_DEATH: Duration = Duration::from_secs(5);

pub(super) struct RunningSnapshot {
    work: Background,
    deadline: Deadline,
}

impl Keeper<'_> {
    pub(super) fn start_snapshot(&mut self) {
        if self.snapshot.is_some() || !self.recorder.state().is_snapshot_due() {
            return;
        }
        let deadline = Deadline::after(self.snapshot_limit());
        let files = self.files.clone();
        let settings = self.settings.clone();
        let secrets = self.recorder.secrets.clone();
        let limit = deadline.clone();
        let take = move || -> Result<()> {
            let mask = Box::new(move |record| secrets.for_journal(record));
            let mut chain = Chain::open(&files, &settings, mask, &limit)?;
            // Whoever had the lock before us may have taken it.
            if chain.journal.state().is_snapshot_due() {
                chain.due_snapshot()?;
            }
            Ok(())
        };
        let work = Background::start(self.dir_watcher.waker(), move || {
            let failure = take().err().map(|error| Snapshot::failed(0, error));
            failure.map(Record::Snapshot).into_iter().collect()
        });
        self.snapshot = Some(RunningSnapshot { work, deadline });
    }

    fn snapshot_limit(&self) -> Duration {
        let tree = &self.recorder.state().tree;
        let is_before_work =
            tree.attempted_through == 0 || tree.activities.iter().any(Activity::is_requested);
        match self.worker {
            Worker::Gone => LIMIT_AFTER_DEATH,
            _ if is_before_work && self.recorder.state().unread.is_empty() => LIMIT_BEFORE_WORK,
            _ => SNAPSHOT_LIMIT,
        }
    }

    /// Called when the worker has died.
    pub(super) fn hurry_snapshot(&mut self) {
        if let Some(running) = &self.snapshot {
            running.deadline.shorten_to(LIMIT_AFTER_DEATH);
        }
    }

    /// A snapshot that has succeeded has recorded itself.
    pub(super) fn collect_snapshot(&mut self) {
        let Some(records) = self
            .snapshot
            .as_ref()
            .and_then(|running| running.work.result())
        else {
            return;
        };
        self.snapshot = None;
        self.recorder.catch_up();
        for mut record in records {
            // A failure stands for all that waits by now, so that nothing sits through the same limit again.
            if let Record::Snapshot(failed) = &mut record {
                failed.through = self.recorder.journal.offset();
            }
            self.recorder.record(record);
        }
    }

    /// Lets whoever finds the keeper killed know until when its activities went on.
    pub(super) fn leave_sign(&mut self) {
        let is_due = self
            .last_sign
            .is_none_or(|last| last.elapsed() >= keeper_sign::INTERVAL);
        if is_due && self.recorder.state().has_running_activity() {
            self.last_sign = Some(Instant::now());
            // Without a sign, all changes until the loss is found count as the activities'.
            let _ = keeper_sign::leave(&self.files);
        }
    }
}
