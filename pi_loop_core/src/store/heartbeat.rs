//! When the worker last made progress. That happens too often to go into the journal, so it has a file of its own.
//!
//! The keeper writes the time by its own clock. Another program's clock cannot be compared with ours: some count
//! from the start of their process.

use std::fs;
use std::io::Write;
use std::time::Duration;

use rustix::fs::OFlags;

use super::session_files::SessionFiles;
use crate::model::error::Result;
use crate::sys::io_failure::Context;
use crate::sys::{clock, files};

const FILE: &str = "pulse";

pub(crate) struct Heartbeat {
    /// When it was, in milliseconds of the monotonic clock.
    pub pulse: u64,
    /// How long ago that is.
    pub silence: Duration,
}

impl Heartbeat {
    pub fn record(files: &SessionFiles) -> Result<()> {
        let path = files.run_file(FILE);
        // It is written in place and is never shorter, so that a reader always finds a number.
        let now = format!("{:20}", clock::monotonic().as_millis());
        let mut file =
            files::open(&path, OFlags::WRONLY | OFlags::CREATE).cannot("write", &path)?;
        Ok(file.write_all(now.as_bytes()).cannot("write", &path)?)
    }

    pub fn last(files: &SessionFiles) -> Option<Heartbeat> {
        let pulse: u64 = fs::read_to_string(files.run_file(FILE))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let silence = clock::monotonic().saturating_sub(Duration::from_millis(pulse));
        Some(Heartbeat { pulse, silence })
    }
}
