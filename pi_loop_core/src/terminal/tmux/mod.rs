//! The tmux back end.

mod command;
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

/// The user's global options that would harm a worker.
struct HarmfulOptions {
    has_manual_size: bool,
    exits_unattached: bool,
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

    fn harmful_options(&self, environment: &Variables) -> Result<HarmfulOptions> {
        let mut call = Call::of(&[
            &["start-server"],
            &["show", "-gwv", "window-size"],
            &["show", "-sv", "exit-unattached"],
        ]);
        call.environment = Some(environment);
        let answer = self.run(&call)?.unwrap_or_default();
        let says = |value| answer.lines().any(|line| line == value);
        Ok(HarmfulOptions {
            has_manual_size: says("manual"),
            exits_unattached: says("on"),
        })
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
        if self.harmful_options(&environment)?.exits_unattached {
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
        let columns = Terminal::COLUMNS.to_string();
        let rows = Terminal::ROWS.to_string();
        let target = format!("={name}:");
        let mut create = vec![
            "new-session",
            "-d",
            "-s",
            name.as_str(),
            "-x",
            &columns,
            "-y",
            &rows,
        ];
        create.extend(["-P", "-F", pane::FORMAT, "--"]);
        if command.len() < 2 {
            // A command of one word would go through the user's shell.
            create.push("env");
        }
        create.extend(command.iter().map(String::as_str));
        let mut call = Call::of(&[
            &create,
            &["set", "-t", &target, "destroy-unattached", "off"],
            &["set", "-w", "-t", &target, "remain-on-exit", "off"],
            &["resize-window", "-t", &target, "-x", &columns, "-y", &rows],
            // With this, a person who attaches sees all of the window.
            &["set", "-w", "-t", &target, "window-size", "latest"],
        ]);
        call.environment = Some(environment);

        // With a global `window-size manual`, creating a detached session crashes the server.
        let has_manual_size = self.harmful_options(environment)?.has_manual_size;
        let back_to_manual = ["set", "-gw", "window-size", "manual"];
        if has_manual_size {
            call.commands
                .insert(0, vec!["set", "-gw", "window-size", "latest"]);
            call.commands.push(back_to_manual.to_vec());
        }
        let created = self.run(&call);
        if has_manual_size && created.is_err() {
            self.run(&Call::of(&[&back_to_manual]))?;
        }
        let pane = created?.and_then(|reply| Pane::parse(self, reply.lines().next()?));
        pane.map(|pane| pane.terminal())
            .ok_or_else(|| Error::program("tmux", "it did not name the new pane"))
    }

    fn find(&self, name: &SessionName) -> Result<Option<Terminal>> {
        let panes = self.panes_of(&format!("={name}:"))?;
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
