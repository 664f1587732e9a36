//! Copies of the shared folder's files, from which it comes back after a reboot or a careless `rm -r`.
//!
//! `PING` and `ping.log` need no copy, because every ping is in the journal. The callers of the functions that
//! write hold the state lock.

use std::fs::Metadata;
use std::io::{self, Read};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::OFlags;

use super::session_files::{LockKind, SessionFiles};
use super::shared_folder::{BRIEF, CLAUDE_TARGET, Condition, SUMMARY};
use crate::model::error::{FolderProblem, Result};
use crate::model::message::TEXT_LIMIT;
use crate::sys::files;
use crate::sys::io_failure::Context;

const COPIED: [&str; 3] = [BRIEF, SUMMARY, CLAUDE_TARGET];
/// More than any reader takes of one file.
const COPY_LIMIT: u64 = 2 * TEXT_LIMIT as u64;
/// A folder that has not changed for this long is not in the middle of being deleted.
pub(crate) const SETTLING_TIME: Duration = Duration::from_millis(300);

fn copy_of(files: &SessionFiles, name: &str) -> Utf8PathBuf {
    files.run_file("shared").join(name)
}

/// Whether the shared folder, or all that was in it, has been deleted since the launch.
pub(crate) fn is_lost(files: &SessionFiles) -> bool {
    let has_lost_brief = !files::exists(&files.shared().brief()) && copy_of(files, BRIEF).exists();
    files.was_launched_by_us() && (has_lost_brief || !files.shared().is_marked())
}

/// Whether the shared folder has a `brief.md` that is not this run's.
pub(super) fn has_other_brief(files: &SessionFiles) -> bool {
    version_of(&files.shared().brief())
        .is_some_and(|found| Some(found) != version_of(&copy_of(files, BRIEF)))
}

/// Whether the folder is there and has changed just now, as it does while `rm -r` is at work.
pub(crate) fn is_in_flux(files: &SessionFiles) -> bool {
    let changed = files
        .shared()
        .path()
        .metadata()
        .and_then(|folder| folder.modified());
    changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLING_TIME))
}

/// Where to read `summary.md` from: the shared folder, or our copy if it went with that.
pub(crate) fn summary(files: &SessionFiles) -> Utf8PathBuf {
    let shared = files.shared().summary();
    let is_there = files.has_shared_folder() && (files::exists(&shared) || !is_lost(files));
    if is_there {
        shared
    } else {
        copy_of(files, SUMMARY)
    }
}

/// Whether [`update`] has anything to do. This needs no lock.
pub(crate) fn are_stale(files: &SessionFiles) -> bool {
    COPIED.iter().any(|name| {
        version_of(&files.shared().path().join(name)) != version_of(&copy_of(files, name))
    })
}

/// Brings the copies up to date.
pub(crate) fn update(files: &SessionFiles) -> Result<()> {
    for name in COPIED {
        let original = files.shared().path().join(name);
        let copy = copy_of(files, name);
        match version_of(&original) {
            version if version == version_of(&copy) => {}
            Some(_) => {
                files::make_folder(&copy_of(files, ""))?;
                copy_file(&original, &copy)?;
            }
            // Someone has deleted this one file on purpose.
            None if !is_lost(files) && !is_in_flux(files) => files::remove(&copy)?,
            None => {}
        }
    }
    Ok(())
}

/// Makes the shared folder again, and puts back each file that it lacks.
pub(crate) fn restore(files: &SessionFiles) -> Result<()> {
    match files.shared_condition()? {
        // The worker may have made the folder again, and put files of its own in it.
        Condition::Unusable(FolderProblem::OtherFiles) if files.is_held(LockKind::Keeper)? => {}
        Condition::Missing => {}
        condition => files.require_usable(condition)?,
    }
    files.shared().claim(files.dir().private_path())?;
    for name in COPIED {
        let original = files.shared().path().join(name);
        if !files::exists(&original) {
            copy_file(&copy_of(files, name), &original)?;
        }
    }
    Ok(())
}

/// The size and the time of last change of a regular file.
fn version_of(path: &Utf8Path) -> Option<(u64, std::time::SystemTime)> {
    let found = path.symlink_metadata().ok().filter(Metadata::is_file)?;
    Some((found.len().min(COPY_LIMIT), found.modified().ok()?))
}

/// Copies a file, if it is there. The copy keeps its time, by which we know a summary that was shown before.
fn copy_file(from: &Utf8Path, to: &Utf8Path) -> Result<()> {
    let Some(source) = files::optional(files::open(from, OFlags::RDONLY)).cannot("read", from)?
    else {
        return Ok(());
    };
    files::replace_with(to, |copy| {
        // The time is taken first, so that a write during the copy makes it stale.
        let modified = source.metadata()?.modified()?;
        io::copy(&mut source.take(COPY_LIMIT), copy)?;
        copy.set_modified(modified)
    })?;
    Ok(())
}
