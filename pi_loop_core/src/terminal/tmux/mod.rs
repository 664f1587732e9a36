//! The tmux back end.

mod command;
mod open;
mod pane;

use std::env;

use camino::Utf8PathBuf;

use self::command::Call;
pub(crate) use self::pane::Pane;
use super::{Multiplexer, environment_for_server};
use crate::model::error::{Error, Result};
use crate::model::name::SessionName;
use crate::model::requirement::Requirement;
use crate::model::terminal::Terminal;
use crate::model::variables::Variables;
use crate::sys::deadline::Deadline;
use crate::sys::files;

/// Runs workers in tmux sessions. The default is the `tmux` on `PATH` and the server that it would use.
#[derive(Clone, Debug)]
pub struct Tmux {
    program: String,
    socket: Option<Utf8PathBuf>,
    deadline: Option<Deadline>,
}

impl Default for Tmux {
    fn default() -> Self {
        Tmux {
            program: "tmux".into(),
            socket: None,
            deadline: None,
        }
    }
}

impl Tmux {
    /// Uses the server at this socket, like `tmux -S`.
    #[must_use]
    pub fn socket(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.socket = Some(files::absolute(&path.into()));
        self
    }

    /// Uses this tmux program.
    #[must_use]
    pub fn program(mut self, program: impl Into<String>) -> Self {
        self.program = program.into();
        self
    }

    /// Gives up on any call at this time.
    pub(crate) fn with_deadline(mut self, deadline: Deadline) -> Self {
        self.deadline = Some(deadline);
        self
    }
}

impl Requirement {
    /// The `tmux` on `PATH`.
    pub fn tmux() -> Requirement {
        Requirement::new(["tmux", "-V"], "3.3", "install tmux 3.3 or later")
    }
}

impl Multiplexer for Tmux {
    fn check(&self) -> Result<()> {
        let environment = environment_for_server(&env::vars_os().collect());
        if self.users_set_up(&environment)?.exits_unattached {
            return Err(Error::TmuxExitsUnattached);
        }
        Ok(())
    }

    fn start(
        &self,
        name: &SessionName,
        command: &[String],
        environment: &Variables,
    ) -> Result<Terminal> {
        self.open_terminal(name, command, environment)
    }

    fn find(&self, name: &SessionName) -> Result<Option<Terminal>> {
        let panes = self.workers_in(&format!("={name}:"))?;
        Ok(panes
            .into_iter()
            .min_by_key(Pane::number)
            .map(|pane| pane.terminal()))
    }

    fn capture(&self, terminal: &Terminal) -> Result<Option<String>> {
        self.pane(terminal)?.run("capture-pane -p -J -t {pane}")
    }

    fn submit(&self, terminal: &Terminal, text: &str) -> Result<bool> {
        self.pane(terminal)?.submit(text)
    }

    fn restore_size(&self, terminal: &Terminal) -> Result<()> {
        let resize = format!(
            "resize-window -t {{pane}} -x {} -y {} ; set -w -t {{pane}} window-size latest",
            Terminal::COLUMNS,
            Terminal::ROWS
        );
        self.pane(terminal)?
            .run_if("#{==:#{session_attached},0}", &resize)?;
        Ok(())
    }

    fn end(&self, terminal: &Terminal) -> Result<()> {
        self.pane(terminal)?.run("kill-pane -t {pane}")?;
        Ok(())
    }
}
