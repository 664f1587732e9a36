//! What a session needs of a terminal multiplexer.

use std::{collections::BTreeMap, ffi::OsString};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::name::SessionName;

/// One terminal of a multiplexer. It is stored in the state directory and used by other processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    /// The process that leads the terminal.
    pub pid: u32,
    /// All that the multiplexer needs to reach this terminal, and never a later one of the same name.
    pub handle: String,
}

impl Terminal {
    /// The size of a terminal that nobody looks at: wide enough that a TUI does not wrap.
    pub const COLUMNS: u16 = 220;
    /// See [`Terminal::COLUMNS`].
    pub const ROWS: u16 = 50;
}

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

    /// Ends the terminal, which hangs up on its leader. One that is gone is no error. Its name is then free,
    /// unless a person has opened more terminals under it.
    fn end(&self, terminal: &Terminal) -> Result<()>;
}
