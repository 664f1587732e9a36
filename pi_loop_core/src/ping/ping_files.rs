//! Keeping `ping.log`, `PING` and the journal in step.
//!
//! On disk a ping is what the shell scripts made it: a line in `ping.log`, and then the file `PING`. Whoever
//! sees `PING` first copies the ping into the journal, and whoever finds no unread ping there takes `PING` away.
//! Both happen under the state lock, or a ping would fire twice. Every function here but [`reconcile`] expects
//! its caller to hold that lock.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use jiff::Timestamp;
use rustix::fs::OFlags;

use crate::model::error::Result;
use crate::policy::guard::refusals;
use crate::policy::secrets::Secrets;
use crate::state::PingFile;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::shared_copies;
use crate::store::shared_folder::SharedFolder;
use crate::sys::files;
use crate::sys::io_failure::Context;

pub(super) const MESSAGE_LIMIT: usize = 64 << 10;
/// Escapes make a message up to six times as long. A script's longer line is cut.
const LINE_LIMIT: u64 = 7 * MESSAGE_LIMIT as u64;

/// The line of a question ends in this.
const QUESTION_MARK: &str = "\task";

/// What a line of `ping.log` says.
pub(super) struct Line {
    pub message: String,
    pub ask: bool,
}

/// Refreshes the journal and brings it and the ping files into step. It takes the lock only if they are not.
pub(crate) fn reconcile(journal: &mut Journal) -> Result<()> {
    journal.refresh()?;
    if is_in_step(journal) && refusals::waiting(journal.files()).is_empty() {
        return Ok(());
    }
    let _lock = journal.lock()?;
    reconcile_locked(journal)
}

fn is_in_step(journal: &Journal) -> bool {
    let state = journal.state();
    let shared = journal.files().shared();
    match state.pings.file {
        PingFile::Raised => {
            is_raised(shared) && state.has_unread_ping() && log_size(shared) == state.pings.logged
        }
        PingFile::Lowered => !is_raised(shared) && log_size(shared) >= state.pings.logged,
    }
}

pub(crate) fn reconcile_locked(journal: &mut Journal) -> Result<()> {
    if !journal.is_current() {
        return Ok(());
    }
    refusals::collect(journal)?;
    if !journal.files().has_shared_folder() {
        return Ok(());
    }
    let shared = journal.files().shared().clone();
    notice_emptied_log(journal)?;
    let was_raised = is_raised(&shared);
    if was_raised && !collect_new_lines(journal)? && journal.state().pings.file == PingFile::Lowered
    {
        // This was a bare `touch PING`.
        journal.record(Record::Ping {
            message: String::new(),
            ask: false,
            logged: log_size(&shared),
        })?;
    }
    let should_stay = was_raised && journal.state().has_unread_ping();
    if journal.state().pings.file == PingFile::Lowered || should_stay {
        return Ok(());
    }
    if was_raised {
        files::remove(&shared.ping())?;
    }
    journal.record(Record::Lowered)?;
    // A script takes no lock, so it may have pinged between our look and our removal.
    if was_raised && collect_new_lines(journal)? {
        files::touch(&shared.ping())?;
    }
    Ok(())
}

/// Brings the shared folder back if it was deleted, with `PING` if a ping is unread.
pub(crate) fn restore_shared_folder(journal: &mut Journal) -> Result<()> {
    if !journal.is_current() || !shared_copies::is_lost(journal.files()) {
        return Ok(());
    }
    shared_copies::restore(journal.files())?;
    journal.record(Record::FolderRestored)?;
    if journal.state().pings.file == PingFile::Raised {
        files::touch(&journal.files().shared().ping())?;
    }
    Ok(())
}

/// Whether the journal must hear of something before a new line of `ping.log` can be understood.
pub(super) fn are_disturbed(journal: &Journal) -> bool {
    shared_copies::is_lost(journal.files())
        || log_size(journal.files().shared()) < journal.state().pings.logged
}

