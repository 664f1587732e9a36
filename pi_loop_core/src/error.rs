//! What can go wrong on our side. A worker's expected endings are values: see `Outcome`.

use std::io;

use camino::{Utf8Path, Utf8PathBuf};

use crate::name::SessionName;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of pi-loop or a refusal. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message says what its fields are"
)]
pub enum Error {
    #[error("cannot {action} `{path}`: {source}")]
    Io {
        action: &'static str,
        path: Utf8PathBuf,
        source: io::Error,
    },

    #[error(
        "{name:?} is not a session name: use 1 to 64 letters, digits, `-` and `_`, not starting with `-`; \
         try `{suggestion}`"
    )]
    Name { name: String, suggestion: String },

    #[error("{what} {problem}")]
    Input { what: String, problem: String },

    #[error(
        "cannot use `{path}` as a state directory: {problem}; choose another session name or state root"
    )]
    StateDir {
        path: Utf8PathBuf,
        problem: &'static str,
    },

    #[error(
        "`{path}` holds state in format {found}, which only a newer pi-loop reads; upgrade pi-loop"
    )]
    NewerFormat { path: Utf8PathBuf, found: String },

    #[error(
        "no session `{name}`: there is no state in `{path}`; `pi-loop status` lists the sessions"
    )]
    UnknownSession {
        name: SessionName,
        path: Utf8PathBuf,
    },

    #[error("no session to watch under `{root}`; launch one first")]
    NoSessions { root: Utf8PathBuf },

    #[error("the state directory `{path}` was deleted; the worker may still be running")]
    Deleted { path: Utf8PathBuf },

    #[error("`{name}` was not started by pi-loop, so it can only be watched and pinged")]
    Foreign { name: SessionName },

    /// Going on would end a worker or delete its work; the action's `force` option goes on anyway.
    #[error("`{name}` is left alone: {reason}")]
    NeedsForce { name: SessionName, reason: String },

    #[error("`{name}` {problem}")]
    Refused { name: SessionName, problem: String },

    #[error("`{name}` did not start: {cause}")]
    Start {
        name: SessionName,
        cause: String,
        screen: Option<String>,
    },

    #[error("cannot reach {program}: {message}")]
    Unreachable { program: String, message: String },

    #[error("{program} failed: {message}")]
    Program { program: String, message: String },

    #[error("nothing was changed: these files conflict with other edits: {}; \
         take those edits out or merge by hand (`pi-loop diff` has the changes), then try again", paths.join(", "))]
    Conflict { paths: Vec<String> },

    #[error(
        "no helper program: call `pi_loop_core::run_helper_if_invoked()` at the top of `main`, \
         or name an installed `pi-loop` as the helper"
    )]
    NoHelper,

    #[error("the watch was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn input(what: impl Into<String>, problem: impl Into<String>) -> Self {
        Error::Input {
            what: what.into(),
            problem: problem.into(),
        }
    }

    pub(crate) fn program(program: impl Into<String>, message: impl ToString) -> Self {
        Error::Program {
            program: program.into(),
            message: message.to_string(),
        }
    }
}

/// Gives an I/O error its action and its object.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: impl AsRef<Utf8Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: impl AsRef<Utf8Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            action,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }
}
