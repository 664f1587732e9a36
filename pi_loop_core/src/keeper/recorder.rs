//! The keeper's way into the journal. It masks each record, and holds on to those that cannot be written yet.

use std::collections::{BTreeMap, VecDeque};

use crate::model::error::Result;
use crate::model::report::{Duty, Failure};
use crate::policy::secrets::Secrets;
use crate::state::State;
use crate::state::record::Record;
use crate::store::journal::Journal;

pub(super) struct Recorder {
    pub journal: Journal,
    pub secrets: Secrets,
    /// The records that a full disk has kept out of the journal so far, oldest first.
    unwritten: VecDeque<Record>,
    is_readable: bool,
    /// Why each duty that is failing does so. A duty that goes on failing in the same way is recorded once.
    failing: BTreeMap<Duty, String>,
}

impl Recorder {
    pub fn new(journal: Journal) -> Result<Recorder> {
        let secrets = Secrets::load(journal.files())?;
        Ok(Recorder {
            journal,
            secrets,
            unwritten: VecDeque::new(),
            is_readable: true,
            failing: BTreeMap::new(),
        })
    }

    pub fn state(&self) -> &State {
        self.journal.state()
    }

    /// Whether the state has all that has happened. No duty may be begun on a state that is behind, or it would
    /// be done twice.
    pub fn is_up_to_date(&self) -> bool {
        self.unwritten.is_empty() && self.is_readable
    }

    pub fn record(&mut self, record: Record) {
        self.unwritten.push_back(self.secrets.for_journal(record));
        self.catch_up();
    }

    /// Writes what is waiting, and reads what others have written.
    pub fn catch_up(&mut self) {
        while let Some(record) = self.unwritten.front()
            && self.journal.append(record.clone()).is_ok()
        {
            self.unwritten.pop_front();
        }
        // If the journal was deleted and made again, it is another run's.
        self.is_readable = self.journal.is_current() && self.journal.refresh().is_ok();
    }

    /// Takes note of how an attempt at `duty` went.
    pub fn note(&mut self, duty: Duty, attempt: Result<()>) {
        let Err(error) = attempt else {
            self.failing.remove(&duty);
            return;
        };
        let reason = error.to_string();
        if self.failing.insert(duty, reason.clone()).as_ref() != Some(&reason) {
            self.record(Record::Failed(Failure { duty, reason }));
        }
    }
}
