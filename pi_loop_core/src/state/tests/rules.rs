//! What must and must not wake a watcher, worked out from the records alone and compared with the state.

use super::view;
use crate::model::outcome::{Outcome, Stall};
use crate::state::State;
use crate::state::record::{Record, RecordId};

/// The same call with the same result this many times running is a loop.
const LOOP: u32 = 10;

#[derive(Default)]
pub struct Rules {
    /// The dialogs, stalls, rejections and deaths that must wake a watcher, oldest first.
    alarms: Vec<(RecordId, Outcome)>,
    /// Every rejection so far. It tells their errors from the provider's.
    rejections: Vec<RecordId>,
    /// Each ping, violation and rejection, and each death that is news. Exactly one report must show each.
    pub happened: Vec<RecordId>,
    /// The records that came while a keeper took snapshots, and that no snapshot has covered yet.
    not_in_a_snapshot: Vec<RecordId>,
    is_in_turn: bool,
    is_dead: bool,
    has_dialog: bool,
    pub is_stopping: bool,
    is_replacing: bool,
    last_digest: Option<String>,
    repeats: u32,
}

impl Rules {
    /// Takes note of a record that the state has just folded in.
    pub fn note(&mut self, id: RecordId, record: &Record, state: &State) {
        match record {
            Record::Starting { .. } => {
                self.alarms.clear();
                self.is_dead = false;
                self.has_dialog = false;
                self.is_stopping = false;
                self.is_replacing = false;
            }
            // An instruction supersedes what is unread, but no message revives the dead or closes a dialog.
            Record::Sent { .. } | Record::Typed { .. } => {
                self.end_alarms(|outcome| !matches!(outcome, Outcome::Exited | Outcome::Blocked));
                // Whoever sends into an open dialog hears of it again.
                let is_dialog_unread = self
                    .alarms
                    .iter()
                    .any(|(_, outcome)| *outcome == Outcome::Blocked);
                if matches!(record, Record::Sent { .. }) && self.has_dialog && !is_dialog_unread {
                    self.alarms.push((id, Outcome::Blocked));
                }
            }
            // A fix that the state has taken is an instruction too, so a rejection becomes an earlier event.
            Record::Checked { .. } if view::is_queued(state, id) => {
                assert!(!self.is_dead, "a fix went to a dead worker");
                self.end_alarms(|outcome| outcome == Outcome::Error);
            }
            // The worker goes on with something else, so a report lists the rejection as an earlier event.
            Record::Began { .. } => {
                self.is_in_turn = true;
                self.last_digest = None;
                self.end_alarms(|outcome| outcome == Outcome::Error);
            }
            Record::Delivered { .. } => self.last_digest = None,
            Record::Rejected {
                message, keyless, ..
            } => {
                assert_eq!(
                    view::is_queued(state, *message),
                    *keyless,
                    "a rejected message stays queued exactly if the key was missing"
                );
                self.rejections.push(id);
                self.happened.push(id);
                self.alarms.push((id, Outcome::Error));
            }
            Record::Ping { .. } => {
                self.happened.push(id);
                self.await_snapshot(id, state);
            }
            Record::Blocked { .. } => self.happened.push(id),
            Record::Dialog { .. } => {
                self.has_dialog = true;
                self.alarms.push((id, Outcome::Blocked));
            }
            Record::DialogClosed => self.close_dialog(),
            Record::Stalled { stall, .. } if self.is_in_turn => {
                self.alarms.push((id, Outcome::Stalled(*stall)));
            }
            Record::Tool { .. } | Record::Replied { .. } => self.end_silence(),
            Record::ToolDone { digest, .. } => self.finish_tool(id, digest),
            Record::Settled { .. } => self.end_turn(id, state),
            Record::Stopping { replacing, .. } if !self.is_dead => {
                self.is_stopping = true;
                self.is_replacing = *replacing;
            }
            Record::Exited(death) => self.die(id, death.at_once, state),
            Record::Lost => {
                self.die(id, true, state);
                self.not_in_a_snapshot.clear();
            }
            Record::Snapshot(snapshot) => {
                self.not_in_a_snapshot.retain(|id| *id >= snapshot.through);
            }
            Record::Read { through, .. } => self.alarms.retain(|(id, _)| id >= through),
            _ => {}
        }
        self.check(id, record, state);
    }

