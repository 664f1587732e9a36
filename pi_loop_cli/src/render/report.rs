//! A report as text.

use std::fmt::Display;

use pi_loop_core::{
    Advice, Before, Caller, Change, Check, Duty, Earlier, EscalationCause, IgnoredChange,
    OtherChange, Outcome, Report, Uncovered, Violation, WorkerState,
};

use super::page::{LINE_LIMIT, Page};
use crate::config::Config;
use crate::duration;
use crate::exit::Result;
use crate::output::{BAD, DOUBTFUL, GOOD, styled};
use crate::text::one_line;

/// The reports as one text of fewer than `room` characters.
pub fn reports(reports: &[Report], room: usize, config: &Config) -> Result<String> {
    let pages: Vec<Page> = reports.iter().map(|one| report(one, config)).collect();
    let dir = config.dir(reports.first().map(|report| report.session.clone()))?;
    Ok(super::fit(&pages, room, &dir))
}

fn report(report: &Report, config: &Config) -> Page {
    let mut page = Page::new(title(report));
    page.lines(
        "repo",
        report
            .repo
            .iter()
            .filter(|repo| !Caller::in_folder(".").works_in(repo)),
    );
    page.lines("earlier", report.earlier.iter().map(earlier));
    page.lines("typed into the worker", &report.typed);
    for ping in &report.pings {
        let kind = if ping.ask { "question" } else { "ping" };
        let timing = if ping.before_delivery {
            " (before your message was delivered)"
        } else {
            ""
        };
        page.lines(
            &format!("{kind}{timing}"),
            [if ping.message.is_empty() {
                "(no message)"
            } else {
                &ping.message
            }],
        );
    }
    match report.outcome {
        Outcome::Idle if report.interrupted => page.lines("idle", ["the turn was interrupted"]),
        Outcome::Idle if report.cut_off => page.lines(
            "idle",
            ["the reply was cut off at the model's output limit"],
        ),
        Outcome::Stalled(stall) => page.lines("stalled", [format!("{stall} ({})", report.doing)]),
        Outcome::Blocked | Outcome::Timeout => page.lines("doing", [&report.doing]),
        _ => {}
    }
    page.lines(
        "budget",
        report.limit.map(|limit| format!("it has reached {limit}")),
    );
    page.lines("escalated", escalation(report));
    page.lines("worker", how_it_ended(report));
    changes(
        &mut page,
        report.changes.as_deref(),
        report.others.as_deref().unwrap_or_default(),
        report.ignored.as_deref().unwrap_or_default(),
        &report.uncovered,
    );
    page.lines("tests", list(&report.tests));
    page.lines("worktree", &report.worktree);
    page.lines("violation", report.violations.iter().map(violation));
    // The `changed:` line has told of the snapshot that this round lacks.
    let is_told = |reason: &String| {
        report
            .uncovered
            .contains(&Uncovered::Everything(reason.clone()))
    };
    page.lines(
        "failed",
        report
            .failures
            .iter()
            .filter(|failure| failure.duty != Duty::Snapshot || !is_told(&failure.reason)),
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
    if matches!(
        report.outcome,
        Outcome::Ping | Outcome::Idle | Outcome::OverBudget | Outcome::Exited
    ) {
        checks(
            &mut page,
            &report.checks,
            if may_have_checks_pending(report) {
                "pending"
            } else {
                "not run"
            },
            report.fixes,
        );
    }
    if report.fixes > 0 && report.changes.is_some() {
        page.lines(
            "the fixes changed",
            [list(&report.fix_changes).unwrap_or("nothing".into())],
        );
    }
    page.lines("note", &report.notes);
    let next = match report.next {
        Advice::Review if report.diff.is_some() => "review the diff below".into(),
        advice => super::next_command(advice, &report.session, report.round, config),
    };
    page.lines(
        "next",
        [super::with_budget_flag(next, report.next, report.limit)],
    );
    for ping in &report.pings {
        // A ping that one line cannot hold is shown again, as it was written.
        if ping.message.trim().contains('\n') || ping.message.len() > LINE_LIMIT {
            page.section("ping", Some(&ping.message));
        }
    }
    page.section("diff", report.diff.as_deref());
    page.tail_section(
        "screen",
        report.screen.as_deref().filter(|_| !report.stopped),
    );
    page
}

fn title(report: &Report) -> String {
    let style = match report.outcome {
        Outcome::Ping | Outcome::Idle if !report.checks_failed() => GOOD,
        Outcome::Stalled(_) | Outcome::Blocked | Outcome::Timeout => DOUBTFUL,
        _ => BAD,
    };
    let mut parts = vec![format!(
        "{} {}",
        report.session,
        styled(style, report.outcome)
    )];
    parts.extend(report.round.map(|round| format!("round {round}")));
    parts.extend(report.seconds.map(duration::show));
    parts.extend(super::usage(report.usage));
    parts.join(" · ")
}

fn escalation(report: &Report) -> Option<String> {
    let escalation = report.escalation.as_ref()?;
    let used = |usage| {
        super::usage(usage)
            .reduce(|tokens, cost| format!("{tokens}, {cost}"))
            .unwrap_or("not used yet".into())
    };
    let cause = if escalation.cause == EscalationCause::Loop {
        "a loop"
    } else {
        "failed checks"
    };
    let usual = report.model.as_deref().unwrap_or("the usual model");
    Some(format!(
        "after {cause}, from {usual} ({}) to {} ({})",
        used(escalation.usage_before),
        escalation.model,
        used(escalation.usage)
    ))
}

fn how_it_ended(report: &Report) -> Option<String> {
    if report.state != WorkerState::Exited {
        return None;
    }
    let how = if report.stopped {
        "stopped"
    } else if report.outcome == Outcome::Exited && report.pings.is_empty() {
        "ended without a new ping"
    } else {
        "ended"
    };
    Some(
        report
            .exit
            .map_or(how.to_owned(), |exit| format!("{how} ({exit})")),
    )
}

fn violation(violation: &Violation) -> String {
    if violation.blocked {
        format!("blocked {}", violation.what)
    } else {
        format!("{} (author unknown)", violation.what)
    }
}

pub fn earlier(earlier: &Earlier) -> String {
    let message = one_line(&earlier.message, 200);
    if message.is_empty() {
        earlier.outcome.to_string()
    } else {
        format!("{} ({message})", earlier.outcome)
    }
}

pub fn changes(
    page: &mut Page,
    changes: Option<&[Change]>,
    others: &[OtherChange],
    ignored: &[IgnoredChange],
    uncovered: &[Uncovered],
) {
    page.lines(
        "changed",
        changes.map(|changes| list(changes).unwrap_or("nothing".into())),
    );
    let mut paths = Vec::new();
    for what in uncovered {
        match what {
            Uncovered::Everything(reason) => page.lines(
                "changed",
                [format!("unknown, for want of a snapshot ({reason})")],
            ),
            path => paths.push(path),
        }
    }
    page.lines("others", list(others));
    page.lines("ignored", list(ignored));
    page.lines("not covered", list(&paths));
}

/// `without_result` is the word for a check that has none. `fixes` is how many times a failure went back to the worker.
pub fn checks(page: &mut Page, checks: &[Check], without_result: &str, fixes: u32) {
    let after_fixes = match fixes {
        0 => String::new(),
        1 => " after 1 fix".into(),
        _ => format!(" after {fixes} fixes"),
    };
    for check in checks {
        let verdict = match check.passed {
            Some(true) => "passed",
            Some(false) => "failed",
            None => without_result,
        };
        let reused = if check.reused {
            "; not run again, as nothing has changed"
        } else {
            ""
        };
        let past = match check.before {
            Some(Before::Failed) => "; it failed before the worker changed anything",
            Some(Before::Passed) => "; it had passed earlier",
            None => "",
        };
        page.lines(
            "check",
            [format!(
                "{verdict} ({}){after_fixes}{reused}{past}",
                one_line(&check.command, 400)
            )],
        );
        page.lines("whole output", &check.output_file);
        if !check.withheld.is_empty() {
            let names = check.withheld.join(", ");
            page.lines("withheld", [format!("{names}, which that check's output names; `--pass-env NAME` at launch passes one on from your environment")]);
        }
        if check.has_failed() {
            page.tail_section(&check.command, check.output.as_deref());
        }
    }
}

/// As many items as half a line holds, and how many more there are. Returns `None` if there are none.
fn list(items: &[impl Display]) -> Option<String> {
    let mut text = items.first()?.to_string();
    for (index, item) in items.iter().enumerate().skip(1) {
        if text.len() >= LINE_LIMIT / 2 {
            return Some(format!("{text}, and {} more", items.len() - index));
        }
        text += &format!(", {item}");
    }
    Some(text)
}

fn may_have_checks_pending(report: &Report) -> bool {
    report.state == WorkerState::Working && matches!(report.outcome, Outcome::Ping | Outcome::Idle)
}
