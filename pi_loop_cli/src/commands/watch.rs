//! `pi-watch`, and the `--wait` of other commands.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pi_loop_core::{Advice, Caller, Limits, Session, SessionName, Watcher};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use crate::args::{Then, Waiting, Watch};
use crate::config::Config;
use crate::exit::{self, Result};
use crate::output;
use crate::render::{self, Page};

pub fn watch(config: &Config, args: Watch) -> Result<u8> {
    allow_many_open_files();
    let watcher = if args.everyone {
        Watcher::any(config.root(), config.tmux())
    } else if args.any {
        Watcher::any(config.root(), config.tmux()).only_of(Caller::current())
    } else if args.sessions.is_empty() {
        Watcher::new([config.open(config.dir(None)?.name().clone())?])
    } else {
        Watcher::new(
            args.sessions
                .into_iter()
                .map(|name| config.open(name))
                .collect::<Result<Vec<_>>>()?,
        )
    };
    wait(config, watcher, &args.waiting, 0)
}

/// Each session takes two files, and macOS starts a shell with room for 256.
pub fn allow_many_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum.or(Some(10_240)),
            maximum,
        },
    );
}

/// Opens a session for a command that may go on to watch it.
pub fn open(config: &Config, name: SessionName, then: &Then) -> Result<Session> {
    let session = config.open(name)?;
    Ok(if then.wait {
        session.expect_watcher()?
    } else {
        session
    })
}

/// Says what a command has done, as `page` or as `json`, and goes on to watch if it was asked to.
pub fn print_and_maybe_wait(
    config: &Config,
    session: Session,
    mut page: Page,
    mut json: Value,
    then: &Then,
) -> Result<u8> {
    let mut printed_chars = 0;
    if then.waiting.json {
        json["session"] = session.name().as_str().into();
        output::json(&json)?;
    } else {
        if !then.wait {
            page.lines(
                "next",
                [render::next_command(
                    Advice::Watch,
                    session.name(),
                    None,
                    config,
                )],
            );
        }
        // Most of the room is left to the report, whose exit code is not known yet.
        let room = if then.wait {
            render::ROOM_ON_FAILURE / 3
        } else {
            render::ROOM
        };
        let text = render::fit(&[page], room, session.dir());
        printed_chars = text.chars().count();
        output::line(&text)?;
    }
    if !then.wait {
        return Ok(0);
    }
    wait(
        config,
        Watcher::new([session]),
        &then.waiting,
        printed_chars,
    )
}

/// Waits and prints the reports. `printed_chars` is how much this command has printed already.
fn wait(config: &Config, watcher: Watcher, waiting: &Waiting, printed_chars: usize) -> Result<u8> {
    let limits = Limits {
        timeout: waiting.timeout,
        stall: waiting.stall,
    };
    let mut watcher = watcher
        .limits(limits)
        .fallback_limits(config.limits())
        .with_diff(waiting.diff)
        .skip_unread(waiting.next);
    if io::stderr().is_terminal() {
        watcher = with_status_line(watcher);
    }
    let wake = watcher.wait()?;

    let reports = wake.reports();
    let exit_code = exit::of_reports(reports);
    if waiting.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        let room = if exit_code == 0 {
            render::ROOM
        } else {
            render::ROOM_ON_FAILURE
        };

        output::line(&render::reports(reports, room - printed_chars, config)?)?;
    }
    // This comes last, because a watcher that is killed before it has printed must leave the reports unread.
    if let Err(error) = wake.mark_read() {
        output::warning(&format!("this may be reported again: {error}"));
    }
    Ok(exit_code)
}

/// The line is cleared when the watcher is dropped.
fn with_status_line(watcher: Watcher) -> Watcher {
    let style = ProgressStyle::with_template("{elapsed_precise} {wide_msg}")
        .unwrap_or(ProgressStyle::default_spinner());
    let line = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    line.enable_steady_tick(Duration::from_secs(1));
    watcher.on_progress(move |statuses| line.set_message(render::progress(statuses)))
}
