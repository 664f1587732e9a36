//! A session's status and its log as text, a line at a time.

use jiff::{civil::Date, tz::TimeZone};
use pi_loop_core::{LogEntry, Status, WorkerState, one_line, printable};

use crate::config::Config;
use crate::duration;
use crate::output::{BAD, DOUBTFUL, GOOD, styled};

/// Shorter silences are just a model thinking.
const NOTABLE_SILENCE: u64 = 30;

pub fn status(status: &Status, config: &Config) -> String {
    let name = &status.session;
    let style = match status.state {
        WorkerState::Idle => GOOD,
        WorkerState::Starting | WorkerState::Working => DOUBTFUL,
        WorkerState::Blocked | WorkerState::Exited => BAD,
    };
    let mut parts = vec![format!(
        "{name} {} ({})",
        styled(style, status.state),
        doing(status)
    )];
    parts.extend(status.round.map(|round| format!("round {round}")));
    parts.push(
        status
            .unread
            .as_ref()
            .map_or("nothing unread".into(), |unread| format!("unread {unread}")),
    );
    parts.extend((status.queued > 0).then(|| format!("{} queued", status.queued)));
    parts.push(
        if status.watched {
            "watched"
        } else {
            "not watched"
        }
        .into(),
    );
    parts.extend(super::usage(status.usage));
    parts.extend(status.repo.iter().map(|repo| one_line(repo.as_str(), 200)));
    parts.extend(status.worktree.iter().map(|_| "in a worktree".into()));
    parts.extend(
        status
            .task
            .iter()
            .map(|task| format!("task: {}", one_line(task, 80))),
    );
    let next = match status.state {
        _ if status.unread.is_some() => format!("pi-watch {name}"),
        WorkerState::Starting | WorkerState::Working => format!("pi-watch {name}"),
        WorkerState::Blocked => super::attach(name, config),
        WorkerState::Idle => format!("pi-loop send {name} TEXT --wait"),
        WorkerState::Exited if status.plain => format!("pi-loop log {name}"),
        WorkerState::Exited => format!("pi-loop resume {name} --wait"),
    };
    parts.push(format!("next: {next}"));
    parts.join(" · ")
}

/// What a waiting watcher shows on a terminal.
pub fn progress(statuses: &[Status]) -> String {
    let living = statuses
        .iter()
        .filter(|status| status.state != WorkerState::Exited);
    living
        .map(|status| format!("{}: {}", status.session, doing(status)))
        .collect::<Vec<_>>()
        .join(" · ")
}

/// Further lines of a text are indented, so that none can pass for an entry. `today` is the last entry's date.
pub fn log(entry: &LogEntry, zone: &TimeZone, today: &mut Option<Date>) -> String {
    let time = zone.to_datetime(entry.time);
    let date = if today.replace(time.date()) == Some(time.date()) {
        String::new()
    } else {
        format!("{}\n", time.date())
    };
    let room = match entry.kind.as_str() {
        "tool" => {
            return format!(
                "{date}{} tool      {}",
                time.strftime("%T"),
                one_line(&entry.text, 160)
            );
        }
        "brief" | "sent" | "typed" => 2000,
        _ => 600,
    };
    let text = entry.text.trim();
    let (text, more) = match text.char_indices().nth(room) {
        Some((at, _)) => (&text[..at], "… (`--json` has all of it)"),
        None => (text, ""),
    };
    let text = printable(text).replace('\n', "\n    | ");
    format!(
        "{date}{} {:9} {text}{more}",
        time.strftime("%T"),
        entry.kind
    )
    .trim_end()
    .to_owned()
}

fn doing(status: &Status) -> String {
    let silence = status
        .silent_seconds
        .filter(|seconds| *seconds >= NOTABLE_SILENCE);
    let silence = silence.map(|seconds| format!(", silent for {}", duration::show(seconds)));
    one_line(&status.doing, 80) + &silence.unwrap_or_default()
}
