//! The files through which the processes that wait for one supervising agent take turns.
//!
//! An agent's hooks start a new waiter at every event. One has the turn, and one more waits for it, so that a report
//! never leaves the agent without a waiter. All others leave at once.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::state_dir::StateRoot;
use crate::model::caller::Caller;
use crate::model::error::Result;
use crate::sys::lock::Lock;
use crate::sys::{files, processes};

const FOLDER: &str = ".waiters";
/// Two installations of the hooks answer one event within this time.
const SAME_EVENT: Duration = Duration::from_secs(5);

/// The folder of one process of an agent.
pub(crate) struct Waiters(Utf8PathBuf);

impl Waiters {
    /// Returns `None` if the agent's process is not known.
    pub fn of(root: &StateRoot, agent: &Caller) -> Option<Waiters> {
        let (pid, start) = agent.process()?;
        Some(Waiters(
            root.store().join(FOLDER).join(format!("{pid}-{start}")),
        ))
    }

    /// A file changes in this folder whenever a new waiter arrives.
    pub fn folder(&self) -> &Utf8Path {
        &self.0
    }

    pub fn have_ever_waited(&self) -> bool {
        files::exists(&self.0.join("turn.lock"))
    }

    /// Blocks until this process has the turn. Returns `None` at once if two others are there.
    pub fn take_turn(&self) -> Result<Option<Lock>> {
        self.make_folder()?;
        let arrival = self.0.join(format!("arrival-{}", std::process::id()));
        files::touch(&arrival)?;
        files::remove(&arrival)?;
        let Some(_next) = Lock::exclusive_if_free(&self.0.join("next.lock"))? else {
            return Ok(None);
        };
        Ok(Some(Lock::exclusive(&self.0.join("turn.lock"))?))
    }

    /// False if another process has just asked about the same event.
    pub fn is_first_for(&self, event: &str) -> Result<bool> {
        self.make_folder()?;
        let _lock = Lock::folder(&self.0)?;
        let last = self.0.join("last-event");
        let age = last
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age < SAME_EVENT)
            && files::read_short_text(&last).is_ok_and(|last| last == event)
        {
            return Ok(false);
        }
        files::replace(&last, event.as_bytes())?;
        Ok(true)
    }

    /// The first waiter of a process also deletes the folders of the processes that are gone.
    fn make_folder(&self) -> Result<()> {
        if self.0.exists() {
            return Ok(());
        }
        files::make_folder(&self.0)?;
        let others = files::entries_of(&self.0.with_file_name(""));
        for other in others {
            let process = other
                .file_name()
                .split_once('-')
                .and_then(|(pid, start)| Some((pid.parse().ok()?, start.parse().ok()?)));
            if process.is_some_and(|(pid, start)| processes::start_time(pid) != Some(start)) {
                let _ = files::remove(other.path());
            }
        }
        Ok(())
    }
}
