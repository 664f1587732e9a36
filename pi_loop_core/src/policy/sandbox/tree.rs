//! The mounts for the tree that the worker edits, and for its repository.

use camino::{Utf8Path, Utf8PathBuf};

use super::mounts::{Access, Mount, Mounts};
use super::{Occupant, git_folder};
use crate::model::error::Result;
use crate::model::repo::{Repo, Worktree};
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::files;

/// Adds the mounts. Returns where the repository's git folder is inside the sandbox.
pub(super) fn show(
    mounts: &mut Mounts,
    files: &SessionFiles,
    settings: &Settings,
    occupant: Occupant,
) -> Result<Option<Utf8PathBuf>> {
    let seen_top = settings.tree_as_seen();
    if let Some(worktree) = &settings.worktree {
        mounts.cover(seen_top, &worktree.path);
        mounts.protect(worktree.path.parent().unwrap_or(&worktree.path));
        mounts.set(&worktree.cargo_target(), Access::Writable);
        show_links(mounts, worktree, occupant)?;
        hide_packages_of_outer_checkout(mounts, &worktree.origin);
    }
    mounts.set(settings.tree(), Access::Writable);
    for nested in &settings.nested_repositories {
        let source = settings.tree().join(nested);
        if source.exists() && !source.is_symlink() {
            mounts.put(seen_top.join(nested), Mount::ReadOnly(source.clone()));
            mounts.set(&source, Access::ReadOnly);
        }
    }
    match &settings.git {
        Some(repo) if repo.common_dir.exists() => {
            show_git_folder(mounts, files, settings, repo, occupant).map(Some)
        }
        _ => Ok(None),
    }
}

/// The user's tree may be a git worktree inside their main checkout, as those of Claude Code are. Node looks for
/// packages in every folder above, and the links of a workspace there lead to that checkout's code.
fn hide_packages_of_outer_checkout(mounts: &mut Mounts, origin: &Repo) {
    let main_checkout = origin.common_dir.parent().unwrap_or(&origin.top);
    let above = origin.top.ancestors().skip(1);
    for folder in above.filter(|folder| folder.starts_with(main_checkout)) {
        mounts.set(&folder.join("node_modules"), Access::Hidden);
    }
}

fn show_git_folder(
    mounts: &mut Mounts,
    files: &SessionFiles,
    settings: &Settings,
    repo: &Repo,
    occupant: Occupant,
) -> Result<Utf8PathBuf> {
    let is_open = settings.may_write_git_folder();
    let dot_git = settings.tree_as_seen().join(".git");
    if !repo.common_dir.starts_with(settings.tree_as_seen()) || settings.worktree.is_none() {
        mounts.set(&repo.common_dir, Access::ReadOnly);
    }
    if settings.worktree.is_none() {
        mounts.set(&dot_git, Access::ReadOnly);
        if is_open {
            return Ok(repo.common_dir.clone());
        } else if occupant == Occupant::Worker {
            // Even `git status` has git-lfs write there.
            mounts.set(&repo.common_dir.join("lfs"), Access::Hidden);
            return Ok(repo.common_dir.clone());
        }
    }

    let real = git_folder::real(files);
    files::make_folder(&real)?;
    let mount = if is_open {
        Mount::Writable
    } else {
        Mount::ReadOnly
    };
    mounts.put(&real, mount(repo.common_dir.clone()));
    let stand_in = if is_open {
        None
    } else {
        Some(git_folder::make(files, repo, occupant)?)
    };
    let seen = match settings.worktree {
        Some(_) => stand_in.clone().unwrap_or(real),
        None => repo.common_dir.clone(),
    };
    if let Some(stand_in) = stand_in {
        let modules = repo.common_dir.join("modules");
        mounts.put(&seen, Mount::Writable(stand_in.clone()));
        let head = |common_dir| git_folder::git_dir_in(common_dir, repo).join("HEAD");
        mounts.put(head(&seen), Mount::ReadOnly(head(&stand_in)));
        if modules.exists() {
            mounts.put(seen.join("modules"), Mount::ReadOnly(modules));
        }
    }
    if settings.worktree.is_some() {
        // The worktree's own `.git` file names a folder that the worktree now covers.
        let pointer = git_folder::folder(files).join(format!("{}.git", occupant.name()));
        files::replace(
            &pointer,
            format!("gitdir: {}\n", git_folder::git_dir_in(&seen, repo)).as_bytes(),
        )?;
        for place in [dot_git, repo.top.join(".git")] {
            mounts.put(place, Mount::ReadOnly(pointer.clone()));
        }
    }
    Ok(seen)
}

/// What the worker writes into a view goes into the worktree's folder of that name, where snapshots see it. The
/// checks see that too, and write into a layer of their own, because two mounts cannot share one.
fn show_links(mounts: &mut Mounts, worktree: &Worktree, occupant: Occupant) -> Result<()> {
    let layers = worktree.aside().join(occupant.name());
    files::remove(&layers)?;
    for (number, view) in worktree.views.iter().enumerate() {
        let users = worktree.origin.top.join(view);
        let workers = worktree.path.join(view);
        if !users.is_dir() || !workers.is_dir() {
            continue;
        }
        let own = layers.join(number.to_string());
        let mount = match occupant {
            Occupant::Worker => copy_on_write(&[&users], &workers, &own)?,
            Occupant::Checks => copy_on_write(&[&users, &workers], &own.join("upper"), &own)?,
        };
        mounts.put(users, mount);
        mounts.set(&workers, Access::ReadOnly);
    }
    for link in &worktree.links {
        let users = worktree.origin.top.join(link);
        if users.exists() {
            mounts.put(&users, Mount::ReadOnly(files::resolve(&users)));
        }
    }
    Ok(())
}

/// `scratch` is a folder on the file system of `upper`.
pub(super) fn copy_on_write(
    lower: &[&Utf8Path],
    upper: &Utf8Path,
    scratch: &Utf8Path,
) -> Result<Mount> {
    let work = scratch.join("work");
    files::make_folder(upper)?;
    files::make_folder(&work)?;
    Ok(Mount::CopyOnWrite {
        lower: lower.iter().map(|layer| files::resolve(layer)).collect(),
        upper: upper.to_owned(),
        work,
    })
}
