//! A worker's own detached worktree, seeded with the user's uncommitted work.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::snapshot::Capture;
use super::{Repo, Store, command, succeed};
use crate::error::{Context, Error, Result};
use crate::lock::Lock;
use crate::report::Change;
use crate::state_dir::{StateDir, make_folder};

/// Kept from the seeding on: if the worker ignores one of the user's files, applying must not delete it.
const INDEX: &str = "worktree.index";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Worktree {
    pub path: Utf8PathBuf,
    pub origin: Repo,
    /// From the top of the tree.
    pub links: Vec<String>,
    /// The tree that the worker was given.
    pub seed: String,
}

impl Worktree {
    /// Checks that a worktree of `origin` can be made, with `links` from the folder `repo`. Makes nothing.
    pub fn plan(
        origin: &Repo,
        repo: &Utf8Path,
        links: &[Utf8PathBuf],
        path: Utf8PathBuf,
    ) -> Result<Worktree> {
        if origin.ask(&["rev-parse", "--verify", "HEAD"])?.is_none() {
            return Err(Error::input(
                "a worktree",
                "needs a commit to start from; make one, or launch without",
            ));
        }
        let link = |link: &Utf8PathBuf| {
            let refuse = |problem| Error::input(format!("the link `{link}`"), problem);
            let source: Utf8PathBuf = repo.join(link).components().collect();
            let inside = source.strip_prefix(&origin.top).ok();
            let inside = inside.filter(|path| {
                path.components()
                    .all(|part| matches!(part, Utf8Component::Normal(_)))
            });
            let inside = inside.ok_or_else(|| {
                refuse("is not inside the repository; name it from REPO, without `..`")
            })?;
            if !source.exists() {
                return Err(refuse("does not exist; create it, or do not link it"));
            } else if !origin.ignores(&source)? {
                return Err(refuse(
                    "is not ignored by git, so the worktree gets its own copy; do not link it",
                ));
            }
            Ok(inside.to_string())
        };
        let links: BTreeSet<String> = links.iter().map(link).collect::<Result<_>>()?;
        Ok(Worktree {
            path,
            origin: origin.clone(),
            links: links.into_iter().collect(),
            seed: String::new(),
        })
    }

    /// Makes it. Returns it as a repository, and what could not be copied into it.
    pub fn create(&mut self, dir: &StateDir) -> Result<(Repo, Vec<String>)> {
        make_folder(&self.path)?;
        self.path = self.path.canonicalize_utf8().cannot("find", &self.path)?;
        self.administer(&["add", "--detach", self.path.as_str(), "HEAD"])?;
        let repo = Repo::around(&self.path)?
            .ok_or_else(|| Error::program("git", "it made no worktree"))?;
        let store = Store::open(dir, &repo, &self.links)?;
        let afresh = |store: &Store| {
            store
                .seed(INDEX)
                .and_then(|()| store.capture(INDEX, &BTreeSet::new(), &[]))
        };
        let (theirs, clean) = (afresh(&store.beside(&self.origin))?, afresh(&store)?);
        let uncovered = theirs.uncovered();
        store.play(&[(clean.tree, theirs.tree)])?;
        for link in &self.links {
            let path = self.path.join(link);
            let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            made.and_then(|()| symlink(self.origin.top.join(link), &path))
                .cannot("link", &path)?;
        }
        self.seed = capture(&store)?.tree;
        Ok((repo, uncovered))
    }

    /// Merges into the origin what has changed here since the tree `applied`. Returns the new such tree, what
    /// changed in the origin, and what could not be carried over.
    pub fn apply(
        &self,
        store: &Store,
        applied: &str,
    ) -> Result<(String, Vec<Change>, Vec<String>)> {
        let now = capture(store)?;
        let changes = store
            .beside(&self.origin)
            .play(&[(applied.to_owned(), now.tree.clone())])?;
        Ok((now.tree.clone(), changes, now.uncovered()))
    }

    /// In doubt, yes.
    pub fn has_work_since(&self, store: &Store, applied: &str) -> bool {
        self.path.exists()
            && !capture(store).is_ok_and(|now| now.tree == applied && now.uncovered.is_empty())
    }

    pub fn remove(&self) -> Result<()> {
        // git refuses a worktree with submodules, and cannot help once the repository is gone.
        crate::files::remove(&self.path)?;
        let _ = self.administer(&["remove", "--force", self.path.as_str()]);
        Ok(())
    }

    /// One at a time: git fails on another worktree that is half made.
    fn administer(&self, arguments: &[&str]) -> Result<()> {
        let _lock = Lock::exclusive(&self.origin.common_dir)?;
        succeed(
            &mut command(&self.origin.top, &[&["worktree"], arguments].concat())?,
            b"",
        )
        .map(drop)
    }
}

fn capture(store: &Store) -> Result<Capture> {
    store.capture(INDEX, &BTreeSet::new(), &[])
}
