//! What a watcher tells its caller. These types serialize to the JSON that `pi-watch --json` prints.

use std::{fmt, ops::AddAssign};

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::name::SessionName;

/// Why a watcher woke, and all that a supervisor needs in order to answer. What is unknown is `None`.
///
/// Key-file values are masked in every text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Whose report this is.
    pub session: SessionName,
    /// Why it woke.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The round that this is about. Unknown for a session that a script started.
    pub round: Option<u32>,
    /// How long the round has taken.
    pub seconds: Option<u64>,
    /// The worker's state now.
    pub state: WorkerState,
    /// What the worker is doing now, in a few words.
    pub doing: String,
    /// The worker is not a pi that we launched, so it has no turns and cannot be resumed.
    pub plain: bool,
    /// The pings since the last report.
    pub pings: Vec<Ping>,
    /// What a later instruction superseded before it was read.
    pub earlier: Vec<Earlier>,
    /// `summary.md`, if it was written since the last report; at most its first 4 MiB.
    pub summary: Option<String>,
    /// The worker's last words, or the provider's error.
    pub message: Option<String>,
    /// The terminal, where it explains the outcome.
    pub screen: Option<String>,
    /// How the worker ended.
    pub exit: Option<Exit>,
    /// Whether a stop ended it.
    pub stopped: bool,
    /// Whether someone interrupted the turn that ended.
    pub interrupted: bool,
    /// What the round has changed. Unknown outside git, and in the middle of a turn.
    pub changes: Option<Vec<Change>>,
    /// What `changes` cannot cover, each with the reason.
    pub uncovered: Vec<String>,
    /// The session's checks, in order.
    pub checks: Vec<Check>,
    /// What the guardrails blocked or found since the last report.
    pub violations: Vec<Violation>,
    /// What the round has used.
    pub usage: Usage,
    /// The worker's own worktree, if it has one.
    pub worktree: Option<Utf8PathBuf>,
    /// Anything else worth knowing, such as another worker in the same tree.
    pub notes: Vec<String>,
}

impl Report {
    /// Whether any check has failed.
    pub fn checks_failed(&self) -> bool {
        self.checks.iter().any(|check| check.passed == Some(false))
    }
}

/// Why a watcher woke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", content = "stall", rename_all = "snake_case")]
pub enum Outcome {
    /// The worker pinged.
    Ping,
    /// The turn ended, and no ping covers its end.
    Idle,
    /// The provider failed, and pi has stopped retrying.
    Error,
    /// The worker makes no progress.
    Stalled(Stall),
    /// pi waits on an extension's dialog.
    Blocked,
    /// The worker is gone.
    Exited,
    /// Nothing happened within the watcher's time limit.
    Timeout,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Outcome::Ping => "ping",
            Outcome::Idle => "idle",
            Outcome::Error => "error",
            Outcome::Stalled(_) => "stalled",
            Outcome::Blocked => "blocked",
            Outcome::Exited => "exited",
            Outcome::Timeout => "timeout",
        })
    }
}

/// How a worker makes no progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stall {
    /// The model sends nothing.
    Model,
    /// A command prints nothing.
    Command,
    /// The same call gave the same result ten times running.
    Loop,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Stall::Model => "no data from the model",
            Stall::Command => "a command is silent",
            Stall::Loop => "the same call gave the same result 10 times",
        })
    }
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// It has not taken its first message yet.
    #[default]
    Starting,
    /// It has a turn to finish. A worker that is not pi works as long as it lives.
    Working,
    /// It waits for a message.
    Idle,
    /// It waits on a dialog.
    Blocked,
    /// It is gone.
    Exited,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One call of `pi-notify`, or a bare `touch PING`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ping {
    /// When it was sent.
    pub time: Timestamp,
    /// Empty for a bare `touch PING`.
    pub message: String,
    /// It was sent before the latest instruction reached the worker, so it does not answer that.
    pub before_delivery: bool,
}

/// Something that would have woken a watcher, had an instruction not superseded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Earlier {
    /// When it happened.
    pub time: Timestamp,
    /// What it would have been reported as.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The ping, the last words or the error.
    pub message: String,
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

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "code {code}"),
            Exit::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}

/// One changed file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// From the top of the repository.
    pub path: String,
    /// git's letter: `A`dded, `M`odified, `D`eleted, `R`enamed or changed in `T`ype.
    pub status: char,
    /// The old path of a renamed file.
    pub from: Option<String>,
    /// Lines added; `None` for a binary file.
    pub added: Option<u64>,
    /// Lines removed; `None` for a binary file.
    pub removed: Option<u64>,
}

/// Like `M src/app.rs +4 -1`.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self
            .from
            .as_ref()
            .map(|from| format!("{from} → "))
            .unwrap_or_default();
        write!(f, "{} {from}{}", self.status, self.path)?;
        for (sign, count) in [('+', self.added), ('-', self.removed)] {
            count
                .filter(|count| *count > 0)
                .map_or(Ok(()), |count| write!(f, " {sign}{count}"))?;
        }
        if self.added.is_none() {
            f.write_str(" (binary)")
        } else {
            Ok(())
        }
    }
}

/// One of a session's checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// The shell command.
    pub command: String,
    /// `None` while the result is pending, or if the check did not run.
    pub passed: Option<bool>,
    /// The end of what it printed.
    pub output: Option<String>,
}

/// A breach of the guardrails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// True if the command was stopped; false if its effect was found afterwards, author unknown.
    pub blocked: bool,
    /// The command, or what was found.
    pub what: String,
}

/// Tokens and money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Input, output and cached tokens of every request.
    pub tokens: Option<u64>,
    /// In US dollars; `None` if pi knows no price for the model.
    pub cost: Option<f64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Usage) {
        self.tokens = self
            .tokens
            .into_iter()
            .chain(more.tokens)
            .reduce(u64::saturating_add);
        self.cost = self
            .cost
            .into_iter()
            .chain(more.cost)
            .reduce(|sum, cost| sum + cost);
    }
}
