//! The worker's environment: what is withheld from it, and how it reaches the pane.
//!
//! A pane inherits the tmux server's old environment, and both arguments and `tmux -e` show in `ps`. So the
//! launcher writes the environment into a FIFO, where it never rests on a disk.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::{env, mem};

use camino::Utf8PathBuf;
use rustix::fs::OFlags;

use crate::error::{Context, Result};
use crate::settings::Settings;
use crate::state_dir::StateDir;
use crate::{files, program, text};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Set to the run's id, by which its processes can be found even when the keeper is gone.
const RUN: &str = "PI_LOOP_RUN";

const SUPERVISOR: &[&str] = &["CLAUDECODE", "CLAUDE_*", "ANTHROPIC_*"];
const SECRET: &[&str] = &["*_TOKEN", "*_KEY", "*SECRET*", "*PASSWORD*"];
/// These would point git at another repository than the one in the current directory.
pub(crate) const GIT_LOCATION: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_QUARANTINE_PATH",
];
/// What only the pane can tell.
const OF_THE_PANE: &[&str] = &["TERM", "TERM_PROGRAM*", "TMUX", "TMUX_PANE", "COLUMNS", "LINES"];

fn is_among(name: &OsStr, patterns: &[impl AsRef<str>]) -> bool {
    let name = name.to_string_lossy();
    patterns.iter().any(|pattern| text::matches(pattern.as_ref(), &name))
}

fn is_private(name: &OsStr) -> bool {
    is_among(&name.to_ascii_uppercase(), SECRET) || is_among(name, SUPERVISOR) || is_among(name, GIT_LOCATION)
}

/// The launcher's environment, parted into what a worker gets and the names of what it does not.
pub(crate) struct Environment {
    pub variables: Variables,
    pub withheld: Vec<String>,
}

impl Environment {
    pub fn new(launcher: &Variables, pass_env: &[String], has_key_file: bool) -> Environment {
        let passes = |name: &OsStr| {
            let is_the_key = !has_key_file && is_among(name, &["*_API_KEY"]) && !is_among(name, SUPERVISOR);
            !is_private(name) || is_the_key || is_among(name, pass_env)
        };
        let (variables, withheld): (Variables, Variables) =
            launcher.clone().into_iter().partition(|(name, _)| passes(name));
        Environment { variables, withheld: withheld.keys().map(|name| name.display().to_string()).collect() }
    }

    /// The same, with what ties a process to its session: the guard, `pi-notify` and the run's mark.
    pub fn of_worker(launcher: &Variables, dir: &StateDir, settings: &Settings) -> Environment {
        let mut worker = Environment::new(launcher, &settings.pass_env, settings.key_file.is_some());
        let ours = [
            ("PI_LOOP_SESSION", dir.name().as_str()),
            ("PI_LOOP_ROOT", dir.root().as_str()),
            (RUN, &settings.run),
            ("PWD", settings.workdir.as_str()),
        ];
        worker.variables.extend(ours.map(|(name, value)| (name.into(), value.into())));
        put_guard_first(&mut worker.variables, dir);
        worker
    }
}

/// What a multiplexer's server may inherit, should we be the ones to start it. It outlives the session and
/// serves the user's other terminals, so it gets nothing private and nothing of a worker that launches it.
pub(crate) fn for_server(launcher: &Variables) -> Variables {
    let mut variables = launcher.clone();
    variables.retain(|name, _| !is_private(name) && !is_among(name, &[RUN, "PI_LOOP_SESSION"]));
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        *path = env::join_paths(program::unguarded(path)).unwrap_or_default();
    }
    variables
}

/// Leaves out any other session's guard, so that a worker started by a worker passes through only one.
pub(crate) fn put_guard_first(variables: &mut Variables, dir: &StateDir) {
    let rest = path_of(variables);
    let folders = [dir.links().into()].into_iter().chain(program::unguarded(&rest));
    variables.insert("PATH".into(), env::join_paths(folders).unwrap_or(rest.clone()));
}

pub(crate) fn path_of(variables: &Variables) -> OsString {
    variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

pub(crate) fn mark(settings: &Settings) -> String {
    format!("{RUN}={}", settings.run)
}

/// Reads `NAME=value` entries, each ended by a NUL, up to an empty one or the end. Says which it was.
pub(crate) fn parse(source: impl BufRead) -> io::Result<(Variables, bool)> {
    let mut variables = Variables::new();
    for entry in source.split(0) {
        let entry = entry?;
        let Some(at) = entry.iter().position(|&byte| byte == b'=') else { return Ok((variables, true)) };
        variables.insert(OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into());
    }
    Ok((variables, false))
}

/// The launcher's end of the FIFO, which is removed when this is dropped.
pub(crate) struct Handover {
    path: Utf8PathBuf,
    fifo: File,
    unsent: Vec<u8>,
}

impl Handover {
    pub fn open(dir: &StateDir, variables: &Variables) -> Result<Handover> {
        let path = fifo(dir);
        files::remove(&path)?;
        nix::unistd::mkfifo(path.as_std_path(), nix::sys::stat::Mode::S_IRWXU).cannot("create", &path)?;
        // For reading too, so that opening does not wait for the pane.
        let fifo = nonblocking().read(true).write(true).open(&path).cannot("open", &path)?;
        let entries =
            variables.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        let unsent = entries.flatten().copied().chain([0]).collect();
        Ok(Handover { path, fifo, unsent })
    }

    /// Writes as much as the FIFO takes. Call it again while the pane has not started.
    pub fn push(&mut self) {
        if let Ok(sent) = self.fifo.write(&self.unsent) {
            self.unsent = mem::take(&mut self.unsent).split_off(sent);
        }
    }

    /// The pane's end: the launcher's environment, with the pane's own terminal variables.
    pub fn receive(dir: &StateDir) -> Result<Variables> {
        let path = fifo(dir);
        // Opened without blocking: if the launcher has died, reading finds the end instead of hanging.
        let fifo = nonblocking().read(true).open(&path).cannot("open", &path)?;
        rustix::fs::fcntl_setfl(&fifo, OFlags::empty()).cannot("read", &path)?;
        let received = parse(BufReader::new(fifo));
        files::remove(&path)?;
        let (mut variables, is_whole) = received.cannot("read", &path)?;
        if !is_whole {
            return Err(io::Error::other("the launcher is gone")).cannot("read", &path);
        }
        variables.retain(|name, _| !is_among(name, OF_THE_PANE));
        variables.extend(env::vars_os().filter(|(name, _)| is_among(name, OF_THE_PANE)));
        Ok(variables)
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}

fn fifo(dir: &StateDir) -> Utf8PathBuf {
    dir.run("environment.fifo")
}

fn nonblocking() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    options
}
