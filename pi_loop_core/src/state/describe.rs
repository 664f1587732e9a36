//! What the worker is doing, as `status` and reports put it.

use jiff::Timestamp;

use super::State;
use super::capability::Capability;
use super::life::{ApiKey, Phase};
use crate::model::outcome::WorkerState;

impl State {
    pub fn worker_state(&self) -> WorkerState {
        // Checks and queued messages lead straight into more work, or may. A message waits if there is no key.
        // Until its last changes are on record, an edit by anyone else would pass for the worker's.
        let takes_a_message = self.has_instruction()
            && self.life.key != ApiKey::Missing
            && self.limit_reached().is_none();
        let has_more_to_do = self.checks.due.is_some()
            || takes_a_message
            || self.oversight.follow_up.is_some()
            || !self.tree.activities.is_empty();
        if self.has_exited() {
            WorkerState::Exited
        } else if self.life.dialog.is_some() {
            WorkerState::Blocked
        } else if !self.has_taken_first_message() {
            WorkerState::Starting
        } else if self.life.phase == Phase::Idle && !has_more_to_do {
            WorkerState::Idle
        } else {
            WorkerState::Working
        }
    }

    /// When the round ended or, if it has not, when it began.
    pub fn since(&self) -> Option<Timestamp> {
        self.round.ended.or(self.round.began).max(self.life.began)
    }

    /// What the worker is doing, in a few words.
    pub fn doing(&self) -> String {
        if let Some(title) = &self.life.dialog {
            return format!("waiting on a dialog: {title}");
        }
        if let Some(call) = self.turn.calls.first() {
            return call.description.clone();
        }
        let doing = if self.checks.due.is_some() {
            "running checks"
        } else if self.has_exited() {
            if self.is_stopping() {
                "stopped"
            } else {
                "gone"
            }
        } else if self.life.key == ApiKey::Missing {
            "it has no key"
        } else if !self.has_taken_first_message() {
            "starting"
        } else if self.is_compacting() {
            "compacting"
        } else if self.is_working() {
            self.doing_in_turn()
        } else {
            self.doing_between_turns()
        };
        doing.to_owned()
    }

    fn doing_in_turn(&self) -> &'static str {
        if !self.has(Capability::Turns) {
            "running"
        } else if self.turn.provider_error.is_some() {
            "retrying after a provider error"
        } else if self.is_closing() {
            "closing words"
        } else {
            "waiting for the model"
        }
    }

    fn doing_between_turns(&self) -> &'static str {
        if self.limit_reached().is_some() {
            "over budget"
        } else if self.oversight.follow_up.is_some() {
            "about to try again"
        } else if self.has_instruction() {
            "taking a message"
        } else if self.was_interrupted() {
            "interrupted"
        } else if self.turn.provider_error.is_some() {
            "stopped by a provider error"
        } else {
            "waiting for a message"
        }
    }
}
