//! Ending what a worker or a check left running.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use waitpid_any::WaitHandle;

use crate::text;

/// Daemons that serve more than the worker that happened to start them.
const SHARED_DAEMONS: &[&str] = &[
    "tmux",
    "gpg-agent",
    "dirmngr",
    "keyboxd",
    "ssh-agent",
    "*[mux]*",
    "sccache",
    "watchman",
    "*GradleDaemon*",
    "*KotlinCompileDaemon*",
    "*mvnd.home*",
    "*A-server.jar*",
    "*VBCSCompiler*",
    "*credential-cache--daemon*",
    "*fsmonitor--daemon*",
];

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(5);

pub(crate) fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed().max(0)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Whether the process is gone, or goes within `limit`.
pub(crate) fn ends_within(pid: u32, limit: Duration) -> bool {
    let waited =
        WaitHandle::open(pid.cast_signed()).and_then(|mut process| process.wait_timeout(limit));
    match waited {
        Ok(ended) => ended.is_some(),
        Err(error) => error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error()),
    }
}

/// Makes orphaned descendants our children, so that `nohup` and `setsid` do not hide them.
pub(crate) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Command lines, by process id.
pub(crate) type Listing = BTreeMap<u32, String>;

/// Which processes to end, each with its descendants. This process is never among them.
pub(crate) struct Sweep<'a> {
    /// Our own children, orphans included.
    pub children: bool,
    /// Those with this `NAME=value` in their environment: how to find orphans that nobody adopted.
    pub marked: Option<&'a str>,
    /// Left alone with their descendants, like the shared daemons: program names, or `*text*` in the
    /// command line.
    pub spare: &'a [String],
    pub spare_pid: Option<u32>,
}

impl Sweep<'_> {
    /// Returns the processes that it ended.
    pub fn run(&self) -> Listing {
        // Listing every process takes milliseconds, and stands between a death and its report.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if self.children
            && cfg!(target_os = "linux")
            && rustix::process::waitid(WaitId::All, peek).is_err()
        {
            return Listing::new();
        }
        let (start, mut ended) = (Instant::now(), Listing::new());
        loop {
            let left = self.find();
            if left.is_empty() || start.elapsed() > GIVE_UP {
                return ended;
            }
            for (pid, command) in left {
                if ended.insert(pid, command).is_none() {
                    signal(pid, Signal::TERM);
                } else if start.elapsed() > GRACE {
                    signal(pid, Signal::KILL);
                }
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// The processes that a run would end now.
    pub fn find(&self) -> Listing {
        let environment = if self.marked.is_some() {
            UpdateKind::Always
        } else {
            UpdateKind::Never
        };
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always)
            .with_environ(environment);
        let Ok(mut system) = System::new() else {
            return Listing::new();
        };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let all = system.processes();
        let living = all
            .values()
            .filter(|process| process.status() != ProcessStatus::Zombie);
        let doomed = living.filter(|process| self.dooms(process, all));
        doomed
            .map(|process| (process.pid().as_u32(), command_line(process)))
            .collect()
    }

    fn dooms(&self, process: &Process, all: &HashMap<sysinfo::Pid, Process>) -> bool {
        let us = std::process::id();
        let line = std::iter::successors(Some(process), |process| all.get(&process.parent()?));
        let line: Vec<_> = line
            .take(all.len())
            .take_while(|process| process.pid().as_u32() != us)
            .collect();
        let is_root = |process: &&Process| {
            self.children && process.parent().is_some_and(|parent| parent.as_u32() == us)
                || self
                    .marked
                    .is_some_and(|mark| process.environ().iter().any(|variable| variable == mark))
        };
        line.iter()
            .rposition(is_root)
            .is_some_and(|root| !line[..=root].iter().any(|p| self.spares(p)))
    }

    fn spares(&self, process: &Process) -> bool {
        let (name, command) = (process.name().to_string_lossy(), command_line(process));
        // tmux calls itself `tmux: server`.
        let name = name.split(':').next().unwrap_or_default();
        // A shell whose command only mentions a daemon is not that daemon.
        let is_daemon = || !name.ends_with("sh") || name == "ssh";
        let mut patterns = SHARED_DAEMONS
            .iter()
            .copied()
            .chain(self.spare.iter().map(String::as_str));
        self.spare_pid == Some(process.pid().as_u32())
            || patterns
                .any(|pattern| pattern == name || text::matches(pattern, &command) && is_daemon())
    }
}

fn command_line(process: &Process) -> String {
    process
        .cmd()
        .join(OsStr::new(" "))
        .to_string_lossy()
        .into_owned()
}
