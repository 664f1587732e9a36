//! From checks that are due to their verdict in the journal.

use super::Keeper;
use super::check_run::{CheckRun, Place};
use crate::model::error::Result;
use crate::model::report::{Check, Duty, Failure};
use crate::state::record::{Record, RecordId};
use crate::state::tree::Actor;
use crate::store::settings::Settings;

pub(super) struct RunningChecks {
    run: CheckRun,
    /// The record that called for them.
    of: RecordId,
    has_ended: bool,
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
        let state = self.recorder.state();
        let Some(of) = state
            .checks
            .due
            .filter(|of| state.may_start(&Actor::Checks(*of)))
        else {
            return;
        };
        if let Some(ended) = self.checks.take_if(|running| running.has_ended) {
            self.record_verdict(ended.of, ended.run.results());
        } else if let (None, Some(results), true) = (
            &self.checks,
            &self.last_results,
            state.checks.is_result_current,
        ) {
            let reused = results.iter().map(|check| Check {
                reused: true,
                ..check.clone()
            });
            self.record_verdict(of, Ok(reused.collect()));
        } else if self.checks.is_none() {
            match CheckRun::start(&self.helper, &self.files, None, Place::WorkersTree) {
                Ok(run) => {
                    self.checks = Some(RunningChecks {
                        run,
                        of,
                        has_ended: false,
                    })
                }
                Err(error) => self.record_verdict(of, Err(error)),
            }
        }
    }

    fn record_verdict(&mut self, of: RecordId, results: Result<Vec<Check>>) {
        self.last_results = results.as_ref().ok().cloned();
        let state = self.recorder.state();
        let has_fix_left = state.may_fix(self.settings.fixes);
        let may_fix =
            results.is_ok() && (has_fix_left || (state.may_send_back() && state.may_escalate()));
        let checks = results.unwrap_or_else(|error| {
            self.recorder
                .record(Record::Failed(Failure::new(Duty::Checks, &error)));
            // A check that could not run has not passed.
            let failed =
                |command: &String| Check::new(command, Some(false), Some(error.to_string()));
            let settings =
                Settings::load(&self.files).unwrap_or_else(|_| Settings::clone(&self.settings));
            settings.all_checks().iter().map(failed).collect()
        });
        let fix = if may_fix { fix_request(&checks) } else { None };
        self.recorder.record(Record::Checked {
            of,
            checks,
            escalates: fix.is_some() && !has_fix_left,
            fix,
        });
    }
}

/// What to tell the worker, if a check has failed.
fn fix_request(checks: &[Check]) -> Option<String> {
    let mut request = String::new();
    for check in checks.iter().filter(|check| check.has_failed()) {
        let output = check.output.as_deref().unwrap_or_default();
        request += &format!("The check `{}` failed:\n\n{output}\n\n", check.command);
        if let Some(file) = &check.output_file {
            request += &format!("All of its output is in {file}.\n\n");
        }
        if !check.withheld.is_empty() {
            request += &format!(
                "Checks do not get {}. If that is the cause, say so instead of mending it.\n\n",
                check.withheld.join(", ")
            );
        }
    }
    if request.is_empty() {
        return None;
    }
    Some(request + "Mend the cause, not the check. Then write the summary and ping again.")
}
