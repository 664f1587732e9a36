//! What was fixed at launch. The keeper, the guard and later commands all read it from here, so a worker that
//! edits a config file changes nothing.

use std::time::Duration;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files;
use crate::git::{Repo, Store, Worktree};
use crate::guardrails::Guardrails;
use crate::state_dir::StateDir;

const FILE: &str = "settings.json";

/// When a watcher gives up waiting. `None` leaves the choice to the next source; zero means never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The fallback wake-up, counted from the watcher's start. By default 25 minutes.
    pub timeout: Option<Duration>,
    /// How long the worker may be silent. By default 3 minutes for the model and 10 for a command.
    pub stall: Option<Duration>,
}

impl Limits {
    /// These limits, with `fallback` for those that are not set.
    #[must_use]
    pub fn or(self, fallback: Limits) -> Limits {
        Limits {
            timeout: self.timeout.or(fallback.timeout),
            stall: self.stall.or(fallback.stall),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Tells this launch from any other of the same name.
    pub run: String,
    /// The folder that the user named.
    pub repo: Utf8PathBuf,
    /// Where the worker runs: `repo`, or the same place in the worktree.
    pub workdir: Utf8PathBuf,
    /// The git repository around `workdir`.
    pub git: Option<Repo>,
    pub worktree: Option<Worktree>,
    /// The worker's program and arguments.
    pub command: Vec<String>,
    /// The worker is not pi.
    pub plain: bool,
    pub trust: bool,
    pub key_file: Option<Utf8PathBuf>,
    pub pass_env: Vec<String>,
    pub checks: Vec<String>,
    pub check_timeout: Duration,
    pub fixes: u32,
    pub limits: Limits,
    pub guardrails: Guardrails,
    pub spare: Vec<String>,
    pub agents: Vec<String>,
}

impl Settings {
    /// `None` for a session that a script started.
    pub fn find(dir: &StateDir) -> Result<Option<Settings>> {
        files::load(&dir.run(FILE))
    }

    pub fn load(dir: &StateDir) -> Result<Settings> {
        Settings::find(dir)?.ok_or_else(|| Error::Foreign {
            name: dir.name().clone(),
        })
    }

    pub fn save(&self, dir: &StateDir) -> Result<()> {
        files::save(&dir.run(FILE), self)
    }

    /// The snapshots of the tree that the worker edits.
    pub fn store(&self, dir: &StateDir) -> Result<Store> {
        let problem = format!("has no diff: `{}` is not tracked by git", self.repo);
        let repo = self.git.as_ref().ok_or_else(|| Error::Refused {
            name: dir.name().clone(),
            problem,
        })?;
        Store::open(
            dir,
            repo,
            self.worktree
                .as_ref()
                .map_or(&[], |worktree| &worktree.links),
        )
    }

    /// The top of the tree that the worker edits.
    pub fn tree(&self) -> &Utf8PathBuf {
        self.git.as_ref().map_or(&self.workdir, |git| &git.top)
    }
}
