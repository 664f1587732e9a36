//! The guard: a folder of links to our helper, at the front of the worker's `PATH`.
//!
//! It sees a command however that is reached (a script, make, `xargs`), and needs no shell parser. `/usr/bin/git`
//! goes past it, and is then stopped by the sandbox or found by the snapshots.

mod git;
mod harmless;
pub(crate) mod refusals;
mod runners;
mod tmux;

use std::env;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use camino::Utf8PathBuf;

use self::git::GitCall;
use super::rules::{Rules, Scope};
use super::sandbox;
use super::secrets::Secrets;
use crate::model::error::{Error, Result};
use crate::model::variables;
use crate::state::record::Record;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::io_failure::Context;
use crate::sys::{files, processes, program};

/// The link that is the worker's `pi-notify`, and stands in for no other program.
pub(crate) const NOTIFY_LINK: &str = "pi-notify";
/// These set unstaged changes aside while they work.
const HOOK_RUNNERS: [&str; 5] = [
    "pre-commit",
    "pre_commit",
    "prek",
    "lint-staged",
    "lefthook",
];
/// Says which command last passed through the guard, and how many times.
const VISIT_VARIABLE: &str = "PI_LOOP_GUARD";

/// Makes the folder of links to `helper`. Only the guarded programs that are on this process's `PATH` get one,
/// so that `command -v` still tells the truth.
pub(crate) fn install(files: &SessionFiles, settings: &Settings, helper: &Path) -> Result<()> {
    let folder = files.links();
    files::remove(&folder)?;
    files::make_folder(&folder)?;
    let mut names = Rules(&settings.guardrails).programs();
    names.extend(runners::programs());
    names.retain(|name| !name.contains('/') && program::find_here(name).is_some());
    names.insert(NOTIFY_LINK);
    for name in names {
        let link = folder.join(name);
        symlink(helper, &link).cannot("link", &link)?;
    }
    Ok(())
}

/// Becomes the real program `name`. If a rule forbids that, it returns what to tell the worker.
pub(crate) fn run(
    files: &SessionFiles,
    name: &str,
    mut arguments: Vec<OsString>,
) -> Result<String> {
    let (real, visit) = next_on_path(name, &arguments)?;
    let settings = Settings::load(files)?;
    let words: Vec<String> = arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let advice = if name == "git" {
        judge_git(files, &settings, &real, &mut arguments)
    } else if name == "tmux" {
        judge_tmux(files, &settings, &real, &words)
    } else {
        judge(&settings, name, &words)
    };
    let Some(advice) = advice else {
        let failure = Command::new(real)
            .arg0(name)
            .args(arguments)
            .env(VISIT_VARIABLE, visit)
            .exec();
        return Err(Error::program(name, failure));
    };
    let command = shlex::try_join([name].into_iter().chain(words.iter().map(String::as_str)))
        .unwrap_or_default();
    let command = Secrets::load(files)?
        .for_journal(Record::Blocked { command })
        .into_text();
    // On a full disk the record is lost, but the worker must still be told why it was blocked.
    let _ = refusals::post(files, &command);
    Ok(format!("blocked `{command}`. {advice}"))
}

/// The program that the link stands in for, and the next value of [`VISIT_VARIABLE`].
///
/// A wrapper such as a version manager's shim looks for "the other" program of its name, and finds us again.
/// Each time that the very same command comes back, it goes one further down `PATH`.
fn next_on_path(name: &str, arguments: &[OsString]) -> Result<(PathBuf, String)> {
    let mut hasher = DefaultHasher::new();
    (name, arguments, env::current_dir().ok()).hash(&mut hasher);
    let this_command = format!("{:x}:", hasher.finish());
    let last_visit = env::var(VISIT_VARIABLE).unwrap_or_default();
    let visits = last_visit
        .strip_prefix(&this_command)
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    let real = program::find_all(name, &variables::own_path()).nth(visits);
    let missing = || Error::Unreachable {
        program: name.to_owned(),
        message: "it is not on PATH".into(),
    };
    Ok((
        real.ok_or_else(missing)?,
        format!("{this_command}{}", visits + 1),
    ))
}

