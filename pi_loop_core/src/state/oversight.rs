//! Holding the worker to its terms: when to halt it, and when to have it go on without waking anyone.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use super::record::RecordId;
use crate::model::terms::{Limit, Terms};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Oversight {
    pub terms: Terms,
    /// The length of the turns that have ended.
    pub worked: Duration,
    /// Set from when the budget has cut some work short until a notice tells of that.
    pub has_untold_halt: bool,
    /// When the provider first gave up on the present instruction, and how many times it has.
    pub outage: Option<(Timestamp, u32)>,
    /// The message that the keeper is to send by itself, and from when on.
    pub follow_up: Option<(FollowUp, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FollowUp {
    /// The provider had failed.
    Retry,
    /// The worker was in a loop, and goes on with the stronger model.
    Escalate,
}

impl FollowUp {
    pub fn text(self) -> &'static str {
        match self {
            FollowUp::Retry => "[pi-loop] The provider failed. Go on from where you stopped.",
            FollowUp::Escalate => {
                "[pi-loop] You were interrupted, because you made the same calls again and again. Go on with the task in another way."
            }
        }
    }
}

/// Why the running turn must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Halt {
    /// It may finish its tool calls first.
    Usage,
    Time,
    Loop,
}

impl State {
    pub fn limit_reached(&self) -> Option<Limit> {
        self.oversight
            .terms
            .budget
            .reached_by(self.usage, self.oversight.worked)
    }

    /// Why the running turn must end, and the record that says so.
    pub fn halt(&self) -> Option<(RecordId, Halt)> {
        self.turn.halt.filter(|_| self.is_working())
    }

    /// When the running turn will have used up the budget's time.
    pub fn time_runs_out(&self) -> Option<Timestamp> {
        let left = self
            .oversight
            .terms
            .budget
            .time?
            .saturating_sub(self.oversight.worked);
        let is_running = self.is_working() && !matches!(self.turn.halt, Some((_, Halt::Time)));
        self.turn
            .began
            .filter(|_| is_running)?
            .checked_add(left)
            .ok()
    }

    pub fn may_escalate(&self) -> bool {
        self.oversight.terms.stronger_model.is_some() && self.round.escalation.is_none()
    }

    /// The model for this queued message, if it is not the usual one.
    pub fn stronger_model_for(&self, message: RecordId) -> Option<&str> {
        let goes_on = self.origin_of(Some(message))?.continues_round();
        Some(&self.round.escalation.as_ref().filter(|_| goes_on)?.model)
    }
}
