//! What was fixed at launch. The keeper, the guard and later commands all read it from here, so a worker that
//! edits a config file changes nothing.

use std::io;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format1;
use super::session_files::{RUN, SessionFiles};
use crate::model::choices::{Guardrails, Limits};
use crate::model::error::Result;
use crate::model::repo::{Repo, Worktree};
use crate::model::sandbox::{SandboxProblem, SandboxSettings};
use crate::model::terms::Terms;
use crate::sys::files;

pub(super) const FILE: &str = "settings.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// A random id that tells this launch from any other of the same name.
    pub run: String,
    /// The folder that the user named.
    pub repo: Utf8PathBuf,
    /// Where the worker runs: `repo`, or the same place in the worktree.
    pub workdir: Utf8PathBuf,
    /// The git repository around `workdir`.
    pub git: Option<Repo>,
    pub worktree: Option<Worktree>,
    /// The name of the agent that drives the worker.
    pub agent: String,
    /// The worker's program and arguments.
    pub command: Vec<String>,
    /// Whether the agent may load the repo's own settings and extensions.
    pub trust: bool,
    pub key_file: Option<Utf8PathBuf>,
    /// The names of private variables that the worker gets all the same.
    pub pass_env: Vec<String>,
    /// The variables that are the agent's own login. `None` if its key may have any name.
    #[serde(default)]
    pub own_variables: Option<Vec<String>>,
    /// The model that was asked for, in the agent's own words.
    #[serde(default)]
    pub model: Option<String>,
    #[serde(default)]
    pub terms: Terms,
    pub checks: Vec<String>,
    /// What the worker may not change, as lines of a `.gitignore`.
    #[serde(default)]
    pub protect: Vec<String>,
    pub check_timeout: Duration,
    /// How many times a failed check may go back to the worker, for each instruction.
    pub fixes: u32,
    pub limits: Limits,
    pub guardrails: Guardrails,
    #[serde(default)]
    pub sandbox: Option<SandboxSettings>,
    /// Why there is no sandbox, although one was wanted.
    #[serde(default)]
    pub sandbox_problem: Option<SandboxProblem>,
    /// The `.git` of each repository that was inside the tree at the launch, from the tree's top.
    #[serde(default)]
    pub nested_repositories: Vec<Utf8PathBuf>,
    /// More daemons that may outlive the worker.
    pub spare: Vec<String>,
    /// More programs that a callback may type into.
    pub callback_programs: Vec<String>,
    /// The shell command that gets each report.
    #[serde(default)]
    pub on_wake: Option<String>,
}

impl Settings {
    pub(super) fn exist(files: &SessionFiles) -> bool {
        files.run_file(FILE).exists()
    }

    /// Returns `None` if no launch of ours has saved any.
    pub fn find(files: &SessionFiles) -> Result<Option<Settings>> {
        let Some(mut saved) = files.load_json(FILE)? else {
            return Ok(None);
        };
        format1::upgrade_settings(&mut saved);
        serde_json::from_value(saved)
            .map(Some)
            .map_err(|error| files.damaged(&files.run_file(FILE), error.into()))
    }

    /// The settings of a session that must have them.
    pub fn load(files: &SessionFiles) -> Result<Settings> {
        let missing = || files.damaged(&files.run_file(FILE), io::ErrorKind::NotFound.into());
        Settings::find(files)?.ok_or_else(missing)
    }

    pub fn save(&self, files: &SessionFiles) -> Result<()> {
        Ok(files::save_json(&files.run_file(FILE), self)?)
    }

    /// The worktree of each session in a store.
    pub fn worktrees_in(store: &Utf8Path) -> Vec<Utf8PathBuf> {
        let inside = |folder: &Utf8Path| files::entries_of(folder).map(|entry| entry.into_path());
        let sessions = inside(store).flat_map(|root| inside(&root).collect::<Vec<_>>());
        let saved = sessions
            .filter_map(|session| files::load_json::<Value>(&session.join(RUN).join(FILE)).ok()?);
        saved
            .filter_map(|settings| Some(settings["worktree"]["path"].as_str()?.into()))
            .collect()
    }

    /// The name under which the protection of files shows among the checks, if any are protected.
    pub fn protection_check(&self) -> Option<String> {
        (!self.protect.is_empty()).then(|| format!("protect {}", self.protect.join(" ")))
    }

    /// The name of each check, in order.
    pub fn all_checks(&self) -> Vec<String> {
        self.protection_check()
            .into_iter()
            .chain(self.checks.iter().cloned())
            .collect()
    }

    /// The settings that the session would have if it worked in the user's own tree.
    pub fn in_users_tree(&self) -> Settings {
        Settings {
            workdir: self.repo.clone(),
            git: self.users_repo().cloned(),
            worktree: None,
            ..self.clone()
        }
    }

    /// The top of the tree that the worker edits.
    pub fn tree(&self) -> &Utf8Path {
        self.git.as_ref().map_or(&self.workdir, |git| &git.top)
    }

    /// Where the worker finds that tree. The sandbox shows a worktree in the place of the user's own.
    pub fn tree_as_seen(&self) -> &Utf8Path {
        match (&self.sandbox, &self.worktree) {
            (Some(_), Some(worktree)) => &worktree.origin.top,
            _ => self.tree(),
        }
    }

    pub fn workdir_as_seen(&self) -> &Utf8Path {
        if self.sandbox.is_some() {
            &self.repo
        } else {
            &self.workdir
        }
    }

    /// Whether a command of the worker's could change the repository's refs, index or config.
    pub fn may_write_git_folder(&self) -> bool {
        let (Some(sandbox), Some(repo)) = (&self.sandbox, self.users_repo()) else {
            return true;
        };
        sandbox
            .lifts
            .write
            .iter()
            .any(|lifted| lifted.starts_with(&repo.common_dir))
    }

    /// The file name of the worker's program.
    pub fn program_name(&self) -> &str {
        self.command
            .first()
            .and_then(|program| program.rsplit('/').next())
            .unwrap_or_default()
    }

    /// The user's own repository. It is also the worker's, unless that has a worktree.
    pub fn users_repo(&self) -> Option<&Repo> {
        let origin = self.worktree.as_ref().map(|worktree| &worktree.origin);
        origin.or(self.git.as_ref())
    }
}
