//! Where a session stands, without marking anything read.

use super::Session;
use super::watch::compose;
use crate::model::advice::Advice;
use crate::model::error::{Error, Result};
use crate::model::outcome::{Outcome, WorkerState};
use crate::model::status::Status;
use crate::policy::secrets::Secrets;
use crate::state::capability::Capability;
use crate::store::heartbeat::Heartbeat;
use crate::store::journal::Journal;
use crate::store::settings::Settings;

impl Session {
    /// Where the session stands. One whose files cannot be read is [`WorkerState::Damaged`].
    pub fn status(&self) -> Result<Status> {
        match self.observe().and_then(|observer| of(&observer.journal)) {
            Err(Error::Damaged { name, path, source }) => Ok(Status {
                session: name,
                state: WorkerState::Damaged,
                next: Advice::Purge,
                doing: format!(
                    "cannot read `{}`: {source}",
                    path.file_name().unwrap_or_default()
                ),
                ..Status::default()
            }),
            status => status,
        }
    }
}

pub(super) fn of(journal: &Journal) -> Result<Status> {
    let files = journal.files();
    let state = journal.state();
    let heartbeat = state
        .possible_stall(None)
        .and_then(|_| Heartbeat::last(files));
    let mut status = Status {
        session: files.name().clone(),
        state: state.worker_state(),
        doing: state.doing(),
        silent_seconds: heartbeat.map(|heartbeat| heartbeat.silence.as_secs()),
        round: Some(state.round.number).filter(|number| *number > 0),
        unread: state.outcome().map(Outcome::kind),
        queued: state.queue.len(),
        watched: files.is_watched()?,
        task: state.task.clone(),
        plain: !state.has(Capability::Turns),
        failures: compose::failures(journal, state)?,
        usage: state.total_usage(),
        model: state.model.clone(),
        next: state.advice(),
        ..Status::default()
    };
    if let Some(settings) = current_settings(journal)? {
        status.checks = settings.all_checks();
        status.repo = Some(settings.repo);
        status.worktree = settings.worktree.map(|worktree| worktree.path);
        status.sandbox = settings.sandbox.is_some();
        status.sandbox_problem = settings.sandbox_problem;
        status.key_file = settings.key_file;
    }
    Ok(Secrets::load(files)?.mask(status))
}

/// The settings of the worker that the journal is about. Returns `None` if it is not ours, or if its launch has
/// not got as far as saving them.
pub(super) fn current_settings(journal: &Journal) -> Result<Option<Settings>> {
    let state = journal.state();
    if !state.has(Capability::Keeper) {
        Ok(None)
    } else if state.brief.is_none() {
        Settings::find(journal.files())
    } else {
        Settings::load(journal.files()).map(Some)
    }
}
