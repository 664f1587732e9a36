//! The one place that builds and runs our own git commands, and the plain questions that we ask of a repository.

use std::ffi::OsStr;
use std::process::{Command, Output};

use bstr::ByteSlice;
use camino::Utf8Path;

use super::pack::Pack;
use super::version::Version;
use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::model::requirement::Requirement;
use crate::model::variables::GIT_LOCATION_VARIABLES;
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::sys::{files, program};

/// These override the user's settings that would write under `.git` or run their programs.
const OVERRIDES: &[&str] = &[
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.quotePath=false",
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

/// Whether the repository still has its git folder, and its working tree the way to that.
pub(super) fn is_there(repo: &Repo) -> bool {
    repo.git_dir.join("HEAD").exists()
        && repo.common_dir.join("objects").exists()
        && repo.top.join(".git").exists()
}

/// Runs git on the repository, and returns its reply, or `None` if git says no.
pub(crate) fn ask(repo: &Repo, arguments: &[&str], deadline: &Deadline) -> Result<Option<String>> {
    if !is_there(repo) {
        return Ok(None);
    }
    let output = run(&mut command(&repo.top, arguments)?, b"", deadline)?;
    Ok(output.status.success().then(|| line(&output.stdout)))
}

/// Runs git on the repository, and returns all that it prints.
pub(super) fn output(
    repo: &Repo,
    arguments: &[&str],
    input: &[u8],
    deadline: &Deadline,
) -> Result<Vec<u8>> {
    succeed(&mut command(&repo.top, arguments)?, input, deadline)
}

/// Returns `None` if `HEAD` is detached.
pub(crate) fn current_branch(repo: &Repo, deadline: &Deadline) -> Result<Option<String>> {
    ask(
        repo,
        &["symbolic-ref", "--quiet", "--short", "HEAD"],
        deadline,
    )
}

/// The `pushurl` of each remote that has one.
pub(crate) fn push_addresses(repo: &Repo) -> Vec<String> {
    let question = ["config", "--get-regexp", r"^remote\..*\.pushurl$"];
    let settings = ask(repo, &question, &Deadline::never())
        .ok()
        .flatten()
        .unwrap_or_default();
    settings
        .lines()
        .filter_map(|line| Some(line.split_once(' ')?.1.to_owned()))
        .collect()
}

/// Copies the index from one git folder to another, with the files that a split index is made of.
pub(crate) fn copy_index(from: &Utf8Path, to: &Utf8Path) -> Result<()> {
    for entry in from.read_dir_utf8().cannot("list", from)?.flatten() {
        if entry.file_name() == "index" || entry.file_name().starts_with("sharedindex.") {
            files::copy_all(entry.path(), &to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// A file as a commit has it.
pub(super) struct CommittedFile(Option<Vec<u8>>);

impl CommittedFile {
    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// Whether `version` is this file, but for the line ends that git may have converted.
    pub fn is_like(&self, pack: &Pack, version: Option<Version>) -> Result<bool> {
        let (Some(committed), Some(blob)) = (&self.0, version.and_then(|version| version.blob()))
        else {
            return Ok(self.0.is_none() && version.is_none());
        };
        Ok(pack.get(blob)?.replace("\r\n", "\n") == committed.replace("\r\n", "\n"))
    }
}

/// What `commit` has at each of `paths`. The index is the commit `:0`. No filter runs.
pub(super) fn committed_files(
    repo: &Repo,
    commit: &str,
    paths: &[&[u8]],
    deadline: &Deadline,
) -> Result<Vec<CommittedFile>> {
    // git would repeat a path that it lacks, and a line end in that would pass for the end of its answer.
    let ask_for =
        |path: &&[u8]| [commit.as_bytes(), b":", &path.replace("\n", " "), b"\0"].concat();
    let questions: Vec<u8> = paths.iter().flat_map(ask_for).collect();
    let answers = output(
        repo,
        &["cat-file", "--batch=%(objecttype) %(objectsize)", "-z"],
        &questions,
        deadline,
    )?;
    let mut files = Vec::new();
    let mut rest = answers.as_slice();
    while let Some((header, after)) = rest.split_once_str("\n") {
        let found = header.to_str().ok().and_then(|header| {
            let (kind, size) = header.split_once(' ')?;
            Some((kind, after.get(..size.parse().ok()?)?))
        });
        rest = after
            .get(found.map_or(0, |(_, bytes)| bytes.len() + 1)..)
            .unwrap_or_default();
        files.push(CommittedFile(
            found
                .filter(|(kind, _)| *kind == "blob")
                .map(|(_, bytes)| bytes.to_vec()),
        ));
    }
    Ok(files)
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
