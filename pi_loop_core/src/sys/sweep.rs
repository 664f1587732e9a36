//! Ending what a worker or a check left running.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};

use super::{processes, text};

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
/// A process that survives SIGKILL for this long is stuck in the kernel.
const GIVE_UP: Duration = Duration::from_secs(5);

/// Command lines, by process id.
pub(crate) type CommandLines = BTreeMap<u32, String>;

/// Which processes to end, each with its descendants. This process is never among them.
#[derive(Default)]
pub(crate) struct Sweep {
    /// Whether to end our own children, adopted orphans included.
    pub children: bool,
    /// Ends the processes with this `NAME=value` in their environment. This finds orphans that nobody adopted.
    pub marked: Option<String>,
    /// These are left alone with their descendants. Each is a program's name, or `*text*` in a command line.
    pub spare: Vec<String>,
    /// This one is left alone with its descendants too.
    pub spare_pid: Option<u32>,
}

/// The usual daemons that are worth sparing, and `more`.
pub(crate) fn shared_daemons_and(more: &[String]) -> Vec<String> {
    SHARED_DAEMONS
        .iter()
        .map(ToString::to_string)
        .chain(more.iter().cloned())
        .collect()
}

impl Sweep {
    /// Ends the processes, and returns those that it ended.
    pub fn run(&self) -> CommandLines {
        let mut ended = CommandLines::new();
        // Listing every process takes milliseconds, and stands between a death and its report.
        if self.children && self.marked.is_none() && !processes::has_children() {
            return ended;
        }
        let start = Instant::now();
        loop {
            let left = self.find();
            if left.is_empty() || start.elapsed() > GIVE_UP {
                return ended;
            }
            for (pid, command) in left {
                let is_new = ended.insert(pid, command).is_none();
                if is_new {
                    processes::signal(pid, Signal::TERM);
                } else if start.elapsed() > GRACE {
                    processes::signal(pid, Signal::KILL);
                }
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Ends just this process, and returns the others that were there before. It may take some of them along.
    pub fn terminate_one(&self, pid: u32, grace: Duration) -> CommandLines {
        let mut others = self.find();
        others.remove(&pid);
        processes::terminate(pid, grace);
        others
    }

    /// The processes that a run would end now.
    fn find(&self) -> CommandLines {
        let environment = match self.marked {
            Some(_) => UpdateKind::Always,
            None => UpdateKind::Never,
        };
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always)
            .with_environ(environment);
        let Some(mut system) = System::new().ok().filter(|_| processes::is_listing_ours()) else {
            return CommandLines::new();
        };
        let awaited = processes::awaited_children();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let all = system.processes();
        all.values()
            .filter(|process| process.status() != ProcessStatus::Zombie)
            .filter(|process| self.should_kill(process, all, &awaited))
            .map(|process| (process.pid().as_u32(), command_line(process)))
            .collect()
    }

    /// True if the process or an ancestor is a target, and none from the process up to that one is spared.
    fn should_kill(
        &self,
        process: &Process,
        all: &HashMap<Pid, Process>,
        awaited: &BTreeSet<u32>,
    ) -> bool {
        // The count is a limit, because ids that were used again can make the parents form a ring.
        let ancestry: Vec<&Process> =
            std::iter::successors(Some(process), |process| all.get(&process.parent()?))
                .take(all.len())
                .take_while(|process| process.pid().as_u32() != std::process::id())
                .collect();
        let Some(target) = ancestry.iter().rposition(|process| self.is_target(process)) else {
            return false;
        };
        !ancestry[..=target]
            .iter()
            .any(|process| awaited.contains(&process.pid().as_u32()) || self.is_spared(process))
    }

    fn is_target(&self, process: &Process) -> bool {
        let is_child = process
            .parent()
            .is_some_and(|parent| parent.as_u32() == std::process::id());
        let has_mark = |mark: &str| process.environ().iter().any(|variable| variable == mark);
        (self.children && is_child) || self.marked.as_deref().is_some_and(has_mark)
    }

    fn is_spared(&self, process: &Process) -> bool {
        if self.spare_pid == Some(process.pid().as_u32()) {
            return true;
        }
        let full_name = process.name().to_string_lossy();
        // tmux calls itself `tmux: server`.
        let name = full_name.split(':').next().unwrap_or_default();
        // A shell whose command only mentions a daemon is not that daemon.
        let is_shell = name.ends_with("sh") && name != "ssh";
        let command = command_line(process);
        self.spare
            .iter()
            .any(|pattern| pattern == name || (!is_shell && text::matches(pattern, &command)))
    }
}

fn command_line(process: &Process) -> String {
    process
        .cmd()
        .join(OsStr::new(" "))
        .to_string_lossy()
        .into_owned()
}
