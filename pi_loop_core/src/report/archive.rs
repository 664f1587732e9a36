//! The reports that were read, kept so that they can be printed again.

use std::fs;

use camino::Utf8PathBuf;
use rustix::fs::OFlags;

use crate::model::error::Result;
use crate::model::report::Report;
use crate::store::session_files::SessionFiles;
use crate::sys::files;
use crate::sys::io_failure::Context;

/// One report a line. Those of no round are in round 0.
fn file_of(files: &SessionFiles, round: u32) -> Utf8PathBuf {
    files.run_file(&format!("reports-{round}.jsonl"))
}

pub(crate) fn add(files: &SessionFiles, report: &Report) -> Result<()> {
    let path = file_of(files, report.round.unwrap_or(0));
    // The newline comes first, to part it from a torn line before it.
    let mut line = vec![b'\n'];
    serde_json::to_writer(&mut line, report).cannot("write", &path)?;
    let written = files::open(&path, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
        .and_then(|file| files::append(&file, &line));
    Ok(written.cannot("write", &path)?)
}

/// Oldest first.
pub(crate) fn of_round(files: &SessionFiles, round: u32) -> Result<Vec<Report>> {
    let path = file_of(files, round);
    let bytes = files::optional(fs::read(&path))
        .cannot("read", &path)?
        .unwrap_or_default();
    let lines = bytes.split(|byte| *byte == b'\n');
    Ok(lines
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect())
}
