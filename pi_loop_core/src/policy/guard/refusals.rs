//! Getting the guard's refusals into the journal.
//!
//! In the sandbox the journal is read-only. So the guard leaves a file in the outbox for each, and whoever collects
//! pings collects these first.

use camino::Utf8PathBuf;

use crate::model::error::Result;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::sys::{clock, files};

const EXTENSION: &str = "blocked";

/// `command` is masked already.
pub(super) fn post(files: &SessionFiles, command: &str) -> Result<()> {
    let name = format!(
        "{:024}-{:x}.{EXTENSION}",
        clock::monotonic().as_nanos(),
        fastrand::u32(..)
    );
    files::make_folder(&files.outbox())?;
    Ok(files::replace(
        &files.outbox().join(name),
        command.as_bytes(),
    )?)
}

/// The files of the refusals that the journal lacks, oldest first.
pub(crate) fn waiting(files: &SessionFiles) -> Vec<Utf8PathBuf> {
    let entries = files::entries_of(&files.outbox());
    let mut posted: Vec<Utf8PathBuf> = entries
        .map(|entry| entry.into_path())
        .filter(|path| path.extension() == Some(EXTENSION))
        .collect();
    posted.sort();
    posted
}

/// The caller holds the state lock.
pub(crate) fn collect(journal: &mut Journal) -> Result<()> {
    for path in waiting(journal.files()) {
        if let Ok(command) = files::read_short_text(&path) {
            journal
                .record(Secrets::load(journal.files())?.for_journal(Record::Blocked { command }))?;
        }
        files::remove(&path)?;
    }
    Ok(())
}
