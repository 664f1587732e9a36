//! One run of a session's checks.
//!
//! A run is a process of its own, so that it can adopt and end whatever the checks start. It lives only as long
//! as its standard input is open, and so never outlives the one who asked for it.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use super::helper::{self, Role};
use super::output_tail::OutputTail;
use crate::model::error::{Error, Result};
use crate::model::report::Check;
use crate::model::variables::Variables;
use crate::policy::secrets::Secrets;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::dir_watcher::QUICK_RECHECK;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;
use crate::sys::sweep::Sweep;
use crate::sys::{processes, text};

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
    ) -> Result<CheckRun> {
        let mut command = Role::Checks.command(helper, files);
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
pub(super) fn serve(files: &SessionFiles, helper: &Path) -> Result<()> {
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
    let runner = Runner {
        settings: Settings::load(files)?,
        secrets: Secrets::load(files)?,
        sender,
        events,
    };
    if !files.links().exists() {
        helper::install(files, &runner.settings, helper)?;
    }
    let mut checks = Vec::new();
    for (index, command) in runner.settings.checks.iter().enumerate() {
        match runner
            .run(index, command)
            .cannot("run the check", command)?
        {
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

struct Runner {
    settings: Settings,
    secrets: Secrets,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Runner {
    /// Runs one check, and ends all that it has started. Returns `None` if the run was cancelled.
    fn run(&self, index: usize, command: &str) -> io::Result<Option<Check>> {
        let (output, writer) = io::pipe()?;
        let mut child = Command::new("/bin/sh")
            .args(["-c", command])
            .current_dir(&self.settings.workdir)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let sender = self.sender.clone();
        thread::spawn(move || {
            child
                .wait()
                .map(|status| sender.send(Event::Exited(index, status)))
        });
        let tail = OutputTail::of(output, &self.secrets);

        let limit = match self.settings.check_timeout {
            Duration::ZERO => Duration::MAX,
            limit => limit,
        };
        // An earlier check that ran out of time reports its exit late.
        let is_late = |event: &Event| matches!(event, Event::Exited(other, _) if *other != index);
        let event = std::iter::from_fn(|| self.events.recv_timeout(limit).ok())
            .find(|event| !is_late(event));
        Sweep {
            children: true,
            spare: self.settings.spare.clone(),
            ..Sweep::default()
        }
        .run();

        let (passed, ending) = match event {
            Some(Event::Cancelled) => return Ok(None),
            Some(Event::Exited(_, status)) if status.success() => (true, String::new()),
            Some(Event::Exited(_, status)) => (false, format!("\n({status})")),
            None => (false, format!("\n(ended at the time limit of {limit:?})")),
        };
        let output = format!("{}{ending}", tail.finish(&self.secrets).trim_end());
        Ok(Some(Check {
            command: command.to_owned(),
            passed: Some(passed),
            output: Some(output.trim_start_matches('\n').to_owned()),
        }))
    }
}
