//! `status` and `log`, which mark nothing read.

use std::ops::ControlFlow;

use jiff::{Timestamp, tz::TimeZone};
use pi_loop_core::{Error, Session, SessionName, printable};
use serde_json::json;

use crate::args::Log;
use crate::config::Config;
use crate::exit::Result;
use crate::{output, render};

pub fn status(config: &Config, session: Option<SessionName>, json: bool) -> Result<u8> {
    let statuses = match session {
        Some(name) => vec![config.open(name)?.status()?],
        None => {
            let all = Session::list(config.root(), config.tmux())?
                .into_iter()
                .map(|session| session.status());
            all.filter(|status| !matches!(status, Err(Error::Deleted { .. })))
                .collect::<pi_loop_core::Result<_>>()?
        }
    };
    if json {
        statuses.iter().try_for_each(output::json)?;
    } else if statuses.is_empty() {
        output::line(&format!("no sessions under {}", config.root()))?;
    } else {
        output::line(
            &statuses
                .iter()
                .map(|status| render::status(status, config))
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    Ok(0)
}

pub fn log(config: &Config, args: Log) -> Result<u8> {
    let (session, zone) = (config.open(args.session)?, TimeZone::system());
    let (mut printed, mut today) = (Ok(()), None);
    session.log(args.follow, |entry| {
        printed = if args.json {
            output::json(&entry)
        } else {
            output::line(&render::log(&entry, &zone, &mut today))
        };
        if printed.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    printed?;

    let screen = if args.screen {
        Some(session.screen()?)
    } else {
        None
    };
    if args.json {
        let entry =
            screen.map(|text| json!({ "time": Timestamp::now(), "kind": "screen", "text": text }));
        entry.iter().try_for_each(output::json)?;
        return Ok(0);
    }
    output::line(&format!(
        "now: {}",
        render::status(&session.status()?, config)
    ))?;
    if session.dir().summary().exists() {
        output::line(&format!("latest summary: {}", session.dir().summary()))?;
    }
    match screen {
        Some(Some(screen)) => output::line(&format!("--- screen ---\n{}", printable(&screen)))?,
        Some(None) => output::line("screen: it was gone before it could be captured")?,
        None => {}
    }
    Ok(0)
}
