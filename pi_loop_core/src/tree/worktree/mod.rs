//! A worker's own detached worktree, with the user's files as they are on disk.
//!
//! | File | Job |
//! |---|---|
//! | `seed.rs` | copying the user's files and submodules |
//! | `links.rs` | giving it the ignored paths that the user has named |
//! | `relocation.rs` | making paths lead into it, where no sandbox shows it at the repo's own path |
//! | `cargo.rs` | keeping its cargo builds apart from the user's |

pub(crate) mod cargo;
pub(crate) mod links;
pub(crate) mod relocation;
pub(crate) mod seed;

use camino::Utf8PathBuf;

use super::git;
use crate::model::error::{Error, Result};
use crate::model::repo::{Repo, Worktree};
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::lock::Lock;

/// Checks that a worktree of `origin` can be made at `path`. Nothing is made.
pub(crate) fn plan(origin: &Repo, path: Utf8PathBuf) -> Result<Worktree> {
    if git::ask(
        origin,
        &["rev-parse", "--verify", "HEAD"],
        &Deadline::never(),
    )?
    .is_none()
    {
        return Err(Error::WorktreeNeedsCommit);
    }
    Ok(Worktree {
        path: files::resolve(&path),
        origin: origin.clone(),
        links: Vec::new(),
        views: Vec::new(),
        copies: Vec::new(),
        outside_venv: None,
        seed: None,
    })
}

/// Makes the worktree without any files, and returns it as a repository. A checkout would run filters, which may
/// need a key that only the user's tree has, or may be scripts that a worker has edited.
pub(crate) fn add(worktree: &Worktree) -> Result<Repo> {
    files::make_folder(&worktree.path)?;
    administer(
        worktree,
        &[
            "add",
            "--detach",
            "--no-checkout",
            worktree.path.as_str(),
            "HEAD",
        ],
    )?;
    git::repo_around(&worktree.path)?.ok_or_else(|| Error::program("git", "it made no worktree"))
}

pub(crate) fn remove(worktree: &Worktree) -> Result<()> {
    // git refuses a worktree with submodules, and cannot help once the repository is gone.
    files::remove(&worktree.path)?;
    files::remove(&worktree.aside())?;
    let _ = administer(worktree, &["remove", "--force", worktree.path.as_str()]);
    Ok(())
}

/// Runs `git worktree`, one call at a time, because git fails on another worktree that is half made.
fn administer(worktree: &Worktree, arguments: &[&str]) -> Result<()> {
    let _lock = Lock::folder(&worktree.origin.common_dir)?;
    let mut command = git::command(&worktree.origin.top, &[&["worktree"], arguments].concat())?;
    git::succeed(&mut command, b"", &Deadline::never())?;
    Ok(())
}
