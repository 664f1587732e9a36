//! Handing the launcher's environment to the pane.
//!
//! A pane inherits the tmux server's old environment, and both arguments and `tmux -e` show in `ps`. So the
//! launcher writes the environment into a FIFO, where it never rests on a disk.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::{env, mem};

use camino::Utf8PathBuf;
use rustix::fs::OFlags;

use crate::environment::{Variables, is_among, parse};
use crate::error::{Context, Result};
use crate::files;
use crate::state_dir::StateDir;

/// What only the pane can tell.
const OF_THE_PANE: &[&str] = &[
    "TERM",
    "TERM_PROGRAM*",
    "TMUX",
    "TMUX_PANE",
    "COLUMNS",
    "LINES",
];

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
        nix::unistd::mkfifo(path.as_std_path(), nix::sys::stat::Mode::S_IRWXU)
            .cannot("create", &path)?;
        // For reading too, so that opening does not wait for the pane.
        let fifo = nonblocking()
            .read(true)
            .write(true)
            .open(&path)
            .cannot("open", &path)?;
        let entries = variables
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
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
