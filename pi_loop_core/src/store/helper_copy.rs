//! A run's own copy of the helper program, so that an upgrade or a `cargo clean` takes nothing from a worker.
//!
//! Runs of the same build share one file through hard links. The folder `helpers` in the store has one more link
//! to it, by which the next run finds it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use camino::{Utf8Path, Utf8PathBuf};

use super::session_files::SessionFiles;
use crate::model::error::Result;
use crate::sys::files;
use crate::sys::io_failure::Context;

pub(crate) fn path(files: &SessionFiles) -> Utf8PathBuf {
    files.run_file("pi-loop-helper")
}

fn shared_folder(files: &SessionFiles) -> Utf8PathBuf {
    files.dir().root().store().join("helpers")
}

/// Gives the run its copy of `program`, and returns where that is.
pub(crate) fn make(files: &SessionFiles, program: &Utf8Path) -> Result<Utf8PathBuf> {
    let found = program.metadata().cannot("read", program)?;
    let build = format!(
        "{:x}-{:x}-{:x}-{:x}",
        found.ino(),
        found.len(),
        found.mtime(),
        found.mtime_nsec()
    );
    let shared = shared_folder(files).join(build);
    let own = path(files);
    files::remove(&own)?;
    if fs::hard_link(&shared, &own).is_err() {
        let copied = fs::copy(program, &own).cannot("copy", program);
        if copied.is_err() {
            files::remove(&own)?;
        }
        copied?;
        // If this fails, the next run only makes a copy of its own.
        let _ = files::make_folder(&shared_folder(files));
        let _ = fs::hard_link(&own, &shared);
        remove_unused(files);
    }
    Ok(own)
}

/// Deletes the builds that no run has a link to.
pub(super) fn remove_unused(files: &SessionFiles) {
    let folder = shared_folder(files);
    for build in folder.read_dir().into_iter().flatten().flatten() {
        if build.metadata().is_ok_and(|found| found.nlink() == 1) {
            let _ = fs::remove_file(build.path());
        }
    }
}
