//! Merging between a worktree and the user's tree, and keeping work that was not applied.

use super::Session;
use super::snapshots::open_chain;
use crate::keeper::check_run::Place;
use crate::model::change::{Merged, Uncovered, UncoveredReason};
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::model::repo::Worktree;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::tree::selection::Selection;
use crate::tree::sync;
use crate::tree::unapplied::{self, ByHand};
use crate::tree::worktree::links;

/// What to apply. Start from the default, and set the fields that you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ApplyOptions {
    /// Only these files, folders or patterns. A relative one is from the top of the repository.
    pub paths: Vec<String>,
    /// Do not run the checks on the merged tree.
    pub skip_checks: bool,
    /// The user has merged every conflict by hand, so their side of each is kept. Without this, that holds for a
    /// conflict whose lines they have edited since an apply was refused for it.
    pub merged_by_hand: bool,
}

/// The worktree of a run that is about to be replaced or purged.
pub(super) enum LeftWorktree {
    /// There is none, or the settings that would name it cannot be read.
    None,
    Applied(Worktree),
    WithWork(Worktree),
}

impl Session {
    /// Merges into the repo, uncommitted, what it lacks of the worktree's work. If it lacks nothing, the result
    /// [is empty](Merged::is_empty).
    ///
    /// Unless the checks have passed on just those files, they then run in the repo. If they have failed there, the next
    /// apply runs them again even with nothing to merge. [`Merged::checks`] has their results, and the merge stays even
    /// if they fail. That takes a [helper](Self::helper).
    ///
    /// # Errors
    /// [`Error::Conflict`] and [`Error::LeftoverMarkers`], with nothing changed.
    pub fn apply(&self) -> Result<Merged> {
        self.apply_with(&ApplyOptions::default())
    }

    /// [`apply`](Self::apply), with choices.
    pub fn apply_with(&self, options: &ApplyOptions) -> Result<Merged> {
        let journal = self.observe()?.journal;
        let files = journal.files();
        let settings = self.settings(&journal)?;
        let worktree = self.worktree_of(&settings)?;
        let wants_checks = !options.skip_checks && !settings.all_checks().is_empty();
        let helper = wants_checks.then(|| self.helper_for(files)).transpose()?;
        let open = || open_chain(files, &settings, &Deadline::never());
        let mut chain = open()?;
        let by_hand = if options.merged_by_hand {
            ByHand::All
        } else {
            ByHand::WhereEdited
        };
        let mut merged = unapplied::apply(
            &mut chain,
            &worktree.origin,
            &Selection::new(&options.paths, &settings),
            by_hand,
        )?;
        let installs = links::changed_installs(worktree).into_iter();
        merged
            .uncovered
            .extend(installs.map(|link| Uncovered::path(link, UncoveredReason::Installed)));
        let has_merged = !merged.is_empty() || !merged.merged_by_hand.is_empty();
        // Asking again must not turn a failure into a success.
        let has_failed = journal.state().checks.failed_merge.is_some();
        // The checks may have passed only thanks to what stays in the worktree.
        let is_whole = merged.uncovered.is_empty();
        if let Some(helper) = helper.filter(|_| has_merged || has_failed)
            && (has_failed || !is_whole || !unapplied::has_passed_checks(&chain, &worktree.origin)?)
        {
            let run = || self.run_checks(&helper, files, &settings, Place::UsersTree);
            let (checks, mut chain, others) = chain.changes_during(&worktree.origin, open, run)?;
            unapplied::note_own_changes(&mut chain);
            merged.checks = checks?;
            merged.others = others;
            chain.journal.append(Record::MergeChecked {
                checks: merged.checks.clone(),
            })?;
        }
        Ok(Secrets::load(files)?.mask(merged))
    }

    /// Merges the repo, as it is now, into the worktree. Where both have changed the same lines, the file gets
    /// conflict markers, and [`Merged::conflicts`] names it. The worker hears of it before its next message.
    ///
    /// # Errors
    /// [`Error::WorkerBusy`], with nothing changed.
    pub fn sync(&self) -> Result<Merged> {
        let mut observer = self.observe()?;
        let settings = self.settings(&observer.journal)?;
        let worktree = self.worktree_of(&settings)?;
        observer.await_closing_words()?;
        let mut chain = open_chain(observer.files(), &settings, &Deadline::never())?;
        self.require_rest(chain.journal.state())?;
        let merged =
            Secrets::load(observer.files())?.mask(sync::sync(&mut chain, &worktree.origin)?);
        if !merged.is_empty() {
            super::undo::tell_worker(&chain.journal, "merged their own tree into yours", &merged)?;
        }
        Ok(merged)
    }

    fn worktree_of<'a>(&self, settings: &'a Settings) -> Result<&'a Worktree> {
        settings.worktree.as_ref().ok_or_else(|| Error::NoWorktree {
            name: self.name().clone(),
        })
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
