//! `pi-watch`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pi_loop_core::{Limits, Session, Watcher};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Waiting, Watch};
use crate::config::Config;
use crate::exit::{self, Result};
use crate::{output, render};

pub fn watch(config: &Config, args: Watch) -> Result<u8> {
    // Each session takes two files, and macOS starts a shell with room for 256.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most.or(Some(10_240)),
            maximum: most,
        },
    );
    let watcher = match args.sessions.is_empty() {
        _ if args.any => Watcher::any(config.root(), config.tmux()),
        true => Watcher::new([Session::open(config.dir(None)?, config.tmux())?]),
        false => Watcher::new(
            args.sessions
                .into_iter()
                .map(|name| config.open(name))
                .collect::<Result<Vec<_>>>()?,
        ),
    };
    wait(config, watcher, &args.waiting, 0)
}

/// Waits and prints the reports. `printed` is how many characters this command has printed already.
pub fn wait(config: &Config, watcher: Watcher, waiting: &Waiting, printed: usize) -> Result<u8> {
    let limits = Limits {
        timeout: waiting.timeout,
        stall: waiting.stall,
    };
    let watcher = watcher
        .limits(limits)
        .fallback_limits(config.limits())
        .skip_unread(waiting.next);
    let wake = if io::stderr().is_terminal() {
        with_status_line(watcher)
    } else {
        watcher
    }
    .wait()?;

    let (reports, code) = (wake.reports(), exit::of_reports(wake.reports()));
    if waiting.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        let pages: Vec<_> = reports
            .iter()
            .map(|report| render::report(report, config))
            .collect();
        let room = if code == 0 {
            render::LONG
        } else {
            render::SHORT
        } - printed;
        let dir = config.dir(reports.first().map(|report| report.session.clone()))?;
        output::line(&render::fit(&pages, room, &dir))?;
    }
    // Only now: a watcher that is killed before it has printed must leave the reports unread.
    if let Err(error) = wake.mark_read() {
        output::warning(&format!("this may be reported again: {error}"));
    }
    Ok(code)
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
