//! Running the checks on demand.

use super::{Session, snapshots};
use crate::keeper::check_run::CheckRun;
use crate::keeper::helper;
use crate::model::error::{Error, Result};
use crate::model::report::Check;
use crate::policy::environment::WorkerEnvironment;
use crate::tree::authors::Evidence;
use crate::tree::chain::SNAPSHOT_LIMIT;

impl Session {
    /// Runs the session's checks now, in this handle's environment less what a worker is denied.
    pub fn check(&self) -> Result<Vec<Check>> {
        let journal = self.observer()?.journal;
        let settings = self.settings(&journal)?;
        if settings.checks.is_empty() {
            return Err(Error::NoChecks {
                name: self.name().clone(),
            });
        }
        let helper = helper::locate(self.launcher.helper.as_deref())?;
        let environment =
            WorkerEnvironment::new(&self.launcher.environment(), journal.files(), &settings);
        // The checks are worth running without snapshots too. What they write is then reported as nobody's.
        let before = snapshots::take(journal.files(), Evidence::None, SNAPSHOT_LIMIT);
        let results =
            CheckRun::start(&helper, journal.files(), Some(&environment.variables))?.results();
        if before.is_ok() {
            let _ = snapshots::take(journal.files(), Evidence::ChecksRan, SNAPSHOT_LIMIT);
        }
        results
    }
}
