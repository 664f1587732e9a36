//! Staging a worker's changes for the supervisor's commit.

use super::Session;
use super::snapshots::open_chain;
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::policy::secrets::Secrets;
use crate::sys::deadline::Deadline;
use crate::tree::selection::Selection;
use crate::tree::{stage, unapplied};

impl Session {
    /// Stages what is left of the worker's changes in the user's tree: all of it, or that in `paths`. The user's
    /// own edits stay unstaged, and what was staged stays so. Of a worktree, that is what was applied.
    ///
    /// # Errors
    /// [`Error::RestsOnUncommitted`](crate::Error::RestsOnUncommitted) and
    /// [`Error::SecretInChanges`](crate::Error::SecretInChanges), with nothing changed.
    pub fn stage(&self, paths: &[String]) -> Result<Merged> {
        let mut observer = self.observe()?;
        let settings = self.settings(&observer.journal)?;
        observer.await_closing_words()?;
        let mut chain = open_chain(observer.files(), &settings, &Deadline::never())?;
        let repo = settings.users_repo().unwrap_or(&chain.repo).clone();
        let selection = Selection::new(paths, &settings);
        let secrets = Secrets::load(observer.files())?;
        let mut staged = stage::stage(&mut chain, &repo, &selection, |bytes| {
            secrets.count_in(bytes)
        })?;
        if settings
            .worktree
            .as_ref()
            .is_some_and(|worktree| worktree.path.exists())
        {
            let unapplied = unapplied::unapplied_paths(&mut chain, &repo)?
                .into_iter()
                .filter(|path| selection.has(path.as_bytes()));
            staged
                .uncovered
                .extend(unapplied.map(|path| Uncovered::path(path, UncoveredReason::NotApplied)));
        }
        Ok(secrets.mask(staged))
    }
}
