//! Handing the launcher's environment to the worker's terminal.
//!
//! A pane inherits the tmux server's old environment, and both arguments and `tmux -e` show in `ps`. So the
//! launcher writes the environment into a FIFO, where it never rests on a disk.

use std::env;
use std::fs::File;
use std::io::{BufReader, Write};

use camino::Utf8PathBuf;

use crate::model::error::Result;
use crate::model::variables::{self, Variables, is_among};
use crate::store::session_files::SessionFiles;
use crate::sys::io_failure::Context;
use crate::sys::{fifo, files};

const FIFO: &str = "environment.fifo";
/// Only the terminal itself can tell these.
const TERMINAL_VARIABLES: &[&str] = &[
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
    pub fn open(files: &SessionFiles, environment: &Variables) -> Result<Handover> {
        let path = files.run_file(FIFO);
        Ok(Handover {
            fifo: fifo::create(&path)?,
            path,
            unsent: variables::encode(environment),
        })
    }

    /// Writes as much as the FIFO takes. Call it again while the worker has not started.
    pub fn write_more(&mut self) {
        if let Ok(count) = self.fifo.write(&self.unsent) {
            self.unsent.drain(..count);
        }
    }

    /// The terminal's end. Returns the launcher's environment, with the terminal's own variables.
    pub(super) fn receive(files: &SessionFiles) -> Result<Variables> {
        let path = files.run_file(FIFO);
        let received = variables::decode(BufReader::new(fifo::open_for_reading(&path)?));
        files::remove(&path)?;
        let mut environment = received.cannot("read", &path)?;
        environment.retain(|name, _| !is_among(name, TERMINAL_VARIABLES));
        environment.extend(env::vars_os().filter(|(name, _)| is_among(name, TERMINAL_VARIABLES)));
        Ok(environment)
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}
