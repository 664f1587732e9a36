//! What the keeper owes a session next.

use camino::Utf8Path;

use super::capability::Capability;
use super::life::{Compaction, Phase};
use super::notice::Need;
use super::oversight::Halt;
use super::record::{Origin, RecordId, Writes};
use super::tree::{Actor, Stage};
use super::{QueuedMessage, State};
use crate::model::message::Delivery;

/// What a ping waits for before its report can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// The tool calls that were running when it was sent.
    Calls,
    /// The end of the turn, at which the checks start.
    TurnEnd,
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
    /// It does not go yet: the running turn or compaction must be aborted first.
    Interrupt,
    /// No message goes, and the running turn must be aborted before its next model request.
    Halt,
}

impl State {
    pub fn is_snapshot_due(&self) -> bool {
        if !self.keeps_chain() {
            return false;
        }
        // The first snapshot copies the whole tree, so it is taken while the worker is still starting.
        let is_first = self.tree.attempted_through == 0 && !self.has_exited();
        let for_activity = self
            .tree
            .activities
            .iter()
            .any(|activity| activity.stage != Stage::Running);
        is_first || for_activity || self.is_snapshot_due_for_notice()
    }

    fn is_snapshot_due_for_notice(&self) -> bool {
        self.unread
            .iter()
            .any(|notice| notice.snapshot == Need::Awaited && !notice.is_held())
    }

    /// The files that the due snapshot is about, unless it must be of the whole tree.
    pub fn files_due_for_snapshot(&self) -> Option<Vec<&Utf8Path>> {
        if self.is_snapshot_due_for_notice() || self.tree.failure.is_some() {
            return None;
        }
        let writes = self.tree.activities.iter().map(|activity| &activity.writes);
        if writes.clone().any(|writes| *writes == Writes::Anything) {
            return None;
        }
        Some(
            writes
                .flat_map(Writes::files)
                .map(|file| file.as_path())
                .collect(),
        )
    }

    /// Whether the tree that `actor` starts from is on record, so that it may change the tree.
    pub fn may_start(&self, actor: &Actor) -> bool {
        !self
            .tree
            .activities
            .iter()
            .any(|activity| activity.actor == *actor && activity.is_requested())
    }

    /// The ids of the tool calls that may run, and of those that have run and whose changes are not on record yet.
    pub fn cleared_calls(&self) -> Vec<String> {
        let running = self.turn.calls.iter().map(|call| call.id.clone());
        let mut cleared: Vec<String> = running
            .filter(|id| self.may_start(&Actor::Call(id.clone())))
            .collect();
        for activity in &self.tree.activities {
            if let (Actor::Call(id), Stage::Ended(..)) = (&activity.actor, activity.stage) {
                cleared.push(id.clone());
            }
        }
        cleared
    }

    pub fn offer(&self) -> Option<Offer> {
        if self.is_stopping() || self.has_exited() {
            return None;
        }
        if !self.has(Capability::Turns) {
            // There is no turn's end to wait for, so only the checks hold a message back.
            return self.offer_first(When::Idle, |_| self.checks.due.is_none());
        }
        match self.halt() {
            Some((id, Halt::Time | Halt::Loop)) => {
                return Some(Offer {
                    id,
                    when: When::Interrupt,
                });
            }
            Some((id, Halt::Usage)) => {
                return self
                    .offer_first(When::Interrupt, |queued| self.is_urgent(queued))
                    .or(Some(Offer {
                        id,
                        when: When::Halt,
                    }));
            }
            None if self.limit_reached().is_some() => return None,
            None => {}
        }
        match self.life.phase {
            Phase::Working => self.offer_in_turn(),
            Phase::Idle if self.checks.due.is_none() => self.offer_between_turns(),
            Phase::Idle | Phase::Starting | Phase::Exited => None,
        }
    }

    fn offer_in_turn(&self) -> Option<Offer> {
        // The message that began the turn stays queued until the agent confirms it.
        let interrupts = |queued: &QueuedMessage| {
            self.has(Capability::Interrupt)
                && self.is_urgent(queued)
                && Some(queued.id) != self.turn.message
        };
        self.offer_first(When::Interrupt, interrupts)
            .or_else(|| self.offer_first(When::Step, |queued| self.steers(queued)))
    }

    /// Whether a message is for the running turn.
    pub fn steers(&self, queued: &QueuedMessage) -> bool {
        // The answer to a ping starts a round of its own, unless the worker turns out to go on working.
        let answers_ping = self.turn.closing_ping.is_some_and(|ping| queued.id > ping);
        self.has(Capability::Steer)
            && queued.delivery == Delivery::Steer
            && queued.origin != Origin::Note
            && !answers_ping
    }

    fn offer_between_turns(&self) -> Option<Offer> {
        let ends_compaction = |queued: &QueuedMessage| {
            self.is_urgent(queued)
                && matches!(self.life.compaction, Compaction::Running(began) if began < queued.id)
        };
        self.offer_first(When::Interrupt, ends_compaction)
            .or_else(|| self.offer_first(When::Note, |queued| queued.origin == Origin::Note))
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

    /// The oldest ping that waits for the worker, and for what. It may wait only so long.
    pub fn held_ping(&self) -> Option<(RecordId, Hold)> {
        if let Some(notice) = self
            .unread
            .iter()
            .find(|notice| notice.calls == Need::Awaited)
        {
            return Some((notice.id, Hold::Calls));
        }
        let notice = self
            .unread
            .iter()
            .find(|notice| notice.verdict == Need::Awaited)?;
        self.checks
            .due
            .is_none()
            .then_some((notice.id, Hold::TurnEnd))
    }

    /// Whether a failed check should go back to the worker, which may happen `most` times for each instruction.
    pub fn may_fix(&self, most: u32) -> bool {
        self.checks.fixes < most && self.may_send_back()
    }

    /// Whether a failed check could go back at all.
    pub fn may_send_back(&self) -> bool {
        !self.has_exited()
            && !self.has_instruction()
            && !self.was_interrupted()
            && !self.has_open_question()
    }
}
