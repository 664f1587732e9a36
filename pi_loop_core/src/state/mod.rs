//! What is true of a session: a fold over its journal, and the decisions that follow from it. Nothing in
//! this folder touches a file, a process or a clock.

mod duty;
mod fold;
#[cfg(test)]
mod tests;
mod wake;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::duty::{MIN_PI_VERSION, is_at_least};
pub(crate) use self::duty::{Offer, SnapshotDuty};
use crate::multiplexer::Terminal;
use crate::name::SessionName;
use crate::record::{Delivery, Id, Mode, Origin, Stamp};
use crate::report::{Outcome, Stall, Usage, WorkerState};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// `None` if a script started the session.
    pub mode: Option<Mode>,
    pub task: String,
    pub neighbours: Vec<SessionName>,
    pub life: Life,
    /// pi's file for the conversation.
    pub conversation: Option<Utf8PathBuf>,
    pub turn: Turn,
    pub round: Round,
    pub previous_round: Round,
    pub usage: Usage,
    /// Messages that the worker has not got yet, oldest first.
    pub queue: Vec<Queued>,
    pub span: Option<OpenSpan>,
    pub checks: Checks,
    /// What will wake a watcher, oldest first.
    pub unread: Vec<Notice>,
    /// What would have, but for an instruction.
    pub earlier: Vec<Notice>,
    pub violations: Vec<Id>,
    /// The `summary.md` that was last shown.
    pub summary: Option<Stamp>,
    pub pings: Pings,
}

/// One process, from its launch or resume to its death.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Life {
    pub phase: Phase,
    pub terminal: Option<Terminal>,
    pub began: Option<Timestamp>,
    /// The keeper has started the worker.
    pub started: bool,
    pub pi_version: Option<String>,
    /// The worker has taken its first message.
    pub accepted: bool,
    pub untrusted: bool,
    pub keyless: bool,
    pub dialog: Option<String>,
    pub compacting: bool,
    pub stopping: bool,
    /// It is being stopped to make room for another, so its death is no news.
    pub replacing: bool,
    pub death: Option<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Starting,
    Idle,
    Working,
    Exited,
}

/// From an instruction or a fix to pi's settling.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub id: String,
    /// The message that began it.
    pub message: Option<Id>,
    /// A ping was sent, and nothing has happened since that the ping could not know of.
    pub covered: bool,
    /// The ping after which pi has called no tool. What is left of its turn is most likely closing words.
    pub last_ping: Option<Id>,
    /// The provider's error, if the last request failed.
    pub failure: Option<Id>,
    pub aborted: bool,
    /// A person typed something that the model has not got yet.
    pub typed: bool,
    /// The running tool calls: id and description.
    pub tools: Vec<(String, String)>,
    /// The last call's digest, and how many times running it came.
    pub repeats: (String, u32),
    /// The pulse at which a silence was last reported.
    pub stalled_at: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Round {
    pub number: u32,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub usage: Usage,
    pub last_words: Option<Id>,
    /// The closed spans, as pairs of git trees.
    pub spans: Vec<(String, String)>,
    pub snapshot: Option<Id>,
    pub verdict: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenSpan {
    pub turn: String,
    pub round: u32,
    /// `None` if the snapshot failed.
    pub from: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Queued {
    pub id: Id,
    pub delivery: Delivery,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    /// The record that calls for a run, until that run's result is in.
    pub due: Option<Id>,
    /// Someone is owed the result, as a ping's if true.
    pub owed: Option<bool>,
    /// Failures sent back since the last instruction.
    pub fixes: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pings {
    /// `PING` exists for a ping that the journal has.
    pub raised: bool,
    pub logged: u64,
    /// The last ping, unless an instruction superseded it.
    pub last: Option<Id>,
}

/// One reason to wake.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub id: Id,
    pub round: u32,
    pub kind: Kind,
    /// The record with its words.
    pub words: Option<Id>,
    pub needs_snapshot: bool,
    pub needs_verdict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Ping {
        before_delivery: bool,
    },
    Idle,
    /// The checks' result. It is a notice of its own, because its ping may have been reported without it.
    Verdict {
        pinged: bool,
    },
    Error,
    Stalled(Stall),
    Blocked,
    Exited,
}

impl Kind {
    pub fn is_ping(self) -> bool {
        matches!(self, Kind::Ping { .. })
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Kind::Ping { .. } | Kind::Verdict { pinged: true } => Outcome::Ping,
            Kind::Idle | Kind::Verdict { pinged: false } => Outcome::Idle,
            Kind::Error => Outcome::Error,
            Kind::Stalled(stall) => Outcome::Stalled(stall),
            Kind::Blocked => Outcome::Blocked,
            Kind::Exited => Outcome::Exited,
        }
    }
}

impl State {
    /// A script's session works like a plain one with no checks and no snapshots.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or(Mode {
            plain: true,
            ..Mode::default()
        })
    }

    pub fn is_working(&self) -> bool {
        self.life.phase == Phase::Working
    }

    pub fn has_exited(&self) -> bool {
        self.life.phase == Phase::Exited
    }

    /// pi has pinged, the call that pinged has returned, and it is only finishing its sentence. The supervisor
    /// is awake by now, so this time counts as between rounds.
    pub fn is_closing(&self) -> bool {
        self.is_working() && self.turn.last_ping.is_some() && self.turn.tools.is_empty()
    }

    /// Whether a message that will start or steer a turn is waiting.
    pub fn has_instruction(&self) -> bool {
        self.queue
            .iter()
            .any(|queued| queued.origin != Origin::Note)
    }

    pub fn has_unread_ping(&self) -> bool {
        self.unread.iter().any(|notice| notice.kind.is_ping())
    }

    /// The round with this number, if it is one of the last two.
    pub fn round(&self, number: u32) -> &Round {
        if number == self.round.number {
            &self.round
        } else {
            &self.previous_round
        }
    }

    pub fn worker_state(&self) -> WorkerState {
        match self.life.phase {
            Phase::Exited => WorkerState::Exited,
            _ if self.life.dialog.is_some() => WorkerState::Blocked,
            _ if !self.life.accepted => WorkerState::Starting,
            // Checks and queued messages lead straight into more work, or may.
            Phase::Idle
                if self.checks.due.is_none() && (!self.has_instruction() || self.life.keyless) =>
            {
                WorkerState::Idle
            }
            _ => WorkerState::Working,
        }
    }

    /// In a few words.
    pub fn doing(&self) -> String {
        if let Some(title) = &self.life.dialog {
            return format!("waiting on a dialog: {title}");
        } else if let Some((_, tool)) = self.turn.tools.first() {
            return tool.clone();
        }
        let doing = match self.life.phase {
            _ if self.checks.due.is_some() => "running checks",
            Phase::Exited if self.life.stopping => "stopped",
            Phase::Exited => "gone",
            _ if self.life.keyless => "it has no key",
            _ if !self.life.accepted => "starting",
            _ if self.life.compacting => "compacting",
            Phase::Working if self.mode().plain => "running",
            Phase::Working if self.turn.failure.is_some() => "retrying after a provider error",
            Phase::Working if self.is_closing() => "closing words",
            Phase::Working => "waiting for the model",
            _ if self.has_instruction() => "taking a message",
            _ if self.turn.aborted => "interrupted",
            _ if self.turn.failure.is_some() => "stopped by a provider error",
            _ => "waiting for a message",
        };
        doing.to_owned()
    }
}
