//! The one place that decides what a supervisor should do next.

use super::State;
use super::capability::Capability;
use crate::model::advice::Advice;
use crate::model::outcome::{Outcome, WorkerState};
use crate::model::report::Report;

impl State {
    /// The advice that goes with a report on this state.
    pub fn advice_after(&self, report: &Report) -> Advice {
        let has_changes = report
            .changes
            .as_ref()
            .is_some_and(|changes| !changes.is_empty());
        let awaits_checks = report.state == WorkerState::Working
            && report.checks.iter().any(|check| check.passed.is_none());
        let is_news = matches!(report.outcome, Outcome::Ping | Outcome::Idle);
        match report.outcome {
            _ if report.state == WorkerState::Blocked => Advice::Attach,
            Outcome::Timeout => self.advice_between_reports(),
            Outcome::OverBudget => Advice::RaiseBudget,
            Outcome::Stalled(_) => Advice::Interrupt,
            Outcome::Error | Outcome::Exited if self.has(Capability::Resume) && !report.stopped => {
                Advice::Resume
            }
            _ if report.asks() && self.has(Capability::Keeper) && !self.has_exited() => {
                Advice::Send
            }
            _ if is_news && awaits_checks => Advice::Watch,
            // We know no more of a script's worker than the scripts did.
            _ if !self.has(Capability::Keeper) => Advice::Review,
            _ if has_changes && (self.has_exited() || !report.checks_failed()) => Advice::Review,
            _ if self.has_exited() => Advice::Log,
            _ => Advice::Send,
        }
    }

    /// The advice for someone who asks without reading a report.
    pub fn advice(&self) -> Advice {
        if self.has_news() {
            Advice::Watch
        } else {
            self.advice_between_reports()
        }
    }

    fn advice_between_reports(&self) -> Advice {
        self.standing_advice.unwrap_or(match self.worker_state() {
            WorkerState::Blocked => Advice::Attach,
            WorkerState::Idle if self.limit_reached().is_some() => Advice::RaiseBudget,
            WorkerState::Idle => Advice::Send,
            WorkerState::Exited if self.has(Capability::Resume) => Advice::Resume,
            WorkerState::Exited => Advice::Log,
            WorkerState::Starting | WorkerState::Working | WorkerState::Damaged => Advice::Watch,
        })
    }
}
