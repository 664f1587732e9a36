//! A stand-in for the repository's git folder, for those who need to write to git's index.
//!
//! The real folder is read-only in the sandbox. But a worker in a worktree may stage files, and tools such as
//! pre-commit write to the index and the stash on their way. A stand-in has its own index and its own place for
//! new objects, and links to the real folder for the rest.

use std::os::unix::fs::symlink;

use camino::{Utf8Path, Utf8PathBuf};

use super::Occupant;
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::store::session_files::SessionFiles;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::tree::git;

/// What git itself keeps there, apart from objects, refs and the index. Any other name is a tool's to make.
const LINKED: [&str; 6] = [
    "config",
    "config.worktree",
    "hooks",
    "info",
    "shallow",
    "git-crypt",
];
/// Where the refs are. The checks get a copy, so that they can use the stash.
const REFS: [&str; 4] = ["refs", "packed-refs", "reftable", "logs"];

/// The folder that has the stand-ins.
pub(crate) fn folder(files: &SessionFiles) -> Utf8PathBuf {
    files.run_file("git")
}

/// Where the sandbox shows the real git folder, when something else is in its place.
pub(super) fn real(files: &SessionFiles) -> Utf8PathBuf {
    folder(files).join("real")
}

/// The working tree's own git folder, if the common one were at `common_dir`.
pub(super) fn git_dir_in(common_dir: &Utf8Path, repo: &Repo) -> Utf8PathBuf {
    let rest = repo
        .git_dir
        .strip_prefix(&repo.common_dir)
        .unwrap_or("".as_ref());
    common_dir.iter().chain(rest).collect()
}

/// Returns the stand-in's path. A worker keeps its stand-in when it is resumed, and the checks get a new one that
/// has what the worker has staged.
pub(super) fn make(files: &SessionFiles, repo: &Repo, occupant: Occupant) -> Result<Utf8PathBuf> {
    let stand_in = folder(files).join(occupant.name());
    let workers = folder(files).join(Occupant::Worker.name());
    let alternates = stand_in.join("objects/info/alternates");
    if occupant == Occupant::Worker && alternates.exists() {
        return Ok(stand_in);
    }
    files::remove(&stand_in)?;
    files::make_folder(&stand_in.join("objects/info"))?;
    let refs_are_copied = occupant == Occupant::Checks;
    for name in LINKED
        .iter()
        .chain(REFS.iter().filter(|_| !refs_are_copied))
    {
        // git packs its refs at any time.
        if repo.common_dir.join(name).exists() || *name == "packed-refs" {
            symlink(real(files).join(name), stand_in.join(name))
                .cannot("link", stand_in.join(name))?;
        }
    }
    for name in ["HEAD"]
        .iter()
        .chain(REFS.iter().filter(|_| refs_are_copied))
    {
        files::copy_all(&repo.common_dir.join(name), &stand_in.join(name))?;
    }
    // A submodule finds its files by a path from its git folder, so this becomes a mount and no link.
    files::make_folder(&stand_in.join("modules"))?;
    let mut borrowed = format!("{}\n", real(files).join("objects"));
    if occupant == Occupant::Checks
        && repo.git_dir != repo.common_dir
        && git_dir_in(&workers, repo).exists()
    {
        files::copy_all(&git_dir_in(&workers, repo), &git_dir_in(&stand_in, repo))?;
        borrowed += &format!("{}\n", workers.join("objects"));
    } else if repo.git_dir != repo.common_dir {
        files::copy_all(&repo.git_dir, &git_dir_in(&stand_in, repo))?;
    } else {
        git::copy_index(&repo.git_dir, &stand_in)?;
    }
    files::replace(&alternates, borrowed.as_bytes())?;
    Ok(stand_in)
}
