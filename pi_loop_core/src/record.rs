//! The journal's vocabulary. `bridge.ts` writes the records marked as pi's, so the two change together.

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::multiplexer::Terminal;
use crate::name::SessionName;
use crate::report::{Change, Check, Exit, Stall, Usage};

/// A record's offset in the journal. State holds these in place of long texts, and so stays small.
pub(crate) type Id = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub time: Timestamp,
    #[serde(flatten)]
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Record {
    // From the supervisor's commands.
    Launched {
        mode: Mode,
        task: String,
    },
    /// A terminal was opened for a launch or a resume.
    Starting {
        terminal: Terminal,
    },
    /// Another live worker edits the same tree.
    Shares {
        session: SessionName,
    },
    /// `summary` is the `summary.md` that the sender was shown, if any.
    Sent {
        text: String,
        delivery: Delivery,
        origin: Origin,
        summary: Option<Stamp>,
    },
    /// `cause` says why a start was given up.
    Stopping {
        replacing: bool,
        cause: Option<String>,
    },
    /// These processes had outlived their keeper.
    Swept {
        ended: Vec<String>,
    },
    Undone {
        round: u32,
        redo: bool,
    },
    Applied {
        tree: String,
    },

    // From the keeper.
    Started,
    Snapshot(Snapshot),
    /// The result of the checks that the record `of` called for. `fix` goes back to the worker.
    Checked {
        of: Id,
        checks: Vec<Check>,
        fix: Option<String>,
        uncovered: Vec<String>,
    },
    /// The worker kept working for too long after a ping for that to wait for checks.
    Overdue,
    CalledBack {
        line: String,
        skipped: Option<String>,
    },
    Exited(Death),

    // From pi, through the bridge. For a plain worker the keeper writes `Began`, `Delivered` and `Rejected`.
    Ready {
        version: String,
        conversation: Option<Utf8PathBuf>,
    },
    Untrusted,
    /// A turn began, for `message` if we started it.
    Began {
        turn: String,
        message: Option<Id>,
    },
    /// A message joined the conversation: one of ours, or a typed one.
    Delivered {
        message: Option<Id>,
    },
    Rejected {
        message: Id,
        keyless: bool,
        reason: String,
    },
    Typed {
        text: String,
    },
    Tool {
        call: String,
        text: String,
    },
    /// `digest` stands for the call and its result.
    ToolDone {
        call: String,
        digest: String,
    },
    Replied {
        text: String,
        error: Option<String>,
        usage: Usage,
    },
    Compacting {
        done: bool,
    },
    Dialog {
        title: String,
    },
    DialogClosed,
    Settled {
        aborted: bool,
    },

    // From the worker's commands, or from whoever first sees `PING`. `logged` is how much of `ping.log`
    // the journal now covers.
    Ping {
        message: String,
        logged: u64,
    },
    /// `PING` is gone.
    Lowered,
    Blocked {
        command: String,
    },

    // From watchers.
    /// A script started this session.
    Adopted {
        terminal: Terminal,
        logged: u64,
    },
    /// The keeper, or a script's worker, is gone and left no record.
    Lost,
    Stalled {
        stall: Stall,
        pulse: u64,
    },
    /// All before `through` was reported.
    Read {
        through: Id,
        summary: Option<Stamp>,
    },
    Skipped {
        summary: Option<Stamp>,
    },
}

/// How a session that we launched works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mode {
    pub plain: bool,
    pub checks: bool,
    pub snapshots: bool,
}

/// When a message reaches a pi that is working. An idle one starts a turn with it at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Within the running turn, before its next model request.
    #[default]
    Steer,
    /// When the turn has ended.
    After,
    /// At once: the turn is interrupted.
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// It goes before all others.
    Brief,
    Supervisor,
    /// A failed check, which goes on with the same round.
    Fix,
    /// Something that the worker should know. It starts no turn.
    Note,
}

/// Tells one version of a file from another: size, then seconds and nanoseconds of its last change.
pub(crate) type Stamp = (u64, i64, i64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Death {
    pub exit: Option<Exit>,
    pub screen: Option<String>,
    /// The descendants that were ended with it.
    pub ended: Vec<String>,
    /// Why the worker never ran.
    pub failure: Option<String>,
    /// The keeper was told to go, so no check will run.
    pub at_once: bool,
}

/// A *span* is a stretch of time whose changes are the worker's. A round has one, or several with checks
/// between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Edge {
    Open,
    Within,
    Close,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub edge: Edge,
    pub turn: String,
    pub round: u32,
    /// It was begun after every record before this.
    pub through: Id,
    pub tree: Option<String>,
    /// The whole round's, so far.
    pub changes: Option<Vec<Change>>,
    pub uncovered: Vec<String>,
    pub findings: Vec<String>,
}

impl Record {
    /// The words that the record carries.
    pub fn into_text(self) -> String {
        match self {
            Record::Sent { text, .. }
            | Record::Checked {
                fix: Some(text), ..
            }
            | Record::Ping { message: text, .. }
            | Record::Rejected { reason: text, .. }
            | Record::Dialog { title: text } => text,
            Record::Replied { text, error, .. } => error.unwrap_or(text),
            Record::Checked { checks, .. } => {
                let failed = checks.iter().filter(|check| check.passed == Some(false));
                failed
                    .map(|check| format!("check failed: {}", check.command))
                    .collect::<Vec<_>>()
                    .join("; ")
            }
            _ => String::new(),
        }
    }
}
