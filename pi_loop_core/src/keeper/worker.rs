//! The worker's process: preparing it, starting it, ending it and recording its exit.

use std::env;
use std::process::Command;
use std::time::Duration;

use rustix::process::WaitStatus;

use super::helper::Role;
use super::sandboxed::{Progress, Sandboxed};
use super::{Keeper, helper};
use crate::agent::{self, Start};
use crate::model::error::{Error, Result};
use crate::model::outcome::Exit;
use crate::model::start::StartFailure;
use crate::model::variables::{self, Variables};
use crate::policy::environment;
use crate::policy::key_file::{self, KeyFile};
use crate::policy::sandbox::{Occupant, Sandbox};
use crate::state::life::Process;
use crate::state::record::{Death, Record};
use crate::state::tree::Actor;
use crate::sys::io_failure::Context;
use crate::sys::sweep::{self, Sweep};
use crate::sys::{processes, program, text};

/// How long the worker has to leave when it is told to.
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) enum Worker {
    /// It starts at once or, if it tells of no tool calls, when the tree is on record.
    Prepared(Box<Command>),
    /// It runs with this process id.
    Running(u32),
    /// We have ended it, and not reaped it yet. `Death` has what there was to see just before.
    Ended(u32, Death),
    Gone,
}

impl Keeper<'_> {
    pub(super) fn prepare_worker(&mut self) -> Result<()> {
        self.helper = helper::install(&self.files, &self.settings, &self.helper)?;
        let key = match &self.settings.key_file {
            Some(path) => key_file::source(path)?,
            None => KeyFile::default(),
        };
        let mut variables: Variables = env::vars_os().collect();
        self.recorder
            .secrets
            .add_environment(&variables, &self.settings.pass_env);
        self.recorder.secrets.add_key_file(&key);
        self.recorder
            .secrets
            .add_known_files(&self.settings, &variables);
        self.recorder.secrets.save(&self.files)?;
        key.save_names(&self.files)?;

        variables.extend(
            key.variables
                .into_iter()
                .filter(|(name, _)| environment::is_for_agent(name, &self.settings)),
        );
        // The key file may have set `PATH`.
        environment::put_guard_first(&mut variables, &self.files);
        let (name, arguments) = self
            .settings
            .command
            .split_first()
            .ok_or(Error::EmptyCommand)?;
        let mut command =
            match Sandbox::prepare(&self.files, &self.settings, &variables, Occupant::Worker)? {
                Some(sandbox) => {
                    let (mut command, sandboxed) =
                        Sandboxed::command(&sandbox, &self.helper, &self.files, Occupant::Worker)?;
                    self.sandboxed = Some(sandboxed);
                    command.arg(name);
                    command
                }
                None => Command::new(
                    program::find(name, &variables::path_of(&variables))
                        .unwrap_or_else(|| name.into()),
                ),
            };
        command.env_clear().envs(variables);
        let helper = self.helper.display().to_string();
        let hook_words = Role::Hook.arguments(&self.files);
        let hook_command =
            shlex::try_join([&helper].into_iter().chain(&hook_words).map(String::as_str))
                .unwrap_or_default();
        let start = Start {
            hook_command,
            journal: &self.recorder.journal,
            settings: &self.settings,
            arguments,
            waker: self.dir_watcher.waker(),
        };
        self.driver = Some(agent::of(&self.settings)?.connect(&mut command, &start)?);
        self.worker = Worker::Prepared(Box::new(command));
        Ok(())
    }

    pub(super) fn start_worker(&mut self) {
        let Worker::Prepared(command) = &mut self.worker else {
            return;
        };
        if !self.recorder.state().may_start(&Actor::Turn) {
            return;
        }
        let child = match &self.sandboxed {
            Some(sandboxed) => sandboxed.spawn(command),
            None => command.spawn(),
        };
        match child.cannot("run the worker", self.settings.command.join(" ")) {
            Ok(child) => {
                self.worker = Worker::Running(child.id());
                self.confirm_start();
            }
            Err(failure) => self.record_failed_start(&failure.into()),
        }
    }

    /// Records that the worker runs. In a sandbox that is known only when the leader says so.
    pub(super) fn confirm_start(&mut self) {
        let is_news = matches!(self.worker, Worker::Running(_))
            && self.recorder.is_up_to_date()
            && self.recorder.state().life.process == Process::NotStarted;
        let has_started = |sandboxed: &Sandboxed| {
            matches!(
                sandboxed.progress(),
                Some(Progress::Started | Progress::Ended { .. })
            )
        };
        if is_news && self.sandboxed.as_ref().is_none_or(has_started) {
            self.recorder.record(Record::Started);
        }
    }

    pub(super) fn record_failed_start(&mut self, error: &Error) {
        self.record_death(Death {
            failure: Some(error.to_string()),
            at_once: true,
            ..Death::default()
        });
    }

    /// Ends the worker because the keeper must leave, and calls off the checks that are due.
    pub(super) fn end_worker(&mut self) {
        let mut death = Death {
            at_once: true,
            ..Death::default()
        };
        match self.worker {
            Worker::Running(pid) => {
                // These are looked at first, because an agent ends its own commands and clears its screen as it goes.
                death.screen = self.screen();
                match &self.sandboxed {
                    Some(sandboxed) => sandboxed.terminate(pid),
                    None => {
                        death.ended = self
                            .descendants()
                            .terminate_one(pid, GRACE)
                            .into_values()
                            .collect()
                    }
                }
                self.worker = Worker::Ended(pid, death);
            }
            Worker::Prepared(_) => self.record_death(death),
            Worker::Gone if self.recorder.state().checks.due.is_some() => self.record_death(death),
            Worker::Gone | Worker::Ended(..) => {}
        }
    }

    pub(super) fn reap_children(&mut self) {
        let worker = match self.worker {
            Worker::Running(pid) | Worker::Ended(pid, _) => Some(pid),
            Worker::Prepared(_) | Worker::Gone => None,
        };
        let known: Vec<u32> = worker.into_iter().chain(self.checks_pid()).collect();
        for (pid, status) in processes::reap_children(&known) {
            if Some(pid) == worker {
                self.record_exit(status);
            } else if Some(pid) == self.checks_pid() {
                self.note_end_of_checks();
            }
        }
    }

    fn record_exit(&mut self, status: WaitStatus) {
        self.confirm_start();
        let mut death = match std::mem::replace(&mut self.worker, Worker::Gone) {
            Worker::Ended(_, death) => death,
            Worker::Prepared(_) | Worker::Running(_) | Worker::Gone => Death::default(),
        };
        death.exit = Exit::of(status);
        match self.sandboxed.as_ref().map(Sandboxed::progress) {
            Some(Some(Progress::Ended { exit, ended })) => {
                death.exit = exit;
                death.ended = ended;
            }
            Some(Some(Progress::CannotStart(reason))) => death.failure = Some(reason),
            Some(None)
                if !death.at_once && self.recorder.state().life.process == Process::NotStarted =>
            {
                death.failure = Some(StartFailure::Sandbox.to_string());
            }
            Some(Some(Progress::Started) | None) | None => {}
        }
        // This comes before the last snapshot, because a command that outlives the worker goes on editing.
        let seen_before = death.ended.clone();
        let swept = self.descendants().run().into_values();
        death
            .ended
            .extend(swept.filter(|command| !seen_before.contains(command)));
        death.screen = death.screen.or_else(|| self.screen());
        // The worker's last events and its last ping belong before its death.
        self.take_in_news();
        self.record_death(death);
    }

    fn record_death(&mut self, death: Death) {
        self.worker = Worker::Gone;
        self.recorder.record(Record::Exited(death));
        self.hurry_snapshot();
    }

    /// The worker and all that it has started, but not the checks.
    fn descendants(&self) -> Sweep {
        Sweep {
            children: true,
            // Elsewhere than on Linux an orphan does not become our child, and only its environment gives it away.
            marked: (!cfg!(target_os = "linux")).then(|| environment::mark_of_run(&self.settings)),
            spare: sweep::shared_daemons_and(&self.settings.spare),
            spare_pid: self.checks_pid(),
        }
    }

    fn screen(&self) -> Option<String> {
        Some(text::tidy_screen(&self.mux.capture(&self.terminal).ok()??))
    }
}
