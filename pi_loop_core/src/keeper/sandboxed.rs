//! Running a program in the sandbox as if it were our own child.
//!
//! bubblewrap turns a death by signal into an exit code, and dies of a signal that was meant for the program. So
//! it runs with those signals blocked, and the first process inside is ours: the *leader*. That starts the program,
//! ends it on request, ends what it leaves behind, and writes down how all that went.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use camino::Utf8PathBuf;
use nix::sys::signal::{self as masks, SigSet, SigmaskHow};
use rustix::fs::OFlags;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGUSR1};
use signal_hook::iterator::Signals;

use super::helper::Role;
use super::worker::GRACE;
use crate::model::error::{Error, Result};
use crate::model::message::TEXT_LIMIT;
use crate::model::outcome::Exit;
use crate::policy::sandbox::{Occupant, Sandbox};
use crate::policy::secrets::Secrets;
use crate::store::session_files::SessionFiles;
use crate::sys::io_failure::Context;
use crate::sys::sweep::Sweep;
use crate::sys::{files, processes, program};

/// How long the leader has to end the program and then what is left.
const LEADERS_GRACE: Duration = Duration::from_secs(10);

/// What the leader last wrote down.
#[derive(Serialize, Deserialize)]
pub(super) enum Progress {
    Started,
    CannotStart(String),
    /// `ended` has the command lines of what was ended with the program.
    Ended {
        exit: Option<Exit>,
        ended: Vec<String>,
    },
}

/// The outside's handle on a leader.
pub(super) struct Sandboxed {
    progress: Utf8PathBuf,
}

impl Sandboxed {
    /// The command to which the program's name and arguments are to be added, and the handle for its run.
    pub fn command(
        sandbox: &Sandbox,
        helper: &Path,
        files: &SessionFiles,
        occupant: Occupant,
    ) -> Result<(Command, Sandboxed)> {
        let progress = files.outbox().join(format!("{}.json", occupant.name()));
        files::remove(&progress)?;
        let mut command = sandbox.command();
        command
            .arg(helper)
            .args(Role::Leader.arguments(files))
            .arg(&progress);
        Ok((command, Sandboxed { progress }))
    }

    /// Starts the command. A child inherits the blocked signals of the thread that starts it.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        use masks::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
        let blocked = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1]);
        let before = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let child = command.spawn();
        before.thread_set_mask()?;
        child
    }

    /// `None` until the leader has tried to start the program. The program can write to the file too.
    pub fn progress(&self) -> Option<Progress> {
        let file = files::open(&self.progress, OFlags::RDONLY).ok()?;
        serde_json::from_reader(io::BufReader::new(file.take(TEXT_LIMIT as u64))).ok()
    }

    /// Has the leader end the program as gently as the keeper would. `bubblewrap` is the id of our child.
    pub fn terminate(&self, bubblewrap: u32) {
        let leader = processes::child_of(bubblewrap);
        if let Some(leader) = leader {
            processes::signal(leader, Signal::USR1);
        }
        if leader.is_none() || !processes::ends_within(bubblewrap, LEADERS_GRACE) {
            processes::signal(bubblewrap, Signal::KILL);
        }
    }
}

/// The leader itself. `arguments` are the file for its progress, the program's name and its arguments.
///
/// As process 1 it gets every orphan, and no signal that it has no handler for.
pub(super) fn lead(files: &SessionFiles, arguments: &[OsString]) -> Result<()> {
    let [progress, name, arguments @ ..] = arguments else {
        return Err(Error::EmptyCommand);
    };
    let progress = Utf8PathBuf::from(progress.to_string_lossy().as_ref());
    let mut signals = Signals::new([SIGCHLD, SIGUSR1]).cannot("handle", "signals")?;
    SigSet::empty()
        .thread_set_mask()
        .cannot("handle", "signals")?;
    let found = program::find_here(&name.to_string_lossy());
    let pid = match Command::new(found.unwrap_or_else(|| name.into()))
        .args(arguments)
        .spawn()
    {
        Ok(child) => child.id(),
        Err(error) => {
            let reason = format!("cannot run `{}` in the sandbox: {error}", name.display());
            return Ok(files::save_json(&progress, &Progress::CannotStart(reason))?);
        }
    };
    // A full disk must not cost the program its life.
    let _ = files::save_json(&progress, &Progress::Started);

    // No daemon is spared. One that sees only the sandbox would be of no use outside.
    let descendants = Sweep {
        children: true,
        ..Sweep::default()
    };
    let mut ended = Default::default();
    let mut status = None;
    for signal in signals.forever() {
        if signal == SIGUSR1 {
            ended = descendants.terminate_one(pid, GRACE);
        }
        status = processes::reap_children(&[])
            .into_iter()
            .find(|(reaped, _)| *reaped == pid);
        if status.is_some() {
            break;
        }
    }
    ended.extend(descendants.run());
    let exit = status.and_then(|(_, status)| Exit::of(status));
    let ended = Secrets::load(files).map_or(Vec::new(), |secrets| {
        secrets.mask(ended.into_values().collect())
    });
    let _ = files::save_json(&progress, &Progress::Ended { exit, ended });
    // This is for when that could not be written. bubblewrap passes it on.
    std::process::exit(exit.map_or(1, Exit::as_shell_status))
}
