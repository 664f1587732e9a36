//! A report as text.

use pi_loop_core::{Change, Check, Earlier, Outcome, Report, WorkerState, one_line};

use super::page::{LINE, Page};
use crate::config::Config;
use crate::duration;
use crate::output::{BAD, DOUBTFUL, GOOD, styled};

pub fn report(report: &Report, config: &Config) -> Page {
    let style = match report.outcome {
        Outcome::Ping | Outcome::Idle if !report.checks_failed() => GOOD,
        Outcome::Stalled(_) | Outcome::Blocked | Outcome::Timeout => DOUBTFUL,
        _ => BAD,
    };
    let mut title = vec![format!(
        "{} {}",
        report.session,
        styled(style, report.outcome)
    )];
    title.extend(report.round.map(|round| format!("round {round}")));
    title.extend(
        report
            .seconds
            .map(duration::show)
            .into_iter()
            .chain(super::usage(report.usage)),
    );
    let mut page = Page::new(title.join(" · "));

    page.lines("earlier", report.earlier.iter().map(earlier));
    for ping in &report.pings {
        let label = if ping.before_delivery {
            "ping (before your message was delivered)"
        } else {
            "ping"
        };
        page.lines(
            label,
            [if ping.message.is_empty() {
                "(no message)"
            } else {
                &ping.message
            }],
        );
    }
    match report.outcome {
        Outcome::Idle if report.interrupted => page.lines("idle", ["the turn was interrupted"]),
        Outcome::Stalled(stall) => page.lines("stalled", [format!("{stall} ({})", report.doing)]),
        Outcome::Blocked | Outcome::Timeout => page.lines("doing", [&report.doing]),
        _ => {}
    }
    if report.state == WorkerState::Exited {
        let how = match report.outcome {
            _ if report.stopped => "stopped",
            Outcome::Exited if report.pings.is_empty() => "ended without a ping",
            _ => "ended",
        };
        page.lines(
            "worker",
            [report
                .exit
                .map_or(how.to_owned(), |exit| format!("{how} ({exit})"))],
        );
    }
    changes(&mut page, report.changes.as_deref(), &report.uncovered);
    page.lines("worktree", &report.worktree);
    page.lines(
        "violation",
        report
            .violations
            .iter()
            .map(|violation| match violation.blocked {
                true => format!("blocked {}", violation.what),
                false => format!("{} (author unknown)", violation.what),
            }),
    );
    page.section("summary.md", report.summary.as_deref());
    page.section(
        if report.outcome == Outcome::Error {
            "error"
        } else {
            "last words"
        },
        report.message.as_deref(),
    );
    let is_pending = report.state == WorkerState::Working
        && matches!(report.outcome, Outcome::Ping | Outcome::Idle);
    if matches!(
        report.outcome,
        Outcome::Ping | Outcome::Idle | Outcome::Exited
    ) {
        checks(
            &mut page,
            &report.checks,
            if is_pending { "pending" } else { "not run" },
        );
    }
    page.lines("note", &report.notes);
    page.lines("next", [next(report, is_pending, config)]);
    // A ping that one line cannot hold is shown again, as it was written.
    for ping in report
        .pings
        .iter()
        .filter(|ping| ping.message.trim().contains('\n') || ping.message.len() > LINE)
    {
        page.section("ping", Some(&ping.message));
    }
    page.tail("screen", report.screen.as_deref());
    page
}

pub fn earlier(earlier: &Earlier) -> String {
    match one_line(&earlier.message, 200) {
        message if message.is_empty() => earlier.outcome.to_string(),
        message => format!("{} ({message})", earlier.outcome),
    }
}

pub fn changes(page: &mut Page, changes: Option<&[Change]>, uncovered: &[String]) {
    page.lines(
        "changed",
        changes
            .map(|changes| list(changes.iter().map(Change::to_string)).unwrap_or("nothing".into())),
    );
    page.lines("not covered", list(uncovered.iter().cloned()));
}

/// `unknown` is the word for a check without a result.
pub fn checks(page: &mut Page, checks: &[Check], unknown: &str) {
    for check in checks {
        let verdict = check
            .passed
            .map_or(unknown, |passed| if passed { "passed" } else { "failed" });
        page.lines("check", [format!("{verdict} ({})", check.command)]);
        page.tail(
            &check.command,
            check
                .output
                .as_deref()
                .filter(|_| check.passed == Some(false)),
        );
    }
}

/// As many items as half a line holds, and how many more there are.
fn list(items: impl ExactSizeIterator<Item = String>) -> Option<String> {
    let (count, mut size) = (items.len(), 0);
    let shown: Vec<_> = items
        .take_while(|item| {
            size += item.len() + 2;
            size - item.len() < LINE / 2
        })
        .collect();
    let more = (count > shown.len()).then(|| format!("and {} more", count - shown.len()));
    (count > 0).then(|| shown.into_iter().chain(more).collect::<Vec<_>>().join(", "))
}

fn next(report: &Report, is_pending: bool, config: &Config) -> String {
    let name = &report.session;
    let has_changes = report
        .changes
        .as_ref()
        .is_some_and(|changes| !changes.is_empty());
    let is_gone = report.state == WorkerState::Exited;
    let Some(round) = report.round else {
        // A script's session: we know no more of it than the scripts did.
        return if report.outcome == Outcome::Timeout {
            format!("pi-watch {name}")
        } else {
            "git diff".into()
        };
    };
    match report.outcome {
        _ if report.state == WorkerState::Blocked => super::attach(name, config),
        Outcome::Timeout if report.state != WorkerState::Idle => format!("pi-watch {name}"),
        Outcome::Stalled(_) => format!("pi-loop send {name} --now TEXT --wait"),
        Outcome::Error | Outcome::Exited if !report.plain && !report.stopped => {
            format!("pi-loop resume {name} --wait")
        }
        _ if is_pending && report.checks.iter().any(|check| check.passed.is_none()) => {
            format!("pi-watch {name}")
        }
        _ if has_changes && (is_gone || !report.checks_failed()) => {
            format!("pi-loop diff {name} --round {round}")
        }
        _ if is_gone => format!("pi-loop log {name}"),
        _ => format!("pi-loop send {name} TEXT --wait"),
    }
}
