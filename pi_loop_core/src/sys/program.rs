//! Finding and running other programs.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use rustix::fs::Access;
use rustix::process::Signal;

use super::deadline::Deadline;
use super::processes;

/// The name of every folder of links that stand in for other programs. We never run those links ourselves.
pub(crate) const LINK_FOLDER: &str = "pi-loop-bin";

/// How soon a running program is ended after its deadline was shortened.
const DEADLINE_RECHECK: Duration = Duration::from_millis(100);

/// The folders of a `PATH`, less any [`LINK_FOLDER`].
pub(crate) fn real_folders(path: &OsStr) -> impl Iterator<Item = PathBuf> {
    env::split_paths(path).filter(|folder| !folder.ends_with(LINK_FOLDER))
}

/// The file that `program` names: a path, or a name to look up in `path`.
pub(crate) fn find(program: &str, path: &OsStr) -> Option<PathBuf> {
    if program.contains('/') {
        return std::path::absolute(program)
            .ok()
            .filter(|file| is_executable(file));
    }
    find_all(program, path).next()
}

/// Like [`find`], in this process's `PATH`.
pub(crate) fn find_here(program: &str) -> Option<PathBuf> {
    find(program, &env::var_os("PATH").unwrap_or_default())
}

/// Every program of this name in `path`, in order.
pub(crate) fn find_all(program: &str, path: &OsStr) -> impl Iterator<Item = PathBuf> {
    real_folders(path)
        .map(move |folder| folder.join(program))
        .filter(|file| is_executable(file))
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}

/// Runs `command` on `input` and collects its output. At the deadline it is killed, with all that it started.
///
/// It runs in a process group of its own, which also keeps a Ctrl-C in the worker's terminal away from it.
pub(crate) fn run(command: &mut Command, input: &[u8], deadline: &Deadline) -> io::Result<Output> {
    let stdin = if input.is_empty() {
        Stdio::null()
    } else {
        Stdio::piped()
    };
    command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut awaited = processes::awaited_children();
    let mut child = command.spawn()?;
    let pid = child.id();
    awaited.insert(pid);
    drop(awaited);

    if let Some(mut stdin) = child.stdin.take() {
        let input = input.to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }
    let (sender, result) = mpsc::channel();
    thread::spawn(move || {
        let output = child.wait_with_output();
        processes::awaited_children().remove(&pid);
        sender.send(output)
    });
    loop {
        let remaining = deadline
            .remaining()
            .inspect_err(|_| processes::signal_group(pid, Signal::KILL))?;
        match result.recv_timeout(remaining.min(DEADLINE_RECHECK)) {
            Ok(output) => return output,
            Err(RecvTimeoutError::Timeout) => {}
            Err(error @ RecvTimeoutError::Disconnected) => return Err(io::Error::other(error)),
        }
    }
}

/// Why a program failed, in its own words.
pub(crate) fn complaint(output: &Output) -> String {
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => output.status.to_string(),
        message => message.to_owned(),
    }
}

/// Whether `version`, such as `3.3a`, is `minimum` or later. Only the numbers count.
pub(crate) fn is_at_least(version: &str, minimum: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        version
            .split(|c: char| !c.is_ascii_digit())
            .map_while(|number| number.parse().ok())
            .collect()
    };
    numbers(version) >= numbers(minimum)
}
