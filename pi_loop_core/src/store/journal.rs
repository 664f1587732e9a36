//! The journal: everything that happened to a session, one JSON record a line, appended by many processes.
//!
//! A record is written as `\n{…}\n` in one write. The first newline parts it from a torn record before it, and
//! a reader takes only lines that have their second.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::journal_reader::JournalReader;
use super::session_files::{LockKind, SessionFiles};
use super::settings::Settings;
use crate::model::error::{Error, Result};
use crate::state::State;
use crate::state::record::{Entry, Record, RecordId};
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

const CHECKPOINT: &str = "state-checkpoint.json";
/// The least number of the journal's bytes between two checkpoints.
const CHECKPOINT_INTERVAL: u64 = 4096;

/// The fold up to `offset`, so that opening a long journal costs no more than opening a short one. It is only a
/// cache, and one that does not fit is ignored.
#[derive(Serialize, Deserialize)]
struct Checkpoint<S> {
    written_by: String,
    inode: u64,
    offset: RecordId,
    state: S,
}

/// An open journal, and the state that its records fold to.
pub(crate) struct Journal {
    files: SessionFiles,
    /// This is open for reading only: see [`Journal::append`].
    file: File,
    inode: u64,
    offset: RecordId,
    next_checkpoint: RecordId,
    state: State,
    /// The state without the reports that others have read since [`Journal::start_waiting`].
    waiting_view: Option<State>,
}

impl Journal {
    pub fn open(files: &SessionFiles) -> Result<Journal> {
        let path = files.journal();
        let opened = files::optional(files::open(path, OFlags::RDONLY | OFlags::CREATE));
        let deleted = || Error::Deleted {
            path: files.private_folder().to_owned(),
        };
        let file = opened
            .map_err(|error| files.damaged(path, error))?
            .ok_or_else(deleted)?;
        let found = file.metadata().cannot("open the journal", path)?;
        // A launch writes its first record before its settings. The size is asked again, because one may just have.
        if found.len() == 0
            && Settings::exist(files)
            && file.metadata().is_ok_and(|again| again.len() == 0)
        {
            return Err(files.damaged(path, io::Error::other("it was deleted or emptied")));
        }
        let checkpoint = files
            .load_json::<Checkpoint<State>>(CHECKPOINT)
            .ok()
            .flatten()
            .filter(|saved| {
                saved.written_by == env!("CARGO_PKG_VERSION")
                    && saved.inode == found.ino()
                    && saved.offset <= found.len()
            });
        let (offset, state) = checkpoint
            .map(|saved| (saved.offset, saved.state))
            .unwrap_or_default();
        let mut journal = Journal {
            files: files.clone(),
            file,
            inode: found.ino(),
            offset,
            next_checkpoint: offset + CHECKPOINT_INTERVAL,
            state,
            waiting_view: None,
        };
        journal.refresh()?;
        Ok(journal)
    }

    pub fn files(&self) -> &SessionFiles {
        &self.files
    }

    /// The state as of the last refresh.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Every record before this offset is in the state.
    pub fn offset(&self) -> RecordId {
        self.offset
    }

    /// From now on, keeps a view in which nothing more gets read. A watcher that is waiting must wake even if
    /// another one reports first.
    pub fn start_waiting(&mut self) {
        self.waiting_view = Some(self.state.clone());
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_view.is_some()
    }

    /// The state as a waiting watcher sees it.
    pub fn view(&self) -> &State {
        self.waiting_view.as_ref().unwrap_or(&self.state)
    }

    /// Folds a record into the view, as if it had been written.
    pub fn assume(&mut self, record: Record) {
        let view = self.waiting_view.as_mut().unwrap_or(&mut self.state);
        view.apply(
            self.offset,
            &Entry {
                time: Timestamp::now(),
                record,
            },
        );
    }

    /// False once a relaunch or a migration has moved this journal, or someone has deleted or emptied it.
    pub fn is_current(&self) -> bool {
        self.files
            .journal()
            .metadata()
            .is_ok_and(|found| self.is_same_file(&found))
    }

    fn is_same_file(&self, found: &Metadata) -> bool {
        found.ino() == self.inode && found.len() >= self.offset
    }

