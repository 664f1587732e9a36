//! Settling a run's sandbox, at its launch and at each resume.

use super::Launcher;
use crate::model::error::{Error, Result};
use crate::model::sandbox::{Lifts, SandboxMode, SandboxSettings};
use crate::model::variables;
use crate::policy::sandbox::{self, trial};
use crate::store::settings::Settings;
use crate::sys::io_failure::Context;

/// Tries the sandbox if `mode` wants one, and adds the launcher's lifts to it.
pub(super) fn settle(
    settings: &mut Settings,
    mode: SandboxMode,
    launcher: &Launcher,
) -> Result<()> {
    let mut lifts = settings
        .sandbox
        .take()
        .map(|before| before.lifts)
        .unwrap_or_default();
    if mode == SandboxMode::Off {
        return Ok(());
    }
    add_lifts(&mut lifts, &launcher.lifts)?;
    let environment = launcher.environment();
    match trial::working_bubblewrap(&variables::path_of(&environment)) {
        Ok(bubblewrap) => {
            settings.sandbox = Some(SandboxSettings {
                bubblewrap,
                lifts,
                hidden: sandbox::launchers_own(&environment),
            });
        }
        Err(problem) if mode == SandboxMode::On => return Err(Error::NoSandbox { problem }),
        Err(problem) => settings.sandbox_problem = Some(problem),
    }
    Ok(())
}

fn add_lifts(lifts: &mut Lifts, more: &Lifts) -> Result<()> {
    for (paths, more) in [
        (&mut lifts.write, &more.write),
        (&mut lifts.read, &more.read),
    ] {
        for path in more {
            let real = path
                .canonicalize_utf8()
                .cannot("open the sandbox to", path)?;
            if !paths.contains(&real) {
                paths.push(real);
            }
        }
    }
    Ok(())
}
