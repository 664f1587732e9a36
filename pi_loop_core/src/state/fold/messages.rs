//! Queueing messages and delivering them.

use crate::model::message::Delivery;
use crate::state::life::FirstMessage;
use crate::state::notice::NoticeKind;
use crate::state::record::{Origin, RecordId};
use crate::state::repeats::Repeats;
use crate::state::{QueuedMessage, State};

impl State {
    pub(super) fn enqueue(&mut self, message: QueuedMessage) {
        if message.origin == Origin::Brief {
            self.brief = Some(message.id);
            self.queue.insert(0, message);
        } else {
            self.queue_message(message);
        }
        if message.origin == Origin::Person {
            self.typed.push(message.id);
        }
        if message.origin != Origin::Note {
            self.take_instruction();
        }
        // The sender is about to wait for an answer that cannot come.
        let is_dialog_unread = self
            .unread
            .iter()
            .any(|notice| notice.kind == NoticeKind::Blocked);
        if message.origin == Origin::Supervisor && self.life.dialog.is_some() && !is_dialog_unread {
            self.notify(message.id, NoticeKind::Blocked, None);
        }
        if message.delivery == Delivery::Now {
            self.checks.due = None;
        } else if message.origin == Origin::Supervisor {
            // The message would wait behind a stall too. Forgetting that one was reported lets a watcher find it again.
            self.turn.stalled_at = None;
        }
    }

    /// Nothing that happened before an instruction wakes anyone after it. The exceptions are what
    /// no message can mend: the worker's death, and a dialog that is still open.
    pub(super) fn take_instruction(&mut self) {
        self.supersede(|kind| !matches!(kind, NoticeKind::Exited | NoticeKind::Blocked));
        self.checks.owed = None;
        self.turn.covering_ping = None;
        self.pings.last = None;
        self.oversight.follow_up = None;
        self.oversight.outage = None;
        self.last_read = None;
        self.stop_awaiting_verdict();
    }

    pub fn origin_of(&self, message: Option<RecordId>) -> Option<Origin> {
        let queued = self
            .queue
            .iter()
            .find(|queued| Some(queued.id) == message)?;
        Some(queued.origin)
    }

    /// `message` is `None` for one that a person typed.
    pub(super) fn deliver(&mut self, message: Option<RecordId>) {
        let origin = self.origin_of(message);
        self.queue.retain(|queued| Some(queued.id) != message);
        if origin == Some(Origin::Note) {
            return;
        }
        self.life.first_message = FirstMessage::Taken;
        self.turn.covering_ping = None;
        self.turn.closing_ping = None;
        self.turn.repeats = Repeats::default();
        if message.is_none() {
            self.turn.typed = None;
        }
        if !origin.is_some_and(Origin::continues_round) {
            self.checks.fixes = 0;
        }
    }
}
