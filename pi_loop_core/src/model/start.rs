//! What a launch has to tell: its remarks, or why the worker did not start.

use std::fmt;

use camino::Utf8PathBuf;

use super::change::Uncovered;
use super::name::SessionName;
use super::outcome::Exit;
use crate::sys::text;

/// Something that a launch found worth telling.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LaunchNote {
    /// The repo has settings or extensions for the agent, and nobody has said to trust them.
    Untrusted,
    /// These live workers edit the same tree.
    SharesTree(Vec<SessionName>),
    /// The worktree lacks this.
    NotCopied(Uncovered),
    /// The worktree lacks these paths, which git ignores.
    LacksIgnored(Vec<String>),
    /// This linked path is too large to copy. It is read-only in the sandbox, and otherwise a symlink.
    LinkShared(String),
    /// The guard lets this git command through, and the sandbox keeps it from writing.
    AllowedButReadOnly(String),
    /// The worktree of the run that was replaced has work that was not applied, and so was left at this path.
    WorktreeLeft(Utf8PathBuf),
    /// The files of the run that was replaced are in this folder.
    StateKept(Utf8PathBuf),
}

impl fmt::Display for LaunchNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LaunchNote::Untrusted => f.write_str(
                "the worker runs untrusted, without the repo's own settings and extensions",
            ),
            LaunchNote::SharesTree(sessions) => {
                let names: Vec<&str> = sessions.iter().map(SessionName::as_str).collect();
                write!(
                    f,
                    "shares its tree with {}, whose edits can show in its diff",
                    names.join(", ")
                )
            }
            LaunchNote::NotCopied(what) => write!(f, "not copied into the worktree: {what}"),
            LaunchNote::LacksIgnored(paths) => write!(
                f,
                "the worktree lacks what git ignores: {}",
                text::list_at_most(paths, 10)
            ),
            LaunchNote::LinkShared(path) => write!(
                f,
                "{path} is too large to copy, so the worktree shares yours"
            ),
            LaunchNote::AllowedButReadOnly(rule) => write!(
                f,
                "`{rule}` is allowed, but the sandbox keeps `.git` read-only"
            ),
            LaunchNote::WorktreeLeft(path) => write!(
                f,
                "the last run's work was not applied, and stays in {path}"
            ),
            LaunchNote::StateKept(path) => write!(f, "the last run's state is kept in {path}"),
        }
    }
}

/// Why a worker did not get going.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message says what it and its fields are"
)]
pub enum StartFailure {
    /// `withheld` names the launcher's variables that the worker did not get, and `variables` those in which the
    /// agent has looked for the key.
    #[error("it has no API key for its model{}", model.as_ref().map(|model| format!(", {model}")).unwrap_or_default())]
    NoApiKey {
        model: Option<String>,
        variables: Vec<String>,
        key_file: Option<Utf8PathBuf>,
        withheld: Vec<String>,
    },

    #[error("no price is known for its model, {model}, so no limit on cost could hold")]
    NoPrice { model: String },

    #[error("it waits on a dialog ({title}); run the agent by hand once and answer it")]
    Dialog { title: String },

    /// Such as a broken key file, or an agent that is too old.
    #[error("{reason}")]
    CannotRun { reason: String },

    #[error("bubblewrap could not set its sandbox up")]
    Sandbox,
    #[error("the worker ended with {} before it took its first message", describe(*exit))]
    Ended { exit: Option<Exit> },

    #[error("its terminal closed before the helper `{helper}` could start it")]
    TerminalClosed { helper: Utf8PathBuf },

    #[error("it did not take its first message within a minute")]
    TimedOut,
}

fn describe(exit: Option<Exit>) -> String {
    exit.map_or("no status".into(), |exit| exit.to_string())
}
