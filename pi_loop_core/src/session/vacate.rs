//! Ending whatever has a session's name, so that a launch or a resume can have it.

use std::time::Duration;

use super::Session;
use super::observer::Observer;
use crate::model::choices::Force;
use crate::model::error::{Error, NameUser, Result};
use crate::model::outcome::WorkerState;
use crate::state::capability::Capability;
use crate::state::life::StopReason;
use crate::store::owner::Owner;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::sys::deadline::Deadline;
use crate::sys::lock::Lock;
use crate::sys::text;

/// Watchers take the launch lock for an instant, to see whether anyone holds it. A launch waits that out.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);
/// How many terminals of one name a forced launch ends, one after the other.
const MOST_TERMINALS: u32 = 100;

impl Session {
    /// Takes the launch lock and ends the old worker, unless that would cost someone work. `successor` is the
    /// owner of the new run, if one begins. `check` can refuse too, under the lock and before anything is ended.
    pub(super) fn vacate(
        &self,
        successor: Option<&Owner>,
        force: Force,
        check: impl FnOnce(&SessionFiles) -> Result<()>,
    ) -> Result<(Observer, Lock)> {
        let (mut observer, lock) = self.lock_launch()?;
        check(observer.files())?;
        if SessionFiles::has_history(&self.dir) {
            observer.look()?;
            if force == Force::No {
                observer.await_closing_words()?;
                self.refuse_if_in_use(&observer, successor)?;
            }
            self.halt(&mut observer, StopReason::Replaced, None)?;
        }
        // A terminal that is still there is a stranger's.
        for _ in 0..MOST_TERMINALS {
            match self.mux.find(self.name())? {
                Some(found) if force == Force::Yes => self.mux.end(&found)?,
                Some(_) => return Err(self.name_in_use(NameUser::ForeignTerminal)),
                None => break,
            }
        }
        if observer.files().is_in_store() {
            return Ok((observer, lock));
        }
        // The old worker's state is in an older format, and can move to the store once its lock is free.
        drop(lock);
        let (observer, lock) = self.lock_launch()?;
        if !observer.files().is_in_store() {
            return Err(Error::Locked {
                name: self.name().clone(),
            });
        }
        Ok((observer, lock))
    }

    fn lock_launch(&self) -> Result<(Observer, Lock)> {
        let files = SessionFiles::open(&self.dir)?;
        let lock = match Lock::exclusive_by(
            &files.lock(LockKind::Launch),
            &Deadline::after(LOCK_PATIENCE),
        ) {
            Err(failure) if failure.source.kind() == std::io::ErrorKind::TimedOut => {
                return Err(Error::Locked {
                    name: self.name().clone(),
                });
            }
            lock => lock?,
        };
        Ok((Observer::for_launcher(&files, self.mux.clone())?, lock))
    }

    fn refuse_if_in_use(&self, observer: &Observer, successor: Option<&Owner>) -> Result<()> {
        let state = observer.journal.state();
        let has_other_terminal = self
            .mux
            .find(self.name())?
            .is_some_and(|found| Some(found) != state.life.terminal);
        if has_other_terminal || (!state.has(Capability::Keeper) && !state.has_exited()) {
            return Err(self.name_in_use(NameUser::ForeignTerminal));
        }
        if let Some((owner, successor)) = Owner::of(observer.files()).zip(successor) {
            let lives = !state.has_exited();
            let has_other_owner = !owner.is_exactly(&successor.supervisor);
            if lives && owner.repo != successor.repo {
                return Err(self.name_in_use(NameUser::OtherRepo { repo: owner.repo }));
            } else if state.has_news() && (has_other_owner || !owner.has_same_repo(successor)) {
                return Err(self.name_in_use(NameUser::OthersNews { repo: owner.repo }));
            } else if lives && has_other_owner && !owner.supervisor.has_ended() {
                return Err(self.name_in_use(NameUser::OtherSupervisor));
            }
        }
        if !state.has_exited() && state.worker_state() != WorkerState::Idle {
            return Err(self.name_in_use(NameUser::BusyWorker {
                doing: text::shorten(&state.doing(), 100),
            }));
        }
        Ok(())
    }

    pub(super) fn name_in_use(&self, by: NameUser) -> Error {
        Error::NameInUse {
            name: self.name().clone(),
            by,
        }
    }
}
