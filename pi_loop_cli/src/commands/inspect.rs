//! `status` and `log`, which mark nothing read.

use std::ops::ControlFlow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use pi_loop_core::{Error, Session, SessionName, Status};
use serde_json::json;

use crate::args::Log;
use crate::config::Config;
use crate::exit::Result;
use crate::text::printable;
use crate::{output, remedy, render};

pub fn status(config: &Config, session: Option<SessionName>, json: bool) -> Result<u8> {
    let print = |status: &Status| {
        if json {
            output::json(status)
        } else {
            output::line(&render::status(status, config))
        }
    };
    if let Some(name) = session {
        print(&config.open(name)?.status()?)?;
        return Ok(0);
    }
    let sessions = Session::list(config.root(), config.tmux())?;
    if sessions.is_empty() && !json {
        output::line(&format!("no sessions under {}", config.root().path()))?;
    }
    for session in sessions {
        match session.status() {
            Ok(status) => print(&status)?,
            // It was purged just now.
            Err(Error::Deleted { .. } | Error::UnknownSession { .. }) => {}
            // One session that cannot be read must not hide the others.
            Err(error) => {
                output::warning(&format!("{}: {}", session.name(), remedy::explain(&error)))
            }
        }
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
        render::status(&session.status()?, config)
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
