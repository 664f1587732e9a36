//! The snapshots that a supervisor's commands take themselves.

use std::time::Duration;

use crate::model::error::Result;
use crate::policy::secrets::Secrets;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::tree::authors::Evidence;
use crate::tree::chain::Chain;

/// Locks the session's snapshots, and imports those of an older format.
pub(super) fn open_chain(
    files: &SessionFiles,
    settings: &Settings,
    deadline: &Deadline,
) -> Result<Chain> {
    let secrets = Secrets::load(files)?;
    Chain::open(
        files,
        settings,
        Box::new(move |record| secrets.for_journal(record)),
        deadline,
    )
}

/// Takes a snapshot and records it, or gives up after `limit` and records nothing.
pub(super) fn take(files: &SessionFiles, evidence: Evidence, limit: Duration) -> Result<()> {
    open_chain(files, &Settings::load(files)?, &Deadline::after(limit))?.snapshot_with(evidence)
}
