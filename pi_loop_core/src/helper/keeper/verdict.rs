//! From checks that are due to their verdict in the journal.

use super::Keeper;
use crate::error::Result;
use crate::helper::checks::Run;
use crate::record::{Edge, Id, Record, Snapshot};
use crate::report::Check;
use crate::rounds;

pub(super) struct Checking {
    run: Run,
    /// The record that called for it.
    of: Id,
    has_ended: bool,
    /// The tree before the checks, if the worker is plain: its span is still open.
    before: Option<Snapshot>,
}

impl Keeper<'_> {
    pub fn checks_pid(&self) -> Option<u32> {
        self.duties
            .checks
            .as_ref()
            .map(|checking| checking.run.pid())
    }

    pub fn note_exit_of(&mut self, pid: u32) {
        if let Some(checking) = &mut self.duties.checks {
            checking.has_ended |= checking.run.pid() == pid;
        }
    }

    pub fn cancel_checks(&mut self) {
        if let Some(checking) = self.duties.checks.take() {
            checking.run.cancel();
        }
    }

    pub fn cancel_stale_checks(&mut self) {
        if self
            .duties
            .checks
            .as_ref()
            .is_some_and(|checking| Some(checking.of) != self.journal.state().checks.due)
        {
            self.cancel_checks();
        }
    }

    pub fn run_checks(&mut self) -> Result<()> {
        let Some(of) = self.journal.state().checks.due else {
            return Ok(());
        };
        if let Some(Checking { run, before, .. }) =
            self.duties.checks.take_if(|checking| checking.has_ended)
        {
            let uncovered = before
                .map(|before| self.close_span_as(before))
                .transpose()?;
            return self.record_verdict(of, run.results(), uncovered.unwrap_or_default());
        } else if self.duties.checks.is_none() {
            let before = self.snapshot(Edge::Within);
            before
                .clone()
                .map(|before| self.journal.append(Record::Snapshot(before)))
                .transpose()?;
            match Run::start(&self.helper, self.journal.dir(), None) {
                Ok(run) => {
                    self.duties.checks = Some(Checking {
                        run,
                        of,
                        has_ended: false,
                        before,
                    })
                }
                Err(error) => return self.record_verdict(of, Err(error), Vec::new()),
            }
        }
        Ok(())
    }

    fn snapshot(&self, edge: Edge) -> Option<Snapshot> {
        let duty = self.journal.state().snapshot_of_span(edge)?;
        Some(rounds::snapshot(&self.journal, &self.settings, duty))
    }

    /// Ends the span with the tree from `before` the checks, and names the files that have changed since. The
    /// worker may have gone on editing, and its edits cannot be told from the checks'.
    fn close_span_as(&self, before: Snapshot) -> Result<Vec<String>> {
        let Some(now) = self.snapshot(Edge::Close) else {
            return Ok(Vec::new());
        };
        let since = Vec::from_iter(before.tree.clone().zip(now.tree.clone()));
        let touched = self
            .settings
            .store(self.journal.dir())?
            .changes(&since)
            .unwrap_or_default();
        self.journal.append(Record::Snapshot(Snapshot {
            tree: before.tree,
            changes: before.changes,
            ..now
        }))?;
        Ok(touched
            .iter()
            .map(|change| self.secrets.mask(&change.path) + " (changed while checks ran)")
            .collect())
    }

    fn record_verdict(
        &mut self,
        of: Id,
        results: Result<Vec<Check>>,
        uncovered: Vec<String>,
    ) -> Result<()> {
        let may_fix = self.journal.state().may_fix(self.settings.fixes);
        let fix = results
            .as_deref()
            .ok()
            .filter(|_| may_fix)
            .and_then(fix_request);
        let checks = results.unwrap_or_else(|error| {
            let (passed, output) = (Some(false), Some(error.to_string()));
            let commands = self
                .settings
                .checks
                .iter()
                .map(|command| self.secrets.mask(command));
            commands
                .map(|command| Check {
                    command,
                    passed,
                    output: output.clone(),
                })
                .collect()
        });
        self.journal
            .record(Record::Checked {
                of,
                checks,
                fix,
                uncovered,
            })
            .map(drop)
    }
}

/// What to tell the worker, if a check failed.
fn fix_request(checks: &[Check]) -> Option<String> {
    let failures = checks
        .iter()
        .filter(|check| check.passed == Some(false))
        .map(|check| {
            format!(
                "The check `{}` failed:\n\n{}\n\n",
                check.command,
                check.output.as_deref().unwrap_or_default()
            )
        });
    let failures: String = failures.collect();
    (!failures.is_empty())
        .then(|| failures + "Mend the cause, not the check. Then write the summary and ping again.")
}
