//! The tree that a worker edits: snapshots of it, and what can be done with them.
//!
//! All of it uses a private index and a private object folder, with the repository's objects as an alternate, so
//! nothing is written under `.git`.

mod checkout;
mod compare;
pub(crate) mod git;
mod round;
pub(crate) mod rounds;
mod snapshot;
pub(crate) mod worktree;

use std::ffi::OsStr;
use std::process::{Command, Output};
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};

pub(crate) use self::compare::Span;
use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::lock::Lock;

/// The name of an index that is never written, for commands that compare trees. Reading a real one takes longer
/// than they do.
const NO_INDEX: &str = "none.index";

/// A working tree, and the private folder that holds a session's snapshots of it. It holds the snapshots' lock.
#[derive(Clone)]
pub(crate) struct Snapshots {
    repo: Repo,
    folder: Utf8PathBuf,
    /// Paths in the tree that are ours and not the user's.
    excluded: Vec<String>,
    deadline: Deadline,
    _lock: Arc<Lock>,
}

impl Snapshots {
    /// The snapshots of the tree that the session's worker edits. All that is done with them ends at `deadline`.
    pub fn of_worker(
        files: &SessionFiles,
        settings: &Settings,
        deadline: &Deadline,
    ) -> Result<Snapshots> {
        let not_in_git = || Error::NotInGit {
            name: files.name().clone(),
            repo: settings.repo.clone(),
        };
        let links = settings
            .worktree
            .as_ref()
            .map_or(&[][..], |worktree| &worktree.links);
        Snapshots::open(
            files,
            settings.git.as_ref().ok_or_else(not_in_git)?,
            links,
            deadline,
        )
    }

    fn open(
        files: &SessionFiles,
        repo: &Repo,
        links: &[String],
        deadline: &Deadline,
    ) -> Result<Snapshots> {
        let lock = Lock::exclusive_by(&files.lock(LockKind::Snapshots), deadline)?;
        let folder = files.run_file("snapshots");
        let alternates = folder.join("objects/info/alternates");
        if !alternates.exists() {
            files::make_folder(&folder.join("objects/info"))?;
            files::replace(
                &alternates,
                format!("{}/objects\n", repo.common_dir).as_bytes(),
            )?;
        }
        let root = files.dir().root();
        let ours = [root.path(), files.shared().path(), root.store()];
        let mut excluded = links.to_vec();
        excluded.extend(
            ours.into_iter()
                .filter_map(|folder| folder_inside(repo, folder)),
        );
        excluded.push(format!("{}/", checkout::STAGING));
        Ok(Snapshots {
            repo: repo.clone(),
            folder,
            excluded,
            deadline: deadline.clone(),
            _lock: Arc::new(lock),
        })
    }

    /// The same snapshots, for another working tree of the repository.
    fn for_tree(&self, repo: &Repo) -> Snapshots {
        Snapshots {
            repo: repo.clone(),
            ..self.clone()
        }
    }

    /// A git command that uses the private index of this name.
    fn command(&self, index: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = git::command(&self.repo.top, arguments)?;
        command.env("GIT_DIR", &self.repo.git_dir);
        command.env("GIT_WORK_TREE", &self.repo.top);
        command.env("GIT_INDEX_FILE", self.folder.join(index));
        command.env("GIT_OBJECT_DIRECTORY", self.folder.join("objects"));
        Ok(command)
    }

    fn run(&self, command: &mut Command) -> Result<Output> {
        git::run(command, b"", &self.deadline)
    }

    /// Runs git with the private index of this name, and returns what it prints.
    fn git(&self, index: &str, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        git::succeed(&mut self.command(index, arguments)?, input, &self.deadline)
    }
}

/// `folder` from the top of the tree and with a final `/`, if it is below the top.
fn folder_inside(repo: &Repo, folder: &Utf8Path) -> Option<String> {
    let real = files::resolve(folder);
    let inside = real.strip_prefix(&repo.top).ok()?;
    (!inside.as_str().is_empty()).then(|| format!("{inside}/"))
}
