//! One event in the story of a session.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One event. It serializes to what `pi-loop log --json` prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it happened.
    pub time: Timestamp,
    /// What happened.
    pub kind: LogKind,
    /// The whole text, masked.
    pub text: String,
}

/// What a [`LogEntry`] is about. It displays and serializes as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LogKind {
    /// The task was queued.
    Brief,
    /// The supervisor sent a message.
    Sent,
    /// pi-loop queued something that the worker should know.
    Note,
    /// A person typed an instruction into the worker's terminal.
    Typed,
    /// The worker was started again.
    Resumed,
    /// A worker that a script had started was first seen.
    Adopted,
    /// The worker uses this model from now on.
    Model,
    /// A round began.
    Round,
    /// A failed check went back to the worker.
    Fixing,
    /// The keeper had the worker go on, after a provider's failure or on a stronger model.
    Retrying,
    /// The worker called a tool.
    Tool,
    /// The model said something.
    Said,
    /// The provider failed, or the worker did not take a message.
    Error,
    /// The conversation is being compacted.
    Compacting,
    /// A dialog opened.
    Dialog,
    /// The worker was silent for too long.
    Stalled,
    /// A turn ended.
    Settled,
    /// The worker pinged.
    Ping,
    /// The guard refused a command.
    Blocked,
    /// A breach of the guardrails was found afterwards.
    Found,
    /// These files had changed in the round.
    Changed,
    /// A check ended.
    Check,
    /// A line was typed into the supervisor's pane, or could not be.
    Callback,
    /// A watcher reported what was unread.
    Reported,
    /// A round was taken back.
    Undone,
    /// An undo was taken back.
    Redone,
    /// The worktree was merged into the repo.
    Applied,
    /// The repo was merged into the worktree.
    Synced,
    /// The state directory had been deleted, and was made again.
    Restored,
    /// pi-loop failed at one of its duties.
    Failed,
    /// Someone began to end the worker.
    Stopping,
    /// A process that the worker had left behind was ended.
    Ended,
    /// The worker is gone.
    Exited,
}

impl fmt::Display for LogKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
