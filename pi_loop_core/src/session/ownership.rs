//! Whose a session is.

use super::Session;
use crate::model::caller::Caller;
use crate::model::error::Result;
use crate::store::owner::Owner;
use crate::store::session_files::SessionFiles;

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
}
