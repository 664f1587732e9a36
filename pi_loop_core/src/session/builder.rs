//! The choices of a launch, and the checks that they pass before anything changes.

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::launch::Plan;
use super::{Host, Session};
use crate::brief::Brief;
use crate::callback::Pin;
use crate::error::{Context, Error, Result};
use crate::git::{Repo, Worktree};
use crate::guardrails::Guardrails;
use crate::multiplexer::Multiplexer;
use crate::name::SessionName;
use crate::settings::{Limits, Settings};
use crate::state_dir::StateDir;
use crate::{environment, helper, program};

/// Made by [`Session::builder`]. Every choice has a default.
#[must_use]
pub struct SessionBuilder {
    name: SessionName,
    brief: Brief,
    root: Utf8PathBuf,
    settings: Settings,
    extra_arguments: Vec<String>,
    worktrees: Option<Utf8PathBuf>,
    links: Vec<Utf8PathBuf>,
    callback: bool,
    force: bool,
    host: Host,
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl SessionBuilder {
    pub(super) fn new(name: SessionName, brief: Brief) -> Self {
        let (repo, command, check_timeout) = (".".into(), strings(["pi"]), Duration::from_mins(10));
        SessionBuilder {
            name,
            brief,
            root: StateDir::DEFAULT_ROOT.into(),
            settings: Settings {
                repo,
                command,
                check_timeout,
                ..Settings::default()
            },
            extra_arguments: Vec::new(),
            worktrees: None,
            links: Vec::new(),
            callback: false,
            force: false,
            host: Host::default(),
        }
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

    /// The program and arguments that start pi; by default `pi`.
    pub fn pi(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        (self.settings.command, self.settings.plain) = (strings(command), false);
        self
    }

    /// Runs another program in plain mode, with the brief as its last argument. It reports only `Ping`,
    /// `Exited` and `Timeout`, and messages are typed into its terminal.
    pub fn worker(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        (self.settings.command, self.settings.plain) = (strings(command), true);
        self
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
        self.host.set_environment(variables);
        self
    }

    /// Adds a shell command that runs each time a turn settles.
    pub fn check(mut self, command: impl Into<String>) -> Self {
        self.settings.checks.push(command.into());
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

    /// Links an ignored path of the repo, such as `node_modules`, into the worktree, if there is one.
    pub fn link(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.links.push(path.into());
        self
    }

    /// Has pi trust the repo's own settings and extensions for this run.
    pub fn trust(mut self, trust: bool) -> Self {
        self.settings.trust = trust;
        self
    }

    /// Has pings typed into the tmux pane that this process runs in.
    pub fn callback(mut self, callback: bool) -> Self {
        self.callback = callback;
        self
    }

    /// Programs besides `claude`, `codex` and `pi` that a callback may type into.
    pub fn agents(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.agents.extend(strings(names));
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

    /// Replaces whatever has this name, even a worker that is busy or is not ours.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// An installed `pi-loop` to serve as the helper, for a program that does not call
    /// [`run_helper_if_invoked`](crate::run_helper_if_invoked).
    pub fn helper(mut self, program: impl Into<Utf8PathBuf>) -> Self {
        self.host.helper = Some(program.into());
        self
    }

    /// Starts the worker, and returns once it has accepted the brief. An idle or dead worker of the same name
    /// and repo is replaced, and its state kept aside.
    ///
    /// # Errors
    /// A bad choice fails before anything has changed. [`Error::NeedsForce`] if the name is in use, and
    /// [`Error::Start`] if the worker does not get going.
    pub fn launch(self, mux: impl Multiplexer + 'static) -> Result<Session> {
        let SessionBuilder {
            name,
            brief,
            root,
            mut settings,
            extra_arguments,
            worktrees,
            links,
            callback,
            force,
            host,
        } = self;
        let helper = helper::locate(host.helper.as_deref())?;
        settings.run = format!("{:016x}", fastrand::u64(..));
        settings.repo = settings
            .repo
            .canonicalize_utf8()
            .cannot("find the repo", &settings.repo)?;
        settings
            .repo
            .read_dir()
            .cannot("enter the repo", &settings.repo)?;
        (settings.workdir, settings.git) = (settings.repo.clone(), Repo::around(&settings.repo)?);
        // No snapshot would see into a folder that the repository around it ignores.
        if settings
            .git
            .as_ref()
            .map(|git| git.ignores(&settings.repo))
            .transpose()?
            == Some(true)
        {
            settings.git = None;
        }
        settings.command.extend(extra_arguments);
        check_programs(&mut settings, &host)?;
        if settings.fixes > 0 && settings.checks.is_empty() {
            return Err(Error::input(
                "fixing failed checks",
                "needs a check; name one with `--check`",
            ));
        }
        if let Some(name) = settings
            .pass_env
            .iter()
            .find_map(|name| name.split_once('='))
            .map(|(name, _)| name)
        {
            return Err(Error::input(
                format!("passing `{name}`"),
                "takes only the name; set its value in the environment",
            ));
        }
        if let Some(parent) = worktrees {
            let outside = || {
                Error::input(
                    "a worktree",
                    format!("needs git, and `{}` is not tracked by it", settings.repo),
                )
            };
            let path = absolute(&parent)?.join(format!("{name}-{}", &settings.run[..8]));
            let origin = settings.git.as_ref().ok_or_else(outside)?;
            settings.worktree = Some(Worktree::plan(origin, &settings.repo, &links, path)?);
        }
        let dir = StateDir::new(root, name);
        check_state_dir(&dir, &settings.repo)?;
        let pin = callback.then(Pin::here).transpose()?;
        mux.check()?;
        let session = Session {
            host,
            ..Session::new(dir, Arc::new(mux))
        };
        session.launch(Plan {
            brief,
            settings,
            helper,
            pin,
            force,
        })
    }
}

/// Checks that the worker's program and its key file are there, and makes their paths absolute.
pub(super) fn check_programs(settings: &mut Settings, host: &Host) -> Result<()> {
    let remedy = match settings.plain {
        true => "check its name and that it is executable",
        false => "install it with `npm install -g @earendil-works/pi-coding-agent`",
    };
    let name = settings
        .command
        .first_mut()
        .ok_or_else(|| Error::input("the worker's command", "is empty"))?;
    let found = program::find(name, &environment::path_of(&host.environment()));
    let found = found.ok_or_else(|| {
        Error::input(
            format!("the worker `{name}`"),
            format!("is not found; {remedy}"),
        )
    })?;
    if name.contains('/') {
        *name = found.display().to_string();
    }
    if let Some(path) = &mut settings.key_file {
        *path = absolute(path)?;
        // Only opened: its text is for the pane alone.
        if !path
            .metadata()
            .cannot("read the key file", &path)?
            .is_file()
        {
            return Err(Error::input(
                format!("the key file {path}"),
                "is not a file; name the file with the key",
            ));
        }
        File::open(&path).cannot("read the key file", &path)?;
    }
    Ok(())
}

fn check_state_dir(dir: &StateDir, repo: &Utf8Path) -> Result<()> {
    let refuse = |problem| {
        Err(Error::StateDir {
            path: dir.path().to_owned(),
            problem,
        })
    };
    if !dir.path().is_symlink()
        && dir
            .path()
            .canonicalize_utf8()
            .is_ok_and(|state| repo.starts_with(state))
    {
        return refuse("it is the repo, or a folder above it");
    } else if dir.path().as_str().contains(':') {
        return refuse("a `:` in its path would break the worker's PATH");
    }
    dir.inspect().map(drop)
}

fn absolute(path: &Utf8Path) -> Result<Utf8PathBuf> {
    camino::absolute_utf8(path).cannot("find", path)
}
