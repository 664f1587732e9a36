//! Snapshots of a working tree, and what can be done with them: diff, merge and write back.
//!
//! All of it uses a private index and a private object folder, with the repository's objects as an
//! alternate, so nothing is written under `.git`.

mod checkout;
mod compare;
mod round;
mod snapshot;
mod worktree;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

pub(crate) use self::compare::Span;
pub(crate) use self::worktree::Worktree;
use crate::error::{Error, Result};
use crate::lock::Lock;
use crate::state_dir::{Guarded, StateDir, make_folder};
use crate::{files, program};

/// These would point git at another repository than the one in the current directory.
pub(crate) const LOCATION_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_QUARANTINE_PATH",
];

/// The user's settings that would write under `.git`, run their programs, or hide an edit.
const OVERRIDES: &[&str] = &[
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.ignoreStat=false",
    "core.checkStat=default",
    "core.trustctime=true",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.fsync=none",
    "index.sparse=false",
    "index.skipHash=true",
    "merge.directoryRenames=false",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Repo {
    pub top: Utf8PathBuf,
    git_dir: Utf8PathBuf,
    /// Shared by all of the repository's worktrees.
    pub common_dir: Utf8PathBuf,
}

impl Repo {
    /// The working tree that `folder` is in, if any.
    pub fn around(folder: &Utf8Path) -> Result<Option<Repo>> {
        if program::find_here("git").is_none() {
            return Ok(None);
        }
        let ask = [
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
        ];
        match succeed(&mut command(folder, &ask)?, b"") {
            Ok(reply) => match String::from_utf8_lossy(&reply).lines().collect::<Vec<_>>()[..] {
                [top, git, common] => Ok(Some(Repo {
                    top: top.into(),
                    git_dir: git.into(),
                    common_dir: common.into(),
                })),
                _ => Err(Error::program(
                    "git",
                    "cannot make out the repository; pi-loop needs git 2.38 or later",
                )),
            },
            Err(Error::Program { message, .. })
                if message.contains("not a git repository")
                    || message.contains("must be run in a work tree") =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn ignores(&self, path: &Utf8Path) -> Result<bool> {
        Ok(path != self.top
            && self
                .ask(&["check-ignore", "-q", "--", path.as_str()])?
                .is_some())
    }

    /// Runs git on the repository as it is, and returns the reply; `None` if git says no.
    pub fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let output = run(&mut command(&self.top, arguments)?, b"")?;
        Ok(output.status.success().then(|| line(&output.stdout)))
    }
}

/// A working tree, and the private folder that holds a session's snapshots. Holds the snapshots' lock.
pub(crate) struct Store {
    repo: Repo,
    folder: Utf8PathBuf,
    /// Paths that are ours, not the user's.
    excluded: Vec<String>,
    _lock: std::sync::Arc<Lock>,
}

impl Store {
    pub fn open(dir: &StateDir, repo: &Repo, links: &[String]) -> Result<Store> {
        let (_lock, folder) = (
            Lock::exclusive(&dir.lock(Guarded::Snapshots))?.into(),
            dir.run("snapshots"),
        );
        let alternates = folder.join("objects/info/alternates");
        if !alternates.exists() {
            make_folder(&folder.join("objects/info"))?;
            files::replace(
                &alternates,
                format!("{}/objects\n", repo.common_dir).as_bytes(),
            )?;
        }
        let root = dir.root().canonicalize_utf8().unwrap_or_default();
        let state = match root.strip_prefix(&repo.top) {
            Ok(inside) if inside.as_str().is_empty() => Some(format!("{}/", dir.name())),
            inside => inside.ok().map(|inside| format!("{inside}/")),
        };
        let excluded = links
            .iter()
            .cloned()
            .chain(state)
            .chain([format!("{}/", checkout::STAGING)])
            .collect();
        Ok(Store {
            repo: repo.clone(),
            folder,
            excluded,
            _lock,
        })
    }

    /// The same snapshots, for another working tree of the repository.
    fn beside(&self, repo: &Repo) -> Store {
        let (folder, excluded) = (self.folder.clone(), self.excluded.clone());
        Store {
            repo: repo.clone(),
            folder,
            excluded,
            _lock: self._lock.clone(),
        }
    }

    /// A git command that uses the private index of this name.
    fn command(&self, index: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut git = command(&self.repo.top, arguments)?;
        git.env("GIT_DIR", &self.repo.git_dir)
            .env("GIT_WORK_TREE", &self.repo.top);
        git.env("GIT_INDEX_FILE", self.folder.join(index))
            .env("GIT_OBJECT_DIRECTORY", self.folder.join("objects"));
        Ok(git)
    }

    fn git(&self, index: &str, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        succeed(&mut self.command(index, arguments)?, input)
    }
}

/// The name of an index that is never written, for commands that compare trees: reading a real one takes
/// longer than they do.
const NO_INDEX: &str = "none.index";

/// Builds every git command of ours.
fn command(folder: &Utf8Path, arguments: &[impl AsRef<OsStr>]) -> Result<Command> {
    let missing = || Error::Unreachable {
        program: "git".into(),
        message: "it is not on PATH; install git".into(),
    };
    let mut git = Command::new(program::find_here("git").ok_or_else(missing)?);
    git.arg("-C")
        .arg(folder)
        .args(OVERRIDES.iter().flat_map(|setting| ["-c", setting]))
        .args(arguments);
    for name in LOCATION_VARIABLES {
        git.env_remove(name);
    }
    // In its own process group, so that Ctrl-C in the worker's pane does not spoil a snapshot.
    git.env("GIT_OPTIONAL_LOCKS", "0")
        .env("LC_ALL", "C")
        .process_group(0);
    Ok(git)
}

fn run(git: &mut Command, input: &[u8]) -> Result<Output> {
    program::run(git, input, None).map_err(|error| Error::program("git", error))
}

fn succeed(git: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let output = run(git, input)?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(Error::program("git", program::complaint(&output)))
    }
}

/// The items of `-z` output.
fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|&byte| byte == 0)
        .filter(|item| !item.is_empty())
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn line(output: &[u8]) -> String {
    lossy(output.trim_ascii_end())
}
