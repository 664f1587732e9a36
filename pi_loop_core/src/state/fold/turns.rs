//! A turn: its beginning, its requests, tool calls and pings, and its end.

use jiff::Timestamp;

use crate::model::message::Delivery;
use crate::model::outcome::Stall;
use crate::model::provider_error;
use crate::model::report::Usage;
use crate::state::capability::Capability;
use crate::state::life::{ApiKey, Compaction, Phase, ToolCall, Turn, TurnEnd};
use crate::state::notice::{NoticeKind, PingTiming, VerdictFor};
use crate::state::oversight::Halt;
use crate::state::record::{Origin, RecordId, Writes};
use crate::state::tree::Actor;
use crate::state::{PingFile, QueuedMessage, Round, State};

impl State {
    pub(super) fn begin_turn(&mut self, id: RecordId, time: Timestamp, message: Option<RecordId>) {
        if self.has_exited() {
            return;
        }
        self.supersede(|kind| matches!(kind, NoticeKind::Idle | NoticeKind::Error));
        self.life.phase = Phase::Working;
        self.life.key = ApiKey::Assumed;
        self.turn = Turn {
            message,
            began: Some(time),
            ..Turn::default()
        };
        self.checks.due = None;
        self.checks.latest = None;
        if self.origin_of(message).is_some_and(Origin::continues_round) {
            self.round.ended = None;
            self.round.verdict = None;
            self.round.last_words = None;
        } else {
            self.round.ended.get_or_insert(time);
            let next = Round {
                number: self.round.number + 1,
                began: Some(time),
                ..Round::default()
            };
            self.previous_round = std::mem::replace(&mut self.round, next);
        }
        self.end_activities(id, time, is_the_worker);
        self.stop_awaiting_calls();
        if !self.has(Capability::Turns) {
            self.request_activity(id, time, Actor::Turn, Writes::Anything);
        }
    }

    fn make_progress(&mut self) {
        self.withdraw(|kind| matches!(kind, NoticeKind::Stalled(Stall::Model | Stall::Command)));
    }

    pub(super) fn begin_call(&mut self, call: &str, description: &str) {
        self.make_progress();
        self.turn.covering_ping = None;
        self.turn.closing_ping = None;
        self.turn.calls.push(ToolCall {
            id: call.to_owned(),
            description: description.to_owned(),
        });
    }

    pub(super) fn finish_call(&mut self, id: RecordId, time: Timestamp, call: &str, digest: &str) {
        self.make_progress();
        self.turn.calls.retain(|running| running.id != call);
        self.end_activities(
            id,
            time,
            |actor| matches!(actor, Actor::Call(ended) if ended == call),
        );
        if self.turn.calls.is_empty() {
            self.stop_awaiting_calls();
        }
        self.turn.repeats.add(digest);
        self.note_loop(id);
    }

    pub(super) fn add_usage(&mut self, usage: Usage) {
        self.usage += usage;
        self.round.usage += usage;
        if let Some(escalation) = &mut self.round.escalation {
            escalation.usage += usage;
        }
    }

    fn finish_request(&mut self, usage: Usage) {
        self.make_progress();
        self.add_usage(usage);
    }

    pub(super) fn end_compaction(&mut self) {
        self.make_progress();
        self.life.compaction = Compaction::NotRunning;
    }

    pub(super) fn take_reply(&mut self, id: RecordId, text: &str, usage: Usage, is_cut_off: bool) {
        self.finish_request(usage);
        self.turn.provider_error = None;
        self.oversight.outage = None;
        self.turn.is_cut_off = is_cut_off;
        // The words before a reply that was cut off would pass for the last ones.
        if is_cut_off || !text.trim().is_empty() {
            self.round.last_words = Some(id);
        }
    }

    pub(super) fn take_provider_error(&mut self, id: RecordId, error: &str, usage: Usage) {
        self.finish_request(usage);
        self.turn.may_error_pass = provider_error::may_pass(error);
        self.turn.provider_error = Some(id);
        self.turn.covering_ping = None;
    }

    pub(super) fn stall(&mut self, id: RecordId, stall: Stall, pulse: u64) {
        if self.is_working() || self.is_compacting() {
            self.turn.stalled_at = Some(pulse);
            self.notify(id, NoticeKind::Stalled(stall), None);
        }
    }

