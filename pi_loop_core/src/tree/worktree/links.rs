//! Giving a worktree the ignored paths that the user has named, such as `node_modules`.
//!
//! A symlink would be wrong in both directions: an install through it changes the user's folder, and the folder's
//! own links lead back to the user's code. So each path becomes a copy-on-write view if the sandbox can make one,
//! and otherwise a copy.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;

use super::relocation::Relocation;
use crate::model::error::{Error, LinkProblem, Result};
use crate::model::repo::{Repo, Worktree};
use crate::store::settings::Settings;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::tree::{git, scan};

/// A larger folder that no tool has made is taken for data, and is shared instead of copied.
const MOST_DATA_TO_COPY: u64 = 1 << 30;

/// The time of this file is when the links were made.
const MADE_MARK: &str = "links-made";

/// Checks `links`, which are from the folder `repo` or else from the top, and returns them from the top of the tree. One that is inside
/// another is left out.
pub(crate) fn check(origin: &Repo, repo: &Utf8Path, links: &[Utf8PathBuf]) -> Result<Vec<String>> {
    let all: BTreeSet<Utf8PathBuf> = links
        .iter()
        .map(|link| check_one(origin, repo, link))
        .collect::<Result<_>>()?;
    let outermost = all
        .iter()
        .filter(|link| !link.ancestors().skip(1).any(|above| all.contains(above)));
    Ok(outermost.map(ToString::to_string).collect())
}

fn check_one(origin: &Repo, repo: &Utf8Path, link: &Utf8Path) -> Result<Utf8PathBuf> {
    let refuse = |problem| Error::BadLink {
        link: link.to_owned(),
        problem,
    };
    let named = [repo.join(link), origin.top.join(link)]
        .into_iter()
        .find(|path| path.exists())
        .unwrap_or(repo.join(link));
    // The last name may itself be a link that leads out of the tree.
    let (folder, name) = named
        .parent()
        .zip(named.file_name())
        .ok_or_else(|| refuse(LinkProblem::Outside))?;
    let source = files::resolve(folder).join(name);
    let inside = source
        .strip_prefix(&origin.top)
        .map_err(|_| refuse(LinkProblem::Outside))?;
    if !source.exists() {
        return Err(refuse(LinkProblem::Missing));
    }
    if !is_ignored(origin, &source)? {
        return Err(refuse(LinkProblem::NotIgnored));
    }
    Ok(inside.to_owned())
}

/// Whether git ignores `path`, or all that is in it.
pub(crate) fn is_ignored(origin: &Repo, path: &Utf8Path) -> Result<bool> {
    Ok(scan::ignores_itself(path.as_std_path()) || git::is_ignored(origin, path)?)
}

/// Decides what each of `links` becomes. `can_view` says whether a folder can have a copy-on-write view.
pub(crate) fn sort_out(
    worktree: &mut Worktree,
    links: Vec<String>,
    can_view: impl Fn(&Utf8Path) -> Result<bool>,
) -> Result<()> {
    for link in links {
        let source = worktree.origin.top.join(&link);
        let is_folder = source.is_dir();
        let is_cache = scan::is_cache(link.as_bytes(), source.as_std_path(), is_folder);
        // A view shows the user's later builds too, and a build tool would take those for the worker's.
        let is_build_output =
            is_cache && !scan::may_be_needed(link.as_bytes(), source.as_std_path());
        if is_folder && !is_build_output && can_view(&source)? {
            worktree.views.push(link);
        } else if is_cache
            || size_up_to(source.as_std_path(), MOST_DATA_TO_COPY) <= MOST_DATA_TO_COPY
        {
            worktree.copies.push(link);
        } else {
            worktree.links.push(link);
        }
    }
    Ok(())
}

/// The size of a file or a folder. The count stops once it is over `most`.
fn size_up_to(path: &Path, most: u64) -> u64 {
    let mut size = path.metadata().map_or(0, |found| found.len());
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if size > most {
            break;
        }
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            size += size_up_to(&entry.path(), most - size);
        }
    }
    size
}

