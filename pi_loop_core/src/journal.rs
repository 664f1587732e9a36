//! The journal: everything that happened to a session, one JSON record a line, appended by many processes.
//!
//! A record is written as `\n{…}\n` in one write. The first newline parts it from a torn record before it,
//! and a reader takes only lines that have their second.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};

use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::files;
use crate::lock::Lock;
use crate::record::{Entry, Id, Record};
use crate::report::Earlier;
use crate::state::{Notice, State};
use crate::state_dir::{Guarded, StateDir};

const CHECKPOINT: &str = "checkpoint.json";
const CHECKPOINT_EVERY: u64 = 4096;

/// The fold up to `offset`, so that opening a long journal costs no more than opening a short one. It is only
/// a cache: one that does not fit is ignored.
#[derive(Serialize, Deserialize)]
struct Checkpoint<S> {
    written_by: String,
    inode: u64,
    offset: Id,
    state: S,
}

pub(crate) struct Journal {
    dir: StateDir,
    file: File,
    inode: u64,
    offset: Id,
    checkpoint_at: Id,
    state: State,
    unread_view: Option<State>,
}

impl Journal {
    pub fn open(dir: &StateDir) -> Result<Journal> {
        let path = dir.journal();
        let file =
            files::open(&path, OFlags::RDWR | OFlags::APPEND).cannot("open the journal", &path)?;
        let found = file.metadata().cannot("open the journal", &path)?;
        let checkpoint = files::load::<Checkpoint<State>>(&dir.run(CHECKPOINT))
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
        let (dir, inode, checkpoint_at) = (dir.clone(), found.ino(), offset + CHECKPOINT_EVERY);
        let mut journal = Journal {
            dir,
            file,
            inode,
            offset,
            checkpoint_at,
            state,
            unread_view: None,
        };
        journal.refresh()?;
        Ok(journal)
    }

    pub fn dir(&self) -> &StateDir {
        &self.dir
    }

    /// As of the last refresh.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Every record before this is in the state.
    pub fn offset(&self) -> Id {
        self.offset
    }

    /// From now on, keep a view in which nothing more gets read. A watcher that is waiting must wake even
    /// if another one reports first.
    pub fn start_waiting(&mut self) {
        self.unread_view = Some(self.state.clone());
    }

    /// The state as a waiting watcher sees it.
    pub fn view(&self) -> &State {
        self.unread_view.as_ref().unwrap_or(&self.state)
    }

    /// False once a relaunch has set this journal aside, or someone has deleted it.
    pub fn is_current(&self) -> bool {
        self.dir
            .journal()
            .metadata()
            .is_ok_and(|found| found.ino() == self.inode)
    }

    /// Folds in what was appended since the last call.
    pub fn refresh(&mut self) -> Result<()> {
        let mut reader = Reader::new(&self.file, self.offset);
        while let Some((id, entry)) = reader
            .next(&[])
            .cannot("read the journal", self.dir.journal())?
        {
            self.state.apply(id, &entry);
            if let Some(view) = &mut self.unread_view
                && !matches!(entry.record, Record::Read { .. })
            {
                view.apply(id, &entry);
            }
            self.offset = reader.offset;
        }
        self.offset = reader.offset;
        if self.offset >= self.checkpoint_at && self.is_current() {
            // The interval grows with the state, so that saving costs no more than reading did.
            let size = self.save_checkpoint().unwrap_or(0);
            self.checkpoint_at = self.offset + size.max(CHECKPOINT_EVERY);
        }
        Ok(())
    }

    /// Refreshes under the lock that lets the caller decide and append with no other decision between.
    pub fn lock(&mut self) -> Result<Lock> {
        let lock = Lock::exclusive(&self.dir.lock(Guarded::State))?;
        self.refresh()?;
        Ok(lock)
    }

    pub fn append(&self, record: Record) -> Result<Id> {
        let write = || -> io::Result<Id> {
            let mut line = vec![b'\n'];
            serde_json::to_writer(
                &mut line,
                &Entry {
                    time: Timestamp::now(),
                    record,
                },
            )?;
            line.push(b'\n');
            files::append(&self.file, &line)?;
            Ok((&self.file).stream_position()? - line.len() as u64 + 1)
        };
        write().cannot("append to the journal", self.dir.journal())
    }

    /// Appends, and folds it in.
    pub fn record(&mut self, record: Record) -> Result<Id> {
        let id = self.append(record)?;
        self.refresh().map(|()| id)
    }

    pub fn entry(&self, id: Id) -> Result<Entry> {
        let found = Reader::new(&self.file, id).next(&[]).and_then(|found| {
            found
                .filter(|(at, _)| *at == id)
                .ok_or_else(|| io::Error::other("it was edited or cut short"))
        });
        found
            .map(|(_, entry)| entry)
            .cannot("read the journal", self.dir.journal())
    }

    /// The words of the record `id`.
    pub fn text(&self, id: Id) -> Result<String> {
        Ok(self.entry(id)?.record.into_text())
    }

    /// What these notices would have told.
    pub fn earlier(&self, notices: &[Notice]) -> Result<Vec<Earlier>> {
        let told = notices.iter().map(|notice| {
            let message = notice
                .words
                .map(|id| self.text(id))
                .transpose()?
                .unwrap_or_default();
            Ok(Earlier {
                time: self.entry(notice.id)?.time,
                outcome: notice.kind.outcome(),
                message,
            })
        });
        told.collect()
    }

    /// Visits the records from `from` on of these types, or of all if none is named. Returns where to go on from.
    pub fn scan(&self, from: Id, types: &[&str], mut visit: impl FnMut(Id, Entry)) -> Result<Id> {
        let mut reader = Reader::new(&self.file, from);
        while let Some((id, entry)) = reader
            .next(types)
            .cannot("read the journal", self.dir.journal())?
        {
            visit(id, entry);
        }
        Ok(reader.offset)
    }

    fn save_checkpoint(&self) -> Result<u64> {
        let Some(_lock) = Lock::exclusive_if_free(&self.dir.lock(Guarded::Checkpoint))? else {
            return Ok(0);
        };
        let (path, written_by) = (
            self.dir.run(CHECKPOINT),
            env!("CARGO_PKG_VERSION").to_owned(),
        );
        files::save(
            &path,
            &Checkpoint {
                written_by,
                inode: self.inode,
                offset: self.offset,
                state: &self.state,
            },
        )?;
        Ok(path.metadata().map_or(0, |saved| saved.len()))
    }
}

/// Reads whole records, and passes over torn ones.
struct Reader<'a> {
    lines: BufReader<At<'a>>,
    line: Vec<u8>,
    offset: Id,
}

impl<'a> Reader<'a> {
    fn new(file: &'a File, offset: Id) -> Self {
        Reader {
            lines: BufReader::new(At { file, offset }),
            line: Vec::new(),
            offset,
        }
    }

    fn next(&mut self, types: &[&str]) -> io::Result<Option<(Id, Entry)>> {
        loop {
            self.line.clear();
            self.lines.read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") {
                return Ok(None);
            }
            let id = self.offset;
            self.offset += self.line.len() as u64;
            // Every record starts `{"time":"…","type":"…"`, so most need no parsing to be passed over.
            if let Some(found) = self.line.split(|&byte| byte == b'"').nth(7)
                && (types.is_empty() || types.iter().any(|wanted| wanted.as_bytes() == found))
                && let Ok(entry) = serde_json::from_slice(&self.line)
            {
                return Ok(Some((id, entry)));
            }
        }
    }
}

/// Reads without moving the file's position, from which `append` learns a record's id.
struct At<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}
