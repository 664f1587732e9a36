//! What is true of a session: a fold over its journal, and the decisions that follow from it. Nothing in this
//! folder touches a file, a process or a clock.
//!
//! | File | Answers |
//! |---|---|
//! | `record.rs` | What can happen? |
//! | `fold/` | What does each record change? |
//! | `tree.rs` | Who may have changed the tree? |
//! | `wake.rs` | Should the supervisor wake, and with which outcome? |
//! | `duty.rs` | What does the keeper owe next? |
//! | `oversight.rs` | Is the worker within its budget, and on which model? |
//! | `advice.rs` | What should the supervisor do next? |
//! | `repeats.rs` | Does the worker go round in circles? |
//! | `describe.rs` | What is the worker doing? |

mod advice;
pub(crate) mod capability;
mod describe;
pub(crate) mod duty;
mod fold;
pub(crate) mod life;
pub(crate) mod notice;
pub(crate) mod oversight;
pub(crate) mod record;
mod repeats;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod wake;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::capability::{Capabilities, Capability};
use self::life::{Compaction, FirstMessage, Life, Phase, StopReason, Turn, TurnEnd};
use self::notice::{Notice, NoticeKind, VerdictFor};
use self::oversight::Oversight;
use self::record::{FileStamp, Origin, RecordId};
use self::tree::TreeState;
use crate::model::advice::Advice;
use crate::model::message::Delivery;
use crate::model::name::SessionName;
use crate::model::outcome::Outcome;
use crate::model::report::{Before, Check, Usage};
use crate::model::terms::Escalation;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub capabilities: Capabilities,
    /// The first line of the brief.
    pub task: Option<String>,
    /// The record that has the whole task.
    pub brief: Option<RecordId>,
    /// The sessions that were seen to edit the same tree.
    pub neighbours: Vec<SessionName>,
    pub life: Life,
    /// What the agent needs in order to resume the worker.
    pub conversation: Option<String>,
    /// A person has begun another conversation than the one that had the brief.
    pub is_brief_abandoned: bool,
    pub model: Option<String>,
    pub turn: Turn,
    pub round: Round,
    /// An unread notice may belong to the round before. Older rounds are read from the journal.
    pub previous_round: Round,
    /// The usage of all rounds.
    pub usage: Usage,
    /// The usage of the earlier runs under this name.
    pub earlier_usage: Usage,
    /// The messages that the worker has not got yet, oldest first.
    pub queue: Vec<QueuedMessage>,
    pub oversight: Oversight,
    pub tree: TreeState,
    pub checks: Checks,
    /// What will wake a watcher, oldest first.
    pub unread: Vec<Notice>,
    /// What would have woken a watcher, had an instruction not superseded it.
    pub earlier: Vec<Notice>,
    /// The records of violations that no report has shown yet.
    pub violations: Vec<RecordId>,
    /// The records of what a person has typed that no report has shown yet.
    pub typed: Vec<RecordId>,
    /// The outcome of the last report, until an instruction comes.
    pub last_read: Option<Outcome>,
    /// When the last report was read, even if that was a timeout's.
    pub read_at: Option<Timestamp>,
    /// Since when the worker has been at work without a break, if it is. That begins before its round does.
    pub at_work_since: Option<Timestamp>,
    /// The last report's advice, until something makes it stale.
    pub standing_advice: Option<Advice>,
    /// The latest record that made the advice before it stale.
    pub advice_stale_at: RecordId,
    /// The records of failed duties that no report has shown yet.
    pub failures: Vec<RecordId>,
    /// The `summary.md` that was last shown.
    pub summary: Option<FileStamp>,
    pub pings: Pings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Round {
    pub number: u32,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub usage: Usage,
    pub last_words: Option<RecordId>,
    /// The latest result of the checks.
    pub verdict: Option<RecordId>,
    /// How many failed checks went back to the worker, and the record of the first.
    pub fixes: u32,
    pub first_fix: Option<RecordId>,
    pub escalation: Option<Escalation>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct QueuedMessage {
    /// The record that has its text.
    pub id: RecordId,
    pub delivery: Delivery,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    /// The record that calls for a run, until that run's result is in.
    pub due: Option<RecordId>,
    /// Set if the supervisor is to be woken with the result.
    pub owed: Option<VerdictFor>,
    /// The latest result in this round, also of a run on demand.
    pub latest: Option<RecordId>,
    /// How many failures were sent back since the last instruction.
    pub fixes: u32,
    /// All have passed, and only they have changed the tree since.
    pub have_passed_this_tree: bool,
    /// The round in which they failed in the user's tree after the latest apply, if they have not passed there since.
    pub failed_merge: Option<u32>,
    /// Since the last result, the worker has run no command and nothing has changed that could give another.
    pub is_result_current: bool,
    /// What is known of each check's past, by its command.
    pub before: BTreeMap<String, Before>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pings {
    pub file: PingFile,
    /// How many bytes of `ping.log` the journal covers.
    pub logged: u64,
    /// The last ping, unless an instruction superseded it.
    pub last: Option<RecordId>,
    pub is_last_a_question: bool,
}

/// What the journal knows of the file `PING`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PingFile {
    #[default]
    Lowered,
    /// It exists for a ping that the journal has.
    Raised,
}

impl State {
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub fn is_working(&self) -> bool {
        self.life.phase == Phase::Working
    }

    pub fn has_exited(&self) -> bool {
        self.life.phase == Phase::Exited
    }

    pub fn is_stopping(&self) -> bool {
        self.life.stop.is_some()
    }

    pub fn has_taken_first_message(&self) -> bool {
        self.life.first_message == FirstMessage::Taken
    }

    pub fn was_interrupted(&self) -> bool {
        self.turn.end == Some(TurnEnd::Aborted)
    }

    /// The worker has pinged, the call that pinged has returned, and it is only finishing its sentence.
    pub fn is_closing(&self) -> bool {
        self.is_working() && self.turn.closing_ping.is_some() && self.turn.calls.is_empty()
    }

    /// Whether a message that will start or steer a turn is waiting.
    pub fn has_instruction(&self) -> bool {
        self.queue
            .iter()
            .any(|queued| queued.origin != Origin::Note)
    }

    pub fn is_compacting(&self) -> bool {
        self.life.compaction != Compaction::NotRunning
    }

    /// Whether anything is unread, other than a death that the session's own supervisor has asked for.
    pub fn has_news(&self) -> bool {
        let is_known = |notice: &Notice| {
            notice.kind == NoticeKind::Exited && self.life.stop == Some(StopReason::ByOwner)
        };
        !self.unread.iter().all(is_known)
    }

    /// The usage of this run and of those before it.
    pub fn total_usage(&self) -> Usage {
        let mut total = self.earlier_usage;
        total += self.usage;
        total
    }

    /// Says of each check that has failed how it did earlier.
    pub fn with_their_past(&self, mut checks: Vec<Check>) -> Vec<Check> {
        for check in checks.iter_mut().filter(|check| check.has_failed()) {
            check.before = self.checks.before.get(&check.command).copied();
        }
        checks
    }

    pub fn has_unread_ping(&self) -> bool {
        self.unread.iter().any(|notice| notice.kind.is_ping())
    }

    pub fn has_open_question(&self) -> bool {
        self.pings.last.is_some() && self.pings.is_last_a_question
    }

    /// The round of the latest news, or the current one if there is none.
    pub fn round_to_report(&self) -> &Round {
        match self.unread.last() {
            Some(notice) if notice.round != self.round.number => &self.previous_round,
            _ => &self.round,
        }
    }
}