/// Whether the journal has every line of `ping.log`.
pub(super) fn are_collected(journal: &Journal) -> bool {
    log_size(journal.files().shared()) <= journal.state().pings.logged
}

/// A log that has shrunk was started afresh.
pub(super) fn notice_emptied_log(journal: &mut Journal) -> Result<()> {
    if log_size(journal.files().shared()) < journal.state().pings.logged {
        journal.record(Record::PingLogEmptied)?;
    }
    Ok(())
}

/// How much of `ping.log` is old news, for a session that something else has started and may have watched.
pub(crate) fn bytes_already_read(journal: &Journal) -> u64 {
    let shared = journal.files().shared();
    if is_raised(shared) {
        journal.state().pings.logged
    } else {
        log_size(shared)
    }
}

pub(super) fn write_ping(shared: &SharedFolder, line: &Line) -> Result<()> {
    append_line(shared, line).cannot("append to ping log", shared.ping_log())?;
    Ok(files::touch(&shared.ping())?)
}

/// Our lines are the time, a tab, and the message with JSON's escapes, so that one ping is one line.
fn append_line(shared: &SharedFolder, line: &Line) -> io::Result<()> {
    let log = files::open(
        &shared.ping_log(),
        OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
    )?;
    let size = log.metadata()?.len();
    let line = format!(
        "{:.3}\t{}{}\n",
        Timestamp::now(),
        serde_json::to_string(&line.message)?,
        if line.ask { QUESTION_MARK } else { "" }
    );
    let appended = files::append(&log, line.as_bytes());
    if appended.is_err() {
        // Half a line, from a full disk, would spoil the next one.
        let _ = log.set_len(size);
    }
    appended
}

/// Records a ping for each line of `ping.log` that the journal lacks, and says whether there was one.
pub(super) fn collect_new_lines(journal: &mut Journal) -> Result<bool> {
    let path = journal.files().shared().ping_log();
    let size = log_size(journal.files().shared());
    let start = journal.state().pings.logged;
    if start >= size {
        return Ok(false);
    }
    let secrets = Secrets::load(journal.files())?;
    let mut log = BufReader::new(files::open(&path, OFlags::RDONLY).cannot("read", &path)?);
    let mut logged = log.seek(SeekFrom::Start(start)).cannot("read", &path)?;
    while logged < size
        && let Some((Line { message, ask }, length)) = read_line(&mut log).cannot("read", &path)?
    {
        logged += length;
        journal.append(secrets.for_journal(Record::Ping {
            message,
            ask,
            logged,
        }))?;
    }
    journal.refresh()?;
    Ok(logged > start)
}

/// The next line, and how many bytes it has. A line that is not ours is taken whole.
fn read_line(log: &mut impl BufRead) -> io::Result<Option<(Line, u64)>> {
    let mut line = Vec::new();
    let mut length = log.take(LINE_LIMIT).read_until(b'\n', &mut line)?;
    if length == 0 {
        return Ok(None);
    }
    if !line.ends_with(b"\n") {
        length += log.skip_until(b'\n')?;
    }
    let line = String::from_utf8_lossy(&line);
    let line = line.trim_end();
    let parse = |line: &str, ask: bool| {
        Some(Line {
            message: serde_json::from_str(line.split_once('\t')?.1).ok()?,
            ask,
        })
    };
    let ours = parse(line, false).or_else(|| parse(line.strip_suffix(QUESTION_MARK)?, true));
    let whole = || Line {
        message: line.trim().to_owned(),
        ask: false,
    };
    Ok(Some((ours.unwrap_or_else(whole), length as u64)))
}

fn is_raised(shared: &SharedFolder) -> bool {
    files::exists(&shared.ping())
}

fn log_size(shared: &SharedFolder) -> u64 {
    shared.ping_log().metadata().map_or(0, |log| log.len())
}