    fn check(&self, id: RecordId, record: &Record, state: &State) {
        let mut alarms = Vec::new();
        for news in view::unread(state) {
            let wakes_at_once = matches!(news.outcome, Outcome::Blocked | Outcome::Stalled(_));
            if wakes_at_once {
                assert!(
                    news.is_ready && state.should_wake(),
                    "a dialog or a stall did not wake at once"
                );
            }
            if wakes_at_once
                || news.outcome == Outcome::Exited
                || self.rejections.contains(&news.id)
            {
                alarms.push((news.id, news.outcome));
            }
            assert!(
                !news.is_ready || !self.not_in_a_snapshot.contains(&news.id),
                "news was ready before a snapshot covered it"
            );
            if self.is_stopping && matches!(record, Record::Settled { .. }) {
                assert_ne!(news.id, id, "a turn that a stop ended was news");
            }
        }
        assert_eq!(
            alarms, self.alarms,
            "the wrong dialogs, stalls, rejections or deaths are unread after {record:?}"
        );
        if let Some(gravest) = self.gravest_alarm() {
            let outcome = state.outcome();
            let is_error_then_exit =
                gravest == Outcome::Error && self.is_dead && outcome == Some(Outcome::Exited);
            let are_both_stalls = matches!(
                (gravest, outcome),
                (Outcome::Stalled(_), Some(Outcome::Stalled(_)))
            );
            assert!(
                outcome == Some(gravest) || is_error_then_exit || are_both_stalls,
                "{outcome:?} hides {gravest:?}"
            );
        }
        if self.is_stopping || self.is_dead {
            assert_eq!(
                state.offer(),
                None,
                "a stopped worker was offered a message"
            );
        }
    }

    /// A dialog outranks a stall, and a stall an error. A death is left out, because a ping can outrank it.
    fn gravest_alarm(&self) -> Option<Outcome> {
        self.alarms
            .iter()
            .map(|(_, outcome)| *outcome)
            .filter(|outcome| *outcome != Outcome::Exited)
            .max_by_key(|outcome| match outcome {
                Outcome::Blocked => 2,
                Outcome::Stalled(_) => 1,
                _ => 0,
            })
    }

    fn end_alarms(&mut self, is_over: impl Fn(Outcome) -> bool) {
        self.alarms.retain(|(_, outcome)| !is_over(*outcome));
    }

    fn close_dialog(&mut self) {
        self.has_dialog = false;
        self.end_alarms(|outcome| outcome == Outcome::Blocked);
    }

    fn end_silence(&mut self) {
        self.end_alarms(|outcome| {
            matches!(outcome, Outcome::Stalled(Stall::Model | Stall::Command))
        });
    }

    fn finish_tool(&mut self, id: RecordId, digest: &str) {
        self.end_silence();
        if self.last_digest.as_deref() != Some(digest) {
            self.last_digest = Some(digest.to_owned());
            self.repeats = 0;
            self.end_alarms(|outcome| outcome == Outcome::Stalled(Stall::Loop));
        }
        self.repeats += 1;
        if self.repeats == LOOP {
            self.alarms.push((id, Outcome::Stalled(Stall::Loop)));
        }
    }

    fn end_turn(&mut self, id: RecordId, state: &State) {
        self.is_in_turn = false;
        self.end_alarms(|outcome| matches!(outcome, Outcome::Stalled(_)));
        self.await_snapshot(id, state);
    }

    fn die(&mut self, id: RecordId, at_once: bool, state: &State) {
        if at_once || self.is_stopping {
            assert_eq!(view::checks_due(state), None, "checks outlived a stop");
        }
        if self.is_dead {
            return;
        }
        self.is_dead = true;
        self.end_turn(id, state);
        self.close_dialog();
        if !self.is_replacing {
            self.happened.push(id);
            self.alarms.push((id, Outcome::Exited));
        }
    }

    fn await_snapshot(&mut self, id: RecordId, state: &State) {
        let is_ping_of_the_dead = self.is_dead && self.happened.last() == Some(&id);
        if state.keeps_chain() && !is_ping_of_the_dead {
            self.not_in_a_snapshot.push(id);
        }
    }
}
