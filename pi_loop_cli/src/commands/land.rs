//! `apply`, `sync` and `stage`: from a worker's changes to the supervisor's commit.

use pi_loop_core::{Advice, ApplyOptions, Check, Error, Session, SessionName, Status};

use super::review::{merge_page, paths_from_here};
use crate::args::Apply;
use crate::config::Config;
use crate::exit::{self, Failure, Result};
use crate::{output, render};

pub fn apply(config: &Config, args: Apply) -> Result<u8> {
    let session = config.open(args.session)?;
    let name = session.name();
    let mut options = ApplyOptions::default();
    options.paths = paths_from_here(&session, args.paths)?;
    options.skip_checks = args.no_check;
    options.merged_by_hand = args.merged;
    let merged = session.apply_with(&options).map_err(|error| match error {
        Error::Conflict { .. } => Failure::Other(format!(
            "{error}; `pi-loop sync {name}` hands the conflicts to the worker. Or merge them by hand in your tree and \
             apply again, with `--merged` if you had done that already"
        )),
        other => other.into(),
    })?;
    let done = if merged.is_empty() && merged.merged_by_hand.is_empty() {
        "has nothing to apply"
    } else {
        "applied, uncommitted"
    };
    let mut page = merge_page(format!("{name} {done}"), &merged);
    page.lines("kept your merge by hand in", &merged.merged_by_hand);
    render::checks(&mut page, &merged.checks, "not run", 0);
    let has_failed = merged.checks.iter().any(Check::has_failed);
    if has_failed {
        page.lines(
            "note",
            ["the merged tree fails its checks, and stays as it is"],
        );
        page.lines("next", [format!("pi-loop sync {name}")]);
    }
    output::line(&render::fit(
        &[page],
        render::ROOM_ON_FAILURE,
        session.dir(),
    ))?;
    Ok(if has_failed { exit::CHECKS_FAILED } else { 0 })
}

pub fn sync(config: &Config, name: SessionName) -> Result<u8> {
    let session = config.open(name)?;
    let merged = session.sync()?;
    let name = session.name();
    let done = if !merged.is_empty() {
        "synced"
    } else if merged.uncovered.is_empty() {
        "has all that your tree has"
    } else {
        "has nothing that can be synced"
    };
    let mut page = merge_page(format!("{name} {done}"), &merged);
    page.lines("conflict", &merged.conflicts);
    if !merged.conflicts.is_empty() {
        let next = match session.status()? {
            // Such a worker had to be stopped for the sync, and cannot be resumed.
            Status {
                plain: true,
                worktree: Some(worktree),
                ..
            } => format!("solve them by hand in {worktree}, then: pi-loop apply {name}"),
            _ => render::next_command(Advice::Send, name, None, config)
                .replace("TEXT", "'Solve the conflicts.'"),
        };
        page.lines("next", [next]);
    }
    output::line(&render::fit(&[page], render::ROOM, session.dir()))?;
    Ok(0)
}

pub fn stage(session: &Session, paths: Vec<String>) -> Result<u8> {
    let staged = session.stage(&paths_from_here(session, paths)?)?;
    let done = if staged.is_empty() {
        "has nothing more to stage"
    } else {
        "staged"
    };
    let mut page = merge_page(format!("{} {done}", session.name()), &staged);
    page.lines("next", (!staged.is_empty()).then_some("git commit"));
    output::line(&render::fit(&[page], render::ROOM, session.dir()))?;
    Ok(0)
}
