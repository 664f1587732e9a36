//! Keeping a journal true when the process that should have written to it is gone, or was never ours.

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::snapshots;
use crate::agent::script;
use crate::model::error::{Error, Result};
use crate::model::terminal::Terminal;
use crate::ping::ping_files;
use crate::policy::secrets::Secrets;
use crate::state::State;
use crate::state::capability::Capability;
use crate::state::record::{Record, Snapshot};
use crate::store::journal::Journal;
use crate::store::keeper_sign;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::dir_watcher::DirWatcher;
use crate::sys::lock::Lock;
use crate::sys::processes;
use crate::terminal::Multiplexer;
use crate::tree::authors::Evidence;
use crate::tree::chain::SNAPSHOT_LIMIT;

/// How long an action waits for a worker that has pinged to finish its sentence.
const CLOSING_WORDS_LIMIT: Duration = Duration::from_secs(20);

/// Who keeps the journal up to date, as of the last look.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Custodian {
    /// Another process is launching, resuming or stopping the worker. No file event will tell when it is done.
    Launcher,
    Keeper,
    /// Nobody does, so whoever looks must.
    Nobody,
}

pub(super) struct Observer {
    pub journal: Journal,
    pub mux: Arc<dyn Multiplexer>,
    pub custodian: Custodian,
    /// Set where the store cannot be written. What a look finds is then only kept in mind.
    pub is_read_only: bool,
    /// Whether this process holds the launch lock, and so need not ask who does.
    is_launcher: bool,
    has_asked_multiplexer: bool,
}

impl Observer {
    pub fn new(files: &SessionFiles, mux: Arc<dyn Multiplexer>) -> Result<Observer> {
        Ok(Observer {
            journal: Journal::open(files)?,
            mux,
            custodian: Custodian::Nobody,
            is_read_only: false,
            is_launcher: false,
            has_asked_multiplexer: false,
        })
    }

    /// An observer for the process that holds the launch lock.
    pub fn for_launcher(files: &SessionFiles, mux: Arc<dyn Multiplexer>) -> Result<Observer> {
        Ok(Observer {
            is_launcher: true,
            ..Observer::new(files, mux)?
        })
    }

    pub fn files(&self) -> &SessionFiles {
        self.journal.files()
    }

    /// Whether more can happen without a new launch or resume.
    pub fn is_alive(&self) -> bool {
        self.custodian == Custodian::Launcher || !self.journal.state().is_over()
    }

    /// Brings the journal up to date with the ping files and with the worker's life.
    pub fn look(&mut self) -> Result<()> {
        self.catch_up().map_err(|error| match error {
            // Files that are missing must not pass for the worker's death.
            Error::Io { source, .. } if source.kind() == ErrorKind::NotFound => self.deleted(),
            Error::UnknownSession { .. } => self.deleted(),
            other => other,
        })
    }

    /// Has `dir_watcher` watch the folders in which news can turn up. Returns whether it began on one, in which
    /// case the caller must look again before it sleeps.
    pub fn watch_folders(&self, dir_watcher: &mut DirWatcher) -> bool {
        let began_on_journal = dir_watcher.watch(self.files().journal_folder());
        // A keeper copies what happens in the shared folder into the journal.
        let began_on_shared =
            self.custodian == Custodian::Nobody && dir_watcher.watch(self.files().shared().path());
        began_on_journal || began_on_shared
    }

    /// A supervisor that acts on a ping at once finds the worker still on its closing words. This gives them a
    /// moment, so that the supervisor is not refused for being quick.
    pub fn await_closing_words(&mut self) -> Result<()> {
        let is_about_to_rest = |state: &State| {
            if state.is_working() {
                state.turn.closing_ping.is_some()
            } else {
                state.is_snapshot_due()
            }
        };
        let start = Instant::now();
        while is_about_to_rest(self.journal.state()) && start.elapsed() < CLOSING_WORDS_LIMIT {
            thread::sleep(Duration::from_millis(10));
            self.journal.refresh()?;
        }
        Ok(())
    }

