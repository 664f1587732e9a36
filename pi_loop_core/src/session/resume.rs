//! Resuming: starting a worker again in its own conversation.

use std::time::Duration;

use super::start::{check_programs, enqueue_once};
use super::{Session, sandboxing};
use crate::agent;
use crate::keeper::helper;
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::model::message::Message;
use crate::model::sandbox::SandboxMode;
use crate::model::terms::Budget;
use crate::ping::ping_files;
use crate::state::State;
use crate::state::capability::Capability;
use crate::state::record::Origin;
use crate::store::settings::Settings;
use crate::sys::io_failure::Context;

const GO_ON: &str = "You were restarted. Go on with your task from where you stopped.";
const WAIT: &str = "You were restarted in a new conversation. Do nothing until the next message.";

impl Session {
    /// From the next [`resume`](Self::resume) on, the worker's model.
    #[must_use]
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.launcher.model = Some(name.into());
        self
    }

    /// From the next [`resume`](Self::resume) on, the [stronger model](crate::SessionBuilder::escalate).
    #[must_use]
    pub fn escalate(mut self, model: impl Into<String>) -> Self {
        self.launcher.stronger_model = Some(model.into());
        self
    }

    /// From the next [`resume`](Self::resume) on, the limits that are set here replace the launch's. Zero lifts one.
    #[must_use]
    pub fn budget(mut self, budget: Budget) -> Self {
        self.launcher.budget = budget;
        self
    }

    /// From the next [`resume`](Self::resume) on, for how long to [retry](crate::SessionBuilder::retry).
    #[must_use]
    pub fn retry(mut self, duration: Duration) -> Self {
        self.launcher.retry = Some(duration);
        self
    }

    fn change_terms(&self, settings: &mut Settings, state: &State) -> Result<()> {
        let terms = &mut settings.terms;
        terms.budget = self.launcher.budget.or(terms.budget).without_zeros();
        terms.retry = self.launcher.retry.unwrap_or(terms.retry);
        terms.stronger_model = self
            .launcher
            .stronger_model
            .clone()
            .or(terms.stronger_model.take());
        settings.model = self.launcher.model.clone().or(settings.model.take());
        match terms.budget.reached_by(state.usage, state.oversight.worked) {
            Some(limit) => Err(Error::OverBudget {
                name: self.name().clone(),
                limit,
            }),
            None => Ok(()),
        }
    }

    /// Restarts a dead or idle worker in its own conversation, with the key file read again. It gets the
    /// messages that were queued and then `text`; with neither, it is told to go on.
    ///
    /// # Errors
    /// [`Error::NameInUse`] if the worker is working and `force` is not given, and [`Error::CannotResume`] for a
    /// kind of worker that has no conversation.
    pub fn resume(&self, text: Option<&str>, force: impl Into<Force>) -> Result<()> {
        let message = text.map(Message::new).transpose()?;
        let helper = helper::locate(self.launcher.helper.as_deref())?;
        let before = self.observer()?.journal;
        let mut settings = self.settings(&before)?;
        if !before.state().has(Capability::Resume) {
            return Err(Error::CannotResume {
                name: self.name().clone(),
            });
        }
        settings
            .workdir
            .read_dir()
            .cannot("enter the repo", &settings.workdir)?;
        settings.key_file = self.launcher.key_file.clone().or(settings.key_file);
        let (model_before, terms_before) = (settings.model.clone(), settings.terms.clone());
        self.change_terms(&mut settings, before.state())?;
        check_programs(&mut settings, &self.launcher)?;
        if settings.sandbox.is_some() {
            sandboxing::settle(&mut settings, SandboxMode::On, &self.launcher)?;
        }
        self.mux.check()?;

        let (mut observer, _launching) = self.vacate(None, force.into(), |files| {
            self.try_key_file(files, &settings)?;
            files.check_can_restore()
        })?;
        self.hand_to_caller(observer.files())?;
        observer.import_old_snapshots()?;
        let mut journal = observer.journal;
        settings.save(journal.files())?;
        let state_lock = journal.lock()?;
        ping_files::restore_shared_folder(&mut journal)?;
        drop(state_lock);

        let state = journal.state();
        let agent = agent::of(&settings)?;
        let remembers = state
            .conversation
            .as_deref()
            .is_some_and(|conversation| agent.remembers(conversation));
        let forgotten_brief = state
            .brief
            .filter(|_| state.round.number > 0 && !remembers && !state.is_brief_abandoned);
        if let Some(brief) = forgotten_brief {
            enqueue_once(&journal, &journal.text(brief)?, Origin::Brief)?;
        }
        if let Some(message) = message {
            enqueue_once(&journal, message.as_str(), Origin::Supervisor)?;
        } else if forgotten_brief.is_none() && !state.has_instruction() {
            let has_task = remembers || !state.is_brief_abandoned;
            enqueue_once(
                &journal,
                if has_task { GO_ON } else { WAIT },
                Origin::Supervisor,
            )?;
        }
        let started = self.start(&mut journal, &settings, &helper);
        if started.is_err() {
            // A model or a limit that was refused must not fail the next resume too.
            Settings {
                model: model_before,
                terms: terms_before,
                ..settings
            }
            .save(journal.files())?;
        }
        started
    }
}
