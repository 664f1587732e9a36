//! The helper: one program that serves in every role on the worker's side. Any program that embeds this crate
//! can be it.
//!
//! | Started as | It is |
//! |---|---|
//! | `HELPER __pi-loop ROLE FOLDER` | that [`Role`], for the session with this private folder |
//! | the link `pi-notify` | `pi-notify` |
//! | any other link | the guard |
//!
//! In these roles it is a program of its own, and so the only part of this crate that prints or exits.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fmt};

use camino::{Utf8Path, Utf8PathBuf};

use super::handover::Handover;
use super::{check_run, sandboxed};
use crate::agent;
use crate::model::error::{Error, Result};
use crate::model::name::SessionName;
use crate::ping::protocol::PingProtocol;
use crate::policy::guard;
use crate::store::helper_copy;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::{files, processes, program};
use crate::terminal::Multiplexer;
use crate::terminal::tmux::Tmux;

/// The first argument of a helper that is started in a role.
const MARK: &str = "__pi-loop";
const EXIT_FAILED: u8 = 1;
/// A shell exits with this for a command that it may not run.
const EXIT_BLOCKED: u8 = 126;

static CAN_BE_HELPER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Leads the terminal until it has the launcher's environment, and then becomes the keeper.
    Pane,
    Keeper,
    /// Runs the checks once.
    Checks,
    /// Is the first process in a sandbox.
    Leader,
    /// Is the hook that an agent runs before each tool call.
    Hook,
    /// Exits at once, which shows that the program can run.
    Trial,
}

impl Role {
    const ALL: [Role; 6] = [
        Role::Pane,
        Role::Keeper,
        Role::Checks,
        Role::Leader,
        Role::Hook,
        Role::Trial,
    ];

    fn name(self) -> &'static str {
        match self {
            Role::Pane => "pane",
            Role::Keeper => "keeper",
            Role::Checks => "checks",
            Role::Leader => "leader",
            Role::Hook => "hook",
            Role::Trial => "trial",
        }
    }

    /// The arguments that start a helper in this role.
    pub fn arguments(self, files: &SessionFiles) -> [String; 3] {
        [MARK, self.name(), files.private_folder().as_str()].map(String::from)
    }

    pub fn command(self, helper: &Path, files: &SessionFiles) -> Command {
        let mut command = Command::new(helper);
        command.args(self.arguments(files));
        command
    }
}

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
    let exit_code = if let Some((private_folder, name)) = link_that_started_us() {
        run_as_link(&private_folder, &name, arguments)
    } else if let [mark, role, private_folder, rest @ ..] = &arguments[..]
        && mark == MARK
    {
        run_in_role(
            &role.to_string_lossy(),
            Utf8Path::new(&private_folder.to_string_lossy()),
            rest,
            mux,
        )
        .map(|()| 0)
    } else {
        return CAN_BE_HELPER.store(true, Ordering::Relaxed);
    };
    let exit_code = exit_code.unwrap_or_else(|error| {
        print_error(error);
        EXIT_FAILED
    });
    process::exit(exit_code.into())
}

/// Whether this id is that of the session's keeper. In another PID namespace it may be anyone's.
pub(crate) fn is_keeper(pid: u32, files: &SessionFiles) -> bool {
    let [_, mark, role, folder] = &processes::command_of(pid)[..] else {
        return false;
    };
    // A keeper of format 1 names the shared folder.
    let is_ours = [files.private_folder(), files.shared().path()]
        .iter()
        .any(|ours| files::resolve(ours) == files::resolve(folder.as_ref()));
    mark == MARK && [Role::Pane.name(), Role::Keeper.name()].contains(&role.as_str()) && is_ours
}

/// The program that will serve a session: the one that was named, or else this one if it can.
pub(crate) fn locate(named: Option<&Utf8Path>) -> Result<PathBuf> {
    match named {
        Some(named) => program::find_here(named.as_str())
            .and_then(|found| std::path::absolute(found).ok())
            .ok_or_else(|| Error::HelperNotFound {
                program: named.to_owned(),
            }),
        None if CAN_BE_HELPER.load(Ordering::Relaxed) => this_program(),
        None => Err(Error::NoHelper),
    }
}

