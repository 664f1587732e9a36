//! Ending a worker, and deleting its state.

use std::time::Duration;

use rustix::process::Signal;

use super::Session;
use crate::environment;
use crate::error::Result;
use crate::journal::Record;
use crate::lock::Lock;
use crate::observer::Observer;
use crate::processes::{self, Sweep};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::Guarded;
use crate::text;

/// For the keeper to end the worker and its descendants, and take the closing snapshot.
const KEEPER_GRACE: Duration = Duration::from_secs(20);

impl Session {
    /// Ends the worker and all that it started. The state stays. Stopping a dead worker is no error.
    pub fn stop(&self) -> Result<()> {
        let _stopping = Lock::exclusive(&self.dir.lock(Guarded::Launch))?;
        self.halt(&mut Observer::new(self)?, false, None)
    }

    /// Stops the worker, and deletes its state and its worktree.
    ///
    /// # Errors
    /// [`Error::NeedsForce`](crate::Error::NeedsForce), with nothing stopped, if the worktree has work that
    /// was not applied and `force` is not set.
    pub fn purge(&self, force: bool) -> Result<()> {
        let _stopping = Lock::exclusive(&self.dir.lock(Guarded::Launch))?;
        let mut observer = Observer::new(self)?;
        let disposable = |observer: &Observer| match self.worktree_with_work(&observer.journal)? {
            Some((worktree, true)) if !force => Err(self.needs_force(format!(
                "its worktree `{}` has work that was not applied; `pi-loop apply {}` keeps it",
                worktree.path,
                self.name()
            ))),
            found => Ok(found),
        };
        disposable(&observer)?;
        self.halt(&mut observer, false, None)?;
        // Again: the worker could edit until it was stopped.
        if let Some((worktree, _)) = disposable(&observer)? {
            worktree.remove()?;
        }
        self.dir.purge()
    }

    /// The caller holds the launch lock.
    pub(super) fn halt(&self, observer: &mut Observer, replacing: bool, cause: Option<String>) -> Result<()> {
        // Stopping must work on a full disk too, so what cannot be written down is let go.
        let _ = observer.look_as_launcher();
        let state = observer.journal.state();
        if !state.has_exited() {
            let _ = observer.journal.append(Record::Stopping { replacing, cause });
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
            let ended =
                Sweep { children: false, marked: Some(&mark), spare: &settings.spare, spare_pid: None }.run();
            if !ended.is_empty() {
                let ended = ended.iter().map(|command| text::one_line(&secrets.mask(command), 200)).collect();
                let _ = observer.journal.append(Record::Swept { ended });
            }
        }
        let _ = observer.look_as_launcher();
        Ok(())
    }
}
