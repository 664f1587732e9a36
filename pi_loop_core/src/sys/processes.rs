//! Signalling, awaiting and reaping processes.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use waitpid_any::WaitHandle;

static AWAITED_CHILDREN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// The children that some thread of ours is waiting for, such as a git command. No other thread may reap or
/// end them. While the guard is held, none is added or taken out.
pub(super) fn awaited_children() -> MutexGuard<'static, BTreeSet<u32>> {
    AWAITED_CHILDREN
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok()?)
}

/// A process that is gone is no error.
pub(crate) fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = to_pid(pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Signals the process group that `leader` leads.
pub(crate) fn signal_group(leader: u32, signal: Signal) {
    if let Some(leader) = to_pid(leader) {
        let _ = rustix::process::kill_process_group(leader, signal);
    }
}

/// Sends SIGTERM, and SIGKILL if the process is still there after `grace`.
pub(crate) fn terminate(pid: u32, grace: Duration) {
    signal(pid, Signal::TERM);
    if !ends_within(pid, grace) {
        signal(pid, Signal::KILL);
        ends_within(pid, grace);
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

pub(crate) fn has_ended(pid: u32) -> bool {
    ends_within(pid, Duration::ZERO)
}

/// One child of the process, if it has any.
pub(crate) fn child_of(parent: u32) -> Option<u32> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let mut all = system.processes().values();
    let child = all.find(|process| {
        process
            .parent()
            .is_some_and(|found| found.as_u32() == parent)
    })?;
    Some(child.pid().as_u32())
}

/// Whether the list of processes has the ids that our signals go by. It does not in a PID namespace that has kept
/// the `/proc` of the one around it.
pub(crate) fn is_listing_ours() -> bool {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        return !cfg!(target_os = "linux");
    };
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.is_none_or(|ids| ids.split_whitespace().count() == 1)
}

fn inspect<T>(pid: u32, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let pid = sysinfo::Pid::from_u32(pid);
    let mut system = System::new().ok().filter(|_| is_listing_ours())?;
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
    system
        .process(pid)
        .filter(|process| process.status() != ProcessStatus::Zombie)
        .map(read)
}

/// The program and the arguments of a process. They are empty if it cannot be seen.
pub(crate) fn command_of(pid: u32) -> Vec<String> {
    let words = |process: &Process| {
        process
            .cmd()
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    };
    inspect(pid, words).unwrap_or_default()
}

/// The second at which a process started. With its id, that tells it from any other.
pub(crate) fn start_time(pid: u32) -> Option<u64> {
    inspect(pid, Process::start_time)
}

/// This process, its parent, and so on.
pub(crate) fn own_ancestry() -> Vec<u32> {
    let parent_of = |pid: &u32| Some(inspect(*pid, Process::parent)??.as_u32());
    std::iter::successors(Some(std::process::id()), parent_of)
        .take(1000)
        .collect()
}

/// Makes orphaned descendants our children, so that `nohup` and `setsid` do not hide them.
pub(crate) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

pub(super) fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::All, peek).is_ok()
}

/// Reaps the children that have exited, orphans included, and returns each one's id and status.
///
/// Waiting for "any child" would steal the status of one that another thread awaits. While there is such a
/// child, only those in `known` are reaped, and orphans stay until a later call.
pub(crate) fn reap_children(known: &[u32]) -> Vec<(u32, WaitStatus)> {
    let awaited = awaited_children();
    let reap = |pid: Option<Pid>| {
        let reaped = match pid {
            Some(_) => rustix::process::waitpid(pid, WaitOptions::NOHANG),
            None => rustix::process::wait(WaitOptions::NOHANG),
        };
        let (pid, status) = reaped.ok()??;
        Some((pid.as_raw_nonzero().get().cast_unsigned(), status))
    };
    if awaited.is_empty() {
        std::iter::from_fn(|| reap(None)).collect()
    } else {
        known
            .iter()
            .filter_map(|&pid| reap(Some(to_pid(pid)?)))
            .collect()
    }
}
