//! A worker's own detached worktree, seeded with the user's uncommitted work.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::snapshot::Capture;
use super::{Snapshots, git};
use crate::model::change::{Merged, Uncovered};
use crate::model::error::{Error, LinkProblem, Result};
use crate::model::repo::{Repo, Worktree};
use crate::store::session_files::SessionFiles;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

/// This index is kept from the seeding on, so that a file of the user's which the worker comes to ignore is not
/// taken for deleted.
const INDEX: &str = "worktree.index";

/// Checks that a worktree of `origin` can be made at `path`, with `links` from the folder `repo`. Nothing is made.
pub(crate) fn plan(
    origin: &Repo,
    repo: &Utf8Path,
    links: &[Utf8PathBuf],
    path: Utf8PathBuf,
) -> Result<Worktree> {
    if git::ask(
        origin,
        &["rev-parse", "--verify", "HEAD"],
        &Deadline::never(),
    )?
    .is_none()
    {
        return Err(Error::WorktreeNeedsCommit);
    }
    let links: BTreeSet<String> = links
        .iter()
        .map(|link| check_link(origin, repo, link))
        .collect::<Result<_>>()?;
    Ok(Worktree {
        path,
        origin: origin.clone(),
        links: links.into_iter().collect(),
        seed: String::new(),
    })
}

/// Returns the link's path from the top of the tree.
fn check_link(origin: &Repo, repo: &Utf8Path, link: &Utf8Path) -> Result<String> {
    let refuse = |problem| Error::BadLink {
        link: link.to_owned(),
        problem,
    };
    let source: Utf8PathBuf = repo.join(link).components().collect();
    let is_plain = |path: &&Utf8Path| {
        path.components()
            .all(|part| matches!(part, Utf8Component::Normal(_)))
    };
    let inside = source
        .strip_prefix(&origin.top)
        .ok()
        .filter(is_plain)
        .ok_or_else(|| refuse(LinkProblem::Outside))?;
    if !source.exists() {
        return Err(refuse(LinkProblem::Missing));
    }
    if !git::is_ignored(origin, &source)? {
        return Err(refuse(LinkProblem::NotIgnored));
    }
    Ok(inside.to_string())
}

/// Makes the worktree. Returns it as a repository, and what could not be copied into it.
pub(crate) fn create(
    worktree: &mut Worktree,
    files: &SessionFiles,
) -> Result<(Repo, Vec<Uncovered>)> {
    files::make_folder(&worktree.path)?;
    worktree.path = files::resolve(&worktree.path);
    administer(
        worktree,
        &["add", "--detach", worktree.path.as_str(), "HEAD"],
    )?;
    let repo = git::repo_around(&worktree.path)?
        .ok_or_else(|| Error::program("git", "it made no worktree"))?;
    let snapshots = Snapshots::open(files, &repo, &worktree.links, &Deadline::never())?;
    let users = capture_afresh(&snapshots.for_tree(&worktree.origin))?;
    let clean = capture_afresh(&snapshots)?;
    snapshots.apply_spans(&[(clean.tree, users.tree.clone())])?;
    for link in &worktree.links {
        let path = worktree.path.join(link);
        fs::create_dir_all(path.parent().unwrap_or(&worktree.path)).cannot("link", &path)?;
        symlink(worktree.origin.top.join(link), &path).cannot("link", &path)?;
    }
    worktree.seed = capture(&snapshots)?.tree;
    Ok((repo, users.uncovered()))
}

/// Merges into the origin what has changed in the worktree since the snapshot `applied`. Returns the snapshot
/// that is applied now, and what that did.
pub(crate) fn apply(
    worktree: &Worktree,
    snapshots: &Snapshots,
    applied: &str,
) -> Result<(String, Merged)> {
    let now = capture(snapshots)?;
    let changes = snapshots
        .for_tree(&worktree.origin)
        .apply_spans(&[(applied.to_owned(), now.tree.clone())])?;
    let merged = Merged {
        round: None,
        changes,
        uncovered: now.uncovered(),
    };
    Ok((now.tree, merged))
}

/// Also true if the worktree cannot be read, so that a purge never takes unknown work.
pub(crate) fn has_work_since(worktree: &Worktree, snapshots: &Snapshots, applied: &str) -> bool {
    let is_applied =
        || capture(snapshots).is_ok_and(|now| now.tree == applied && now.uncovered.is_empty());
    worktree.path.exists() && !is_applied()
}

pub(crate) fn remove(worktree: &Worktree) -> Result<()> {
    // git refuses a worktree with submodules, and cannot help once the repository is gone.
    files::remove(&worktree.path)?;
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

fn capture(snapshots: &Snapshots) -> Result<Capture> {
    snapshots.capture(INDEX, &BTreeSet::new(), &[])
}

fn capture_afresh(snapshots: &Snapshots) -> Result<Capture> {
    snapshots.seed(INDEX)?;
    capture(snapshots)
}