    fn deleted(&self) -> Error {
        Error::Deleted {
            path: self.files().shared().path().to_owned(),
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        if !self.journal.is_current() {
            self.follow_to_new_journal()?;
        }
        self.custodian = self.find_custodian()?;
        if self.is_read_only {
            self.journal.refresh()?;
            let state = self.journal.state();
            if self.custodian == Custodian::Nobody
                && state.has(Capability::Keeper)
                && !state.is_over()
            {
                self.journal.assume(Record::Lost);
            }
            return Ok(());
        }
        if self.custodian != Custodian::Nobody {
            return ping_files::reconcile(&mut self.journal);
        }
        self.journal.refresh()?;
        if !self.files().is_in_store() && !self.is_launcher {
            // Its keeper has gone, so the state can move now.
            self.follow_to_new_journal()?;
        }
        if !self.files().was_launched_by_us() && !self.files().has_shared_folder() {
            return Err(self.deleted());
        }
        // If this fails, the commands that need the snapshots try again, and say why.
        let _ = self.import_old_snapshots();
        let is_alive = self.find_worker()?;
        ping_files::reconcile(&mut self.journal)?;
        if !is_alive && !self.journal.state().is_over() {
            self.record_loss()?;
        }
        Ok(())
    }

    /// Snapshots of format 1 borrow from the repository, so they are imported as soon as their keeper is gone.
    pub fn import_old_snapshots(&mut self) -> Result<()> {
        if self.journal.state().tree.format1.is_some() {
            snapshots::open_chain(
                self.files(),
                &Settings::load(self.files())?,
                &Deadline::never(),
            )?;
            self.journal.refresh()?;
        }
        Ok(())
    }

    /// Opens the journal that a relaunch or a migration has put in the place of ours.
    fn follow_to_new_journal(&mut self) -> Result<()> {
        if self.files().is_in_store() && !self.files().private_folder().exists() {
            return Err(Error::Deleted {
                path: self.files().private_folder().to_owned(),
            });
        }
        let was_waiting = self.journal.is_waiting();
        self.journal = Journal::open(&SessionFiles::open(self.files().dir())?)?;
        if was_waiting {
            self.journal.start_waiting();
        }
        Ok(())
    }

    fn find_custodian(&self) -> Result<Custodian> {
        // In this order, because a launcher lets go only after the keeper has taken hold.
        Ok(
            if !self.is_launcher && self.files().is_held(LockKind::Launch)? {
                Custodian::Launcher
            } else if self.files().is_held(LockKind::Keeper)? {
                Custodian::Keeper
            } else {
                Custodian::Nobody
            },
        )
    }

    /// Whether a worker lives although no keeper holds its lock. One that a script has started is adopted.
    fn find_worker(&mut self) -> Result<bool> {
        let is_first_time = !self.has_asked_multiplexer;
        if is_first_time && let Some(adoption) = script::adoption(&self.journal, &*self.mux)? {
            self.has_asked_multiplexer = true;
            self.adopt(adoption)?;
            return Ok(true);
        }
        let state = self.journal.state();
        let is_alive = match &state.life.terminal {
            Some(terminal) if !state.has_exited() && !processes::has_ended(terminal.pid) => {
                // Asking the multiplexer rules out a process that merely has the same id, as after a reboot.
                !is_first_time || self.mux.capture(terminal)?.is_some()
            }
            _ => false,
        };
        self.has_asked_multiplexer = true;
        Ok(is_alive)
    }

    fn adopt(&mut self, mut adoption: Record) -> Result<()> {
        // Nothing of our run carries over into a shared folder that it never had.
        if self.files().is_shared_folder_replaced() {
            let lock = self.journal.lock()?;
            if self.journal.is_current() {
                self.files().give_up_name()?;
            }
            drop(lock);
            self.follow_to_new_journal()?;
            match script::adoption(&self.journal, &*self.mux)? {
                Some(afresh) => adoption = afresh,
                None => return Ok(()),
            }
        }
        self.journal.record(adoption)?;
        Ok(())
    }

    /// Writes down the death that the keeper could not.
    fn record_loss(&mut self) -> Result<()> {
        let dead = self.journal.state().life.terminal.clone();
        // Several observers may find the loss at once. This lock is not the state lock, which pings wait for.
        let _recovering = Lock::exclusive(&self.files().lock(LockKind::Recovery))?;
        if !self.is_still_lost(&dead)? {
            return Ok(());
        }
        if self.journal.state().keeps_chain() {
            self.take_last_snapshot()?;
        }
        let _lock = self.journal.lock()?;
        if self.is_still_lost(&dead)? {
            self.journal.record(Record::Lost)?;
        }
        Ok(())
    }

    /// It is late, but the worker's last changes would otherwise pass for someone else's.
    fn take_last_snapshot(&mut self) -> Result<()> {
        let gone_by = keeper_sign::gone_by(self.files())
            .filter(|_| self.journal.state().has_running_activity());
        let evidence = gone_by.map_or(Evidence::None, Evidence::KeeperGoneBy);
        if let Err(error) = snapshots::take(self.files(), evidence, SNAPSHOT_LIMIT) {
            let failed = Record::Snapshot(Snapshot::failed(self.journal.offset(), error));
            self.journal
                .append(Secrets::load(self.files())?.for_journal(failed))?;
        }
        Ok(())
    }

    /// A launch or a resume may have begun since we found nobody there.
    fn is_still_lost(&mut self, dead: &Option<Terminal>) -> Result<bool> {
        self.custodian = self.find_custodian()?;
        self.journal.refresh()?;
        let state = self.journal.state();
        let is_same_life = self.journal.is_current() && state.life.terminal == *dead;
        Ok(self.custodian == Custodian::Nobody && is_same_life && !state.is_over())
    }

    /// The process id of a live worker whose death no keeper will write down.
    pub fn worker_without_keeper(&self) -> Option<u32> {
        let state = self.journal.state();
        let terminal = state.life.terminal.as_ref()?;
        (!state.has(Capability::Keeper) && !state.has_exited()).then_some(terminal.pid)
    }
}
