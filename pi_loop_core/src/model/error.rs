//! What can go wrong on our side. A worker's expected endings are values: see `Outcome`.

use std::io;

use camino::Utf8PathBuf;

use super::name::SessionName;
use super::sandbox::SandboxProblem;
use super::start::{LaunchNote, StartFailure};
use super::terms::Limit;
use crate::sys::io_failure::IoFailure;
use crate::sys::text;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of pi-loop, or a refusal. There is a variant for each case that a caller may want to handle.
///
/// Each message names the cause. It names no command or flag, because those belong to the calling program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message says what it and its fields are"
)]
pub enum Error {
    // Input that cannot be used.
    #[error(
        "{name:?} is not a session name: use 1 to 64 letters, digits, `-` and `_`, not starting with `-`; \
         try `{suggestion}`"
    )]
    Name { name: String, suggestion: String },

    #[error("{what} {problem}")]
    BadText { what: String, problem: TextProblem },

    #[error("the ping message is over the limit of 64 KiB; put the rest in summary.md")]
    PingTooLong,

    #[error("the key file {path} is not a file; name the file with the key")]
    KeyFileNotAFile { path: Utf8PathBuf },

    #[error(
        "the key file {path} is broken at line {line}; it must be NAME=value, with no space around `=` and \
         each quote closed, or a command that succeeds in sh"
    )]
    BrokenKeyFile { path: Utf8PathBuf, line: u32 },

    #[error("passing `{name}` takes only the name; set its value in the environment")]
    PassEnvWithValue { name: String },

    #[error("fixing failed checks needs a check")]
    FixWithoutCheck,

    #[error("protecting files needs git, and `{repo}` is not tracked by it")]
    ProtectNeedsGit { repo: Utf8PathBuf },
    #[error("the worker's command is empty")]
    EmptyCommand,

    #[error("the worker `{program}` is not found; {remedy}")]
    WorkerNotFound {
        program: String,
        remedy: &'static str,
    },

    #[error("a worktree needs git, and `{repo}` is not tracked by it")]
    WorktreeNeedsGit { repo: Utf8PathBuf },

    #[error("a worktree needs a commit to start from; make one, or launch without")]
    WorktreeNeedsCommit,

    #[error("the link `{link}` {problem}")]
    BadLink {
        link: Utf8PathBuf,
        problem: LinkProblem,
    },

    #[error(
        "without a sandbox, a check in the worktree could pass on the code in your own tree: {way}"
    )]
    WorktreeLeadsBack { way: WayBack },
    #[error("a callback needs the launch to run inside tmux; watch instead")]
    CallbackNeedsTmux,
    #[error(
        "this process does not descend from a tmux pane, so a callback could reach another agent; watch instead"
    )]
    CallbackPaneNotOurs,

    // A session's folders.
    #[error(
        "cannot use `{path}` as a state directory: {problem}; choose another session name or state root"
    )]
    StateDir {
        path: Utf8PathBuf,
        problem: FolderProblem,
    },

    #[error(
        "cannot use `{path}` as a store: a `:` in its path would break the worker's PATH; choose another"
    )]
    ColonInStore { path: Utf8PathBuf },

    #[error(
        "`{path}` holds state in format {found}, which only a newer pi-loop reads; upgrade pi-loop"
    )]
    NewerFormat { path: Utf8PathBuf, found: String },

    #[error("`{name}` was launched with another store, `{store}`")]
    OtherStore {
        name: SessionName,
        store: Utf8PathBuf,
    },

    #[error("`{name}` is damaged: cannot read `{path}`: {source}")]
    Damaged {
        name: SessionName,
        path: Utf8PathBuf,
        source: io::Error,
    },

    #[error("no session `{name}`: there is no state in `{path}`")]
    UnknownSession {
        name: SessionName,
        path: Utf8PathBuf,
    },

    #[error(
        "`{name}` is no longer the session that you had for `{old_repo}`: another supervisor has launched one of that name for `{new_repo}`"
    )]
    TakenOver {
        name: SessionName,
        old_repo: Utf8PathBuf,
        new_repo: Utf8PathBuf,
        /// The old session's worktree, if it had work that was not applied and is still there.
        left_worktree: Option<Utf8PathBuf>,
    },
    #[error("no session to watch under `{root}`")]
    NoSessions { root: Utf8PathBuf },

    #[error("the state in `{path}` was deleted; the worker may still be running")]
    Deleted { path: Utf8PathBuf },

    // What a session cannot do, now or ever.
    #[error("`{name}` is left alone: {by}")]
    NameInUse { name: SessionName, by: NameUser },

    #[error(
        "`{name}` is left alone: its worktree `{worktree}` has work that was not applied: {}",
        text::list(paths)
    )]
    UnappliedWork {
        name: SessionName,
        worktree: Utf8PathBuf,
        paths: Vec<String>,
    },

    #[error(
        "`{name}` is left alone: its settings cannot be read, so it may have a worktree with work in it"
    )]
    UnknownWork { name: SessionName },

    #[error("`{name}` is being launched or stopped by another process; try again in a moment")]
    Locked { name: SessionName },

    /// `notes` has what the launch had done by then.
    #[error("`{name}` did not start: {cause}")]
    Start {
        name: SessionName,
        cause: Box<StartFailure>,
        screen: Option<String>,
        notes: Vec<LaunchNote>,
    },

    #[error("`{name}` was not started by pi-loop, so it can only be watched and pinged")]
    Foreign { name: SessionName },

    #[error("`{name}` has exited, so nothing was sent")]
    WorkerDead { name: SessionName, can_resume: bool },

    #[error("`{name}` exited before the message was typed; launch it again")]
    DiedBeforeDelivery { name: SessionName },

    #[error("`{name}` has no API key, so nothing was sent")]
    NoApiKey { name: SessionName },

    #[error("`{name}` did not get the message: {reason}")]
    NotDelivered { name: SessionName, reason: String },

    #[error("`{name}` has no conversation to resume; launch it again")]
    CannotResume { name: SessionName },

    /// `will_rest` is false for a worker that counts as working as long as it lives.
    #[error("`{name}` is working, so nothing was changed")]
    WorkerBusy { name: SessionName, will_rest: bool },

    #[error("`{name}` has no checks")]
    NoChecks { name: SessionName },

    #[error("`{name}` has no diff: `{repo}` is not tracked by git")]
    NotInGit {
        name: SessionName,
        repo: Utf8PathBuf,
    },

    #[error("`{name}` has no worktree: its changes are in the repo already")]
    NoWorktree { name: SessionName },

    #[error("`{name}` has no round {round}; its latest is {latest}")]
    NoSuchRound {
        name: SessionName,
        round: u32,
        latest: u32,
    },

    #[error("`{name}` has reached {limit}, and would do nothing")]
    OverBudget { name: SessionName, limit: Limit },

    #[error("{agent} tells no prices, so no limit on cost could hold")]
    NoPrices { agent: &'static str },

    #[error(
        "a budget, retries and the choice of a model need an agent that tells of its requests, and a plain worker does not"
    )]
    TermsNeedAgent,

    #[error("`{name}` has no report{}", round.map(|round| format!(" on round {round}")).unwrap_or_default())]
    NoReport {
        name: SessionName,
        round: Option<u32>,
    },

    #[error("nothing was done, because this command cannot write to the store `{store}`")]
    ReadOnlyStore { store: Utf8PathBuf },

    #[error("`{name}` has no round with changes left to undo")]
    NothingToUndo { name: SessionName },

    #[error("`{name}` has no undone round to redo")]
    NothingToRedo { name: SessionName },

    #[error("`{name}` changed nothing in round {round}")]
    RoundIsEmpty { name: SessionName, round: u32 },

    #[error(
        "what `{name}` changed in round {round} is unknown, because a snapshot failed: {reason}"
    )]
    RoundIsUnknown {
        name: SessionName,
        round: u32,
        reason: String,
    },

    #[error("nothing was changed, because {}", why_nothing_moved(left))]
    NothingToMove { left: Vec<String> },

    #[error(
        "nothing was changed: round {round} was made on the branch `{branch}`, and here these files lack its \
         changes: {}",
        text::list(paths)
    )]
    OtherBranch {
        round: u32,
        branch: String,
        paths: Vec<String>,
    },

    #[error(
        "nothing was changed: `{other}` was working in the same tree at the same time, so the changes to these \
         files may be its own: {}",
        text::list(paths)
    )]
    DoubtfulFiles {
        other: SessionName,
        paths: Vec<String>,
    },

    #[error(
        "`{name}` was started by an older pi-loop and still runs, so its changes cannot be moved yet"
    )]
    OldWorker { name: SessionName },

    #[error("`{name}` has round {round} undone already")]
    AlreadyUndone { name: SessionName, round: u32 },

    #[error("`{name}` has round {round} in place; there is nothing to redo")]
    NotUndone { name: SessionName, round: u32 },

    #[error(
        "nothing was changed: these files conflict with other edits: {}",
        text::list(paths)
    )]
    Conflict { paths: Vec<String> },
    #[error(
        "nothing was changed: these files still have conflict markers: {}",
        text::list(paths)
    )]
    LeftoverMarkers { paths: Vec<String> },
    #[error(
        "nothing was staged: in these files the worker's changes rest on uncommitted work of yours: {}",
        text::list(paths)
    )]
    RestsOnUncommitted { paths: Vec<String> },
    #[error(
        "nothing was staged: git would run `{path}` as a filter, and the worker has changed that; review it, and stage by hand"
    )]
    WorkersFilter { path: String },
    #[error(
        "nothing was staged: the worker has written a secret into {}; have it taken out, or stage that by hand",
        text::list(paths)
    )]
    SecretInChanges { paths: Vec<String> },
    #[error("nothing was changed: there is no change of the worker's at `{path}`")]
    NoChangeThere { path: String },
    #[error("the watch was cancelled")]
    Cancelled,

    // The machine, and the programs that we run.
    #[error("cannot {action} `{path}`: {source}")]
    Io {
        action: &'static str,
        path: Utf8PathBuf,
        source: io::Error,
    },

    #[error("there can be no sandbox here: {problem}")]
    NoSandbox { problem: SandboxProblem },
    #[error("cannot reach {program}: {message}")]
    Unreachable { program: String, message: String },

    #[error("{program} failed: {message}")]
    Program { program: String, message: String },

    #[error("{program} {found} is older than {minimum}; {remedy}")]
    TooOld {
        program: String,
        found: String,
        minimum: &'static str,
        remedy: &'static str,
    },

    #[error(
        "tmux's option `exit-unattached` is on, so tmux would end a detached worker; turn it off, or use \
         another tmux socket"
    )]
    TmuxExitsUnattached,

    #[error(
        "no helper program: call `pi_loop_core::run_helper_if_invoked()` at the top of `main`, \
         or name an installed `pi-loop` as the helper"
    )]
    NoHelper,

    #[error("the helper `{program}` is not a program; install pi-loop")]
    HelperNotFound { program: Utf8PathBuf },
}

