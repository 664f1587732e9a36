//! `status`, `report` and `log`, which mark nothing read.

use std::ops::ControlFlow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use pi_loop_core::{Error, Session, Status};
use serde_json::json;

use super::live_status;
use crate::args::{self, Log};
use crate::config::Config;
use crate::exit::Result;
use crate::text::printable;
use crate::{output, remedy, render};

/// With more sessions than this that have ended and were reported, the table only counts them.
const MOST_ENDED_SHOWN: usize = 10;

pub fn status(config: &Config, args: &args::Status) -> Result<u8> {
    let draw = || {
        let width = output::terminal_size().map_or(render::USUAL_WIDTH, |size| size.columns);
        match &args.session {
            Some(name) => Ok(render::status_in_detail(
                &config.open(name.clone())?.status()?,
                width,
                config,
            )),
            None => table(config, args.all, width),
        }
    };
    match &args.session {
        Some(name) if args.json => output::json(&config.open(name.clone())?.status()?)?,
        None if args.json => statuses(&Session::list(config.root(), config.tmux())?)
            .iter()
            .try_for_each(output::json)?,
        _ if args.watch => live_status::show(draw)?,
        _ => output::line(&draw()?)?,
    }
    Ok(0)
}

fn table(config: &Config, shows_all: bool, width: usize) -> Result<String> {
    let (mut sessions, mut hidden) = Session::list_current(config.root(), config.tmux())?;
    if hidden > 0 && (shows_all || hidden <= MOST_ENDED_SHOWN) {
        sessions = Session::list(config.root(), config.tmux())?;
        hidden = 0;
    }
    let mut parts = Vec::new();
    match &statuses(&sessions)[..] {
        [] if hidden > 0 => {}
        [] if sessions.is_empty() => {
            parts.push(format!("no sessions under {}", config.root().path()))
        }
        [] => parts.push("no session can be read".into()),
        statuses => parts.push(render::table(statuses, width)),
    }
    parts.extend((hidden > 0).then(|| {
        format!("{hidden} have ended: `--all` lists them, and `pi-loop gc` removes them")
    }));
    Ok(parts.join("\n"))
}

/// One session that cannot be read must not hide the others, so it gets only a warning.
pub fn statuses(sessions: &[Session]) -> Vec<Status> {
    let mut statuses = Vec::new();
    for session in sessions {
        match session.status() {
            Ok(status) => statuses.push(status),
            // It was purged just now.
            Err(Error::Deleted { .. } | Error::UnknownSession { .. }) => {}
            Err(error) => {
                output::warning(&format!("{}: {}", session.name(), remedy::explain(&error)))
            }
        }
    }
    statuses
}

pub fn report(config: &Config, args: args::Report) -> Result<u8> {
    let session = config.open(args.session)?;
    let reports = match args.round {
        Some(round) => session.reports_of_round(round)?,
        None => vec![session.last_report()?],
    };
    if args.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        output::line(&render::reports(&reports, render::ROOM, config)?)?;
    }
    Ok(0)
}

pub fn log(config: &Config, args: Log) -> Result<u8> {
    let session = config.open(args.session)?;
    let zone = TimeZone::system();
    let mut last_date = None;
    let mut printed = Ok(());
    session.log(args.follow, |entry| {
        printed = if args.json {
            output::json(&entry)
        } else {
            output::line(&render::log(&entry, &zone, &mut last_date))
        };
        if printed.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    printed?;

    if args.json {
        if args.screen {
            output::json(
                &json!({ "time": Timestamp::now(), "kind": "screen", "text": session.screen()? }),
            )?;
        }
        return Ok(0);
    }
    output::line(&format!(
        "now: {}",
        render::status_in_a_line(&session.status()?, config)
    ))?;
    if session.dir().summary().exists() {
        output::line(&format!("latest summary: {}", session.dir().summary()))?;
    }
    if args.screen {
        match session.screen()? {
            Some(screen) => output::line(&format!("--- screen ---\n{}", printable(&screen)))?,
            None => output::line("screen: it was gone before it could be captured")?,
        }
    }
    Ok(0)
}
