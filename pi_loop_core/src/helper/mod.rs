//! The worker's side. One program serves in every role there, and any program that embeds this crate can be it.
//!
//! | Started as | It is |
//! |---|---|
//! | `HELPER __pi-loop pane DIR` | the pane's leader, until it has the launcher's environment |
//! | `HELPER __pi-loop keeper DIR` | the keeper |
//! | `HELPER __pi-loop checks DIR` | one run of the checks |
//! | the link `pi-notify` | `pi-notify` |
//! | any other link | the guard |

pub(crate) mod bridge;
pub(crate) mod checks;
mod keeper;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use camino::Utf8Path;

use crate::error::{Error, Result};
use crate::handover::Handover;
use crate::multiplexer::Multiplexer;
use crate::ping::{PingProtocol, PingRequest};
use crate::state_dir::StateDir;
use crate::tmux::Tmux;
use crate::{guard, program, text};

const MARK: &str = "__pi-loop";
/// As a shell says of a command that it may not run.
const BLOCKED: i32 = 126;

static IS_HELPER: AtomicBool = AtomicBool::new(false);

/// Lets this program serve as its own helper. Call it at the top of `main`.
///
/// A session needs a program in the worker's terminal, to keep the worker, guard its commands and be its
/// `pi-notify`. If this process was started as one of those, the call does that job and exits. Otherwise it
/// returns at once.
pub fn run_helper_if_invoked() {
    run_helper_with(&Tmux::default());
}

/// [`run_helper_if_invoked`], for a program that launches sessions in a [`Multiplexer`] of its own.
pub fn run_helper_with(mux: &dyn Multiplexer) {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let done = match (through_link(), &arguments[..]) {
        (Some((dir, name)), _) if name == guard::NOTIFY => notify(dir, &arguments),
        (Some((dir, name)), _) => {
            guard::run(&dir, &name, arguments).map(|reason| complain(reason, BLOCKED))
        }
        (None, [mark, role, dir]) if mark == MARK => {
            let dir = StateDir::at(Utf8Path::new(&dir.to_string_lossy()));
            dir.and_then(|dir| play(&role.to_string_lossy(), &dir, mux))
                .map(|()| 0)
        }
        _ => return IS_HELPER.store(true, Ordering::Relaxed),
    };
    process::exit(done.unwrap_or_else(|error| complain(error, 1)))
}

/// The program that will serve a session: the one that was named, or else this one if it can.
pub(crate) fn locate(named: Option<&Utf8Path>) -> Result<PathBuf> {
    match named {
        Some(named) => program::find_here(named.as_str())
            .and_then(|found| std::path::absolute(found).ok())
            .ok_or_else(|| {
                Error::input(
                    format!("the helper `{named}`"),
                    "is not a program; install pi-loop",
                )
            }),
        None if IS_HELPER.load(Ordering::Relaxed) => {
            env::current_exe().map_err(|_| Error::NoHelper)
        }
        None => Err(Error::NoHelper),
    }
}

/// The argument list that starts `helper` in `role`.
pub(crate) fn command_line(helper: &Path, role: &str, dir: &StateDir) -> [String; 4] {
    [
        helper.display().to_string(),
        MARK.into(),
        role.into(),
        dir.path().to_string(),
    ]
}

fn command(helper: &Path, role: &str, dir: &StateDir) -> Command {
    let mut command = Command::new(helper);
    command.args(&command_line(helper, role, dir)[1..]);
    command
}

fn play(role: &str, dir: &StateDir, mux: &dyn Multiplexer) -> Result<()> {
    let helper = env::current_exe().map_err(|_| Error::NoHelper)?;
    match role {
        // Starts over in the launcher's environment, so that all that the keeper runs inherits it.
        "pane" => {
            let failure = command(&helper, "keeper", dir)
                .env_clear()
                .envs(Handover::receive(dir)?)
                .exec();
            Err(Error::program("the helper", failure))
        }
        "keeper" => keeper::run(dir, mux, helper),
        "checks" => checks::serve(dir),
        _ => Err(Error::input(
            format!("`{role}`"),
            "is not a role of the helper",
        )),
    }
}

/// The session and the link's name, if this process was started through a link in a guard folder. The kernel
/// knows; `argv[0]` and the environment are the caller's to change.
fn through_link() -> Option<(StateDir, String)> {
    #[cfg(target_os = "linux")]
    let started_as = PathBuf::from(rustix::param::linux_execfn().to_str().ok()?);
    #[cfg(not(target_os = "linux"))]
    let started_as = env::current_exe().ok()?;
    Some((
        StateDir::of_links(started_as.parent()?)?,
        started_as.file_name()?.to_str()?.to_owned(),
    ))
}

fn notify(own: StateDir, arguments: &[OsString]) -> Result<i32> {
    match PingRequest::parse(arguments) {
        Ok(PingRequest::Ping(session, message)) => {
            let dir = session.map_or(own.clone(), |name| StateDir::new(own.root(), name));
            PingProtocol::new(dir).send(&message).map(|()| 0)
        }
        Ok(PingRequest::Show(text)) => Ok(writeln!(io::stdout(), "{text}").map_or(1, |()| 0)),
        Err(usage) => Ok(complain(usage, 2)),
    }
}

fn complain(message: impl fmt::Display, code: i32) -> i32 {
    let _ = writeln!(
        io::stderr(),
        "pi-loop: {}",
        text::printable(&message.to_string())
    );
    code
}