impl Error {
    /// Whether the action refused so as not to cost someone work, and would go on with [`Force::Yes`].
    ///
    /// [`Force::Yes`]: crate::Force::Yes
    pub fn needs_force(&self) -> bool {
        matches!(
            self,
            Error::NameInUse { .. }
                | Error::UnappliedWork { .. }
                | Error::UnknownWork { .. }
                | Error::DoubtfulFiles { .. }
        )
    }

    pub(crate) fn bad_text(what: &str, problem: TextProblem) -> Error {
        Error::BadText {
            what: what.to_owned(),
            problem,
        }
    }

    pub(crate) fn program(program: impl Into<String>, message: impl ToString) -> Error {
        Error::Program {
            program: program.into(),
            message: message.to_string(),
        }
    }
}

impl From<IoFailure> for Error {
    fn from(
        IoFailure {
            action,
            path,
            source,
        }: IoFailure,
    ) -> Error {
        Error::Io {
            action,
            path,
            source,
        }
    }
}

/// What is wrong with a brief, a message or a key file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum TextProblem {
    #[error("is empty; say what the worker should do")]
    Empty,
    #[error("is over the limit of 4 MiB; put the bulk in a file and name that")]
    TooLong,
    #[error("is not UTF-8 (at byte {at_byte}); save it as UTF-8")]
    NotUtf8 { at_byte: usize },
    #[error("holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")]
    HasNul,
}

