//! Running the checks on demand.

use super::Session;
use crate::keeper::check_run::CheckRun;
use crate::keeper::helper;
use crate::model::error::{Error, Result};
use crate::model::report::Check;
use crate::policy::environment::WorkerEnvironment;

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
        CheckRun::start(&helper, journal.files(), Some(&environment.variables))?.results()
    }
}
