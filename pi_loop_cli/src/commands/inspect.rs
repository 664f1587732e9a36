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

pub fn status(config: &Config, args: &args::Status) -> Result<u8> {
    let read = || -> Result<Vec<Status>> {
        Ok(match &args.session {
            Some(name) => vec![config.open(name.clone())?.status()?],
            None => statuses(&Session::list(config.root(), config.tmux())?),
        })
    };
    let draw = || -> Result<String> {
        let width = output::terminal_size().map_or(render::USUAL_WIDTH, |size| size.columns);
        Ok(match &read()?[..] {
            [] if Session::list(config.root(), config.tmux())?.is_empty() => {
                format!("no sessions under {}", config.root().path())
            }
            [] => "no session can be read".into(),
            [status] if args.session.is_some() => render::status_in_detail(status, width, config),
            all => render::table(all, width),
        })
    };
    if args.json {
        read()?.iter().try_for_each(output::json)?;
    } else if args.watch {
        live_status::show(draw)?;
    } else {
        output::line(&draw()?)?;
    }
    Ok(0)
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
