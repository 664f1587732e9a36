//! A file that the keeper renews while something may be changing the tree. If the keeper is killed, the file's
//! time tells the worker's last changes from those that someone made afterwards.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;

use super::session_files::SessionFiles;
use crate::model::error::Result;
use crate::sys::io_failure::Context;

const FILE: &str = "keeper-sign";
pub(crate) const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn leave(files: &SessionFiles) -> Result<()> {
    let path = files.run_file(FILE);
    Ok(fs::write(&path, "\n").cannot("write", &path)?)
}

/// The time by which a keeper that is gone had gone, and its worker with it.
pub(crate) fn gone_by(files: &SessionFiles) -> Option<Timestamp> {
    let last = files.run_file(FILE).metadata().ok()?.modified().ok()?;
    (last + INTERVAL * 3).try_into().ok()
}
