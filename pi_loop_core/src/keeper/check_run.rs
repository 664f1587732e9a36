//! One run of a session's checks.
//!
//! A run is a process of its own, so that it can adopt and end whatever the checks start. It lives only as long
//! as its standard input is open, and so never outlives the one who asked for it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{env, thread};

use rustix::process::Signal;

use super::check_output::CheckOutput;
use super::helper::{self, Role};
use super::sandboxed::{Progress, Sandboxed};
use super::{excerpt, protection};
use crate::model::error::{Error, Result};
use crate::model::outcome::Exit;
use crate::model::report::Check;
use crate::model::variables::{Variables, WITHHELD_VARIABLE};
use crate::policy::environment;
use crate::policy::key_file::KeyFile;
use crate::policy::sandbox::{Occupant, Sandbox};
use crate::policy::secrets::Secrets;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::dir_watcher::QUICK_RECHECK;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;
use crate::sys::sweep::{self, Sweep};
use crate::sys::{files, processes, text};
use crate::tree::nested;

const SHELL: &str = "/bin/sh";
/// How long a check that is cut short has to tidy up.
const TIDYING_LIMIT: Duration = Duration::from_secs(2);

/// Where the checks run. The two differ only for a session with a worktree.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    WorkersTree,
    UsersTree,
}

/// The argument with which a run is told of [`Place::UsersTree`].
const IN_USERS_TREE: &str = "in-users-tree";

impl Place {
    pub fn adapt(self, settings: &Settings) -> Settings {
        match self {
            Place::WorkersTree => settings.clone(),
            Place::UsersTree => settings.in_users_tree(),
        }
    }
}

/// The asker's handle on a run.
pub(crate) struct CheckRun {
    child: Child,
    /// A file without a name, into which the run prints.
    printed: File,
}

impl CheckRun {
    /// Starts a run, in this process's environment unless another is given.
    pub fn start(
        helper: &Path,
        files: &SessionFiles,
        environment: Option<&Variables>,
        place: Place,
    ) -> Result<CheckRun> {
        let mut command = Role::Checks.command(helper, files);
        command.args((place == Place::UsersTree).then_some(IN_USERS_TREE));
        if let Some(environment) = environment {
            command.env_clear().envs(environment);
        }
        let mut start = || -> io::Result<CheckRun> {
            let printed = tempfile::tempfile_in(files.run_file(""))?;
            command
                .stdin(Stdio::piped())
                .stdout(printed.try_clone()?)
                .stderr(printed.try_clone()?);
            Ok(CheckRun {
                child: command.spawn()?,
                printed,
            })
        };
        Ok(start().cannot("run the checks of", files.shared().path())?)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the run to end.
    pub fn results(mut self) -> Result<Vec<Check>> {
        // `wait` would close standard input, and so cancel the run.
        let _stdin = self.child.stdin.take();
        // This fails if the keeper has reaped it already.
        let _ = self.child.wait();
        let printed = self
            .printed
            .rewind()
            .and_then(|()| io::read_to_string(&self.printed))
            .unwrap_or_default();
        serde_json::from_str(&printed)
            .map_err(|_| Error::program("running the checks", text::shorten(printed.trim(), 300)))
    }

    pub fn cancel(mut self) {
        // `wait` closes standard input first.
        let _ = self.child.wait();
    }
}

enum Event {
    /// The check with this index has exited.
    Exited(usize, ExitStatus),
    Cancelled,
}

/// The run itself. It prints the results as JSON.
pub(super) fn serve(files: &SessionFiles, helper: &Path, arguments: &[OsString]) -> Result<()> {
    // A check must neither read the worker's keys nor die of its Ctrl-C, so the run leaves the terminal.
    let _ = rustix::process::setsid();
    processes::adopt_orphans();
    let (sender, events) = mpsc::channel();
    let on_end_of_input = sender.clone();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        on_end_of_input.send(Event::Cancelled)
    });

    // There is one run at a time. The asker may give up while we wait for another's.
    let _lock = loop {
        if let Some(lock) = Lock::exclusive_if_free(&files.lock(LockKind::Checks))? {
            break lock;
        }
        if events.recv_timeout(QUICK_RECHECK).is_ok() {
            return Ok(());
        }
    };
    let mut settings = Settings::load(files)?;
    let mut checks = Vec::from_iter(protection::check(files, &settings)?);
    if arguments == [IN_USERS_TREE] {
        settings = settings.in_users_tree();
        settings.nested_repositories = nested::repositories_in(settings.tree());
    }
    if !files.links().exists() {
        helper::install(files, &settings, helper)?;
    }
    let variables: Variables = env::vars_os().collect();
    let mut secrets = Secrets::load(files)?;
    secrets.add_environment(&variables, &settings.pass_env);
    let mut withheld = KeyFile::saved_names(files)?;
    withheld.extend(
        env::var(WITHHELD_VARIABLE)
            .unwrap_or_default()
            .split_whitespace()
            .map(String::from),
    );
    withheld.retain(|name| env::var_os(name).is_none());
    withheld.sort();
    withheld.dedup();
    let runner = Runner {
        files,
        settings: &settings,
        sandbox: Sandbox::prepare(files, &settings, &variables, Occupant::Checks)?,
        helper,
        secrets,
        withheld,
        sender,
        events,
    };
    for (index, command) in settings.checks.iter().enumerate() {
        match runner.run(index, command)? {
            Some(check) => checks.push(check),
            None => return Ok(()),
        }
    }
    let checks = runner.secrets.mask(checks);
    Ok(
        serde_json::to_writer(io::stdout(), &checks)
            .cannot("print the results of", "the checks")?,
    )
}

