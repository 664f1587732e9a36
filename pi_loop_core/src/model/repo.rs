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
    /// Ignored paths of the origin that are linked in, from the top of the tree.
    pub links: Vec<String>,
    /// The git tree that the worker was given. Only state of format 1 has this.
    #[serde(default)]
    pub seed: Option<String>,
}