fn this_program() -> Result<PathBuf> {
    env::current_exe().map_err(|_| Error::NoHelper)
}

/// Gives the run its own copy of `helper` and the guard's links to that. Returns the program to use from now on.
pub(super) fn install(files: &SessionFiles, settings: &Settings, helper: &Path) -> Result<PathBuf> {
    // A copy cannot run where the store is mounted `noexec`, or if the program finds libraries by its own path.
    let can_run = |copy: &PathBuf| {
        let deadline = Deadline::after(Duration::from_secs(20));
        program::run(&mut Role::Trial.command(copy, files), b"", &deadline)
            .is_ok_and(|output| output.status.success())
    };
    let copy = Utf8Path::from_path(helper).and_then(|helper| helper_copy::make(files, helper).ok());
    let program = copy
        .map(PathBuf::from)
        .filter(can_run)
        .unwrap_or_else(|| helper.to_owned());
    guard::install(files, settings, &program)?;
    Ok(program)
}

fn run_in_role(
    role: &str,
    private_folder: &Utf8Path,
    arguments: &[OsString],
    mux: &dyn Multiplexer,
) -> Result<()> {
    let files = SessionFiles::from_private_folder(private_folder)?;
    let helper = this_program()?;
    match Role::ALL.into_iter().find(|known| known.name() == role) {
        Some(Role::Pane) => {
            // It starts over in the launcher's environment, so that all that the keeper runs inherits that.
            let failure = Role::Keeper
                .command(&helper, &files)
                .env_clear()
                .envs(Handover::receive(&files)?)
                .exec();
            Err(Error::program("the helper", failure))
        }
        Some(Role::Keeper) => super::run(&files, mux, helper),
        Some(Role::Checks) => check_run::serve(&files, &helper, arguments),
        Some(Role::Leader) => sandboxed::lead(&files, arguments),
        Some(Role::Hook) => agent::serve_hook(&files),
        Some(Role::Trial) => Ok(()),
        None => Err(Error::program(
            "the helper",
            format!("it has no role `{role}`"),
        )),
    }
}

/// The session's private folder and the link's name, if this process was started through one of our links. The
/// kernel is asked, because `argv[0]` and the environment are the caller's to change.
fn link_that_started_us() -> Option<(Utf8PathBuf, String)> {
    #[cfg(target_os = "linux")]
    let started_as = Utf8PathBuf::from(rustix::param::linux_execfn().to_str().ok()?);
    #[cfg(not(target_os = "linux"))]
    let started_as = Utf8PathBuf::try_from(env::current_exe().ok()?).ok()?;
    let private_folder = SessionFiles::private_folder_of_links(started_as.parent()?)?;
    Some((
        private_folder.to_owned(),
        started_as.file_name()?.to_owned(),
    ))
}

fn run_as_link(private_folder: &Utf8Path, name: &str, arguments: Vec<OsString>) -> Result<u8> {
    let files = SessionFiles::from_private_folder(private_folder)?;
    if name != guard::NOTIFY_LINK {
        print_error(guard::run(&files, name, arguments)?);
        return Ok(EXIT_BLOCKED);
    }
    Ok(pi_notify::run(
        &arguments,
        |session: Option<SessionName>, message, is_question| {
            let dir = match session {
                Some(other) => files.dir().sibling(other),
                None => files.dir().clone(),
            };
            let protocol = PingProtocol::new(dir);
            if is_question {
                protocol.ask(message)
            } else {
                protocol.send(message)
            }
        },
    ))
}

fn print_error(message: impl fmt::Display) {
    let _ = writeln!(
        io::stderr(),
        "pi-loop: {}",
        message.to_string().replace(char::is_control, " ")
    );
}