/// Returns what to do instead, if the command is blocked.
fn judge(settings: &Settings, program: &str, arguments: &[String]) -> Option<&'static str> {
    let rules = Rules(&settings.guardrails);
    if rules.allows(program, arguments)
        || harmless::is_harmless(program, arguments, settings.tree_as_seen())
    {
        return None;
    }
    let own = rules
        .broken_by(program, arguments)
        .first()
        .map(|rule| rule.instead);
    own.or_else(|| {
        let (inner, arguments) = runners::inner_command(program, arguments)?;
        // git and tmux are found on `PATH` even then, and so come by for a closer look.
        judge(settings, inner, arguments).filter(|_| !["git", "tmux"].contains(&inner))
    })
}

/// Like [`judge`].
fn judge_tmux(
    files: &SessionFiles,
    settings: &Settings,
    tmux: &Path,
    arguments: &[String],
) -> Option<&'static str> {
    let (options, commands) = tmux::parse(arguments);
    let mut broken = commands
        .iter()
        .flat_map(|command| Rules(&settings.guardrails).broken_by("tmux", command));
    let rule = broken.find(|rule| {
        rule.scope != Scope::UsersTmux || tmux::is_users_server(tmux, options, files)
    })?;
    Some(rule.instead)
}

/// Like [`judge`]. It may rewrite `arguments` to keep the guard in place.
fn judge_git(
    files: &SessionFiles,
    settings: &Settings,
    git: &Path,
    arguments: &mut Vec<OsString>,
) -> Option<&'static str> {
    let rules = Rules(&settings.guardrails);
    let call = GitCall::parse(git, arguments, |command| {
        !rules.broken_by("git", command).is_empty()
    });
    call.keep_guard_first(arguments, files.links().as_str());
    let mut broken = rules.broken_by("git", &call.command).into_iter();
    let rule = broken.find(|rule| match rule.scope {
        Scope::EveryForm | Scope::UsersTmux => true,
        Scope::HarmfulForms => !harmless::is_harmless_git(&call.command),
        Scope::UsersIndex => {
            !harmless::stages_nothing(&call.command) && has_users_index(&call, settings)
        }
    })?;
    if rule.is_for_hook_runners && is_run_by_hook_runner() {
        return None;
    }
    is_supervised(&call.common_dir()?, files, settings).then_some(rule.instead)
}

/// The runner may be a script, so that its name is among the arguments of an interpreter.
fn is_run_by_hook_runner() -> bool {
    let words = processes::command_of(std::os::unix::process::parent_id());
    let mut names = words
        .iter()
        .filter(|word| !word.starts_with('-'))
        .take(2)
        .filter_map(|word| Path::new(word).file_stem());
    let is_shell_line = words.iter().any(|word| word == "-c")
        && words.first().is_some_and(|program| program.ends_with("sh"));
    !is_shell_line && names.any(|name| HOOK_RUNNERS.iter().any(|runner| name == *runner))
}

/// Whether the command would use the index of the user's tree, or of a submodule in it. A worktree has its own,
/// and so has a command that names one in `GIT_INDEX_FILE`.
fn has_users_index(call: &GitCall, settings: &Settings) -> bool {
    let git_folder = settings
        .users_repo()
        .map(|repo| repo.git_dir.clone().into())
        .or_else(|| call.common_dir());
    let Some((index, git_folder)) = call.index().zip(git_folder) else {
        return false;
    };
    index == git_folder.join("index") || index.starts_with(git_folder.join("modules"))
}

/// Whether `git_folder` is that of the supervised repository or of a submodule. Where the worker was given a
/// folder outside git, the repositories that were in it at the launch count.
fn is_supervised(git_folder: &Path, files: &SessionFiles, settings: &Settings) -> bool {
    if let Some(repo) = &settings.git {
        let is_submodules_copy = |nested: &Utf8PathBuf| {
            settings.worktree.is_some() && git_folder == settings.tree_as_seen().join(nested)
        };
        return git_folder.starts_with(&repo.common_dir)
            || git_folder.starts_with(files::resolve(&sandbox::git_folder::folder(files)))
            || settings.nested_repositories.iter().any(is_submodules_copy);
    }
    let is_around = git_folder
        .parent()
        .is_some_and(|top| settings.workdir.starts_with(top));
    let is_inside = git_folder.starts_with(&settings.workdir);
    let birth = |path: &Path| path.metadata().and_then(|found| found.created()).ok();
    let births = birth(git_folder).zip(birth(files.journal().as_ref()));
    (is_around || is_inside) && births.is_some_and(|(repo, launch)| repo <= launch)
}
