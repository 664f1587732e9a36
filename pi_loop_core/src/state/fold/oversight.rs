//! Halting a turn, and going on after one that has failed.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::message::Delivery;
use crate::model::outcome::Stall;
use crate::model::report::Usage;
use crate::model::terms::{Escalation, EscalationCause};
use crate::state::life::Phase;
use crate::state::notice::NoticeKind;
use crate::state::oversight::{FollowUp, Halt};
use crate::state::record::{Origin, RecordId};
use crate::state::{QueuedMessage, State};

/// The pause before a retry starts at this, and doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

impl State {
    /// This runs after each record.
    pub(super) fn follow_budget(&mut self, id: RecordId) {
        if self.limit_reached().is_none() || self.is_stopping() {
            self.oversight.has_untold_halt = false;
        } else if self.is_working() {
            self.turn.halt.get_or_insert((id, Halt::Usage));
        } else if self.life.phase == Phase::Idle
            && self.checks.due.is_none()
            && self.oversight.has_untold_halt
        {
            self.oversight.has_untold_halt = false;
            self.notify(id, NoticeKind::OverBudget, None);
        }
    }

    /// A message that the budget holds back is news, each time that one is queued.
    pub(super) fn queue_message(&mut self, message: QueuedMessage) {
        self.oversight.has_untold_halt |= message.origin != Origin::Note;
        self.queue.push(message);
    }

    pub(super) fn note_loop(&mut self, id: RecordId) {
        let most = self.oversight.terms.max_repeats;
        let calls = self.turn.repeats.calls_in_loop;
        if calls == 0 {
            self.withdraw(|kind| kind == NoticeKind::Stalled(Stall::Loop));
        } else if self.may_escalate() || (most > 0 && calls > most) {
            self.turn.halt.get_or_insert((id, Halt::Loop));
        } else if calls == 1 {
            self.notify(id, NoticeKind::Stalled(Stall::Loop), None);
        }
    }

    /// The turn was aborted for a loop.
    pub(super) fn end_loop(&mut self, id: RecordId, time: Timestamp) {
        self.checks.owed = None;
        self.stop_awaiting_verdict();
        if self.has_instruction() {
            // The supervisor has seen to it already.
        } else if self.may_escalate() {
            self.oversight.follow_up = Some((FollowUp::Escalate, time));
        } else {
            self.notify(id, NoticeKind::Stalled(Stall::Loop), None);
        }
    }

    /// Plans another try after the provider's error, if there is time for one.
    pub(super) fn plan_retry(&mut self, time: Timestamp) -> bool {
        let (since, failures) = self.oversight.outage.unwrap_or((time, 0));
        let so_far = time.duration_since(since).try_into().unwrap_or_default();
        let left = self.oversight.terms.retry.saturating_sub(so_far);
        if left.is_zero() || !self.turn.may_error_pass || self.has_instruction() {
            return false;
        }
        let pause = FIRST_PAUSE
            .saturating_mul(2u32.saturating_pow(failures))
            .min(LONGEST_PAUSE)
            .min(left);
        self.oversight.outage = Some((since, failures + 1));
        self.oversight.follow_up = Some((FollowUp::Retry, time.checked_add(pause).unwrap_or(time)));
        true
    }

    /// An instruction or a death may have come since the keeper chose to follow up.
    pub(super) fn follow_up(&mut self, id: RecordId, kind: FollowUp) {
        if self.oversight.follow_up.take().is_none() {
            return;
        }
        if kind == FollowUp::Escalate {
            self.escalate(EscalationCause::Loop);
        }
        self.queue_message(QueuedMessage {
            id,
            delivery: Delivery::After,
            origin: Origin::FollowUp,
        });
    }

    pub(super) fn escalate(&mut self, cause: EscalationCause) {
        let model = self
            .oversight
            .terms
            .stronger_model
            .clone()
            .unwrap_or_default();
        self.round.escalation = Some(Escalation {
            cause,
            model,
            usage: Usage::default(),
            usage_before: self.round.usage,
        });
        self.checks.fixes = 0;
    }
}
