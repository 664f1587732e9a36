//! The one place that runs tmux. Its callers' text goes in by standard input only, because tmux parses arguments.

use std::process::Command;
use std::thread;
use std::time::Duration;

use super::Tmux;
use crate::model::error::{Error, Result};
use crate::model::variables::Variables;
use crate::sys::deadline::Deadline;
use crate::sys::program;

/// How long one tmux call may take, unless the caller has a deadline of its own.
const CALL_LIMIT: Duration = Duration::from_secs(20);
/// How often to try again when the server is just exiting.
const TRIES: u32 = 50;

/// tmux can say these and still exit with 0.
const CANNOT_START: &[&str] = &[
    "error creating",
    "couldn't create",
    "version mismatch",
    "unsafe permissions",
];
const NO_SERVER: &[&str] = &[
    "no server running",
    "No such file or directory",
    "no current target",
];
const CANNOT_CONNECT: &[&str] = &["error connecting", "access not allowed"];
const SERVER_EXITING: &[&str] = &["server exited", "lost server"];

/// tmux commands that the server carries out in one go, with no other client's between them.
#[derive(Default)]
pub(super) struct Call<'a> {
    pub commands: Vec<Vec<&'a str>>,
    pub input: &'a str,
    /// For a call that may start the server: all that the server is to inherit.
    pub environment: Option<&'a Variables>,
}

impl<'a> Call<'a> {
    pub fn of(commands: &[&[&'a str]]) -> Call<'a> {
        Call {
            commands: commands.iter().map(|command| command.to_vec()).collect(),
            ..Call::default()
        }
    }
}

impl Tmux {
    /// Returns what tmux prints, or `None` if no server runs.
    pub(super) fn run(&self, call: &Call) -> Result<Option<String>> {
        let mut tmux = self.command(call)?;
        for _ in 0..TRIES {
            let deadline = self
                .deadline
                .clone()
                .unwrap_or_else(|| Deadline::after(CALL_LIMIT));
            let output =
                program::run(&mut tmux, call.input.as_bytes(), &deadline).map_err(unreachable)?;
            let complaint = program::complaint(&output);
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
            if says(CANNOT_START) {
                return Err(unreachable(complaint));
            } else if output.status.success() {
                return Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned()));
            } else if says(NO_SERVER) {
                return Ok(None);
            } else if says(CANNOT_CONNECT) {
                return Err(unreachable(complaint));
            } else if !says(SERVER_EXITING) {
                return Err(Error::program("tmux", complaint));
            }
            // A server that is exiting turns callers away. The next call starts a fresh one.
            thread::sleep(Duration::from_millis(10));
        }
        Err(unreachable("its server keeps exiting"))
    }

    fn command(&self, call: &Call) -> Result<Command> {
        let missing = || unreachable(format!("`{}` is not on PATH; install tmux", self.program));
        let mut tmux = Command::new(program::find_here(&self.program).ok_or_else(missing)?);
        // Without `-u`, output that is not ASCII turns into `_` under `LANG=C`.
        tmux.arg("-u").current_dir("/");
        if let Some(socket) = &self.socket {
            tmux.args(["-S", socket.as_str()]);
        }
        for (index, command) in call.commands.iter().enumerate() {
            if index > 0 {
                tmux.arg(";");
            }
            tmux.args(command.iter().map(|word| escape(word)));
        }
        if let Some(environment) = call.environment {
            tmux.env_clear().envs(environment);
        }
        Ok(tmux)
    }
}

/// A final `;` would end the command, whatever argument it is in.
fn escape(word: &str) -> String {
    match word.strip_suffix(';') {
        Some(start) => format!("{start}\\;"),
        None => word.to_owned(),
    }
}

fn unreachable(message: impl ToString) -> Error {
    Error::Unreachable {
        program: "tmux".into(),
        message: message.to_string(),
    }
}
