//! What a watcher tells its caller. These types serialize to the JSON that `pi-watch --json` prints.

use std::fmt;
use std::ops::AddAssign;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::change::{Change, IgnoredChange, OtherChange, Uncovered};
use super::name::SessionName;
use super::outcome::{Exit, Outcome, WorkerState};
use super::terms::{Escalation, Limit};

/// Why a watcher woke, and all that a supervisor needs in order to answer. What is unknown is `None`.
///
/// Secrets are masked in every text.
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
    /// The worker tells nothing of its turns, and cannot be resumed.
    pub plain: bool,
    /// The pings since the last report.
    pub pings: Vec<Ping>,
    /// What a later instruction superseded before it was read.
    pub earlier: Vec<Earlier>,
    /// What a person has typed into the worker's terminal since the last report.
    #[serde(default)]
    pub typed: Vec<String>,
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
    /// Whether the turn ended because its last reply reached the model's output limit.
    #[serde(default)]
    pub cut_off: bool,
    /// What the worker has changed, in this round or since the last report. Unknown outside git, and if a snapshot
    /// failed.
    pub changes: Option<Vec<Change>>,
    /// Those changes as a patch to read, with a deleted or generated file as one line. It is there only if it was
    /// asked for, the worker has paused, and it has at most 6,000 characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// What anyone else has changed since the last report. Unknown when `changes` is.
    #[serde(default)]
    pub others: Option<Vec<OtherChange>>,
    /// The files ignored by git that anyone has changed since the last report. Unknown when `changes` is.
    #[serde(default)]
    pub ignored: Option<Vec<IgnoredChange>>,
    /// What has changed, or may have, and is in none of those lists.
    pub uncovered: Vec<Uncovered>,
    /// Signs that the round has made the tests ask for less, such as `tests/a.py lost 3 lines`.
    #[serde(default)]
    pub tests: Vec<String>,
    /// How many times in this round a failed check went back to the worker.
    #[serde(default)]
    pub fixes: u32,
    /// What the worker has changed since the first of those times.
    #[serde(default)]
    pub fix_changes: Vec<Change>,
    /// The session's checks, in order.
    pub checks: Vec<Check>,
    /// What the guardrails blocked or found since the last report.
    pub violations: Vec<Violation>,
    /// What pi-loop itself failed to do since the last report.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// What the round has used.
    pub usage: Usage,
    /// Set if the round went on with a stronger model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation: Option<Escalation>,
    /// The limit that the worker has reached, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The provider and the model that the worker uses.
    #[serde(default)]
    pub model: Option<String>,
    /// The folder that it was launched on.
    #[serde(default)]
    pub repo: Option<Utf8PathBuf>,
    /// The worker's own worktree, if it has one.
    pub worktree: Option<Utf8PathBuf>,
    /// Whether the worker and its checks run in the sandbox.
    #[serde(default)]
    pub sandbox: bool,
    /// Anything else worth knowing, such as another worker in the same tree.
    pub notes: Vec<String>,
    /// What to do next.
    #[serde(default)]
    pub next: Advice,
}

impl Report {
    /// Whether any check has failed.
    pub fn checks_failed(&self) -> bool {
        self.checks.iter().any(Check::has_failed)
    }

    /// Whether the worker's last ping asks a question.
    pub fn asks(&self) -> bool {
        self.pings.last().is_some_and(|ping| ping.ask)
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
    /// It is a question, from `pi-notify --ask`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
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

/// One of a session's checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// The shell command.
    pub command: String,
    /// `None` while the result is pending, or if the check did not run.
    pub passed: Option<bool>,
    /// What it printed or, if that is long, about 2,000 characters of the lines that say what failed.
    pub output: Option<String>,
    /// The file that has all of the output, if it failed and `output` does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_file: Option<Utf8PathBuf>,
    /// If it failed, how it did earlier, as far as that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Before>,
    /// It was not run again, because no command has run and nothing has changed since its last run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
    /// If it failed, the variables that its output names and that were withheld from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

/// The past of a check that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Before {
    /// It has passed in this run, so something has broken it.
    Passed,
    /// It failed before the worker had changed anything, and has not passed since.
    Failed,
}

impl Check {
    pub(crate) fn new(command: &str, passed: Option<bool>, output: Option<String>) -> Check {
        Check {
            command: command.to_owned(),
            passed,
            output,
            output_file: None,
            before: None,
            reused: false,
            withheld: Vec::new(),
        }
    }

    /// Whether it ran and did not pass.
    pub fn has_failed(&self) -> bool {
        self.passed == Some(false)
    }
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

/// Something that pi-loop owed a session and could not do. It displays like `taking a snapshot: REASON`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// What was to be done.
    pub duty: Duty,
    /// Why it could not be.
    pub reason: String,
}

impl Failure {
    pub(crate) fn new(duty: Duty, reason: impl ToString) -> Failure {
        Failure {
            duty,
            reason: reason.to_string(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duty = match self.duty {
            Duty::Snapshot => "taking a snapshot",
            Duty::Delivery => "handing the worker its messages",
            Duty::Pings => "collecting pings",
            Duty::Checks => "running the checks",
            Duty::Callback => "calling back",
            Duty::OnWake => "running `on_wake`",
            Duty::SharedFolder => "keeping the state directory",
            Duty::Record => "keeping a record",
            Duty::Settings => "reading the settings",
        };
        write!(f, "{duty}: {}", self.reason)
    }
}

/// One of the jobs that pi-loop does for a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Duty {
    /// Putting the tree on record.
    Snapshot,
    /// Handing messages to the worker, and letting its tool calls run.
    Delivery,
    /// Copying pings from `ping.log` into the journal.
    Pings,
    /// Running the checks and recording their result.
    Checks,
    /// Typing a line into the supervisor's pane.
    Callback,
    /// Running the command that gets each report.
    OnWake,
    /// Keeping a copy of the state directory's files, and bringing them back when they are deleted.
    SharedFolder,
    /// Writing an event into the journal, or reading it back.
    Record,
    /// Reading what was fixed at launch.
    Settings,
}

/// Tokens and money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Input, output and cached tokens of every request.
    pub tokens: Option<u64>,
    /// In US dollars; `None` if the agent knows no price for the model.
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
