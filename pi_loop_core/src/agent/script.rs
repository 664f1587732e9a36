//! A worker that a shell script has started. It has no keeper and no capabilities: all that we see of it is its
//! terminal and the files in the shared folder.

use jiff::Timestamp;

use crate::model::error::Result;
use crate::ping::ping_files;
use crate::state::capability::Capability;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::sys::processes;
use crate::terminal::Multiplexer;

/// The record that adopts a script's worker of this name, if one lives that the journal does not know.
pub(crate) fn adoption(journal: &Journal, mux: &dyn Multiplexer) -> Result<Option<Record>> {
    let state = journal.state();
    if state.has(Capability::Keeper) && !has_new_brief(journal) {
        return Ok(None);
    }
    let found = mux.find(journal.files().name())?;
    let stranger = found.filter(|found| {
        Some(found) != state.life.terminal.as_ref() && !processes::has_ended(found.pid)
    });
    Ok(stranger.map(|terminal| Record::Adopted {
        terminal,
        logged: ping_files::bytes_already_read(journal),
    }))
}

/// A script that launches where we once did writes a new brief.
fn has_new_brief(journal: &Journal) -> bool {
    let written = journal
        .files()
        .shared()
        .brief()
        .metadata()
        .and_then(|brief| brief.modified());
    let written = written.ok().and_then(|time| Timestamp::try_from(time).ok());
    written
        .zip(journal.state().life.began)
        .is_some_and(|(written, our_start)| written >= our_start)
}
