//! Why a watcher wakes, and where a worker is in its life.

use std::fmt;

use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

/// Why a watcher woke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", content = "stall", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The worker pinged.
    Ping,
    /// The turn ended, and no ping covers its end.
    Idle,
    /// The provider failed and the agent has stopped retrying, or a message could not be delivered.
    Error,
    /// The worker makes no progress.
    Stalled(Stall),
    /// The worker waits on a dialog.
    Blocked,
    /// The worker is gone.
    Exited,
    /// Its [`Budget`](crate::Budget) has ended a turn, or holds a message back.
    OverBudget,
    /// Nothing happened within the watcher's time limit.
    Timeout,
}

impl Outcome {
    /// The outcome without its details.
    pub fn kind(self) -> OutcomeKind {
        match self {
            Outcome::Ping => OutcomeKind::Ping,
            Outcome::Idle => OutcomeKind::Idle,
            Outcome::Error => OutcomeKind::Error,
            Outcome::Stalled(_) => OutcomeKind::Stalled,
            Outcome::Blocked => OutcomeKind::Blocked,
            Outcome::Exited => OutcomeKind::Exited,
            Outcome::OverBudget => OutcomeKind::OverBudget,
            Outcome::Timeout => OutcomeKind::Timeout,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(f)
    }
}

/// An [`Outcome`] without its details. It displays and serializes as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "`Outcome` documents each")]
pub enum OutcomeKind {
    Ping,
    Idle,
    Error,
    Stalled,
    Blocked,
    Exited,
    OverBudget,
    Timeout,
}

impl fmt::Display for OutcomeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a worker makes no progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stall {
    /// The model sends nothing.
    Model,
    /// A command prints nothing.
    Command,
    /// The same call, or the same cycle of up to eight, gave the same results ten times running.
    Loop,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Stall::Model => "no data from the model",
            Stall::Command => "a command is silent",
            Stall::Loop => "the same calls gave the same results 10 times",
        })
    }
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WorkerState {
    /// It has not taken its first message yet.
    #[default]
    Starting,
    /// It has a turn to finish. A worker that has no turns works as long as it lives.
    Working,
    /// It waits for a message.
    Idle,
    /// It waits on a dialog.
    Blocked,
    /// It is gone.
    Exited,
    /// A file of the session cannot be read. The session can still be stopped, purged and replaced.
    Damaged,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

impl Exit {
    pub(crate) fn of(status: WaitStatus) -> Option<Exit> {
        status
            .exit_status()
            .map(Exit::Code)
            .or(status.terminating_signal().map(Exit::Signal))
    }

    /// The number that a shell would have in `$?`.
    pub(crate) fn as_shell_status(self) -> i32 {
        match self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "code {code}"),
            Exit::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}
