//! Where a session stands, without marking anything read.

use std::time::Duration;

use jiff::Timestamp;

use super::Session;
use crate::model::advice::Advice;
use crate::model::error::{Error, Result};
use crate::model::outcome::{Outcome, WorkerState};
use crate::model::report::Check;
use crate::model::status::CheckResult;
use crate::model::status::Status;
use crate::policy::secrets::Secrets;
use crate::report::compose;
use crate::state::capability::Capability;
use crate::state::record::Record;
use crate::store::heartbeat::Heartbeat;
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::tree::chain::Chain;
use crate::tree::unapplied;

/// How long a status waits for a snapshot that is being taken.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(2);

impl Session {
    /// Where the session stands. One whose files cannot be read is [`WorkerState::Damaged`].
    pub fn status(&self) -> Result<Status> {
        let status = self.peek().and_then(|observer| {
            Ok(Status {
                applied: is_applied(&observer.journal),
                ..of(&observer.journal)?
            })
        });
        match status {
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

/// All but `applied`, which takes a look at the user's tree.
pub(super) fn of(journal: &Journal) -> Result<Status> {
    let files = journal.files();
    let state = journal.state();
    let heartbeat = state
        .possible_stall(None)
        .and_then(|_| Heartbeat::last(files));
    let news = state.outcome().filter(|_| state.has_news());
    let mut status = Status {
        session: files.name().clone(),
        state: state.worker_state(),
        doing: state.doing(),
        silent_seconds: heartbeat.map(|heartbeat| heartbeat.silence.as_secs()),
        round: Some(state.round.number).filter(|number| *number > 0),
        unread: state.outcome().map(Outcome::kind),
        outcome: news.or(state.last_read).map(Outcome::kind),
        ping: state.pings.last.map(|id| journal.text(id)).transpose()?,
        question: state.has_open_question(),
        check: check_result(journal)?,
        age_seconds: state.since().map(|since| {
            Timestamp::now()
                .duration_since(since)
                .as_secs()
                .try_into()
                .unwrap_or(0)
        }),
        queued: state.queue.len(),
        watched: files.is_watched()?,
        task: state.task.clone(),
        plain: !state.has(Capability::Turns),
        failures: compose::failures(journal, state)?,
        usage: state.total_usage(),
        limit: state.limit_reached(),
        model: state.model.clone(),
        next: state.advice(),
        ..Status::default()
    };
    if let Some(settings) = compose::current_settings(journal)? {
        status.checks = settings.all_checks();
        status.repo = Some(settings.repo);
        status.worktree = settings.worktree.map(|worktree| worktree.path);
        status.sandbox = settings.sandbox.is_some();
        status.sandbox_problem = settings.sandbox_problem;
        status.key_file = settings.key_file;
    }
    Ok(Secrets::load(files)?.mask(status))
}

fn check_result(journal: &Journal) -> Result<Option<CheckResult>> {
    let state = journal.state();
    if state.checks.due.is_some() {
        return Ok(Some(CheckResult::Running));
    } else if state.checks.failed_merge == Some(state.round.number) {
        return Ok(Some(CheckResult::Failed));
    }
    Ok(match journal.optional_record(state.checks.latest)? {
        Some(Record::Checked { checks, .. } | Record::Tried { checks })
            if checks.iter().any(Check::has_failed) =>
        {
            Some(CheckResult::Failed)
        }
        Some(_) => Some(CheckResult::Passed),
        None => None,
    })
}

/// It goes by the last snapshot, so that it writes nothing.
fn is_applied(journal: &Journal) -> Option<bool> {
    if !journal.state().tree.is_touched {
        return None;
    }
    let settings = Settings::find(journal.files()).ok()??;
    let worktree = settings.worktree.as_ref()?;
    let mut chain = Chain::for_reading(
        journal.files(),
        &settings,
        &Deadline::after(SNAPSHOT_PATIENCE),
    )
    .ok()?;
    Some(
        unapplied::unapplied_paths(&mut chain, &worktree.origin)
            .ok()?
            .is_empty(),
    )
}
