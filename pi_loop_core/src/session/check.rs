//! Running the checks on demand, and adding one.

use std::path::{Path, PathBuf};

use super::{Session, snapshots, ways_back};
use crate::keeper::check_run::{CheckRun, Place};
use crate::keeper::helper;
use crate::model::error::{Error, Result};
use crate::model::report::Check;
use crate::policy::environment::WorkerEnvironment;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::store::helper_copy;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::tree::authors::Evidence;
use crate::tree::chain::SNAPSHOT_LIMIT;

impl Session {
    /// Runs the session's checks now, in this handle's environment less what a worker is denied.
    pub fn check(&self) -> Result<Vec<Check>> {
        let mut journal = self.observer()?.journal;
        let files = &journal.files().clone();
        let settings = self.settings(&journal)?;
        if settings.all_checks().is_empty() {
            return Err(Error::NoChecks {
                name: self.name().clone(),
            });
        }
        let helper = self.helper_for(files)?;
        // The checks are worth running without snapshots too. What they write is then reported as nobody's.
        let before = snapshots::take(files, Evidence::None, SNAPSHOT_LIMIT);
        let results = self.run_checks(&helper, files, &settings, Place::WorkersTree);
        if before.is_ok() {
            let _ = snapshots::take(files, Evidence::ChecksRan, SNAPSHOT_LIMIT);
        }
        let checks = results?;
        // A keeper of format 1 would not know the record.
        if files.is_in_store() {
            let _ = journal.record(Record::Tried {
                checks: checks.clone(),
            });
        }
        Ok(journal.state().with_their_past(checks))
    }

    /// Adds a shell command to the checks, from the end of the next turn on.
    pub fn add_check(&self, command: &str) -> Result<()> {
        let mut journal = self.observe()?.journal;
        let _lock = journal.lock()?;
        self.require_listener(journal.state())?;
        if !journal.files().is_in_store() {
            return Err(Error::OldWorker {
                name: self.name().clone(),
            });
        }
        let mut settings = self.settings(&journal)?;
        if settings.checks.iter().any(|known| known == command) {
            return Ok(());
        }
        settings.checks.push(command.to_owned());
        ways_back::refuse_in_checks(&settings, &self.launcher.environment())?;
        settings.save(journal.files())?;
        journal.append(
            Secrets::load(journal.files())?.for_journal(Record::CheckAdded {
                command: command.to_owned(),
            }),
        )?;
        Ok(())
    }

    /// A program that has no helper of its own can use the run's.
    pub(super) fn helper_for(&self, files: &SessionFiles) -> Result<PathBuf> {
        match helper::locate(self.launcher.helper.as_deref()) {
            Err(Error::NoHelper) if helper_copy::path(files).exists() => {
                Ok(helper_copy::path(files).into())
            }
            located => located,
        }
    }

    pub(super) fn run_checks(
        &self,
        helper: &Path,
        files: &SessionFiles,
        settings: &Settings,
        place: Place,
    ) -> Result<Vec<Check>> {
        let environment =
            WorkerEnvironment::new(&self.launcher.environment(), files, &place.adapt(settings));
        CheckRun::start(helper, files, Some(&environment.variables), place)?.results()
    }
}
