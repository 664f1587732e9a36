//! A session at a glance.

use std::fmt;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::name::SessionName;
use super::outcome::{OutcomeKind, WorkerState};
use super::report::{Failure, Usage};
use super::sandbox::SandboxProblem;
use super::terms::Limit;

/// Where a session stands. It serializes to what `pi-loop status --json` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub session: SessionName,
    /// Where the worker is in its life.
    pub state: WorkerState,
    /// What it is doing, in a few words. For a damaged session, what cannot be read.
    pub doing: String,
    /// For how long a working agent has made no progress.
    pub silent_seconds: Option<u64>,
    /// The current round, or the last one.
    pub round: Option<u32>,
    /// What a watcher would report.
    pub unread: Option<OutcomeKind>,
    /// The outcome of the latest report, read or not, unless an instruction has come since. The owner's own stop
    /// counts only once it was reported.
    #[serde(default)]
    pub outcome: Option<OutcomeKind>,
    /// The latest ping, unless an instruction has come since.
    #[serde(default)]
    pub ping: Option<String>,
    /// Whether that ping asks a question.
    #[serde(default)]
    pub question: bool,
    /// The latest result of the checks in this round.
    #[serde(default)]
    pub check: Option<CheckResult>,
    /// Whether the repo has all of the worktree's work. `None` if there is no such work.
    #[serde(default)]
    pub applied: Option<bool>,
    /// For how long the round has run or, if it has ended, how long ago that was.
    #[serde(default)]
    pub age_seconds: Option<u64>,
    /// How many messages the worker has not got yet.
    pub queued: usize,
    /// Whether a watcher is waiting.
    pub watched: bool,
    /// The folder that it was launched on.
    pub repo: Option<Utf8PathBuf>,
    /// Its own worktree, if it has one.
    pub worktree: Option<Utf8PathBuf>,
    /// The file that its key comes from.
    pub key_file: Option<Utf8PathBuf>,
    /// The provider and the model that the worker uses, as in `deepseek/deepseek-flash`.
    #[serde(default)]
    pub model: Option<String>,
    /// The first line of its brief.
    pub task: Option<String>,
    /// The worker tells nothing of its turns, and cannot be resumed.
    pub plain: bool,
    /// Whether the worker and its checks run in the sandbox.
    #[serde(default)]
    pub sandbox: bool,
    /// Why they do not, unless that was the supervisor's choice.
    #[serde(skip)]
    pub sandbox_problem: Option<SandboxProblem>,
    /// The commands that run each time a turn settles.
    pub checks: Vec<String>,
    /// What pi-loop itself failed to do since the last report.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// The usage of all rounds, and of the earlier launches under this name in the same repo.
    pub usage: Usage,
    /// The limit of its budget that it has reached, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// What to do next.
    #[serde(default)]
    pub next: Advice,
}

/// How a session's checks have done, taken together. It displays and serializes as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckResult {
    /// There is no result yet.
    Running,
    /// All have passed.
    Passed,
    /// One or more have failed.
    Failed,
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
