//! Finding and running other programs.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, sync::mpsc, thread, time::Duration};

use rustix::fs::Access;
use rustix::process::Signal;

use crate::processes;
use crate::state_dir::StateDir;

/// The folders of a `PATH`, less the guard of any session.
pub(crate) fn unguarded(path: &OsStr) -> impl Iterator<Item = PathBuf> {
    env::split_paths(path).filter(|folder| StateDir::of_links(folder).is_none())
}

/// The file that `program` names, looked up in `path` but never in a guard.
pub(crate) fn find(program: &str, path: &OsStr) -> Option<PathBuf> {
    if program.contains('/') {
        return std::path::absolute(Path::new(program))
            .ok()
            .filter(|file| runs(file));
    }
    find_all(program, path).next()
}

pub(crate) fn find_all(program: &str, path: &OsStr) -> impl Iterator<Item = PathBuf> {
    unguarded(path)
        .map(move |folder| folder.join(program))
        .filter(|file| runs(file))
}

fn runs(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}

/// Like [`find`], in this process's `PATH`.
pub(crate) fn find_here(program: &str) -> Option<PathBuf> {
    find(program, &env::var_os("PATH").unwrap_or_default())
}

/// Runs `command` on `input` and collects its output. With a `limit`, a hang is an error.
pub(crate) fn run(
    command: &mut Command,
    input: &[u8],
    limit: Option<Duration>,
) -> io::Result<Output> {
    let stdin = if input.is_empty() {
        Stdio::null()
    } else {
        Stdio::piped()
    };
    let mut child = command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        let input = input.to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }
    let Some(limit) = limit else {
        return child.wait_with_output();
    };
    let (pid, (sender, result)) = (child.id(), mpsc::channel());
    thread::spawn(move || sender.send(child.wait_with_output()));
    result.recv_timeout(limit).unwrap_or_else(|_| {
        processes::signal(pid, Signal::KILL);
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer within {limit:.1?}"),
        ))
    })
}

/// Why a program failed, in its own words.
pub(crate) fn complaint(output: &Output) -> String {
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => output.status.to_string(),
        message => message.to_owned(),
    }
}