    pub(super) fn ping(&mut self, id: RecordId, logged: u64) {
        self.pings.file = PingFile::Raised;
        self.pings.logged = logged;
        self.pings.last = Some(id);
        self.turn.covering_ping = Some(id);
        if self.has(Capability::Turns) {
            self.turn.closing_ping = Some(id);
        } else if self.has(Capability::Checks) && self.is_working() {
            // No turn's end is coming, so the ping itself calls for the checks.
            self.checks.due = Some(id);
            self.round.verdict = None;
        }
        if self.has(Capability::Checks) && (self.is_working() || self.checks.due.is_some()) {
            self.checks.owed = Some(VerdictFor::Ping);
        }
        self.notify(id, NoticeKind::Ping(self.timing_of_ping()), Some(id));
    }

    /// The ping is reported while the worker goes on, so it does not cover what comes after.
    pub(super) fn outlast_ping(&mut self) {
        if !self.turn.calls.is_empty() {
            self.turn.covering_ping = None;
            self.turn.closing_ping = None;
        }
        self.stop_awaiting_calls();
    }

    fn timing_of_ping(&self) -> PingTiming {
        // The message that began the turn does not count: a worker that is typed into may ping before the
        // keeper has recorded the delivery.
        let is_undelivered = |queued: &QueuedMessage| {
            queued.origin == Origin::Supervisor && Some(queued.id) != self.turn.message
        };
        if self.turn.typed.is_some() || self.queue.iter().any(is_undelivered) {
            PingTiming::BeforeDelivery
        } else {
            PingTiming::AfterDelivery
        }
    }

    /// What the end of a turn and a death have in common.
    pub(super) fn end_turn(&mut self, id: RecordId, time: Timestamp, phase: Phase) {
        self.end_activities(id, time, is_the_worker);
        self.stop_awaiting_calls();
        if let Some(began) = self.turn.began.take() {
            self.oversight.worked += time.duration_since(began).try_into().unwrap_or_default();
        }
        self.life.phase = phase;
        self.life.compaction = Compaction::NotRunning;
        self.round.ended.get_or_insert(time);
        self.turn.calls.clear();
        self.turn.typed = None;
        self.withdraw(|kind| matches!(kind, NoticeKind::Stalled(_)));
    }

    pub(super) fn settle(&mut self, id: RecordId, time: Timestamp, end: TurnEnd) {
        if !self.is_working() {
            return;
        }
        self.end_turn(id, time, Phase::Idle);
        self.turn.end = Some(end);
        if self.is_stopping() {
            return;
        }
        if end == TurnEnd::Finished
            && let Some(error) = self.turn.provider_error
        {
            self.checks.owed = None;
            self.stop_awaiting_verdict();
            if !self.plan_retry(time) {
                self.tell_of_turn_end(id, NoticeKind::Error, Some(error));
            }
            return;
        }
        let halt = self
            .turn
            .halt
            .map(|(_, halt)| halt)
            .filter(|_| end == TurnEnd::Aborted);
        if halt == Some(Halt::Loop) {
            return self.end_loop(id, time);
        }
        self.oversight.has_untold_halt |= halt.is_some();
        // The supervisor interrupted this turn itself, so it wants neither checks nor news of it.
        if self
            .queue
            .iter()
            .any(|queued| queued.delivery == Delivery::Now)
        {
            return;
        }
        if self.has(Capability::Checks) {
            self.call_for_checks(id);
        }
        let ping_was_answered = self.has_instruction() && self.turn.closing_ping.is_some();
        if self.turn.covering_ping.is_none() && !ping_was_answered && halt.is_none() {
            self.tell_of_turn_end(id, NoticeKind::Idle, self.round.last_words);
        }
    }

    fn tell_of_turn_end(&mut self, id: RecordId, kind: NoticeKind, words: Option<RecordId>) {
        let notice = self.new_notice(id, kind, words);
        if self.has_instruction() {
            // The worker is about to go on, so its pause wakes nobody.
            self.earlier.push(notice);
        } else {
            self.unread.push(notice);
        }
    }
}

fn is_the_worker(actor: &Actor) -> bool {
    matches!(actor, Actor::Call(_) | Actor::Turn)
}
