//! `diff`, `undo`, `check` and `apply`.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use camino::Utf8Path;
use pi_loop_core::{DiffOptions, Merged, Rounds, Session};

use crate::args::Diff;
use crate::config::Config;
use crate::exit::{self, Result};
use crate::output;
use crate::render::{self, Page};

pub fn diff(config: &Config, args: Diff) -> Result<u8> {
    let session = config.open(args.session)?;
    let rounds = if args.all {
        Rounds::All
    } else {
        args.round.map_or(Rounds::Latest, Rounds::One)
    };
    let repo = session.status()?.repo;
    let paths = args
        .paths
        .into_iter()
        .map(|path| from_here(&path, repo.as_deref()).unwrap_or(path))
        .collect();
    let for_terminal = io::stdout().is_terminal();
    let diff = session.diff_with(
        rounds,
        &DiffOptions {
            stat: args.stat,
            paths,
            for_terminal,
        },
    )?;

    if for_terminal {
        let keep_colour =
            anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        page(
            &only_colours(&diff.to_string(), keep_colour),
            diff.pager.as_deref(),
        )?;
    } else {
        output::bytes(&diff.patch)?;
    }
    diff.warnings
        .iter()
        .for_each(|warning| output::warning(warning));
    Ok(0)
}

pub fn undo(session: &Session, round: Option<u32>, redo: bool) -> Result<u8> {
    let merged = if redo {
        session.redo(round)
    } else {
        session.undo(round)
    }?;
    let (name, round) = (session.name(), merged.round.unwrap_or_default());
    let (done, back) = if redo {
        ("redone", "")
    } else {
        ("undone", " --redo")
    };
    let mut page = merge_page(format!("{name} round {round} {done}"), &merged);
    if session.status()?.worktree.is_some() {
        page.lines(
            "note",
            [format!(
                "this changed the worktree; `pi-loop apply {name}` carries it into the repo"
            )],
        );
    }
    page.lines(
        "to take this back",
        [format!("pi-loop undo {name} --round {round}{back}")],
    );
    output::line(&render::fit(&[page], render::LONG, session.dir()))?;
    Ok(0)
}

pub fn apply(session: &Session) -> Result<u8> {
    let page = merge_page(
        format!("{} applied, uncommitted", session.name()),
        &session.apply()?,
    );
    output::line(&render::fit(&[page], render::LONG, session.dir()))?;
    Ok(0)
}

pub fn check(session: &Session) -> Result<u8> {
    let checks = session.check()?;
    let passed = checks.iter().all(|check| check.passed == Some(true));
    let mut page = Page::new(format!(
        "{} {}",
        session.name(),
        if passed { "passed" } else { "failed" }
    ));
    render::checks(&mut page, &checks, "not run");
    output::line(&render::fit(&[page], render::SHORT, session.dir()))?;
    Ok(if passed { 0 } else { exit::CHECKS_FAILED })
}

fn merge_page(title: String, merged: &Merged) -> Page {
    let mut page = Page::new(title);
    render::changes(&mut page, Some(&merged.changes), &merged.uncovered);
    page
}

/// Like git, takes a path that exists from the current folder, if that is in the repo. Any other is read as
/// reports print it: from the top.
fn from_here(path: &str, repo: Option<&Utf8Path>) -> Option<String> {
    let (here, top) = (
        camino::absolute_utf8(path).ok()?,
        repo?.ancestors().find(|top| top.join(".git").exists())?,
    );
    (here.symlink_metadata().is_ok() && here.starts_with(top)).then(|| here.into_string())
}

/// A file that the worker wrote must not command the terminal. Only colours get through.
fn only_colours(patch: &str, keep: bool) -> String {
    let mut parts = patch.split('\x1b');
    let mut safe = pi_loop_core::printable(parts.next().unwrap_or_default());
    for part in parts {
        let code = part.strip_prefix('[').and_then(|rest| rest.split_once('m'));
        match code.filter(|(code, _)| code.chars().all(|c| c.is_ascii_digit() || c == ';')) {
            Some((code, rest)) if keep => {
                safe += &format!("\x1b[{code}m{}", pi_loop_core::printable(rest))
            }
            Some((_, rest)) => safe += &pi_loop_core::printable(rest),
            None => safe += &format!("^[{}", pi_loop_core::printable(part)),
        }
    }
    safe
}

fn page(text: &str, pager: Option<&str>) -> io::Result<()> {
    let installed = |pager: &&str| {
        let program = pager.split_whitespace().next().unwrap_or("cat");
        Command::new("sh")
            .args(["-c", r#"command -v "$0""#, program])
            .output()
            .is_ok_and(|found| found.status.success())
    };
    let Some(pager) = pager
        .filter(|pager| !text.is_empty() && *pager != "cat")
        .filter(installed)
    else {
        return output::bytes(text.as_bytes());
    };
    let mut command = Command::new("sh");
    // git's own defaults: quit if it fits, and pass colours through.
    let unset = [("LESS", "FRX"), ("LV", "-c")]
        .into_iter()
        .filter(|(name, _)| std::env::var_os(name).is_none());
    let mut pager = command
        .args(["-c", pager])
        .envs(unset)
        .stdin(Stdio::piped())
        .spawn()?;
    // The reader may quit before the end.
    let _ = pager
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(text.as_bytes()));
    pager.wait().map(drop)
}
