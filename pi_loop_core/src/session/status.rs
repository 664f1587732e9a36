//! Where a session stands, without marking anything read.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::error::Result;
use crate::helper::bridge;
use crate::lock::Lock;
use crate::name::SessionName;
use crate::observer::Observer;
use crate::report::{Outcome, Usage, WorkerState};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::Guarded;

/// A session at a glance. It serializes to what `pi-loop status --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub session: SessionName,
    /// Where the worker is in its life.
    pub state: WorkerState,
    /// What it is doing, in a few words.
    pub doing: String,
    /// For how long a working pi has made no progress.
    pub silent_seconds: Option<u64>,
    /// The current round, or the last one.
    pub round: Option<u32>,
    /// What a watcher would report: `ping`, `idle` and so on, as [`Outcome`] displays them.
    pub unread: Option<String>,
    /// How many messages the worker has not got yet.
    pub queued: usize,
    /// Whether a watcher is waiting.
    pub watched: bool,
    /// The folder that it was launched on.
    pub repo: Option<Utf8PathBuf>,
    /// Its own worktree, if it has one.
    pub worktree: Option<Utf8PathBuf>,
    /// The file that its key comes from.
    pub key_file: Option<Utf8PathBuf>,
    /// The first line of its brief.
    pub task: Option<String>,
    /// The worker is not pi.
    pub plain: bool,
    /// The commands that run each time a turn settles.
    pub checks: Vec<String>,
    /// Of all rounds.
    pub usage: Usage,
}

impl Session {
    /// Where the session stands.
    pub fn status(&self) -> Result<Status> {
        Status::of(&self.observe()?)
    }
}

impl Status {
    pub(crate) fn of(observer: &Observer) -> Result<Status> {
        let (dir, state) = (observer.journal.dir(), observer.journal.state());
        let (settings, secrets) = (
            Settings::find(dir)?.filter(|_| state.mode.is_some()),
            Secrets::load(dir)?,
        );
        let silence = state.possible_stall(None).and_then(|_| bridge::pulse(dir));
        Ok(Status {
            session: dir.name().clone(),
            state: state.worker_state(),
            doing: state.doing(),
            silent_seconds: silence.map(|(_, silence)| silence.as_secs()),
            round: Some(state.round.number).filter(|number| *number > 0),
            unread: state.outcome().as_ref().map(Outcome::to_string),
            queued: state.queue.len(),
            watched: Lock::is_shared(&dir.lock(Guarded::Watchers))?,
            repo: settings.as_ref().map(|settings| settings.repo.clone()),
            key_file: settings
                .as_ref()
                .and_then(|settings| settings.key_file.clone()),
            task: state.mode.map(|_| secrets.mask(&state.task)),
            plain: state.mode().plain,
            checks: settings
                .iter()
                .flat_map(|settings| &settings.checks)
                .map(|check| secrets.mask(check))
                .collect(),
            worktree: settings
                .and_then(|settings| settings.worktree)
                .map(|worktree| worktree.path),
            usage: state.usage,
        })
    }
}
