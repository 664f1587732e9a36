//! From checks that are due to their verdict in the journal.

use super::Keeper;
use super::check_run::CheckRun;
use crate::model::error::Result;
use crate::model::report::{Check, Duty, Failure};
use crate::state::record::{Edge, Record, RecordId, Snapshot};
use crate::tree::rounds::SnapshotPlan;

pub(super) struct RunningChecks {
    run: CheckRun,
    /// The record that called for them.
    of: RecordId,
    has_ended: bool,
    /// The snapshot from just before them, if the worker's span stays open while they run.
    before: Option<Snapshot>,
}

impl Keeper<'_> {
    pub(super) fn checks_pid(&self) -> Option<u32> {
        self.checks
            .as_ref()
            .filter(|running| !running.has_ended)
            .map(|running| running.run.pid())
    }

    pub(super) fn note_end_of_checks(&mut self) {
        if let Some(running) = &mut self.checks {
            running.has_ended = true;
        }
    }

    pub(super) fn cancel_checks(&mut self) {
        if let Some(running) = self.checks.take() {
            running.run.cancel();
        }
    }

    pub(super) fn cancel_stale_checks(&mut self) {
        let due = self.recorder.state().checks.due;
        if self
            .checks
            .as_ref()
            .is_some_and(|running| Some(running.of) != due)
        {
            self.cancel_checks();
        }
    }

    /// Starts the checks if they are due, or records their verdict if they have ended.
    pub(super) fn run_checks(&mut self) {
        // The tree must be on record before a check can write to it.
        let (Some(of), None) = (self.recorder.state().checks.due, &self.snapshot) else {
            return;
        };
        if let Some(ended) = self.checks.take_if(|running| running.has_ended) {
            self.record_verdict(ended.of, ended.run.results(), ended.before);
        } else if self.checks.is_none() {
            match CheckRun::start(&self.helper, &self.files, None) {
                Ok(run) => {
                    let before = self.latest_snapshot_of_open_span();
                    self.checks = Some(RunningChecks {
                        run,
                        of,
                        has_ended: false,
                        before,
                    });
                }
                Err(error) => self.record_verdict(of, Err(error), None),
            }
        }
    }

    fn latest_snapshot_of_open_span(&self) -> Option<Snapshot> {
        let state = self.recorder.state();
        let latest = state.round(state.span.as_ref()?.round).snapshot;
        match self.recorder.journal.optional_record(latest) {
            Ok(Some(Record::Snapshot(snapshot))) => Some(snapshot),
            _ => None,
        }
    }

    fn record_verdict(
        &mut self,
        of: RecordId,
        results: Result<Vec<Check>>,
        before: Option<Snapshot>,
    ) {
        let may_fix = results.is_ok() && self.recorder.state().may_fix(self.settings.fixes);
        let checks = results.unwrap_or_else(|error| {
            self.recorder
                .record(Record::Failed(Failure::new(Duty::Checks, &error)));
            // A check that could not run has not passed.
            let failed = |command: &String| Check {
                command: command.clone(),
                passed: Some(false),
                output: Some(error.to_string()),
            };
            self.settings.checks.iter().map(failed).collect()
        });
        let fix = if may_fix { fix_request(&checks) } else { None };
        let Some((before, closing)) =
            before.zip(self.recorder.state().snapshot_of_span(Edge::Close))
        else {
            return self.recorder.record(Record::Checked {
                of,
                checks,
                fix,
                uncovered: Vec::new(),
            });
        };
        let plan = SnapshotPlan::new(&self.recorder.journal, &self.settings, closing);
        self.run_snapshot(plan, move |plan, deadline| {
            let (snapshot, uncovered) = plan.take_as_before_checks(before, deadline);
            vec![
                Record::Snapshot(snapshot),
                Record::Checked {
                    of,
                    checks,
                    fix,
                    uncovered,
                },
            ]
        });
    }
}

/// What to tell the worker, if a check has failed.
fn fix_request(checks: &[Check]) -> Option<String> {
    let mut request = String::new();
    for check in checks.iter().filter(|check| check.has_failed()) {
        let output = check.output.as_deref().unwrap_or_default();
        request += &format!("The check `{}` failed:\n\n{output}\n\n", check.command);
    }
    if request.is_empty() {
        return None;
    }
    Some(request + "Mend the cause, not the check. Then write the summary and ping again.")
}
