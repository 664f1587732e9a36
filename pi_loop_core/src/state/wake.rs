//! The choice to wake: a pure function of the state, what has been read, and how long the worker was silent.

use std::time::Duration;

use super::{Kind, Notice, State};
use crate::report::{Outcome, Stall};

const MODEL_SILENCE: Duration = Duration::from_mins(3);
const COMMAND_SILENCE: Duration = Duration::from_mins(10);

impl Notice {
    pub fn is_ready(&self) -> bool {
        !self.needs_snapshot && !self.needs_verdict
    }
}

impl State {
    pub fn should_wake(&self) -> bool {
        self.unread.iter().any(Notice::is_ready)
    }

    /// The one outcome that stands for all that is unread: the gravest, but a ping outranks the exit after it.
    pub fn outcome(&self) -> Option<Outcome> {
        let failed = self.unread.iter().any(|notice| notice.kind == Kind::Error);
        let rank = |outcome: &Outcome| match outcome {
            Outcome::Idle | Outcome::Timeout => 0,
            Outcome::Exited if !failed => 1,
            Outcome::Ping => 2,
            Outcome::Error => 3,
            Outcome::Stalled(_) => 4,
            Outcome::Blocked => 5,
            Outcome::Exited => 6,
        };
        self.unread
            .iter()
            .map(|notice| notice.kind.outcome())
            .max_by_key(rank)
    }

    /// The worker is dead and the keeper has nothing left to tell.
    pub fn is_over(&self) -> bool {
        self.has_exited() && self.span.is_none() && self.checks.due.is_none()
    }

    /// The stall that silence would be now, and after how long. `limit` stands in for both defaults.
    pub fn possible_stall(&self, limit: Option<Duration>) -> Option<(Stall, Duration)> {
        let (stall, usual) = match self.turn.tools.is_empty() {
            true => (Stall::Model, MODEL_SILENCE),
            false => (Stall::Command, COMMAND_SILENCE),
        };
        let limit = limit.unwrap_or(usual);
        let can_tell = self.is_working() && !self.mode().plain && self.life.dialog.is_none();
        (can_tell && !limit.is_zero()).then_some((stall, limit))
    }
}