pub(super) fn make(
    worktree: &Worktree,
    settings: &Settings,
    relocation: &Relocation,
) -> Result<()> {
    for link in worktree
        .views
        .iter()
        .chain(&worktree.copies)
        .chain(&worktree.links)
    {
        let source = worktree.origin.top.join(link);
        let path = worktree.path.join(link);
        let make_one = || {
            fs::create_dir_all(path.parent().unwrap_or(&worktree.path))?;
            if worktree.copies.contains(link) {
                copy_all(files::resolve(&source).as_ref(), path.as_ref(), relocation)
            } else if settings.sandbox.is_none() {
                symlink(&source, &path)
            } else if source.is_dir() {
                // The sandbox puts a mount here.
                fs::create_dir_all(&path)
            } else {
                fs::write(&path, "")
            }
        };
        make_one().cannot("link", link)?;
        // A file such as `.env` may have the path of the user's tree in it.
        if worktree.copies.contains(link) && source.is_file() {
            relocation.mend_file(path.as_ref()).cannot("link", link)?;
        }
        keep_ignored(worktree, link.as_ref())?;
    }
    files::make_folder(&worktree.cargo_target())?;
    files::touch(&worktree.aside().join(MADE_MARK))?;
    if let Some(venv) = &worktree.outside_venv {
        copy_all(
            files::resolve(venv).as_ref(),
            worktree.venv_copy().as_ref(),
            relocation,
        )
        .cannot("copy", venv)?;
    }
    Ok(())
}

/// A link may be ignored only by the `.gitignore` of a folder that ignores itself. The worktree needs that file too.
fn keep_ignored(worktree: &Worktree, link: &Utf8Path) -> Result<()> {
    for folder in link.ancestors() {
        let source = worktree.origin.top.join(folder);
        let copy = worktree.path.join(folder).join(".gitignore");
        if scan::ignores_itself(source.as_std_path()) && !files::exists(&copy) {
            files::copy_all(&source.join(".gitignore"), &copy)?;
        }
    }
    Ok(())
}

/// The linked folders of installed packages that have changed in the worktree. Snapshots leave those out, and
/// the checks have passed with what is there now.
pub(crate) fn changed_installs(worktree: &Worktree) -> Vec<String> {
    let Ok(made) = worktree
        .aside()
        .join(MADE_MARK)
        .metadata()
        .and_then(|mark| mark.modified())
    else {
        return Vec::new();
    };
    let has_changed = |link: &&String| {
        let path = worktree.path.join(link).into_std_path_buf();
        scan::is_cache(link.as_bytes(), &path, true)
            && scan::may_be_needed(link.as_bytes(), &path)
            && has_newer_file(&path, made)
    };
    worktree
        .views
        .iter()
        .chain(&worktree.copies)
        .filter(has_changed)
        .cloned()
        .collect()
}

/// Hidden folders and compiled Python change whenever a tool runs.
fn has_newer_file(folder: &Path, time: SystemTime) -> bool {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| match entry.metadata() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".")
                || entry.file_name() == "__pycache__" =>
            {
                false
            }
            Ok(found) if found.is_dir() => has_newer_file(&entry.path(), time),
            found => found
                .and_then(|found| found.modified())
                .is_ok_and(|modified| modified > time),
        })
}

/// Files keep their times, by which tools tell what is up to date.
fn copy_all(from: &Path, to: &Path, relocation: &Relocation) -> io::Result<()> {
    let Some(found) = files::optional(from.symlink_metadata())? else {
        return Ok(());
    };
    if found.is_dir() {
        fs::create_dir_all(to)?;
        let names: Vec<_> = fs::read_dir(from)?
            .flatten()
            .map(|entry| entry.file_name())
            .collect();
        names
            .par_iter()
            .try_for_each(|name| copy_all(&from.join(name), &to.join(name), relocation))
    } else if to.symlink_metadata().is_ok() || !(found.is_file() || found.is_symlink()) {
        // A tracked file in an ignored folder is there already.
        Ok(())
    } else {
        relocation.copy(from, to)?;
        if found.is_file() && !relocation.mend_installed_file(to)? {
            File::open(to)?.set_modified(found.modified()?)?;
        }
        Ok(())
    }
}
