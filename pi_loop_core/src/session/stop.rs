//! Ending a worker, and deleting its state.

use std::thread;
use std::time::{Duration, Instant};

use super::Session;
use super::apply::LeftWorktree;
use super::observer::Observer;
use crate::keeper::helper;
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::policy::environment;
use crate::policy::secrets::Secrets;
use crate::state::life::StopReason;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::lock::Lock;
use crate::sys::processes;
use crate::sys::sweep::{self, Sweep};
use crate::tree::worktree;

/// How long the keeper has to end the worker and its descendants, and to take the last snapshot.
const KEEPER_GRACE: Duration = Duration::from_secs(20);
/// How long a worker without a keeper has to leave when its terminal is hung up.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);

impl Session {
    /// Ends the worker and all that it started. The state stays. Stopping a dead worker is no error.
    pub fn stop(&self) -> Result<()> {
        let files = self.files()?;
        let stopping = Lock::exclusive(&files.lock(LockKind::Launch))?;
        self.stop_locked(&files)?;
        drop(stopping);
        // State of an older format can move to the store now that its keeper is gone.
        SessionFiles::open(&self.dir)?;
        let _ = self.retire_if_over();
        Ok(())
    }

    /// Stops the worker, and deletes its state and its worktree. Files that a script wrote stay.
    ///
    /// # Errors
    /// [`Error::UnappliedWork`], with nothing stopped, if the worktree has work that was not applied and `force`
    /// is not given.
    pub fn purge(&self, force: impl Into<Force>) -> Result<()> {
        let force = force.into();
        self.worktree_to_leave(&self.files()?, force)?;
        self.stop()?;
        let files = SessionFiles::open(&self.dir)?;
        let _purging = Lock::exclusive(&files.lock(LockKind::Launch))?;
        // A launch may have come in between, and the worker could edit until it was stopped.
        if files.is_held(LockKind::Keeper)? {
            return Err(Error::Locked {
                name: self.name().clone(),
            });
        }
        if let LeftWorktree::Applied(left) | LeftWorktree::WithWork(left) =
            self.worktree_to_leave(&files, force)?
        {
            worktree::remove(&left)?;
        }
        files.purge()
    }

    fn stop_locked(&self, files: &SessionFiles) -> Result<()> {
        // A folder and a terminal can have the same name by chance. Every launch, by script too, leaves a brief.
        let was_launched = files.was_launched_by_us() || files.shared().brief().exists();
        if !was_launched && self.mux.find(self.name())?.is_some() {
            return Err(Error::Foreign {
                name: self.name().clone(),
            });
        }
        match Observer::for_launcher(files, self.mux.clone()) {
            Ok(mut observer) if self.is_callers_own(files) => {
                self.halt(&mut observer, StopReason::ByOwner, None)
            }
            Ok(mut observer) => self.halt(&mut observer, StopReason::Asked, None),
            Err(Error::Damaged { .. }) => self.stop_without_journal(files),
            Err(error) => Err(error),
        }
    }

    /// The keeper's lock shows that the terminal of this name is ours.
    fn stop_without_journal(&self, files: &SessionFiles) -> Result<()> {
        if files.is_held(LockKind::Keeper)?
            && let Some(terminal) = self.mux.find(self.name())?
        {
            self.mux.end(&terminal)?;
            await_keepers_end(files);
        }
        Ok(())
    }

    /// Ends the worker. `cause` says why its start was given up, if so. The caller holds the launch lock.
    pub(super) fn halt(
        &self,
        observer: &mut Observer,
        reason: StopReason,
        cause: Option<String>,
    ) -> Result<()> {
        // Stopping must work on a full disk too, so what cannot be written down is let go.
        let _ = observer.look();
        let journal = &observer.journal;
        if !journal.state().has_exited() {
            let _ = journal.append(Record::Stopping {
                replacing: reason == StopReason::Replaced,
                by_owner: reason == StopReason::ByOwner,
                cause,
            });
        }
        if let Some(terminal) = &journal.state().life.terminal {
            if helper::is_keeper(terminal.pid, journal.files()) {
                processes::terminate(terminal.pid, KEEPER_GRACE);
            }
            // A keeper that we cannot signal leaves at the hang-up.
            self.mux.end(terminal)?;
            await_keepers_end(journal.files());
        }
        if let Some(pid) = observer.worker_without_keeper() {
            processes::ends_within(pid, HANG_UP_GRACE);
        }
        end_orphans(journal);
        let _ = observer.look();
        Ok(())
    }
}

fn await_keepers_end(files: &SessionFiles) {
    let start = Instant::now();
    while files.is_held(LockKind::Keeper).unwrap_or(false) && start.elapsed() < KEEPER_GRACE {
        thread::sleep(Duration::from_millis(5));
    }
}

/// Ends what a keeper that was killed has left running. Without its settings, a run's processes cannot be told.
fn end_orphans(journal: &Journal) {
    let Ok(Some(settings)) = Settings::find(journal.files()) else {
        return;
    };
    let sweep = Sweep {
        marked: Some(environment::mark_of_run(&settings)),
        spare: sweep::shared_daemons_and(&settings.spare),
        ..Sweep::default()
    };
    let ended: Vec<String> = sweep.run().into_values().collect();
    if !ended.is_empty()
        && let Ok(secrets) = Secrets::load(journal.files())
    {
        let _ = journal.append(secrets.for_journal(Record::Swept { ended }));
    }
}
