//! The tmux backend. Its callers' text goes in by standard input only: tmux parses arguments.

mod pane;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use camino::Utf8PathBuf;

pub(crate) use self::pane::Pane;
use crate::error::{Error, Result};
use crate::multiplexer::{Multiplexer, Terminal};
use crate::name::SessionName;
use crate::{environment, program};

/// How long one tmux call may take.
const PATIENCE: Duration = Duration::from_secs(20);

/// Runs workers in tmux sessions. The default is the `tmux` on `PATH` and the server that it would use.
#[derive(Clone, Debug)]
pub struct Tmux {
    program: String,
    socket: Option<Utf8PathBuf>,
    deadline: Option<Instant>,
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
struct Hazards {
    manual_size: bool,
    exit_unattached: bool,
}

impl Tmux {
    /// Uses the server at this socket, like `tmux -S`.
    #[must_use]
    pub fn socket(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        let path = path.into();
        self.socket = Some(camino::absolute_utf8(&path).unwrap_or(path));
        self
    }

    /// Uses this tmux program.
    #[must_use]
    pub fn program(mut self, program: impl Into<String>) -> Self {
        self.program = program.into();
        self
    }

    /// Gives up on any call at this time.
    pub(crate) fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Runs `commands` in one call, which the server carries out without a break. `None` if no server runs.
    fn run(
        &self,
        commands: &[&[&str]],
        input: &str,
        environment: Option<&BTreeMap<OsString, OsString>>,
    ) -> Result<Option<String>> {
        let unreachable = |message| Error::Unreachable {
            program: "tmux".into(),
            message,
        };
        let program = program::find_here(&self.program).ok_or_else(|| {
            unreachable(format!("`{}` is not on PATH; install tmux", self.program))
        })?;
        let mut tmux = Command::new(program);
        // Without `-u`, non-ASCII output turns into `_` under `LANG=C`.
        tmux.arg("-u").current_dir("/");
        if let Some(socket) = &self.socket {
            tmux.args(["-S", socket.as_str()]);
        }
        for (index, command) in commands.iter().enumerate() {
            // A final `;` would end the command, whatever argument it is in.
            let escape = |word: &&str| {
                word.strip_suffix(';')
                    .map_or(word.to_string(), |w| format!("{w}\\;"))
            };
            tmux.args((index > 0).then_some(";"))
                .args(command.iter().map(escape));
        }
        if let Some(environment) = environment {
            tmux.env_clear().envs(environment);
        }
        // A server that is exiting turns callers away; the next one starts a fresh server.
        for _ in 0..50 {
            let limit = self.deadline.map_or(PATIENCE, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            let output = program::run(&mut tmux, input.as_bytes(), Some(limit))
                .map_err(|error| unreachable(error.to_string()))?;
            let complaint = program::complaint(&output);
            let says = |words: &[&str]| words.iter().any(|words| complaint.contains(words));
            if says(&[
                "error creating",
                "couldn't create",
                "version mismatch",
                "unsafe permissions",
            ]) {
                return Err(unreachable(complaint));
            } else if output.status.success() {
                return Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned()));
            } else if says(&[
                "no server running",
                "No such file or directory",
                "no current target",
            ]) {
                return Ok(None);
            } else if says(&["error connecting", "access not allowed"]) {
                return Err(unreachable(complaint));
            } else if !says(&["server exited", "lost server"]) {
                return Err(Error::program("tmux", complaint));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err(unreachable("its server keeps exiting".into()))
    }

    fn hazards(&self, environment: &BTreeMap<OsString, OsString>) -> Result<Hazards> {
        let ask: [&[&str]; 3] = [
            &["start-server"],
            &["show", "-gwv", "window-size"],
            &["show", "-sv", "exit-unattached"],
        ];
        let answer = self.run(&ask, "", Some(environment))?.unwrap_or_default();
        let says = |value| answer.lines().any(|line| line == value);
        Ok(Hazards {
            manual_size: says("manual"),
            exit_unattached: says("on"),
        })
    }
}

impl Multiplexer for Tmux {
    fn check(&self) -> Result<()> {
        if self
            .hazards(&environment::for_server(&env::vars_os().collect()))?
            .exit_unattached
        {
            let problem = "is on, so tmux would end a detached worker; turn it off, or use another tmux socket";
            return Err(Error::input("tmux's option `exit-unattached`", problem));
        }
        Ok(())
    }

    fn start(
        &self,
        name: &SessionName,
        command: &[String],
        environment: &BTreeMap<OsString, OsString>,
    ) -> Result<Terminal> {
        let (columns, rows) = (Terminal::COLUMNS.to_string(), Terminal::ROWS.to_string());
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
        // A command of one word would go through the user's shell.
        create.extend(
            ["-P", "-F", pane::FORMAT, "--"]
                .into_iter()
                .chain((command.len() < 2).then_some("env")),
        );
        create.extend(command.iter().map(String::as_str));
        let ours: [&[&str]; 5] = [
            &create,
            &["set", "-t", &target, "destroy-unattached", "off"],
            &["set", "-w", "-t", &target, "remain-on-exit", "off"],
            &["resize-window", "-t", &target, "-x", &columns, "-y", &rows],
            // So that a person who attaches sees all of it.
            &["set", "-w", "-t", &target, "window-size", "latest"],
        ];
        let mut commands = ours.to_vec();
        // With a global `window-size manual`, creating a detached session crashes the server.
        let manual_size = self.hazards(environment)?.manual_size;
        let restore: &[&str] = &["set", "-gw", "window-size", "manual"];
        if manual_size {
            commands.insert(0, &["set", "-gw", "window-size", "latest"]);
            commands.push(restore);
        }
        let created = self.run(&commands, "", Some(environment));
        if manual_size && created.is_err() {
            self.run(&[restore], "", None)?;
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
        self.pane(terminal)?
            .run("1", "capture-pane -p -J -t {pane}")
    }

    fn submit(&self, terminal: &Terminal, text: &str) -> Result<bool> {
        self.pane(terminal)?.submit(text)
    }

    fn restore_size(&self, terminal: &Terminal) -> Result<()> {
        let (columns, rows) = (Terminal::COLUMNS, Terminal::ROWS);
        let resize = format!(
            "resize-window -t {{pane}} -x {columns} -y {rows} ; set -w -t {{pane}} window-size latest"
        );
        self.pane(terminal)?
            .run("#{==:#{session_attached},0}", &resize)
            .map(drop)
    }

    fn end(&self, terminal: &Terminal) -> Result<()> {
        self.pane(terminal)?
            .run("1", "kill-pane -t {pane}")
            .map(drop)
    }
}
