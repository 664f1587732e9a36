//! What the keeper owes a session next.

use super::capability::Capability;
use super::life::Phase;
use super::notice::Need;
use super::record::{Edge, Origin, RecordId};
use super::{QueuedMessage, State};
use crate::model::message::Delivery;

/// A snapshot that should be taken.
#[derive(Clone, Debug)]
pub(crate) struct SnapshotDuty {
    pub edge: Edge,
    pub turn: String,
    pub round: u32,
}

/// The one message that the worker may take next. The rest stay with us, because an agent may drop its own
/// queue when it is interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub id: RecordId,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// It starts a turn, if none is running.
    Idle,
    /// It joins the conversation without starting a turn, if none is running.
    Note,
    /// It goes between two model requests of the running turn.
    Step,
    /// It does not go yet: the running turn must be aborted first.
    Interrupt,
}

impl State {
    pub fn snapshot_duty(&self) -> Option<SnapshotDuty> {
        let Some(span) = &self.span else {
            let opening = SnapshotDuty {
                edge: Edge::Open,
                turn: self.turn.id.clone(),
                round: self.round.number,
            };
            return self.changes_are_the_workers().then_some(opening);
        };
        if span.turn != self.turn.id || !self.changes_are_the_workers() {
            return self.snapshot_of_span(Edge::Close);
        }
        let for_notice = self
            .unread
            .iter()
            .any(|notice| notice.snapshot == Need::Awaited);
        let for_checks = self
            .checks
            .due
            .is_some_and(|due| due >= span.recorded_through);
        if for_notice || for_checks {
            self.snapshot_of_span(Edge::Within)
        } else {
            None
        }
    }

    /// A snapshot at this edge of the open span, if there is one.
    pub fn snapshot_of_span(&self, edge: Edge) -> Option<SnapshotDuty> {
        let span = self.span.as_ref()?;
        Some(SnapshotDuty {
            edge,
            turn: span.turn.clone(),
            round: span.round,
        })
    }

    fn changes_are_the_workers(&self) -> bool {
        let is_in_turn = self.is_working() && !self.is_closing();
        // A worker without turns can edit while its checks run. If they finish, the keeper closes its span as
        // it was before them. If they do not, it is safer to show too much than to hide an edit.
        let edits_during_checks = !self.has(Capability::Turns) && self.checks.due.is_some();
        self.has(Capability::Snapshots) && (is_in_turn || edits_during_checks)
    }

    /// Whether the tree that the current turn starts from is on record, so that the worker may change it.
    pub fn is_tree_on_record(&self) -> bool {
        !self.has(Capability::Snapshots)
            || self
                .span
                .as_ref()
                .is_some_and(|span| span.turn == self.turn.id)
    }

    pub fn offer(&self) -> Option<Offer> {
        if self.is_stopping() || self.has_exited() {
            return None;
        }
        if !self.has(Capability::Turns) {
            // There is no turn's end to wait for, so only the checks hold a message back.
            return self.offer_first(When::Idle, |_| self.checks.due.is_none());
        }
        match self.life.phase {
            Phase::Working => self.offer_in_turn(),
            // The next round must not begin before this one's snapshot and checks are done.
            Phase::Idle if self.span.is_none() && self.checks.due.is_none() => {
                self.offer_between_turns()
            }
            Phase::Idle | Phase::Starting | Phase::Exited => None,
        }
    }

    fn offer_in_turn(&self) -> Option<Offer> {
        let interrupts =
            |queued: &QueuedMessage| self.has(Capability::Interrupt) && self.is_urgent(queued);
        let steers = |queued: &QueuedMessage| {
            // The answer to a ping starts a round of its own, unless the worker turns out to go on working.
            let answers_ping = self.turn.closing_ping.is_some_and(|ping| queued.id > ping);
            self.has(Capability::Steer)
                && queued.delivery == Delivery::Steer
                && queued.origin != Origin::Note
                && !answers_ping
        };
        self.offer_first(When::Interrupt, interrupts)
            .or_else(|| self.offer_first(When::Step, steers))
    }

    fn offer_between_turns(&self) -> Option<Offer> {
        self.offer_first(When::Note, |queued| queued.origin == Origin::Note)
            .or_else(|| self.offer_first(When::Idle, |queued| self.is_urgent(queued)))
            .or_else(|| self.offer_first(When::Idle, |_| true))
    }

    /// Whether a message goes before the others. None goes before the first one of a worker's life.
    fn is_urgent(&self, queued: &QueuedMessage) -> bool {
        queued.delivery == Delivery::Now && self.has_taken_first_message()
    }

    fn offer_first(&self, when: When, is_wanted: impl Fn(&QueuedMessage) -> bool) -> Option<Offer> {
        let queued = self.queue.iter().find(|queued| is_wanted(queued))?;
        Some(Offer {
            id: queued.id,
            when,
        })
    }

    /// The oldest ping that waits for the turn to end and the checks to start. It may wait only so long.
    pub fn held_ping(&self) -> Option<RecordId> {
        if self.checks.due.is_some() {
            return None;
        }
        let held = self
            .unread
            .iter()
            .find(|notice| notice.verdict == Need::Awaited)?;
        Some(held.id)
    }

    /// Whether a failed check should go back to the worker, which may happen `most` times for each instruction.
    pub fn may_fix(&self, most: u32) -> bool {
        self.checks.fixes < most
            && !self.has_exited()
            && !self.has_instruction()
            && !self.was_interrupted()
    }
}
