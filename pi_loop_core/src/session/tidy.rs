//! What nobody needs any more: setting it aside, and deleting it.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::Session;
use super::observer::Observer;
use crate::model::choices::Force;
use crate::model::error::Result;
use crate::store::retired;
use crate::store::settings::Settings;
use crate::store::state_dir::StateRoot;
use crate::sys::files;
use crate::terminal::Multiplexer;

/// Why a session is worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum KeptFor {
    #[error("it is running")]
    Life,
    #[error("it has an unread report")]
    News,
    #[error("it has a message that its worker never got")]
    Message,
    #[error("its worktree has work that was not applied")]
    UnappliedWork,
    #[error("a script started it")]
    Script,
}

impl Session {
    /// Why the session should not be [purged](Self::purge), or `None` if it has ended and holds nothing that is
    /// unread or unapplied.
    pub fn kept_for(&self) -> Result<Option<KeptFor>> {
        let observer = self.observe()?;
        let state = observer.journal.state();
        Ok(if observer.is_alive() {
            Some(KeptFor::Life)
        } else if !observer.files().was_launched_by_us() {
            Some(KeptFor::Script)
        } else if state.has_news() {
            Some(KeptFor::News)
        } else if state.has_instruction() && state.has_taken_first_message() {
            Some(KeptFor::Message)
        } else {
            match self.worktree_to_leave(observer.files(), Force::No) {
                Err(refusal) if refusal.needs_force() => Some(KeptFor::UnappliedWork),
                other => other.map(|_| None)?,
            }
        })
    }

    /// Puts the session on the list of those that no watcher need open, if it belongs there.
    pub(super) fn retire_if_over(&self) -> Result<bool> {
        let time_of_brief = retired::time_of_brief(&self.dir);
        let mut observer = self.observe()?;
        let is_over =
            |observer: &Observer| !observer.is_alive() && !observer.journal.state().has_news();
        let mut second_look = Ok(());
        if is_over(&observer) && observer.files().is_in_store() {
            let may_have_worktree = match Settings::find(observer.files()) {
                Ok(settings) => settings.is_some_and(|settings| settings.worktree.is_some()),
                Err(_) => true,
            };
            retired::add(&self.dir, time_of_brief, may_have_worktree);
            // A resume or a ping that has come meanwhile may have taken it off the list too early.
            second_look = observer.look();
            if second_look.is_ok() && is_over(&observer) {
                return Ok(true);
            }
        }
        retired::remove(&self.dir);
        second_look.map(|()| is_over(&observer))
    }

    /// Deletes the files of the runs that a launch replaced more than 30 days ago. Each launch does that too.
    pub fn drop_old_runs(&self) -> Result<()> {
        self.files()?.drop_old_runs()
    }

    /// The worktrees in `folder` that no session has, under this root or any other of its store. A forced launch
    /// leaves such a worktree behind, so it may hold work.
    pub fn orphaned_worktrees(
        root: &StateRoot,
        mux: impl Multiplexer + 'static,
        folder: &Utf8Path,
    ) -> Result<Vec<Utf8PathBuf>> {
        // Listing them moves the sessions of an older format into the store, but for those that still run.
        let sessions = Session::list(root.clone(), mux)?;
        let mut known: BTreeSet<Utf8PathBuf> =
            Settings::worktrees_in(root.store()).into_iter().collect();
        for files in sessions
            .iter()
            .filter_map(|session| session.files().ok())
            .filter(|files| !files.is_in_store())
        {
            known.extend(
                Settings::find(&files)?
                    .and_then(|settings| settings.worktree)
                    .map(|worktree| worktree.path),
            );
        }
        let folder = crate::sys::files::resolve(folder);
        let found = files::entries_of(&folder).map(|entry| entry.into_path());
        let mut orphans: Vec<Utf8PathBuf> = found
            .filter(|path| path.join(".git").is_file() && !known.contains(path))
            .collect();
        orphans.sort();
        Ok(orphans)
    }
}
