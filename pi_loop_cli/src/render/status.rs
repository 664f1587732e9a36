//! A session's status and its log as text, a line at a time.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use pi_loop_core::{LogEntry, LogKind, Status, WorkerState};

use crate::config::Config;
use crate::duration;
use crate::output::{BAD, DOUBTFUL, GOOD, styled};
use crate::text::{one_line, printable};

/// A shorter silence is just a model thinking.
const NOTABLE_SILENCE_SECONDS: u64 = 30;

pub fn status(status: &Status, config: &Config) -> String {
    let style = match status.state {
        WorkerState::Idle => GOOD,
        WorkerState::Starting | WorkerState::Working => DOUBTFUL,
        _ => BAD,
    };
    let mut parts = vec![format!(
        "{} {} ({})",
        status.session,
        styled(style, status.state),
        doing(status)
    )];
    if status.state != WorkerState::Damaged {
        parts.extend(details(status));
    }
    parts.push(format!(
        "next: {}",
        super::next_command(status.next, &status.session, status.round, config)
    ));
    parts.join(" · ")
}

fn details(status: &Status) -> Vec<String> {
    let mut parts = Vec::from_iter(status.round.map(|round| format!("round {round}")));
    parts.push(
        status
            .unread
            .map_or("nothing unread".into(), |unread| format!("unread {unread}")),
    );
    if status.queued > 0 {
        parts.push(format!("{} queued", status.queued));
    }
    parts.extend(
        status
            .failures
            .last()
            .map(|failure| format!("failed {}", one_line(&failure.to_string(), 200))),
    );
    parts.push(
        if status.watched {
            "watched"
        } else {
            "not watched"
        }
        .into(),
    );
    parts.extend(status.model.as_ref().map(|model| one_line(model, 80)));
    parts.extend(super::usage(status.usage));
    parts.extend(
        status
            .repo
            .as_ref()
            .map(|repo| one_line(repo.as_str(), 200)),
    );
    if status.worktree.is_some() {
        parts.push("in a worktree".into());
    }
    parts.extend(
        status
            .task
            .as_ref()
            .map(|task| format!("task: {}", one_line(task, 80))),
    );
    parts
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

fn doing(status: &Status) -> String {
    let doing = one_line(&status.doing, 80);
    match status.silent_seconds {
        Some(seconds @ NOTABLE_SILENCE_SECONDS..) => {
            format!("{doing}, silent for {}", duration::show(seconds))
        }
        _ => doing,
    }
}
