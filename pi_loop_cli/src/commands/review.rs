//! `diff`, `undo` and `check`.

use std::io::{self, IsTerminal};

use anstream::{AutoStream, ColorChoice};
use camino::{Utf8Path, Utf8PathBuf};
use pi_loop_core::{DiffOptions, Merged, Rounds, Session, UndoOptions};

use crate::args::{Diff, Undo};
use crate::config::Config;
use crate::exit::{self, Failure, Result};
use crate::render::{self, Page};
use crate::text::{Colours, printable_patch};
use crate::{output, pager};

pub fn diff(config: &Config, args: Diff) -> Result<u8> {
    let session = config.open(args.session)?;
    let rounds = if args.all {
        Rounds::All
    } else {
        args.round.map_or(Rounds::Latest, Rounds::One)
    };
    let mut options = DiffOptions::default();
    options.stat = args.stat;
    options.others = args.others;
    options.exact = args.exact;
    options.for_terminal = io::stdout().is_terminal();
    options.paths = paths_from_here(&session, args.paths)?;
    let diff = session.diff_with(rounds, &options)?;

    if options.for_terminal {
        let colours = match AutoStream::choice(&io::stdout()) {
            ColorChoice::Never => Colours::Drop,
            _ => Colours::Keep,
        };
        pager::show(
            &printable_patch(&diff.to_string(), colours),
            diff.pager.as_deref(),
        )?;
    } else {
        output::bytes(&diff.patch)?;
    }
    for warning in &diff.warnings {
        output::warning(warning);
    }
    if diff.is_masked {
        return Err(Failure::Other(
            "the secret is masked, so this patch is not one to apply; `--exact` prints it whole"
                .into(),
        ));
    }
    Ok(0)
}

pub fn undo(config: &Config, args: Undo) -> Result<u8> {
    let session = config.open(args.session)?;
    let merged = if args.redo {
        session.redo(args.round)?
    } else {
        let mut options = UndoOptions::default();
        options.round = args.round;
        options.force = args.force.into();
        options.paths = paths_from_here(&session, args.paths.clone())?;
        session.undo_with(options)?
    };
    let name = session.name();
    let done = if args.redo {
        "redone"
    } else if args.paths.is_empty() {
        "undone"
    } else {
        "undone in part"
    };
    let title = match merged.round {
        Some(round) => format!("{name} round {round} {done}"),
        None => format!("{name} has an earlier run's undo taken back"),
    };
    let mut page = merge_page(title, &merged);
    if session.status()?.worktree.is_some() {
        page.lines(
            "note",
            [format!(
                "this changed the worktree; `pi-loop apply {name}` carries it into the repo"
            )],
        );
    }
    if let Some(round) = merged.round.filter(|_| !args.redo) {
        page.lines(
            "to take this back",
            [format!("pi-loop undo {name} --round {round} --redo")],
        );
    }
    output::line(&render::fit(&[page], render::ROOM, session.dir()))?;
    Ok(0)
}

pub fn check(session: &Session) -> Result<u8> {
    let checks = session.check()?;
    let has_passed = checks.iter().all(|check| check.passed == Some(true));
    let mut page = Page::new(format!(
        "{} {}",
        session.name(),
        if has_passed { "passed" } else { "failed" }
    ));
    render::checks(&mut page, &checks, "not run", 0);
    output::line(&render::fit(
        &[page],
        render::ROOM_ON_FAILURE,
        session.dir(),
    ))?;
    Ok(if has_passed { 0 } else { exit::CHECKS_FAILED })
}

pub(super) fn merge_page(title: String, merged: &Merged) -> Page {
    let mut page = Page::new(title);
    render::changes(
        &mut page,
        Some(&merged.changes),
        &merged.others,
        &merged.ignored,
        &merged.uncovered,
    );
    page
}

pub(super) fn paths_from_here(session: &Session, paths: Vec<String>) -> Result<Vec<String>> {
    if paths.is_empty() {
        return Ok(paths);
    }
    let repo = session.status()?.repo.unwrap_or_default();
    let Some(top) = crate::config::top_of_repository(&repo) else {
        return Ok(paths);
    };
    Ok(paths
        .into_iter()
        .map(|path| from_here(session, &path, top).unwrap_or(path))
        .collect())
}

/// Like git, takes a path from the current folder, if that is in the repo and the path exists there or the worker
/// has changed it. Any other path is read as reports print it, from the top.
fn from_here(session: &Session, path: &str, top: &Utf8Path) -> Option<String> {
    let named = camino::absolute_utf8(path).ok()?;
    let real = named
        .ancestors()
        .skip(usize::from(named.file_name().is_some()))
        .find_map(|folder| {
            Some(
                folder
                    .canonicalize_utf8()
                    .ok()?
                    .iter()
                    .chain(named.strip_prefix(folder).ok()?)
                    .collect(),
            )
        });
    let absolute: Utf8PathBuf = real.filter(|real: &Utf8PathBuf| real.starts_with(top))?;
    let has_changed = || {
        let mut options = DiffOptions::default();
        options.stat = true;
        options.paths = vec![absolute.to_string()];
        absolute != top.join(path)
            && session
                .diff_with(Rounds::All, &options)
                .is_ok_and(|diff| !diff.patch.is_empty())
    };
    (absolute.symlink_metadata().is_ok() || has_changed()).then(|| absolute.into_string())
}
