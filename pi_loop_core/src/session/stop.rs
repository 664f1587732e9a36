//! Ending a worker, and deleting its state.

use std::time::Duration;

use rustix::process::Signal;

use super::Session;
use crate::environment;
use crate::error::{Error, Result};
use crate::lock::Lock;
use crate::observer::Observer;
use crate::processes::{self, Sweep};
use crate::record::Record;
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::Guarded;

/// For the keeper to end the worker and its descendants, and take the closing snapshot.
const KEEPER_GRACE: Duration = Duration::from_secs(20);

impl Session {
    /// Ends the worker and all that it started. The state stays. Stopping a dead worker is no error.
    pub fn stop(&self) -> Result<()> {
        let _stopping = self.lock_stop()?;
        self.halt(&mut self.observer()?, false, None)
    }

    /// Stops the worker, and deletes its state and its worktree. Files that a script wrote stay.
    ///
    /// # Errors
    /// [`Error::NeedsForce`], with nothing stopped, if the worktree has work that
    /// was not applied and `force` is not set.
    pub fn purge(&self, force: bool) -> Result<()> {
        let _stopping = self.lock_stop()?;
        self.disposable_worktree(force)?;
        let mut observer = self.observer()?;
        self.halt(&mut observer, false, None)?;
        // Again: the worker could edit until it was stopped.
        if let Some((worktree, _)) = self.disposable_worktree(force)? {
            worktree.remove()?;
        }
        self.dir
            .purge(observer.journal.state().mode.is_some() || Settings::find(&self.dir)?.is_some())
    }

    fn lock_stop(&self) -> Result<Lock> {
        let lock = Lock::exclusive(&self.dir.lock(Guarded::Launch))?;
        // A folder and a terminal can have the same name by chance. Every launch, by script too, leaves a brief.
        let is_launched =
            self.dir.brief().exists() || self.observer()?.journal.state().mode.is_some();
        if !is_launched && self.mux.find(self.name())?.is_some() {
            return Err(Error::Foreign {
                name: self.name().clone(),
            });
        }
        Ok(lock)
    }

    /// The caller holds the launch lock.
    pub(super) fn halt(
        &self,
        observer: &mut Observer,
        replacing: bool,
        cause: Option<String>,
    ) -> Result<()> {
        // Stopping must work on a full disk too, so what cannot be written down is let go.
        let _ = observer.look_as_launcher();
        let state = observer.journal.state();
        if !state.has_exited() {
            let _ = observer
                .journal
                .append(Record::Stopping { replacing, cause });
        }
        if let Some(terminal) = &state.life.terminal {
            // While the lock is held, the id is still the keeper's.
            if Lock::is_held(&self.dir.lock(Guarded::Keeper))? {
                processes::signal(terminal.pid, Signal::TERM);
                if !processes::ends_within(terminal.pid, KEEPER_GRACE) {
                    processes::signal(terminal.pid, Signal::KILL);
                    processes::ends_within(terminal.pid, KEEPER_GRACE);
                }
            }
            self.mux.end(terminal)?;
            if state.mode.is_none() && !state.has_exited() {
                processes::ends_within(terminal.pid, Duration::from_secs(2));
            }
        }
        // A keeper that was killed could end nothing.
        if let Some(settings) = Settings::find(&self.dir)? {
            let (mark, secrets) = (environment::mark(&settings), Secrets::load(&self.dir)?);
            let ended = Sweep {
                children: false,
                marked: Some(&mark),
                spare: &settings.spare,
                spare_pid: None,
            }
            .run();
            if !ended.is_empty() {
                let ended = secrets.mask_commands(ended.into_values());
                let _ = observer.journal.append(Record::Swept { ended });
            }
        }
        let _ = observer.look_as_launcher();
        Ok(())
    }
}