    /// Folds in what was appended since the last call.
    pub fn refresh(&mut self) -> Result<()> {
        let mut reader = JournalReader::new(&self.file, self.offset);
        while let Some((id, entry)) = reader
            .next(&[])
            .cannot("read the journal", self.files.journal())?
        {
            self.state.apply(id, &entry);
            if let Some(view) = &mut self.waiting_view
                && !matches!(entry.record, Record::Read { .. })
            {
                view.apply(id, &entry);
            }
            self.offset = reader.offset;
        }
        self.offset = reader.offset;
        if self.offset >= self.next_checkpoint && self.is_current() {
            // The interval grows with the state, so that saving costs no more than reading did.
            let size = self.save_checkpoint().unwrap_or(0);
            self.next_checkpoint = self.offset + size.max(CHECKPOINT_INTERVAL);
        }
        Ok(())
    }

    /// Refreshes under the lock that lets the caller decide and append with no other decision between.
    pub fn lock(&mut self) -> Result<Lock> {
        let lock = Lock::exclusive(&self.files.lock(LockKind::State))?;
        self.refresh()?;
        Ok(lock)
    }

    /// The file is opened and closed for each record, because on macOS only the close wakes a watcher.
    pub fn append(&self, record: Record) -> Result<RecordId> {
        let write = || -> io::Result<RecordId> {
            let mut line = vec![b'\n'];
            serde_json::to_writer(
                &mut line,
                &Entry {
                    time: Timestamp::now(),
                    record,
                },
            )?;
            line.push(b'\n');
            let mut file = files::open(self.files.journal(), OFlags::WRONLY | OFlags::APPEND)?;
            if !self.is_same_file(&file.metadata()?) {
                return Err(io::Error::other("it was replaced or emptied"));
            }
            files::append(&file, &line)?;
            Ok(file.stream_position()? - line.len() as u64 + 1)
        };
        Ok(write().cannot("append to the journal", self.files.journal())?)
    }

    /// Appends a record, and folds it in.
    pub fn record(&mut self, record: Record) -> Result<RecordId> {
        let id = self.append(record)?;
        self.refresh()?;
        Ok(id)
    }

    pub fn entry(&self, id: RecordId) -> Result<Entry> {
        match JournalReader::new(&self.file, id)
            .next(&[])
            .cannot("read the journal", self.files.journal())?
        {
            Some((found, entry)) if found == id => Ok(entry),
            _ => Err(self.files.damaged(
                self.files.journal(),
                io::Error::other("it was edited or cut short"),
            )),
        }
    }

    /// The record `id`, if there is an id.
    pub fn optional_record(&self, id: Option<RecordId>) -> Result<Option<Record>> {
        id.map(|id| Ok(self.entry(id)?.record)).transpose()
    }

    /// The words of the record `id`.
    pub fn text(&self, id: RecordId) -> Result<String> {
        Ok(self.entry(id)?.record.into_text())
    }

    /// Visits the records of these types, or of all if none is named. Returns the offset to go on from.
    pub fn scan(
        &self,
        from: RecordId,
        types: &[&str],
        mut visit: impl FnMut(RecordId, Entry),
    ) -> Result<RecordId> {
        let mut reader = JournalReader::new(&self.file, from);
        while let Some((id, entry)) = reader
            .next(types)
            .cannot("read the journal", self.files.journal())?
        {
            visit(id, entry);
        }
        Ok(reader.offset)
    }

    /// Returns the checkpoint's size, or 0 if another process is saving one.
    fn save_checkpoint(&self) -> Result<u64> {
        let Some(_lock) = Lock::exclusive_if_free(&self.files.lock(LockKind::Checkpoint))? else {
            return Ok(0);
        };
        let path = self.files.run_file(CHECKPOINT);
        let checkpoint = Checkpoint {
            written_by: env!("CARGO_PKG_VERSION").to_owned(),
            inode: self.inode,
            offset: self.offset,
            state: &self.state,
        };
        files::save_json(&path, &checkpoint)?;
        Ok(path.metadata().map_or(0, |saved| saved.len()))
    }
}