/// Why a path cannot be linked into a worktree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum LinkProblem {
    #[error("is not inside the repository; name a path that is")]
    Outside,
    #[error("does not exist; create it, or do not link it")]
    Missing,
    #[error("is not ignored by git, so the worktree gets its own copy; do not link it")]
    NotIgnored,
}

/// What would lead from a worktree back to the user's own code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message says what it and its fields are"
)]
pub enum WayBack {
    #[error("the check `{command}` names that tree; write its paths from the repo's folder")]
    Check { command: String },
    #[error("the build in `{link}` is configured for that tree; do not link it")]
    BuildFolder { link: String },
    #[error(
        "Python has an editable install of that tree, in `{file}`; activate a virtual environment, and name no other in a check"
    )]
    EditableInstall { file: Utf8PathBuf },
    #[error("the worktree is below that tree's `node_modules`; keep worktrees outside the repo")]
    InsideTheRepo,
}

/// Why a folder cannot be a session's state directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum FolderProblem {
    #[error("it is a symlink")]
    Symlink,
    #[error("it is not a folder")]
    NotAFolder,
    #[error("it belongs to another user")]
    OtherUser,
    #[error("it holds other files and is no session")]
    OtherFiles,
    #[error("another session has a brief there")]
    OtherSession,
    #[error("it is the repo, or a folder above it")]
    HoldsTheRepo,
}

/// Who has a name that a launch or a resume wants.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum NameUser {
    #[error("a terminal session has that name, and pi-loop did not start it")]
    ForeignTerminal,
    #[error("it is a live worker in another repo, `{repo}`")]
    OtherRepo { repo: Utf8PathBuf },
    #[error("it has something unread for another supervisor, in `{repo}`")]
    OthersNews { repo: Utf8PathBuf },
    #[error("it is a live worker of another supervisor's")]
    OtherSupervisor,
    #[error("it is still working ({doing})")]
    BusyWorker { doing: String },
}

fn why_nothing_moved(left: &[String]) -> String {
    if left.is_empty() {
        return "the files are as that would leave them already".to_owned();
    }
    format!("these files must be left as they are: {}", text::list(left))
}
