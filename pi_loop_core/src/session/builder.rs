//! The choices of a launch, and the checks that they pass before anything changes.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::launch::LaunchPlan;
use super::start::check_programs;
use super::{Launcher, Session, own_worktree, sandboxing};
use crate::agent::{self, Agent, AgentKind};
use crate::keeper::helper;
use crate::model::brief::Brief;
use crate::model::caller::Caller;
use crate::model::choices::{Force, Guardrails, Limits};
use crate::model::error::{Error, FolderProblem, Result};
use crate::model::name::SessionName;
use crate::model::sandbox::SandboxMode;
use crate::model::terms::{Budget, Terms};
use crate::ping::callback::PinnedPane;
use crate::state::capability::Capability;
use crate::store::owner::Owner;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::store::state_dir::{StateDir, StateRoot};
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::terminal::Multiplexer;
use crate::tree::git;

/// Made by [`Session::builder`]. Every choice has a default.
#[must_use]
pub struct SessionBuilder {
    name: SessionName,
    brief: Brief,
    root: Utf8PathBuf,
    store: Option<Utf8PathBuf>,
    settings: Settings,
    extra_arguments: Vec<String>,
    /// The folder in which to make a worktree, if one is wanted.
    worktrees: Option<Utf8PathBuf>,
    links: Vec<Utf8PathBuf>,
    sandbox: SandboxMode,
    caller: Option<Caller>,
    wants_callback: bool,
    expects_watcher: bool,
    force: Force,
    launcher: Launcher,
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl SessionBuilder {
    pub(super) fn new(name: SessionName, brief: Brief) -> Self {
        let builder = SessionBuilder {
            name,
            brief,
            root: StateDir::DEFAULT_ROOT.into(),
            store: None,
            settings: Settings::default(),
            extra_arguments: Vec::new(),
            worktrees: None,
            links: Vec::new(),
            sandbox: SandboxMode::default(),
            caller: None,
            wants_callback: false,
            expects_watcher: false,
            force: Force::No,
            launcher: Launcher::default(),
        };
        builder
            .repo(".")
            .pi(["pi"])
            .max_repeats(20)
            .check_timeout(Duration::from_mins(10))
    }

    fn choose_agent(
        mut self,
        agent: &dyn Agent,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.settings.agent = agent.profile().name.to_owned();
        self.settings.command = strings(command);
        self.settings.own_variables = agent
            .profile()
            .own_variables
            .map(|names| strings(names.iter().copied()));
        self
    }

    /// The folder to work in; by default the current one. It need not be in a git repository.
    pub fn repo(mut self, folder: impl Into<Utf8PathBuf>) -> Self {
        self.settings.repo = folder.into();
        self
    }

    /// The folder that holds the state directory; by default `/tmp`.
    pub fn root(mut self, folder: impl Into<Utf8PathBuf>) -> Self {
        self.root = folder.into();
        self
    }

    /// The private folder for journals, settings and snapshots; see [`StateRoot`] for the default.
    pub fn store(mut self, folder: impl Into<Utf8PathBuf>) -> Self {
        self.store = Some(folder.into());
        self
    }

    /// The program and arguments that start pi; by default `pi`.
    pub fn pi(self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.agent(AgentKind::Pi, command)
    }

    /// Makes this agent the worker, as this program and these arguments start it, such as `["codex"]`.
    pub fn agent(
        self,
        kind: AgentKind,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.choose_agent(kind.agent(), command)
    }

    /// The agent's model, in its own words. By default it is the agent's own choice.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.settings.model = Some(name.into());
        self
    }

    /// When the fixes are used up or the worker loops, has the round go on once with this model.
    pub fn escalate(mut self, model: impl Into<String>) -> Self {
        self.settings.terms.stronger_model = Some(model.into());
        self
    }

    /// The most that the worker may use. At a limit, the outcome is [`OverBudget`](crate::Outcome::OverBudget).
    pub fn budget(mut self, budget: Budget) -> Self {
        self.settings.terms.budget = budget.without_zeros();
        self
    }

    /// Goes on trying for this long through a 429, a 5xx or a dropped connection, once the agent has given up.
    pub fn retry(mut self, duration: Duration) -> Self {
        self.settings.terms.retry = duration;
        self
    }

    /// Interrupts a worker in a loop after this many more calls. The default is 20, and zero means never.
    pub fn max_repeats(mut self, calls: u32) -> Self {
        self.settings.terms.max_repeats = calls;
        self
    }

