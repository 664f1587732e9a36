//! Running the checks on demand.

use super::Session;
use crate::environment::Environment;
use crate::error::Result;
use crate::helper::{self, checks::Run};
use crate::report::Check;
use crate::settings::Settings;

impl Session {
    /// Runs the session's checks now, in this handle's environment less what a worker is denied.
    pub fn check(&self) -> Result<Vec<Check>> {
        let settings = Settings::load(&self.dir)?;
        if settings.checks.is_empty() {
            return Err(self.refuse("has no checks; they are named at launch, with `--check`"));
        }
        let environment =
            Environment::of_worker(&self.host.environment(), &self.dir, &settings).variables;
        Run::start(
            &helper::locate(self.host.helper.as_deref())?,
            &self.dir,
            Some(&environment),
        )?
        .results()
    }
}
