//! What a launch and a resume have in common: opening the terminal, and waiting until the worker is at work.

use std::path::Path;
use std::time::{Duration, Instant};

use super::observer::Observer;
use super::{Launcher, Session};
use crate::agent;
use crate::keeper::handover::Handover;
use crate::keeper::helper::Role;
use crate::model::error::{Error, Result};
use crate::model::message::Delivery;
use crate::model::start::StartFailure;
use crate::model::variables;
use crate::ping::summary::Summary;
use crate::policy::environment::WorkerEnvironment;
use crate::policy::key_file;
use crate::report::{neighbours, screen};
use crate::state::life::{ApiKey, Process, StopReason};
use crate::state::notice::NoticeKind;
use crate::state::record::{Origin, Record};
use crate::store::journal::Journal;
use crate::store::retired;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::dir_watcher::{DirWatcher, QUICK_RECHECK};
use crate::sys::{files, processes, program, text};
use crate::terminal::environment_for_server;

/// This is for a start that hangs without a word. Every failure that we know of shows much sooner.
const START_LIMIT: Duration = Duration::from_mins(1);

impl Session {
    /// Opens the terminal, and waits until the worker in it has taken its first message. The caller holds the
    /// launch lock.
    pub(super) fn start(
        &self,
        journal: &mut Journal,
        settings: &Settings,
        helper: &Path,
    ) -> Result<()> {
        let files = journal.files().clone();
        retired::remove(files.dir());
        let launcher = self.launcher.environment();
        let environment = WorkerEnvironment::new(&launcher, &files, settings);
        let mut handover = Handover::open(&files, &environment.variables)?;
        let helper = helper.display().to_string();
        let command: Vec<String> = [helper.clone()]
            .into_iter()
            .chain(Role::Pane.arguments(&files))
            .collect();
        let terminal = self
            .mux
            .start(self.name(), &command, &environment_for_server(&launcher))?;
        journal.append(Record::Termed {
            terms: settings.terms.clone(),
        })?;
        // The keeper looks for this record as soon as it has the environment.
        journal.append(Record::Starting {
            terminal: terminal.clone(),
        })?;
        handover.write_more();
        neighbours::register_neighbours(journal, settings)?;

        let mut dir_watcher = DirWatcher::new();
        dir_watcher.watch(files.journal_folder());
        let began = Instant::now();
        let cause = loop {
            // This is asked before the refresh, so that the journal has all that a keeper who is gone has written.
            // From another PID namespace, every process of the multiplexer's looks gone.
            let is_gone =
                processes::has_ended(terminal.pid) && self.mux.capture(&terminal)?.is_none();
            journal.refresh()?;
            let state = journal.state();
            if state.life.process == Process::Started && state.has_taken_first_message() {
                return Ok(());
            } else if let Some(cause) = recorded_failure(journal, settings, &environment.withheld)?
            {
                break cause;
            } else if is_gone {
                break StartFailure::TerminalClosed {
                    helper: helper.into(),
                };
            } else if began.elapsed() > START_LIMIT {
                break StartFailure::TimedOut;
            }
            handover.write_more();
            dir_watcher.wait(QUICK_RECHECK);
        };
        let screen = screen::capture(journal, &*self.mux)
            .ok()
            .flatten()
            .filter(|screen| !screen.is_empty());
        let mut observer = Observer::for_launcher(&files, self.mux.clone())?;
        self.halt(&mut observer, StopReason::ByOwner, Some(cause.to_string()))?;
        Err(Error::Start {
            name: self.name().clone(),
            cause: Box::new(cause),
            screen,
            notes: Vec::new(),
        })
    }
}

impl Session {
    /// Only the worker's terminal sources the key file for good. Before that costs an earlier run its place, the file
    /// is tried here.
    pub(super) fn try_key_file(&self, files: &SessionFiles, settings: &Settings) -> Result<()> {
        match &settings.key_file {
            Some(path) if SessionFiles::has_history(files.dir()) => {
                key_file::try_out(path, &self.launcher.environment())
            }
            _ => Ok(()),
        }
    }
}

/// Why the start has failed, if the journal shows that it has.
fn recorded_failure(
    journal: &Journal,
    settings: &Settings,
    withheld: &[String],
) -> Result<Option<StartFailure>> {
    let state = journal.state();
    let error = state
        .unread
        .iter()
        .find(|notice| notice.kind == NoticeKind::Error)
        .map(|notice| notice.id);
    let no_key = |model, variables| StartFailure::NoApiKey {
        model,
        variables,
        key_file: settings.key_file.clone(),
        withheld: withheld.to_vec(),
    };
    let failure = if let Some(Record::NoKey { model, variables }) =
        journal.optional_record(state.life.unusable)?
    {
        no_key(model, variables)
    } else if let Some(Record::NoPrice { model }) = journal.optional_record(state.life.unusable)? {
        StartFailure::NoPrice { model }
    } else if state.life.key == ApiKey::Missing {
        no_key(state.model.clone(), Vec::new())
    } else if let Some(id) = state.life.unusable.or(error) {
        StartFailure::CannotRun {
            reason: journal.text(id)?,
        }
    } else if let Some(title) = &state.life.dialog {
        StartFailure::Dialog {
            title: text::shorten(title, 100),
        }
    } else if let Some(Record::Exited(death)) = journal.optional_record(state.life.death)? {
        match death.failure {
            Some(reason) if reason == StartFailure::Sandbox.to_string() => StartFailure::Sandbox,
            Some(reason) => StartFailure::CannotRun { reason },
            None => StartFailure::Ended { exit: death.exit },
        }
    } else {
        return Ok(None);
    };
    Ok(Some(failure))
}

/// Checks that the worker's program and its key file are there, and makes their paths absolute.
pub(super) fn check_programs(settings: &mut Settings, launcher: &Launcher) -> Result<()> {
    let agent = agent::of(settings)?;
    let profile = agent.profile();
    if settings.terms.budget.cost.is_some() && !profile.knows_prices {
        return Err(Error::NoPrices {
            agent: profile.name,
        });
    }
    let name = settings.command.first_mut().ok_or(Error::EmptyCommand)?;
    let found = program::find(name, &variables::path_of(&launcher.environment()));
    let found = found.ok_or_else(|| Error::WorkerNotFound {
        program: name.clone(),
        remedy: profile.install_advice,
    })?;
    if profile.needs_version_check {
        agent::requirement(agent, [found.display().to_string()]).check()?;
    }
    if name.contains('/') {
        *name = found.display().to_string();
    }
    if let Some(path) = &mut settings.key_file {
        *path = files::absolute(path);
        key_file::check(path)?;
    }
    Ok(())
}

/// Queues a first message, unless a start that failed has left the same one in the queue.
pub(super) fn enqueue_once(journal: &Journal, text: &str, origin: Origin) -> Result<()> {
    for queued in &journal.state().queue {
        if journal.text(queued.id)? == text {
            return Ok(());
        }
    }
    let summary = Summary::superseded(journal)?.stamp;
    journal.append(Record::Sent {
        text: text.to_owned(),
        delivery: Delivery::Steer,
        origin,
        summary,
    })?;
    Ok(())
}
