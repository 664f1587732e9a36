//! What a supervisor asks of the sandbox, and what a launch made of that.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

/// Whether the worker and its checks run in a sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxMode {
    /// They do if this machine can make one. [`Status::sandbox`](crate::Status::sandbox) tells.
    #[default]
    Auto,
    /// They do, or the launch fails.
    On,
    /// They do not.
    Off,
}

/// Why a machine cannot make a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum SandboxProblem {
    #[error("it needs Linux")]
    NotLinux,
    #[error("bubblewrap is not installed")]
    NotInstalled,
    #[error("its trial run failed: {message}")]
    TrialFailed { message: String },
}

/// Paths that the sandbox lets through, each with all that is below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lifts {
    pub write: Vec<Utf8PathBuf>,
    pub read: Vec<Utf8PathBuf>,
}

/// The sandbox of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SandboxSettings {
    /// It is looked up before the worker starts, because a folder on `PATH` may be the worker's to write.
    pub bubblewrap: Utf8PathBuf,
    pub lifts: Lifts,
    /// What is to be hidden, and is named only by variables that the worker does not get.
    pub hidden: Vec<Utf8PathBuf>,
}
