//! Whose a session is, and when it has nothing left for anyone.

use super::Session;
use super::observer::Observer;
use crate::model::caller::Caller;
use crate::model::error::Result;
use crate::store::owner::Owner;
use crate::store::retired;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;

impl Session {
    /// A handle that acts for `caller`. Its verbs fail with [`Error::TakenOver`](crate::Error::TakenOver) if the
    /// caller's session of this name was replaced by someone else's. An agent that sends or resumes becomes the
    /// session's owner.
    #[must_use]
    pub fn for_caller(mut self, caller: Caller) -> Self {
        self.caller = Some(caller);
        self
    }

    /// Whether the session is `caller`'s, as [`Caller`] defines that. One that a script started is everyone's.
    pub fn belongs_to(&self, caller: &Caller) -> bool {
        self.owner().is_none_or(|owner| owner.is(caller))
    }

    /// Whether this very agent launched the session, or last instructed it.
    pub(super) fn answers_to(&self, agent: &Caller) -> bool {
        self.owner()
            .is_some_and(|owner| owner.supervisor.is_one_with(agent))
    }

    fn owner(&self) -> Option<Owner> {
        Owner::of(&SessionFiles::open(&self.dir).ok()?)
    }

    pub(super) fn follow_agent(&self, agent: &Caller) -> Result<()> {
        Owner::update(&self.files()?, |supervisor| supervisor.follow(agent))
    }

    /// The session's files, for a verb that writes to them.
    pub(super) fn files(&self) -> Result<SessionFiles> {
        self.dir.require_writable()?;
        self.files_to_read()
    }

    /// The session's files, unless they are not those that the caller means.
    pub(super) fn files_to_read(&self) -> Result<SessionFiles> {
        let files = SessionFiles::open(&self.dir)?;
        Owner::require_not_displaced(&files, self.caller.as_ref())?;
        Ok(files)
    }

    /// The answer to an instruction is for the agent that gave it.
    pub(super) fn hand_to_caller(&self, files: &SessionFiles) -> Result<()> {
        let Some(agent) = self.caller.as_ref().filter(|caller| caller.is_agent()) else {
            return Ok(());
        };
        Owner::update(files, |supervisor| supervisor.become_agent(agent))
    }

    pub(super) fn is_callers_own(&self, files: &SessionFiles) -> bool {
        self.caller
            .as_ref()
            .zip(Owner::of(files))
            .is_none_or(|(caller, owner)| owner.is_exactly(caller))
    }

    /// Puts the session on the list of those that no watcher need open, if it belongs there.
    pub(super) fn retire_if_over(&self) -> Result<bool> {
        let time_of_brief = retired::time_of_brief(&self.dir);
        let mut observer = self.observe()?;
        let is_over =
            |observer: &Observer| !observer.is_alive() && !observer.journal.state().has_news();
        if is_over(&observer) && observer.files().is_in_store() {
            let may_have_worktree = match Settings::find(observer.files()) {
                Ok(settings) => settings.is_some_and(|settings| settings.worktree.is_some()),
                Err(_) => true,
            };
            retired::add(&self.dir, time_of_brief, may_have_worktree);
            // A resume that has begun meanwhile may have taken it off the list too early.
            if observer.look().is_ok() && is_over(&observer) {
                return Ok(true);
            }
        }
        retired::remove(&self.dir);
        Ok(is_over(&observer))
    }
}
