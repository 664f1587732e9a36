//! Trial runs. Containers and security modules deny sandboxes in so many ways that only trying tells.

use std::ffi::OsStr;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::mounts::Mounts;
use crate::model::error::{Error, Result};
use crate::model::sandbox::SandboxProblem;
use crate::model::variables;
use crate::sys::deadline::Deadline;
use crate::sys::{files, program, text};

const TRIAL_LIMIT: Duration = Duration::from_secs(20);

/// Makes a sandbox for a moment, to see whether this machine can. Returns the bubblewrap that did it.
///
/// # Errors
/// [`Error::NoSandbox`], with the reason.
pub fn try_sandbox() -> Result<Utf8PathBuf> {
    working_bubblewrap(&variables::own_path()).map_err(|problem| Error::NoSandbox { problem })
}

pub(crate) fn working_bubblewrap(path: &OsStr) -> Result<Utf8PathBuf, SandboxProblem> {
    if !cfg!(target_os = "linux") {
        return Err(SandboxProblem::NotLinux);
    }
    let found = program::find("bwrap", path).and_then(|found| Utf8PathBuf::try_from(found).ok());
    let bubblewrap = files::absolute(&found.ok_or(SandboxProblem::NotInstalled)?);
    run(&bubblewrap, &Mounts::default())?;
    Ok(bubblewrap)
}

/// Whether there can be a copy-on-write view of `folder` whose changes go below `scratch`. That takes bubblewrap
/// 0.11, and a file system that the kernel accepts for it.
pub(crate) fn can_copy_on_write(
    bubblewrap: &Utf8Path,
    folder: &Utf8Path,
    scratch: &Utf8Path,
) -> Result<bool> {
    let scratch = scratch.join("trial");
    let mut mounts = Mounts::default();
    mounts.put(
        files::resolve(folder),
        super::tree::copy_on_write(&[folder], &scratch.join("upper"), &scratch)?,
    );
    let works = run(bubblewrap, &mounts).is_ok();
    files::remove(&scratch)?;
    Ok(works)
}

fn run(bubblewrap: &Utf8Path, mounts: &Mounts) -> Result<(), SandboxProblem> {
    let mut command = super::command(bubblewrap, &mounts.arguments("/dev/null".as_ref()));
    command.args(["/bin/sh", "-c", ":"]).current_dir("/");
    let message = match program::run(&mut command, b"", &Deadline::after(TRIAL_LIMIT)) {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => program::complaint(&output),
        Err(error) => error.to_string(),
    };
    Err(SandboxProblem::TrialFailed {
        message: text::shorten(&message, 200),
    })
}