struct Runner<'a> {
    files: &'a SessionFiles,
    settings: &'a Settings,
    sandbox: Option<Sandbox<'a>>,
    helper: &'a Path,
    secrets: Secrets,
    /// The names of the variables that the user has and the checks do not.
    withheld: Vec<String>,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Runner<'_> {
    /// Runs one check, and ends all that it has started. Returns `None` if the run was cancelled.
    fn run(&self, index: usize, command: &str) -> Result<Option<Check>> {
        let (output, writer) = io::pipe().cannot("run the check", command)?;
        let (mut child, sandboxed) = self.start(command, writer)?;
        let pid = child.id();
        let sender = self.sender.clone();
        thread::spawn(move || {
            child
                .wait()
                .map(|status| sender.send(Event::Exited(index, status)))
        });
        let output = CheckOutput::of(output);
        let limit = match self.settings.check_timeout {
            Duration::ZERO => Duration::MAX,
            limit => limit,
        };
        // An earlier check that ran out of time reports its exit late.
        let is_late = |event: &Event| matches!(event, Event::Exited(other, _) if *other != index);
        let event = std::iter::from_fn(|| self.events.recv_timeout(limit).ok())
            .find(|event| !is_late(event));
        if !matches!(event, Some(Event::Exited(..))) {
            // At a Ctrl-C, a tool such as pre-commit puts back the files that it has set aside.
            processes::signal_group(pid, Signal::INT);
            processes::ends_within(pid, TIDYING_LIMIT);
        }
        Sweep {
            children: true,
            spare: sweep::shared_daemons_and(&self.settings.spare),
            ..Sweep::default()
        }
        .run();
        let ending = match (event, sandboxed.and_then(|sandboxed| sandboxed.progress())) {
            (Some(Event::Cancelled), _) => return Ok(None),
            (None, _) => Some(format!("ended at the time limit of {limit:?}")),
            (Some(Event::Exited(_, status)), _) if status.success() => None,
            (
                _,
                Some(Progress::Ended {
                    exit: Some(Exit::Signal(signal)),
                    ..
                }),
            ) => Some(ExitStatus::from_raw(signal).to_string()),
            (Some(Event::Exited(_, status)), _) => Some(status.to_string()),
        };
        Ok(Some(self.result(
            command,
            &output.finish(&self.secrets),
            ending,
        )))
    }

    /// `ending` says how the check has failed, if it has.
    fn result(&self, command: &str, printed: &str, ending: Option<String>) -> Check {
        let excerpt = excerpt::of(printed);
        let Some(ending) = ending else {
            return Check::new(command, Some(true), Some(excerpt));
        };
        let output = format!("{excerpt}\n({ending})");
        let mut check = Check::new(
            command,
            Some(false),
            Some(output.trim_start_matches('\n').to_owned()),
        );
        let is_named = |name: &&String| {
            printed
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| word == *name)
        };
        check.withheld = self.withheld.iter().filter(is_named).cloned().collect();
        if excerpt.len() < printed.trim().len() {
            let file = self
                .files
                .run_file(&format!("check-{:08x}.log", fastrand::u32(..)));
            check.output_file = files::replace(&file, printed.as_bytes())
                .ok()
                .map(|()| file);
        }
        check
    }

    /// The check has a process group of its own, so that its `kill 0` ends nothing else.
    fn start(&self, command: &str, output: PipeWriter) -> Result<(Child, Option<Sandboxed>)> {
        let (mut shell, sandboxed) = match &self.sandbox {
            Some(sandbox) => {
                let (mut shell, sandboxed) =
                    Sandboxed::command(sandbox, self.helper, self.files, Occupant::Checks)?;
                shell.arg(SHELL);
                (shell, Some(sandboxed))
            }
            None => (Command::new(SHELL), None),
        };
        for (name, _) in
            env::vars_os().filter(|(name, _)| environment::is_kept_from_checks(name, self.settings))
        {
            shell.env_remove(name);
        }
        let errors = output.try_clone().cannot("run the check", command)?;
        shell
            .args(["-c", &script_of(command)])
            .current_dir(&self.settings.workdir)
            .process_group(0);
        shell.stdin(Stdio::null()).stdout(output).stderr(errors);
        let child = match &sandboxed {
            Some(sandboxed) => sandboxed.spawn(&mut shell),
            None => shell.spawn(),
        };
        Ok((child.cannot("run the check", command)?, sandboxed))
    }
}

/// A check may end its servers with `trap 'kill 0' EXIT`, or call a script that does. That also reaches our shell,
/// which must live to give the check's own exit code. It still ends if the signal has ended the command that it waited
/// for, or if the check may fail by a `kill` of its own outside quotes, as in `make || kill 0`.
fn script_of(command: &str) -> String {
    let words = shlex::split(command).unwrap_or_default();
    let is_kill = |word: &String| word.rsplit(['|', '&', ';', '(']).next() == Some("kill");
    if words.iter().any(is_kill) {
        return command.to_owned();
    }
    format!("trap '[ $? -le 128 ] || exit 143' TERM; {command}")
}
