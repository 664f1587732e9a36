//! Signalling, awaiting and reaping processes.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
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

/// The program and the arguments of the process that started this one.
pub(crate) fn parents_command() -> Vec<String> {
    let parent = sysinfo::Pid::from_u32(std::os::unix::process::parent_id());
    let Ok(mut system) = System::new() else {
        return Vec::new();
    };
    let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[parent]), true, wanted);
    let words = system
        .process(parent)
        .map(|process| process.cmd())
        .unwrap_or_default();
    words
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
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
