//! The guard: a folder of links to our helper at the front of the worker's `PATH`.
//!
//! It sees a command however it is reached (a script, make, `xargs`) and needs no shell parser. It is no
//! sandbox: `/usr/bin/git` goes past it, and is found afterwards by the round's snapshots.

mod git;
mod rules;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use self::git::Invocation;
pub use self::rules::Guardrails;
use crate::error::{Context, Error, Result};
use crate::journal::{Journal, Record};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::{StateDir, make_folder};
use crate::{files, program, text};

pub(crate) const NOTIFY: &str = "pi-notify";

/// Links each guarded program that `path` has, so that `command -v` still tells the truth, and `pi-notify`.
/// Links, unlike scripts, also work where the state root is mounted noexec.
pub(crate) fn install(dir: &StateDir, helper: &Path, guardrails: &Guardrails, path: &OsStr) -> Result<()> {
    let links = dir.links();
    files::remove(&links)?;
    make_folder(&links)?;
    let mut names = guardrails.programs();
    names.retain(|name| !name.contains('/') && program::find(name, path).is_some());
    names.insert(NOTIFY);
    names.into_iter().try_for_each(|name| symlink(helper, links.join(name)).cannot("link", links.join(name)))
}

/// Becomes the real `name`, or returns why not.
pub(crate) fn run(dir: &StateDir, name: &str, mut arguments: Vec<OsString>) -> Result<String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A caller may have found the link first and emptied its environment after.
    let real =
        program::find(name, &path).or_else(|| program::find(name, "/usr/local/bin:/usr/bin:/bin".as_ref()));
    let real = real.ok_or_else(|| Error::input(format!("`{name}`"), "is not on PATH"))?;
    if let Some(settings) = Settings::find(dir)? {
        let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let advice = match name {
            "git" => judge_git(dir, &settings, &real, &mut arguments),
            _ if is_harmless(name, &words, &settings) => None,
            _ => settings.guardrails.broken_by(name, &words).next().map(|rule| rule.instead),
        };
        if let Some(advice) = advice {
            let command = shlex::try_join([name].into_iter().chain(words.iter().map(String::as_str)));
            let command = text::one_line(&Secrets::load(dir)?.mask(&command.unwrap_or_default()), 300);
            // A full disk must not turn a block into a puzzle.
            let _ = Journal::open(dir)
                .and_then(|journal| journal.append(Record::Blocked { command: command.clone() }));
            return Ok(format!("blocked `{command}`. {advice}"));
        }
    }
    Err(Error::program(name, Command::new(real).arg0(name).args(arguments).exec()))
}

fn judge_git(
    dir: &StateDir,
    settings: &Settings,
    git: &Path,
    arguments: &mut Vec<OsString>,
) -> Option<&'static str> {
    let (guardrails, repo) = (&settings.guardrails, settings.git.as_ref()?);
    let call =
        Invocation::parse(git, arguments, |command| guardrails.broken_by("git", command).next().is_some());
    if let (Some(script), Some(name)) = (&call.shell_alias, call.command.first()) {
        // git puts its own folder first on an alias's PATH, and the real git is in there.
        let links = shlex::try_quote(dir.links().as_str()).ok()?.into_owned();
        let at = git::subcommand_at(arguments);
        arguments.splice(at..at, ["-c".into(), format!("alias.{name}=!PATH={links}:$PATH; {script}").into()]);
        return None;
    }
    let rule =
        guardrails.broken_by("git", &call.command).find(|rule| !rule.is_built_in || !call.is_harmless())?;
    call.acts_on(repo.common_dir.as_std_path()).then_some(rule.instead)
}

fn is_harmless(name: &str, words: &[String], settings: &Settings) -> bool {
    let has = |wanted: &dyn Fn(&str) -> bool| words.iter().any(|word| wanted(word));
    if name != "ssh" {
        return has(&|word| matches!(word, "--help" | "--dry-run" | "--dry-run=client" | "--dry-run=server"));
    }
    let remote_command = words.last().map_or("", String::as_str);
    let pushes_elsewhere = || {
        let here = std::env::current_dir().unwrap_or_default();
        remote_command.starts_with("git-receive-pack '") && !here.starts_with(settings.tree())
    };
    // git asks `ssh -G` which kind of ssh it is, and then has it run one of these.
    matches!(words.first().map(String::as_str), Some("-G" | "-V" | "-Q"))
        || ["git-upload-pack '", "git-upload-archive '", "git-lfs-"]
            .iter()
            .any(|git| remote_command.starts_with(git))
        || pushes_elsewhere()
}
