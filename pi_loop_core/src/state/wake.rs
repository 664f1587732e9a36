//! The choice to wake: a pure function of the state, what has been read, and how long the worker was silent.

use std::time::Duration;

use jiff::Timestamp;

use super::State;
use super::capability::Capability;
use super::notice::{Notice, NoticeKind};
use crate::model::outcome::{Outcome, Stall, WorkerState};

/// The least time for which a provider may be silent. An agent that waits longer raises it.
const MODEL_SILENCE: Duration = Duration::from_mins(5);
/// With this much more, the agent gives up and tries again before anyone is woken.
const RETRY_MARGIN: Duration = Duration::from_secs(30);
const COMMAND_SILENCE: Duration = Duration::from_mins(10);

impl State {
    pub fn should_wake(&self) -> bool {
        self.unread.iter().any(Notice::is_ready)
    }

    /// The one outcome that stands for all that is unread. It is the gravest, except that a ping outranks the
    /// exit after it when nothing went wrong.
    pub fn outcome(&self) -> Option<Outcome> {
        let has_error = self
            .unread
            .iter()
            .any(|notice| notice.kind == NoticeKind::Error);
        let rank = |outcome: &Outcome| match outcome {
            Outcome::Idle | Outcome::Timeout => 0,
            Outcome::Exited if !has_error => 1,
            Outcome::Ping => 2,
            Outcome::Error => 3,
            Outcome::Stalled(_) => 4,
            Outcome::Blocked => 5,
            Outcome::OverBudget => 6,
            Outcome::Exited => 7,
        };
        self.unread
            .iter()
            .map(|notice| notice.kind.outcome())
            .max_by_key(rank)
    }

    /// Whether the worker is dead and the keeper has nothing left to tell.
    pub fn is_over(&self) -> bool {
        let has_open_span = self.tree.format1.is_some_and(|old| old.open_span.is_some());
        self.has_exited() && self.checks.due.is_none() && !self.is_snapshot_due() && !has_open_span
    }

    /// A worker that tells of no turns rests from a ping to the next instruction.
    pub(super) fn is_at_work(&self) -> bool {
        matches!(
            self.worker_state(),
            WorkerState::Starting | WorkerState::Working
        ) && (self.has(Capability::Turns) || self.pings.last.is_none())
    }

    /// Since when the worker has been at work in this round with no report, if it is.
    pub fn at_work_unreported_since(&self) -> Option<Timestamp> {
        let began = self.at_work_since?;
        Some(began).max(self.since()).max(self.read_at)
    }

    /// The stall that silence would be now, and after how long. `limit` stands in for both defaults. Returns
    /// `None` where silence means nothing.
    pub fn possible_stall(&self, limit: Option<Duration>) -> Option<(Stall, Duration)> {
        if !(self.is_working() || self.is_compacting())
            || !self.has(Capability::Heartbeat)
            || self.life.dialog.is_some()
        {
            return None;
        }
        let (stall, usual_limit) = if self.turn.calls.is_empty() {
            let agents_own = Duration::from_secs(self.life.patience.unwrap_or(0));
            (
                Stall::Model,
                MODEL_SILENCE.max(agents_own).saturating_add(RETRY_MARGIN),
            )
        } else {
            (Stall::Command, COMMAND_SILENCE)
        };
        let limit = limit.unwrap_or(usual_limit);
        (!limit.is_zero()).then_some((stall, limit))
    }
}
