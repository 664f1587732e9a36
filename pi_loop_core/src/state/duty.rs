//! What the keeper owes a session next.

use serde::Serialize;

use super::{Phase, Queued, State};
use crate::record::{Delivery, Edge, Id, Origin};

/// The oldest pi that pi-loop works with.
pub const MIN_PI_VERSION: &str = "1.0.3";

/// Whether `version`, such as `3.3a`, is `least` or later. Only the numbers count.
pub fn is_at_least(version: &str, least: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        version
            .split(|c: char| !c.is_ascii_digit())
            .map_while(|number| number.parse().ok())
            .collect()
    };
    numbers(version) >= numbers(least)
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
        // A plain worker can edit while its checks run. If they finish, the keeper closes its span as it was
        // before them; if they do not, it is safer to show too much than to hide an edit.
        let may_edit = self.is_working() && !self.is_closing()
            || self.mode().plain && self.checks.due.is_some();
        self.mode().snapshots && may_edit
    }

    pub fn snapshot_duty(&self) -> Option<SnapshotDuty> {
        let Some(span) = &self.span else {
            let (turn, round) = (self.turn.id.clone(), self.round.number);
            return self.is_editing().then_some(SnapshotDuty {
                edge: Edge::Open,
                turn,
                round,
            });
        };
        let edge = match span.turn == self.turn.id && self.is_editing() {
            true if self.unread.iter().any(|notice| notice.needs_snapshot) => Edge::Within,
            true => return None,
            false => Edge::Close,
        };
        self.snapshot_of_span(edge)
    }

    pub fn snapshot_of_span(&self, edge: Edge) -> Option<SnapshotDuty> {
        self.span.as_ref().map(|span| SnapshotDuty {
            edge,
            turn: span.turn.clone(),
            round: span.round,
        })
    }

    /// The tool calls that may run, because the tree that they start from is on record.
    pub fn cleared_calls(&self) -> Vec<String> {
        let is_recorded = self
            .span
            .as_ref()
            .is_some_and(|span| span.turn == self.turn.id);
        let calls = self
            .turn
            .tools
            .iter()
            .filter(|_| is_recorded || !self.mode().snapshots);
        calls.map(|(call, _)| call.clone()).collect()
    }

    pub fn offer(&self) -> Option<Offer> {
        let first = |wanted: &dyn Fn(&Queued) -> bool| self.queue.iter().copied().find(wanted);
        let urgent = first(&|queued| queued.delivery == Delivery::Now && self.life.accepted);
        let offer = |queued: Option<Queued>, when| {
            queued.map(|queued| Offer {
                id: queued.id,
                when,
            })
        };
        match self.life.phase {
            _ if self.life.stopping => None,
            Phase::Exited => None,
            // A plain worker has no turns to wait for, and no way to be interrupted.
            _ if self.mode().plain => offer(first(&|_| self.checks.due.is_none()), When::Idle),
            _ if !self
                .life
                .pi_version
                .as_deref()
                .is_some_and(|version| is_at_least(version, MIN_PI_VERSION)) =>
            {
                None
            }
            Phase::Working => offer(urgent, When::Interrupt).or_else(|| {
                let steers = |queued: &Queued| {
                    queued.delivery == Delivery::Steer && queued.origin != Origin::Note
                };
                // The answer to a ping starts a round of its own, unless pi turns out to go on working.
                let answers =
                    |queued: &Queued| self.turn.last_ping.is_some_and(|ping| queued.id > ping);
                offer(first(&steers).filter(|queued| !answers(queued)), When::Step)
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
        let held = self
            .unread
            .iter()
            .find(|notice| notice.needs_verdict && self.checks.due.is_none());
        held.map(|notice| notice.id)
    }

    /// Whether a failed check should go back to the worker, of at most `fixes` for each instruction.
    pub fn may_fix(&self, fixes: u32) -> bool {
        self.checks.fixes < fixes
            && !self.has_exited()
            && !self.has_instruction()
            && !self.turn.aborted
    }
}
