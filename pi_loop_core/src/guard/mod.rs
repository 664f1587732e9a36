//! The guard: a folder of links to our helper at the front of the worker's `PATH`.
//!
//! It sees a command however it is reached (a script, make, `xargs`) and needs no shell parser. It is no
//! sandbox: `/usr/bin/git` goes past it, and is found afterwards by the round's snapshots.

mod git;

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::git::Invocation;
use crate::error::{Context, Error, Result};
use crate::guardrails::Guardrails;
use crate::journal::Journal;
use crate::record::Record;
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::{StateDir, make_folder};
use crate::{environment, files, program, text};

pub(crate) const NOTIFY: &str = "pi-notify";
/// Which command last passed through the guard, and how many times.
const VISIT: &str = "PI_LOOP_GUARD";

/// Links each guarded program that `path` has, so that `command -v` still tells the truth, and `pi-notify`.
/// Links, unlike scripts, also work where the state root is mounted noexec.
pub(crate) fn install(
    dir: &StateDir,
    helper: &Path,
    guardrails: &Guardrails,
    path: &OsStr,
) -> Result<()> {
    let links = dir.links();
    files::remove(&links)?;
    make_folder(&links)?;
    let mut names = guardrails.programs();
    names.retain(|name| !name.contains('/') && program::find(name, path).is_some());
    names.insert(NOTIFY);
    names
        .into_iter()
        .try_for_each(|name| symlink(helper, links.join(name)).cannot("link", links.join(name)))
}

/// Becomes the real `name`, or returns why not.
pub(crate) fn run(dir: &StateDir, name: &str, mut arguments: Vec<OsString>) -> Result<String> {
    let (real, visit) = next_on_path(name, &arguments)?;
    if let Some(settings) = Settings::find(dir)? {
        let words: Vec<String> = arguments
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let advice = match name {
            "git" => judge_git(dir, &settings, &real, &mut arguments),
            _ if is_harmless(name, &words, &settings) => None,
            _ => settings
                .guardrails
                .broken_by(name, &words)
                .next()
                .map(|rule| rule.instead),
        };
        if let Some(advice) = advice {
            let command =
                shlex::try_join([name].into_iter().chain(words.iter().map(String::as_str)));
            let command =
                text::one_line(&Secrets::load(dir)?.mask(&command.unwrap_or_default()), 300);
            // A full disk must not turn a block into a puzzle.
            let _ = Journal::open(dir).and_then(|journal| {
                journal.append(Record::Blocked {
                    command: command.clone(),
                })
            });
            return Ok(format!("blocked `{command}`. {advice}"));
        }
    }
    Err(Error::program(
        name,
        Command::new(real)
            .arg0(name)
            .args(arguments)
            .env(VISIT, visit)
            .exec(),
    ))
}

/// The program that the link stands in for, and the next value of [`VISIT`].
///
/// A wrapper such as a version manager's shim looks for "the other" program of its name, and finds us again.
/// Each time the very same command comes back, it goes one further down `PATH`.
fn next_on_path(name: &str, arguments: &[OsString]) -> Result<(PathBuf, String)> {
    let mut command = DefaultHasher::new();
    (name, arguments, env::current_dir().ok()).hash(&mut command);
    let command = format!("{:x}:", command.finish());
    let visits = env::var(VISIT)
        .ok()
        .and_then(|last| last.strip_prefix(&command)?.parse().ok())
        .unwrap_or(0);
    // A caller may have found the link first and emptied its environment after.
    let path = env::var_os("PATH").unwrap_or(environment::USUAL_PATH.into());
    let real = program::find_all(name, &path).nth(visits);
    let real = real.ok_or_else(|| Error::input(format!("`{name}`"), "is not on PATH"))?;
    Ok((real, format!("{command}{}", visits + 1)))
}

fn judge_git(
    dir: &StateDir,
    settings: &Settings,
    git: &Path,
    arguments: &mut Vec<OsString>,
) -> Option<&'static str> {
    let guardrails = &settings.guardrails;
    let call = Invocation::parse(git, arguments, |command| {
        guardrails.broken_by("git", command).next().is_some()
    });
    call.keep_guarded(arguments, dir.links().as_str());
    let rule = guardrails
        .broken_by("git", &call.command)
        .find(|rule| !rule.is_built_in || !call.is_harmless())?;
    is_supervised(&call.common_dir()?, dir, settings).then_some(rule.instead)
}

/// Whether the git folder `found` is the supervised repository's, or a submodule's. Where the worker was given a
/// plain folder, the repositories that were in it at the launch count.
fn is_supervised(found: &Path, dir: &StateDir, settings: &Settings) -> bool {
    let made = |path: &Path| path.metadata().and_then(|folder| folder.created()).ok();
    let is_older = || {
        made(found)
            .zip(made(dir.journal().as_ref()))
            .is_some_and(|(repo, launch)| repo <= launch)
    };
    match &settings.git {
        Some(repo) => found.starts_with(&repo.common_dir),
        None => {
            let is_around = found
                .parent()
                .is_some_and(|top| settings.workdir.starts_with(top));
            (is_around || found.starts_with(&settings.workdir)) && is_older()
        }
    }
}

fn is_harmless(name: &str, words: &[String], settings: &Settings) -> bool {
    let has = |wanted: &dyn Fn(&str) -> bool| words.iter().any(|word| wanted(word));
    if name != "ssh" {
        return has(&|word| {
            matches!(
                word,
                "--help" | "--dry-run" | "--dry-run=client" | "--dry-run=server"
            )
        });
    }
    let remote_command = words.last().map_or("", String::as_str);
    let pushes_elsewhere = || {
        let here = env::current_dir().unwrap_or_default();
        remote_command.starts_with("git-receive-pack '") && !here.starts_with(settings.tree())
    };
    // git asks `ssh -G` which kind of ssh it is, and then has it run one of these.
    matches!(words.first().map(String::as_str), Some("-G" | "-V" | "-Q"))
        || ["git-upload-pack '", "git-upload-archive '", "git-lfs-"]
            .iter()
            .any(|git| remote_command.starts_with(git))
        || pushes_elsewhere()
}
