//! Applying a worktree's work, and keeping work that was not applied.

use super::Session;
use super::snapshots::open_chain;
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::model::repo::Worktree;
use crate::policy::secrets::Secrets;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::tree::unapplied;
use crate::tree::worktree::links;

/// The worktree of a run that is about to be replaced or purged.
pub(super) enum LeftWorktree {
    /// There is none, or the settings that would name it cannot be read.
    None,
    Applied(Worktree),
    WithWork(Worktree),
}

impl Session {
    /// Merges into the repo, uncommitted, what it lacks of the worktree's work. If it lacks nothing, the result
    /// [is empty](Merged::is_empty) and nothing is recorded.
    ///
    /// # Errors
    /// [`Error::Conflict`], with nothing changed.
    pub fn apply(&self) -> Result<Merged> {
        let journal = self.observe()?.journal;
        let settings = self.settings(&journal)?;
        let worktree = settings
            .worktree
            .as_ref()
            .ok_or_else(|| Error::NoWorktree {
                name: self.name().clone(),
            })?;
        let mut chain = open_chain(journal.files(), &settings, &Deadline::never())?;
        let mut merged = unapplied::apply(&mut chain, &worktree.origin)?;
        let installs = links::changed_installs(worktree).into_iter();
        merged
            .uncovered
            .extend(installs.map(|link| Uncovered::path(link, UncoveredReason::Installed)));
        Ok(Secrets::load(journal.files())?.mask(merged))
    }

    /// Work that exists nowhere else is an error, unless `force` is given.
    pub(super) fn worktree_to_leave(
        &self,
        files: &SessionFiles,
        force: Force,
    ) -> Result<LeftWorktree> {
        let name = self.name().clone();
        let settings = match Settings::find(files) {
            Ok(Some(settings)) => settings,
            Err(_) if force == Force::No => return Err(Error::UnknownWork { name }),
            Ok(None) | Err(_) => return Ok(LeftWorktree::None),
        };
        let Some(worktree) = settings.worktree.clone() else {
            return Ok(LeftWorktree::None);
        };
        if !files::exists(&worktree.path) {
            return Ok(LeftWorktree::Applied(worktree));
        }
        let at_risk = open_chain(files, &settings, &Deadline::never())
            .and_then(|mut chain| unapplied::paths_at_risk(&mut chain, &worktree.origin))
            .and_then(|paths| Ok(Secrets::load(files)?.mask(paths)));
        match at_risk {
            Ok(paths) if paths.is_empty() => Ok(LeftWorktree::Applied(worktree)),
            _ if force == Force::Yes => Ok(LeftWorktree::WithWork(worktree)),
            // The caller asks again once it has stopped the worker.
            Err(Error::OldWorker { .. }) => Ok(LeftWorktree::WithWork(worktree)),
            Ok(paths) => Err(Error::UnappliedWork {
                name,
                worktree: worktree.path,
                paths,
            }),
            Err(_) => Err(Error::UnknownWork { name }),
        }
    }
}
