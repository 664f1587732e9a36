//! Applying a worktree's work, and keeping work that was not applied.

use super::{Merged, Session};
use crate::error::Result;
use crate::git::Worktree;
use crate::journal::Journal;
use crate::record::Record;
use crate::secrets::Secrets;
use crate::settings::Settings;

impl Session {
    /// Merges what has changed in the worktree since the last apply into the repo, uncommitted.
    ///
    /// # Errors
    /// [`Error::Conflict`](crate::Error::Conflict), with nothing changed.
    pub fn apply(&self) -> Result<Merged> {
        let (settings, journal) = (Settings::load(&self.dir)?, self.observe()?.journal);
        let none = || self.refuse("has no worktree: its changes are in the repo already");
        let (worktree, store) = (
            settings.worktree.as_ref().ok_or_else(none)?,
            settings.store(&self.dir)?,
        );
        let (tree, changes, uncovered) =
            worktree.apply(&store, &last_applied(&journal, worktree)?)?;
        journal.append(Record::Applied { tree })?;
        Ok(Merged {
            round: None,
            changes: Secrets::load(&self.dir)?.mask_paths(changes),
            uncovered,
        })
    }

    /// The session's worktree, and whether it has work that was not applied. That it has is an error, unless
    /// `force` is set.
    pub(super) fn disposable_worktree(&self, force: bool) -> Result<Option<(Worktree, bool)>> {
        let Some(settings) = Settings::find(&self.dir)? else {
            return Ok(None);
        };
        let Some(worktree) = settings.worktree.clone() else {
            return Ok(None);
        };
        let applied = last_applied(&Journal::open(&self.dir)?, &worktree)?;
        let has_work = worktree.has_work_since(&settings.store(&self.dir)?, &applied);
        if has_work && !force {
            let (path, name) = (&worktree.path, self.name());
            let reason = format!(
                "its worktree `{path}` has work that was not applied; `pi-loop apply {name}` keeps it, or names what must be copied by hand"
            );
            return Err(self.needs_force(reason));
        }
        Ok(Some((worktree, has_work)))
    }
}

fn last_applied(journal: &Journal, worktree: &Worktree) -> Result<String> {
    let mut last = worktree.seed.clone();
    journal.scan(0, &["applied"], |_, entry| {
        if let Record::Applied { tree } = entry.record {
            last = tree;
        }
    })?;
    Ok(last)
}
