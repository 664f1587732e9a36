//! Filling a new worktree with the user's files, byte for byte, and with what the user has staged.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};

use bstr::{BString, ByteSlice};
use camino::Utf8Path;
use rayon::prelude::*;

use super::relocation::Relocation;
use crate::model::change::{Uncovered, UncoveredReason};
use crate::model::error::Result;
use crate::model::repo::{Repo, Worktree};
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::tree::chain::Chain;
use crate::tree::git;
use crate::tree::index::Index;
use crate::tree::scan::{self, Purpose, contents::LARGEST_FILE};
use crate::tree::version::{Content, TreePath, Version, join, on_disk};

/// What the user's tree has and the worktree does not.
#[derive(Default)]
pub(crate) struct Lacking {
    pub not_copied: Vec<Uncovered>,
    /// The ignored paths that work may depend on, the outermost first.
    pub ignored: Vec<String>,
}

/// Fills the worktree, whose chain this is, and takes its first snapshot.
pub(crate) fn seed(chain: &mut Chain, worktree: &Worktree) -> Result<Lacking> {
    let relocation = Relocation::of(&chain.settings);
    let mut seeder = Seeder {
        chain,
        relocation: &relocation,
        lacking: Lacking::default(),
    };
    seeder.copy_repository(&worktree.origin, &chain.repo, b"")?;
    let mut lacking = seeder.lacking;
    super::links::make(worktree, &chain.settings, &relocation)?;
    lacking
        .ignored
        .retain(|path| !files::exists(&worktree.path.join(path)));
    lacking
        .ignored
        .sort_by_key(|path| path.matches('/').count());
    chain.snapshot()?;
    Ok(lacking)
}

struct Seeder<'a> {
    chain: &'a Chain,
    relocation: &'a Relocation,
    lacking: Lacking,
}

impl Seeder<'_> {
    /// `place` is the path of both from the top of the outermost tree.
    fn copy_repository(&mut self, from: &Repo, to: &Repo, place: &[u8]) -> Result<()> {
        copy_git_state(from, to)?;
        let listing = self.chain.list(from, Purpose::Copying, &Index::default())?;
        let tracked = listing.git.staged_entries(&self.chain.pack)?;
        let submodules = initialised_submodules(from, &tracked)?;
        let mut entries: Vec<(TreePath, Version)> = Vec::new();
        listing.top.for_each(b"", &mut |folder, name, node| {
            let path = join(folder, name);
            let is_in_submodule = submodules
                .iter()
                .any(|submodule| on_disk(&from.top, folder).starts_with(&submodule.top));
            if !is_in_submodule
                && name != b".git"
                && self.is_to_copy(from, place, &path, node.version, &tracked)
            {
                entries.push((path, node.version));
            }
        });
        let (folders, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(_, version)| version.is_folder());
        for (path, _) in &folders {
            fs::create_dir(on_disk(&to.top, path)).cannot("make the folder", path.to_string())?;
        }
        let copy = |(path, _): &&(TreePath, Version)| match self
            .relocation
            .copy(&on_disk(&from.top, path), &on_disk(&to.top, path))
        {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Some(Uncovered::path(
                join(place, path).to_string(),
                UncoveredReason::NotReadable,
            ))),
            copied => files::optional(copied)
                .map(|_| None)
                .cannot("copy", path.to_string()),
        };
        let unreadable: Vec<Option<Uncovered>> =
            others.par_iter().map(copy).collect::<Result<_, _>>()?;
        self.lacking
            .not_copied
            .extend(unreadable.into_iter().flatten());
        for submodule in submodules {
            let path = submodule
                .top
                .strip_prefix(&from.top)
                .unwrap_or(&submodule.top);
            if let Some(clone) = self.clone_submodule(&submodule, &to.top.join(path))? {
                self.copy_repository(&submodule, &clone, &join(place, path.as_str().as_bytes()))?;
            }
        }
        // This comes last and from the inside out, because a mode may forbid writing.
        for (path, version) in folders.iter().rev() {
            fs::set_permissions(on_disk(&to.top, path), Permissions::from_mode(version.mode))
                .cannot("set the mode of", path.to_string())?;
        }
        Ok(())
    }

    /// Takes note of a path that is not.
    fn is_to_copy(
        &mut self,
        from: &Repo,
        place: &[u8],
        path: &TreePath,
        version: Version,
        tracked: &BTreeMap<BString, BString>,
    ) -> bool {
        let name = || join(place, path).to_string();
        let reason = match version.content {
            Content::Cache => {
                if scan::may_be_needed(path, &on_disk(&from.top, path)) {
                    self.lacking.ignored.push(name());
                }
                return false;
            }
            Content::ClosedFolder(reason) => reason,
            Content::Unsaved(file, _)
                if file.size > LARGEST_FILE && !tracked.contains_key(path) =>
            {
                UncoveredReason::TooLarge
            }
            _ => return true,
        };
        self.lacking
            .not_copied
            .push(Uncovered::path(name(), reason));
        false
    }

    /// Makes a repository without files at `path`, on the submodule's commit. It needs no network, and shares
    /// nothing that could change.
    fn clone_submodule(&self, submodule: &Repo, path: &Utf8Path) -> Result<Option<Repo>> {
        let deadline = &self.chain.deadline;
        let clone = [
            "clone",
            "--quiet",
            "--no-checkout",
            "--template=",
            "--",
            submodule.common_dir.as_str(),
            path.as_str(),
        ];
        git::output(submodule, &clone, b"", deadline)?;
        let clone = git::repo_around(path)?;
        if let Some((clone, commit)) = clone.as_ref().zip(git::ask(
            submodule,
            &["rev-parse", "--verify", "HEAD"],
            deadline,
        )?) {
            git::output(
                clone,
                &["update-ref", "--no-deref", "HEAD", &commit],
                b"",
                deadline,
            )?;
            // The clone's own config would have the user's copy as its remote, and no nested submodule.
            let config = clone.git_dir.join("config");
            files::copy_all(&submodule.common_dir.join("config"), &config)?;
            git::ask(
                submodule,
                &[
                    "config",
                    "--file",
                    config.as_str(),
                    "--unset",
                    "core.worktree",
                ],
                deadline,
            )?;
        }
        Ok(clone)
    }
}

fn initialised_submodules(repo: &Repo, tracked: &BTreeMap<BString, BString>) -> Result<Vec<Repo>> {
    let mut submodules = Vec::new();
    for (path, _) in tracked
        .iter()
        .filter(|(_, staged)| staged.starts_with(b"160000"))
    {
        let top = repo.top.join(path.to_str_lossy().as_ref());
        if top.join(".git").exists() {
            submodules.extend(git::repo_around(&top)?.filter(|found| found.top == top));
        }
    }
    Ok(submodules)
}

/// Copies the index, which also says what a sparse checkout leaves out, and lends git-crypt's keys.
fn copy_git_state(from: &Repo, to: &Repo) -> Result<()> {
    git::copy_index(&from.git_dir, &to.git_dir)?;
    if to.git_dir != to.common_dir && to.common_dir.join("git-crypt").exists() {
        let link = to.git_dir.join("git-crypt");
        symlink("../../git-crypt", &link).cannot("link", &link)?;
    }
    Ok(())
}
