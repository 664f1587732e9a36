//! Where a worker's tree is. The folder `tree/` acts on these values.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// A working tree of a git repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Repo {
    pub top: Utf8PathBuf,
    /// This working tree's own git folder, which has its index and its `HEAD`.
    pub git_dir: Utf8PathBuf,
    /// The git folder that all of the repository's working trees share.
    pub common_dir: Utf8PathBuf,
}

/// A detached worktree that we made for one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Worktree {
    pub path: Utf8PathBuf,
    /// The user's own working tree, into which the work is applied.
    pub origin: Repo,
    /// Ignored paths of the origin that it shares, from the top of the tree. Each is a symlink, or in the sandbox
    /// a read-only mount.
    pub links: Vec<String>,
    /// Those that the sandbox shows copy-on-write.
    #[serde(default)]
    pub views: Vec<String>,
    /// Those of which it has a copy.
    #[serde(default)]
    pub copies: Vec<String>,
    /// The active Python environment, if that is outside the origin and the worker has a copy of it.
    #[serde(default)]
    pub outside_venv: Option<Utf8PathBuf>,
    /// The git tree that the worker was given. Only state of format 1 has this.
    #[serde(default)]
    pub seed: Option<String>,
}

impl Worktree {
    /// The folder beside it, for what belongs to it and is no part of the tree.
    pub fn aside(&self) -> Utf8PathBuf {
        format!("{}.aside", self.path).into()
    }

    pub fn venv_copy(&self) -> Utf8PathBuf {
        self.aside().join("venv")
    }

    /// Stands in for a folder outside the project in which the user has cargo build.
    pub fn cargo_target(&self) -> Utf8PathBuf {
        self.aside().join("cargo-target")
    }

    /// Links to the worktree's version of each program on `PATH` that is a link into the origin.
    pub fn programs(&self) -> Utf8PathBuf {
        self.aside().join("bin")
    }
}
