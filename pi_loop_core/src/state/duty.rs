//! What the keeper owes a session next.

use serde::Serialize;

use super::{Phase, Queued, State};
use crate::journal::{Delivery, Edge, Id, Origin};

/// The oldest pi that has every event and call that pi-loop uses.
pub const MIN_PI_VERSION: &str = "1.2.0";

/// Whether this version of pi is [`MIN_PI_VERSION`] or later.
pub fn is_recent_pi(version: &str) -> bool {
    let numbers =
        |version: &str| -> Vec<u32> { version.split(['.', '-']).map_while(|n| n.parse().ok()).collect() };
    numbers(version) >= numbers(MIN_PI_VERSION)
}

#[derive(Debug)]
pub(crate) struct SnapshotDuty {
    pub edge: Edge,
    pub turn: String,
    pub round: u32,
}

/// The one message that the worker may take next. The rest stay with us, because an interrupt empties pi's
/// own queue into its editor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Offer {
    pub id: Id,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum When {
    /// If pi is idle, to start a turn.
    Idle,
    /// If pi is idle, without starting a turn.
    Note,
    /// Between two model requests of the running turn.
    Step,
    /// Not yet: first abort the running turn.
    Interrupt,
}

impl State {
    /// Whether changes to the tree are the worker's just now.
    fn is_editing(&self) -> bool {
        self.mode().snapshots && self.is_working() && self.checks.due.is_none()
    }

    pub fn snapshot_duty(&self) -> Option<SnapshotDuty> {
        let Some(span) = &self.span else {
            let (turn, round) = (self.turn.id.clone(), self.round.number);
            return self.is_editing().then_some(SnapshotDuty { edge: Edge::Open, turn, round });
        };
        let edge = match span.turn == self.turn.id && self.is_editing() {
            true if self.unread.iter().any(|notice| notice.needs_snapshot) => Edge::Within,
            true => return None,
            false => Edge::Close,
        };
        self.closing_snapshot().map(|duty| SnapshotDuty { edge, ..duty })
    }

    pub fn closing_snapshot(&self) -> Option<SnapshotDuty> {
        self.span.as_ref().map(|span| SnapshotDuty {
            edge: Edge::Close,
            turn: span.turn.clone(),
            round: span.round,
        })
    }

    /// The turn whose tools may run, because the tree that it started from is on record.
    pub fn cleared_turn(&self) -> Option<&str> {
        let is_recorded = self.span.as_ref().is_some_and(|span| span.turn == self.turn.id);
        (self.is_working() && (is_recorded || !self.mode().snapshots)).then_some(&self.turn.id)
    }

    pub fn offer(&self) -> Option<Offer> {
        let first = |wanted: &dyn Fn(&Queued) -> bool| self.queue.iter().copied().find(wanted);
        let urgent = first(&|queued| queued.delivery == Delivery::Now && self.life.accepted);
        let offer = |queued: Option<Queued>, when| queued.map(|queued| Offer { id: queued.id, when });
        match self.life.phase {
            _ if self.life.stopping => None,
            Phase::Exited => None,
            // A plain worker has no turns to wait for, and no way to be interrupted.
            _ if self.mode().plain => offer(first(&|_| self.checks.due.is_none()), When::Idle),
            _ if !self.life.pi_version.as_deref().is_some_and(is_recent_pi) => None,
            Phase::Working => offer(urgent, When::Interrupt).or_else(|| {
                let steers =
                    |queued: &Queued| queued.delivery == Delivery::Steer && queued.origin != Origin::Note;
                offer(first(&steers), When::Step)
            }),
            // The next round must not begin before this one's snapshot and checks are done.
            Phase::Idle if self.span.is_none() && self.checks.due.is_none() => {
                let note = first(&|queued| queued.origin == Origin::Note);
                offer(note, When::Note).or(offer(urgent.or(first(&|_| true)), When::Idle))
            }
            Phase::Idle | Phase::Starting => None,
        }
    }

    /// The oldest ping that waits for a turn to end. It may wait only so long.
    pub fn held_ping(&self) -> Option<Id> {
        let held = self.unread.iter().find(|notice| notice.needs_verdict && self.checks.due.is_none());
        held.map(|notice| notice.id)
    }

    /// Whether a failed check should go back to the worker, of at most `fixes` for each instruction.
    pub fn may_fix(&self, fixes: u32) -> bool {
        self.checks.fixes < fixes && !self.has_exited() && !self.has_instruction() && !self.turn.aborted
    }
}
