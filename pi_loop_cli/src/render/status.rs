//! A session's status and its log as text, a line at a time.

use std::slice;

use anstyle::Style;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use pi_loop_core::{LogEntry, LogKind, Status, WorkerState};

use super::page::Page;
use crate::config::Config;
use crate::duration;
use crate::output::{BAD, DOUBTFUL, GOOD, styled};
use crate::text::{one_line, printable};

/// A shorter silence is just a model thinking.
const NOTABLE_SILENCE_SECONDS: u64 = 30;

pub(super) fn style_of(state: WorkerState) -> Style {
    match state {
        WorkerState::Idle => GOOD,
        WorkerState::Starting | WorkerState::Working => DOUBTFUL,
        _ => BAD,
    }
}

fn next(status: &Status, config: &Config) -> String {
    let command = super::next_command(status.next, &status.session, status.round, config);
    super::with_budget_flag(command, status.next, status.limit)
}

pub fn status_in_a_line(status: &Status, config: &Config) -> String {
    let state = styled(style_of(status.state), status.state);
    format!(
        "{} {state} ({}) · next: {}",
        status.session,
        doing(status),
        next(status, config)
    )
}

/// The session's row, and then all that a row leaves out or cuts.
pub fn status_in_detail(status: &Status, width: usize, config: &Config) -> String {
    let mut page = Page::new(super::table::rows(slice::from_ref(status), width));
    page.lines("doing", [doing(status)]);
    page.lines(
        if status.question { "question" } else { "ping" },
        status.ping.iter().filter(|ping| !ping.is_empty()),
    );
    page.lines("queued", (status.queued > 0).then_some(status.queued));
    page.lines("failed", &status.failures);
    page.lines("task", &status.task);
    page.lines("repo", &status.repo);
    page.lines("worktree", &status.worktree);
    page.lines("model", &status.model);
    let usage: Vec<String> = super::usage(status.usage).collect();
    page.lines("used", (!usage.is_empty()).then(|| usage.join(" · ")));
    page.lines("watched", [if status.watched { "yes" } else { "no" }]);
    page.lines("next", [next(status, config)]);
    page.lines.join("\n")
}

/// What a waiting watcher shows on a terminal.
pub fn progress(statuses: &[Status]) -> String {
    let living = statuses
        .iter()
        .filter(|status| status.state != WorkerState::Exited);
    let parts: Vec<String> = living
        .map(|status| format!("{}: {}", status.session, doing(status)))
        .collect();
    parts.join(" · ")
}

/// One entry, below its date if that is not `last_date`.
pub fn log(entry: &LogEntry, zone: &TimeZone, last_date: &mut Option<Date>) -> String {
    let time = zone.to_datetime(entry.time);
    let text = match entry.kind {
        LogKind::Tool => one_line(&entry.text, 160),
        LogKind::Brief | LogKind::Sent | LogKind::Typed => indented(&entry.text, 2000),
        _ => indented(&entry.text, 600),
    };
    let line = format!("{} {:9} {text}", time.strftime("%T"), entry.kind);
    if last_date.replace(time.date()) == Some(time.date()) {
        line.trim_end().to_owned()
    } else {
        format!("{}\n{}", time.date(), line.trim_end())
    }
}

/// The start of `text`. Its further lines are indented, so that none can pass for an entry.
fn indented(text: &str, most_chars: usize) -> String {
    let text = text.trim();
    let shown = match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}… (`--json` has all of it)", &text[..end]),
        None => text.to_owned(),
    };
    printable(&shown).replace('\n', "\n    | ")
}

pub(super) fn doing(status: &Status) -> String {
    let doing = one_line(&status.doing, 200);
    match status.silent_seconds {
        Some(seconds @ NOTABLE_SILENCE_SECONDS..) => {
            format!("{doing}, silent for {}", duration::show(seconds))
        }
        _ => doing,
    }
}
