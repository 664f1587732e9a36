//! Applying a worktree's work, and keeping work that was not applied.

use super::Session;
use crate::model::change::Merged;
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::model::repo::Worktree;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::tree::{Snapshots, worktree};

/// The worktree of a run that is about to be replaced or purged.
pub(super) enum LeftWorktree {
    /// There is none, or the settings that would name it cannot be read.
    None,
    Applied(Worktree),
    WithWork(Worktree),
}

impl Session {
    /// Merges what has changed in the worktree since the last apply into the repo, uncommitted.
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
        let snapshots = Snapshots::of_worker(journal.files(), &settings, &Deadline::never())?;
        let (tree, merged) =
            worktree::apply(worktree, &snapshots, &last_applied(&journal, worktree)?)?;
        journal.append(Record::Applied { tree })?;
        Ok(Secrets::load(journal.files())?.mask(merged))
    }

    /// Work that was not applied is an error, unless `force` is given.
    pub(super) fn worktree_to_leave(
        &self,
        files: &SessionFiles,
        force: Force,
    ) -> Result<LeftWorktree> {
        let settings = match Settings::find(files) {
            Ok(Some(settings)) => settings,
            Err(_) if force == Force::No => {
                return Err(Error::UnknownWork {
                    name: self.name().clone(),
                });
            }
            Ok(None) | Err(_) => return Ok(LeftWorktree::None),
        };
        let Some(worktree) = settings.worktree.clone() else {
            return Ok(LeftWorktree::None);
        };
        // Without a journal, nothing is known to have been applied.
        let applied = Journal::open(files).and_then(|journal| last_applied(&journal, &worktree));
        let applied = applied.unwrap_or_else(|_| worktree.seed.clone());
        let snapshots = Snapshots::of_worker(files, &settings, &Deadline::never())?;
        if !worktree::has_work_since(&worktree, &snapshots, &applied) {
            return Ok(LeftWorktree::Applied(worktree));
        }
        match force {
            Force::Yes => Ok(LeftWorktree::WithWork(worktree)),
            Force::No => Err(Error::UnappliedWork {
                name: self.name().clone(),
                worktree: worktree.path,
            }),
        }
    }
}

/// The snapshot of the worktree that was last applied, or else the one that it was seeded with.
fn last_applied(journal: &Journal, worktree: &Worktree) -> Result<String> {
    let mut last = worktree.seed.clone();
    journal.scan(0, &["applied"], |_, entry| {
        if let Record::Applied { tree } = entry.record {
            last = tree;
        }
    })?;
    Ok(last)
}