    /// Runs another program in plain mode, with the brief as its last argument. It reports only `Ping`,
    /// `Exited` and `Timeout`, and messages are typed into its terminal.
    pub fn worker(self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.choose_agent(agent::PLAIN, command)
    }

    /// More arguments for the worker, such as `--model`.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.extra_arguments.extend(strings(arguments));
        self
    }

    /// A shell file of `NAME=value` lines, sourced in the worker's terminal alone. Its values are masked in
    /// every report.
    pub fn key_file(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.settings.key_file = Some(path.into());
        self
    }

    /// Lets variables through that would be withheld as secret. A name may start or end with `*`.
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.pass_env.extend(strings(names));
        self
    }

    /// Stands in for this process's environment as the one that the worker's is made from.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.launcher.set_environment(variables);
        self
    }

    /// Adds a shell command that runs each time a turn settles.
    pub fn check(mut self, command: impl Into<String>) -> Self {
        self.settings.checks.push(command.into());
        self
    }

    /// Names files that the worker may not change, as a line of a `.gitignore` at the top of the repository or in
    /// the launch's folder would, or by their full path. A change to one counts as a failed check.
    pub fn protect(mut self, pattern: impl Into<String>) -> Self {
        self.settings.protect.push(pattern.into());
        self
    }

    /// How long each check may take; by default 10 minutes. Zero means no limit.
    pub fn check_timeout(mut self, limit: Duration) -> Self {
        self.settings.check_timeout = limit;
        self
    }

    /// Sends a failed check back to the worker, up to this many times for each instruction.
    pub fn fix(mut self, attempts: u32) -> Self {
        self.settings.fixes = attempts;
        self
    }

    /// Gives the worker its own git worktree, in a new folder under `parent`. Choose a place that survives
    /// a reboot: until it is applied, the work is nowhere else.
    pub fn worktree(mut self, parent: impl Into<Utf8PathBuf>) -> Self {
        self.worktrees = Some(parent.into());
        self
    }

    /// Gives the worktree, if there is one, an ignored path of the repo such as `node_modules`. What the worker writes
    /// there does not reach the repo's own.
    pub fn link(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.links.push(path.into());
        self
    }

    /// Whether the worker and its checks run in a sandbox; by default they do wherever that works.
    pub fn sandbox(mut self, mode: SandboxMode) -> Self {
        self.sandbox = mode;
        self
    }

    /// Lets the worker and its checks write to this path too. It must exist.
    pub fn allow_write(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.lifts.write.push(path.into());
        self
    }

    /// Lets the worker and its checks see this path, which the sandbox would hide. It must exist.
    pub fn allow_read(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.lifts.read.push(path.into());
        self
    }

    /// Who the session is to belong to; by default, whoever works in its repo.
    pub fn caller(mut self, caller: Caller) -> Self {
        self.caller = Some(caller);
        self
    }

    /// Has the agent trust the repo's own settings and extensions for this run.
    pub fn trust(mut self, trust: bool) -> Self {
        self.settings.trust = trust;
        self
    }

    /// Has pings typed into the tmux pane that this process runs in.
    pub fn callback(mut self, callback: bool) -> Self {
        self.wants_callback = callback;
        self
    }

    /// Programs besides `claude`, `codex` and `pi` that a callback may type into.
    pub fn agents(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.callback_programs.extend(strings(names));
        self
    }

    /// More daemons to leave running when the worker ends: program names, or `*text*` in a command line.
    pub fn spare(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.spare.extend(strings(patterns));
        self
    }

    /// Adds and lifts rules of the guard.
    pub fn guardrails(mut self, guardrails: Guardrails) -> Self {
        self.settings.guardrails = guardrails;
        self
    }

    /// The limits of every watcher that sets none of its own.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Has the keeper run this shell command for each report, with the report's JSON on standard input, whether or
    /// not anyone watches. It runs outside the sandbox, for at most ten seconds.
    pub fn on_wake(mut self, command: impl Into<String>) -> Self {
        self.settings.on_wake = Some(command.into());
        self
    }

    /// Does [`Session::expect_watcher`] before the worker starts.
    pub fn expect_watcher(mut self, expects_watcher: bool) -> Self {
        self.expects_watcher = expects_watcher;
        self
    }

    /// Replaces whatever has this name, even a worker that is busy or is not ours.
    pub fn force(mut self, force: impl Into<Force>) -> Self {
        self.force = force.into();
        self
    }

    /// An installed `pi-loop` to serve as the helper, for a program that does not call
    /// [`run_helper_if_invoked`](crate::run_helper_if_invoked).
    pub fn helper(mut self, program: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.helper = Some(program.into());
        self
    }

    /// Starts the worker, and returns once it has accepted the brief. An idle or dead worker of the same name
    /// and repo is replaced, and its state kept aside.
    ///
    /// # Errors
    /// A bad choice fails before anything has changed. So do [`Error::NameInUse`] and [`Error::UnappliedWork`].
    /// [`Error::Start`] says that the worker did not get going.
    pub fn launch(self, mux: impl Multiplexer + 'static) -> Result<Session> {
        let helper = helper::locate(self.launcher.helper.as_deref())?;
        let mut settings = self.checked_settings()?;
        let links = self.plan_worktree(&mut settings)?;
        let dir = self.checked_state_dir(&settings.repo)?;
        let callback_pane = self
            .wants_callback
            .then(PinnedPane::of_this_process)
            .transpose()?;
        mux.check()?;
        let mut session = Session::new(dir, Arc::new(mux));
        session.launcher = self.launcher;
        let caller = self
            .caller
            .unwrap_or_else(|| Caller::in_folder(&settings.repo));
        session.caller = Some(caller.clone());
        session.launch(LaunchPlan {
            owner: Owner::new(settings.repo.clone(), caller),
            brief: self.brief,
            settings,
            links,
            helper,
            callback_pane,
            force: self.force,
            expects_watcher: self.expects_watcher,
        })
    }

    fn checked_settings(&self) -> Result<Settings> {
        let mut settings = self.settings.clone();
        settings.run = format!("{:016x}", fastrand::u64(..));
        settings.repo = settings
            .repo
            .canonicalize_utf8()
            .cannot("find the repo", &settings.repo)?;
        settings
            .repo
            .read_dir()
            .cannot("enter the repo", &settings.repo)?;
        settings.workdir = settings.repo.clone();
        // No snapshot would see into a folder that the repository around it ignores.
        if let Some(around) = git::repo_around(&settings.repo)?
            && !git::is_ignored(&around, &settings.repo)?
        {
            settings.git = Some(around);
        }
        settings
            .command
            .extend(self.extra_arguments.iter().cloned());
        check_programs(&mut settings, &self.launcher)?;
        if !settings.protect.is_empty() && settings.git.is_none() {
            return Err(Error::ProtectNeedsGit {
                repo: settings.repo,
            });
        }
        let has_terms = settings.model.is_some()
            || settings.terms
                != Terms {
                    max_repeats: settings.terms.max_repeats,
                    ..Terms::default()
                };
        if has_terms
            && !agent::of(&settings)?
                .profile()
                .capabilities
                .contains(&Capability::Turns)
        {
            return Err(Error::TermsNeedAgent);
        }
        if settings.fixes > 0 && settings.all_checks().is_empty() {
            return Err(Error::FixWithoutCheck);
        }
        if let Some((name, _value)) = settings
            .pass_env
            .iter()
            .find_map(|name| name.split_once('='))
        {
            return Err(Error::PassEnvWithValue {
                name: name.to_owned(),
            });
        }
        sandboxing::settle(&mut settings, self.sandbox, &self.launcher)?;
        Ok(settings)
    }

    /// Returns the worktree's links.
    fn plan_worktree(&self, settings: &mut Settings) -> Result<Vec<String>> {
        let Some(parent) = &self.worktrees else {
            return Ok(Vec::new());
        };
        // A sandbox cannot mount anything at a path that leads through a link.
        let parent = files::resolve(&files::absolute(parent));
        let path = parent.join(format!("{}-{}", self.name, &settings.run[..8]));
        own_worktree::plan(settings, path, &self.links, &self.launcher.environment())
    }

    fn checked_state_dir(&self, repo: &Utf8Path) -> Result<StateDir> {
        let mut root = StateRoot::new(&self.root);
        if let Some(store) = &self.store {
            root = root.with_store(store);
        }
        let dir = StateDir::new(root, self.name.clone());
        if !dir.path().is_symlink() && repo.starts_with(files::resolve(dir.path())) {
            return Err(Error::StateDir {
                path: dir.path().to_owned(),
                problem: FolderProblem::HoldsTheRepo,
            });
        }
        SessionFiles::check_place(&dir)?;
        Ok(dir)
    }
}
