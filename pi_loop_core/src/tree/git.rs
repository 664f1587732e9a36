//! The one place that builds and runs git commands, and the plain questions that we ask of a repository.

use std::ffi::OsStr;
use std::process::{Command, Output};

use camino::Utf8Path;

use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::model::requirement::Requirement;
use crate::model::variables::GIT_LOCATION_VARIABLES;
use crate::sys::deadline::Deadline;
use crate::sys::program;

/// These override the user's settings that would write under `.git`, run their programs, or hide an edit.
const OVERRIDES: &[&str] = &[
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.ignoreStat=false",
    "core.checkStat=default",
    "core.trustctime=true",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.fsync=none",
    "index.sparse=false",
    "index.skipHash=true",
    "merge.directoryRenames=false",
];

impl Requirement {
    /// The `git` on `PATH`.
    pub fn git() -> Requirement {
        Requirement::new(["git", "--version"], "2.38", "install git 2.38 or later")
    }
}

pub(super) fn command(folder: &Utf8Path, arguments: &[impl AsRef<OsStr>]) -> Result<Command> {
    let missing = || Error::Unreachable {
        program: "git".into(),
        message: "it is not on PATH; install git".into(),
    };
    let mut git = Command::new(program::find_here("git").ok_or_else(missing)?);
    git.arg("-C").arg(folder);
    for setting in OVERRIDES {
        git.args(["-c", setting]);
    }
    git.args(arguments);
    for name in GIT_LOCATION_VARIABLES {
        git.env_remove(name);
    }
    git.env("GIT_OPTIONAL_LOCKS", "0");
    git.env("LC_ALL", "C");
    Ok(git)
}

pub(super) fn run(git: &mut Command, input: &[u8], deadline: &Deadline) -> Result<Output> {
    program::run(git, input, deadline).map_err(|error| Error::program("git", error))
}

/// Returns what git prints, and fails with its complaint unless it succeeds.
pub(super) fn succeed(git: &mut Command, input: &[u8], deadline: &Deadline) -> Result<Vec<u8>> {
    let output = run(git, input, deadline)?;
    if !output.status.success() {
        return Err(Error::program("git", program::complaint(&output)));
    }
    Ok(output.stdout)
}

/// The working tree that `folder` is in, if any.
pub(crate) fn repo_around(folder: &Utf8Path) -> Result<Option<Repo>> {
    if program::find_here("git").is_none() {
        return Ok(None);
    }
    let question = [
        "rev-parse",
        "--path-format=absolute",
        "--show-toplevel",
        "--git-dir",
        "--git-common-dir",
    ];
    let reply = match succeed(&mut command(folder, &question)?, b"", &Deadline::never()) {
        Ok(reply) => lossy(&reply),
        Err(Error::Program { message, .. })
            if message.contains("not a git repository")
                || message.contains("must be run in a work tree") =>
        {
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    let [top, git_dir, common_dir] = reply.lines().collect::<Vec<_>>()[..] else {
        return Err(Error::program(
            "git",
            "cannot make out the repository; pi-loop needs git 2.38 or later",
        ));
    };
    Ok(Some(Repo {
        top: top.into(),
        git_dir: git_dir.into(),
        common_dir: common_dir.into(),
    }))
}

pub(crate) fn is_ignored(repo: &Repo, path: &Utf8Path) -> Result<bool> {
    if path == repo.top {
        return Ok(false);
    }
    Ok(ask(
        repo,
        &["check-ignore", "-q", "--", path.as_str()],
        &Deadline::never(),
    )?
    .is_some())
}

/// Runs git on the repository as it is. Returns its reply, or `None` if git says no.
pub(crate) fn ask(repo: &Repo, arguments: &[&str], deadline: &Deadline) -> Result<Option<String>> {
    let output = run(&mut command(&repo.top, arguments)?, b"", deadline)?;
    Ok(output.status.success().then(|| line(&output.stdout)))
}

/// The items of output that was asked for with `-z`.
pub(super) fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|&byte| byte == 0)
        .filter(|item| !item.is_empty())
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Output of one line, without its line end.
pub(super) fn line(output: &[u8]) -> String {
    lossy(output.trim_ascii_end())
}
