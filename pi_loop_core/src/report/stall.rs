//! Noticing that a worker has been silent for too long. Whoever waits for its report does that.

use std::time::Duration;

use crate::model::error::Result;
use crate::state::record::Record;
use crate::store::heartbeat::Heartbeat;
use crate::store::journal::Journal;

/// Records a stall if the worker has been silent for too long. Returns how long it may still be silent.
pub(crate) fn record(journal: &mut Journal, limit: Option<Duration>) -> Result<Duration> {
    let Some((stall, limit)) = journal.state().possible_stall(limit) else {
        return Ok(Duration::MAX);
    };
    let Some(Heartbeat { pulse, silence }) = Heartbeat::last(journal.files()) else {
        return Ok(Duration::MAX);
    };
    if silence < limit {
        return Ok(limit - silence);
    }
    if journal.state().turn.stalled_at != Some(pulse) {
        // It is asked again under the lock, because another watcher may have been quicker.
        let _lock = journal.lock()?;
        if journal.state().turn.stalled_at != Some(pulse) {
            journal.record(Record::Stalled { stall, pulse })?;
        }
    }
    Ok(Duration::MAX)
}
