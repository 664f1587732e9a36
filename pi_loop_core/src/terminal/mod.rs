//! The terminals that workers run in: what a session needs of a multiplexer, and tmux as the usual one.

pub(crate) mod tmux;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

use crate::model::error::Result;
use crate::model::name::SessionName;
use crate::model::terminal::Terminal;
use crate::model::variables::{self, RUN_VARIABLE, SESSION_VARIABLE, Variables};
use crate::sys::program;

/// Starts, finds, types into, captures and ends detached terminals. [`Tmux`](crate::Tmux) is the usual one.
///
/// The helper process inside the terminal also calls [`capture`](Self::capture),
/// [`submit`](Self::submit) and [`restore_size`](Self::restore_size), on the value given to
/// [`run_helper_with`](crate::run_helper_with). Methods that take a [`Terminal`] must therefore work from
/// its handle alone.
pub trait Multiplexer: Send + Sync {
    /// Fails, naming the cause, if [`start`](Self::start) could not work. It changes nothing.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Runs `command`, an argument list that no shell may read, as the leader of a new terminal. The
    /// terminal outlives the caller and ends when `command` does. Fails if `name` is taken.
    ///
    /// Any process that this starts, such as a server, gets `environment` and no other variable.
    fn start(
        &self,
        name: &SessionName,
        command: &[String],
        environment: &BTreeMap<OsString, OsString>,
    ) -> Result<Terminal>;

    /// The terminal with exactly this name, whoever started it, equal to what `start` returned for it.
    /// Not being able to tell is an error, never `None`.
    fn find(&self, name: &SessionName) -> Result<Option<Terminal>>;

    /// What the terminal shows, as plain text, with all that was written to it before the call; `None` if it
    /// is gone.
    fn capture(&self, terminal: &Terminal) -> Result<Option<String>>;

    /// Types `text` as text, then presses Enter once. Returns false, having typed nothing, if the terminal
    /// is gone or takes no input. `text` holds no control characters but tabs and newlines.
    fn submit(&self, terminal: &Terminal, text: &str) -> Result<bool>;

    /// Gives the terminal its first size again, unless a person is attached to it.
    fn restore_size(&self, terminal: &Terminal) -> Result<()> {
        let _ = terminal;
        Ok(())
    }

    /// Ends the terminal, which hangs up on its leader. One that is gone is no error. Its name is then free.
    /// Terminals that a person has opened beside it stay.
    fn end(&self, terminal: &Terminal) -> Result<()>;
}

/// What a multiplexer's server may inherit, should we be the ones to start it. The server outlives the session
/// and serves the user's other terminals, so it gets nothing private, and nothing of a worker that launches it.
pub(crate) fn environment_for_server(launcher: &Variables) -> Variables {
    let mut inherited = launcher.clone();
    inherited.retain(|name, _| {
        !variables::is_private(name) && name != RUN_VARIABLE && name != SESSION_VARIABLE
    });
    if let Some(path) = inherited.get_mut(OsStr::new("PATH")) {
        *path = env::join_paths(program::real_folders(path)).unwrap_or_default();
    }
    inherited
}
