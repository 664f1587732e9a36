//! Whose a session is, and when it has nothing left for anyone.

use super::Session;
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
        SessionFiles::open(&self.dir)
            .ok()
            .and_then(|files| Owner::of(&files))
            .is_none_or(|owner| owner.is(caller))
    }

    /// Whether this very agent launched the session, or last instructed it.
    pub(super) fn answers_to(&self, agent: &Caller) -> bool {
        let owner = SessionFiles::open(&self.dir)
            .ok()
            .and_then(|files| Owner::of(&files));
        owner.is_some_and(|owner| owner.supervisor.is_one_with(agent))
    }

    pub(super) fn follow_agent(&self, agent: &Caller) -> Result<()> {
        Owner::update(&self.files()?, |supervisor| supervisor.follow(agent))
    }

    /// The session's files, for a verb that writes to them.
    pub(super) fn files(&self) -> Result<SessionFiles> {
        if self.dir.is_read_only() {
            self.dir.root().require_writable()?;
        }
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
        let stamps = retired::stamps(&self.dir);
        let observer = self.observe()?;
        let is_over = !observer.is_alive() && !observer.journal.state().has_news();
        if is_over && observer.files().is_in_store() {
            let has_worktree = !Settings::find(observer.files())
                .is_ok_and(|settings| settings.is_none_or(|settings| settings.worktree.is_none()));
            retired::add(&self.dir, &stamps, has_worktree);
        } else {
            retired::remove(&self.dir);
        }
        Ok(is_over)
    }
}
