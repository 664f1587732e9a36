//! A worker's own detached worktree, seeded with the user's uncommitted work.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::chain::Chain;
use super::git;
use super::index::Index;
use super::restore::{Owners, Plan};
use super::scan::Purpose;
use super::version::{Content, Delta};
use crate::model::change::Uncovered;
use crate::model::error::{Error, LinkProblem, Result};
use crate::model::repo::{Repo, Worktree};
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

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
        seed: None,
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

/// Checks out the origin's last commit at the worktree's path, and returns that as a repository.
pub(crate) fn check_out(worktree: &mut Worktree) -> Result<Repo> {
    files::make_folder(&worktree.path)?;
    worktree.path = files::resolve(&worktree.path);
    administer(
        worktree,
        &["add", "--detach", worktree.path.as_str(), "HEAD"],
    )?;
    git::repo_around(&worktree.path)?.ok_or_else(|| Error::program("git", "it made no worktree"))
}

/// Makes a new worktree's files those of the origin, byte for byte, and takes its first snapshot. Returns what
/// could not be copied.
pub(crate) fn seed(chain: &mut Chain, worktree: &Worktree) -> Result<Vec<Uncovered>> {
    let checked_out = chain.scan(&chain.repo, Purpose::Copying, &Index::default())?;
    let users = chain.scan(&worktree.origin, Purpose::Copying, &checked_out)?;
    let mut deltas = checked_out.top.deltas_to(&users.top);
    deltas.retain(|delta| !is_same_large_file(delta));
    let plan = Plan::new(&chain.pack, &worktree.path, deltas)?;
    plan.require_no_conflict()?;
    plan.carry_out(Owners::OfTheFolder)?;
    let not_copied = plan.left_alone();
    for link in &worktree.links {
        let path = worktree.path.join(link);
        fs::create_dir_all(path.parent().unwrap_or(&worktree.path)).cannot("link", &path)?;
        symlink(worktree.origin.top.join(link), &path).cannot("link", &path)?;
    }
    // The first snapshot finds this index, and need not read the tree again.
    checked_out.save(chain.journal.files(), "checked-out", 0)?;
    Index::remove_all_but(chain.journal.files(), "checked-out", 0);
    chain.snapshot()?;
    Ok(not_copied)
}

/// A committed file that is too large to read is taken to be unchanged if it has its size.
fn is_same_large_file(delta: &Delta) -> bool {
    match [delta.old, delta.new].map(|version| Some(version?.content)) {
        [
            Some(Content::Unsaved(committed, _)),
            Some(Content::Unsaved(users, _)),
        ] => committed.size == users.size,
        _ => false,
    }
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
