//! Putting a report together from the state and the records that it points to.

use jiff::Timestamp;

use crate::error::Result;
use crate::journal::Journal;
use crate::neighbours;
use crate::observer::{self, Observer};
use crate::record::{Death, Record};
use crate::report::{Check, Outcome, Ping, Report, Violation};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state::{Kind, Notice};
use crate::summary::Summary;

/// The report on all that is unread, and the record that marks it read.
pub(super) fn report(observer: &Observer, otherwise: Outcome) -> Result<(Report, Record)> {
    let journal = &observer.journal;
    let (dir, state) = (journal.dir(), journal.view());
    let settings = Settings::find(dir)?.filter(|_| state.mode.is_some());
    let secrets = Secrets::load(dir)?;
    let outcome = state.outcome().unwrap_or(otherwise);
    let round = state.round(
        state
            .unread
            .last()
            .map_or(state.round.number, |notice| notice.round),
    );
    let summary = Summary::since(state.summary, dir, &secrets);
    let entry = |id: Option<u64>| {
        id.map(|id| journal.entry(id).map(|entry| entry.record))
            .transpose()
    };

    let death = match entry(state.life.death)? {
        Some(Record::Exited(death)) => death,
        _ => Death::default(),
    };
    let screen = match (outcome, &state.life.terminal) {
        (Outcome::Exited, _) => death.screen,
        // pi's screen costs thousands of tokens, and only a dialog makes it worth them.
        (Outcome::Blocked, Some(_)) => observer::screen(journal, &*observer.mux).ok().flatten(),
        (Outcome::Timeout, Some(_)) if state.mode().plain => {
            observer::screen(journal, &*observer.mux).ok().flatten()
        }
        _ => None,
    };
    let spoke = state
        .unread
        .iter()
        .rev()
        .find(|notice| matches!(notice.kind, Kind::Idle | Kind::Error));
    let message = spoke
        .and_then(|notice| notice.words)
        .map(|id| journal.text(id))
        .transpose()?;

    let (mut changes, mut uncovered) = match entry(round.snapshot)? {
        Some(Record::Snapshot(snapshot)) => (snapshot.changes, snapshot.uncovered),
        // A turn that ends before its first snapshot has run no tool.
        _ => (state.mode().snapshots.then(Vec::new), Vec::new()),
    };
    if matches!(
        outcome,
        Outcome::Stalled(_) | Outcome::Blocked | Outcome::Timeout
    ) {
        changes = None;
    }
    let checks = match entry(round.verdict)? {
        Some(Record::Checked {
            checks,
            uncovered: more,
            ..
        }) => {
            uncovered.extend(more);
            checks
        }
        _ => {
            let commands = settings.iter().flat_map(|settings| &settings.checks);
            commands
                .map(|command| Check {
                    command: secrets.mask(command),
                    passed: None,
                    output: None,
                })
                .collect()
        }
    };

    let mut notes: Vec<String> = summary.note.into_iter().collect();
    if let Some(settings) = &settings {
        notes.extend(
            settings
                .git
                .is_none()
                .then(|| "no diff: the folder is not tracked by git".to_owned()),
        );
        notes.extend(neighbours::note(journal, settings));
    }
    let report = Report {
        session: dir.name().clone(),
        outcome,
        round: (round.number > 0).then_some(round.number),
        seconds: round.began.map(|began| {
            round
                .ended
                .unwrap_or_else(Timestamp::now)
                .duration_since(began)
                .as_secs()
                .max(0)
                .unsigned_abs()
        }),
        state: state.worker_state(),
        doing: state.doing(),
        plain: state.mode().plain,
        pings: pings(journal, &state.unread)?,
        earlier: journal.earlier(&state.earlier)?,
        summary: summary.text,
        message: message.or(death.failure),
        screen,
        exit: death.exit,
        stopped: state.has_exited() && state.life.stopping,
        interrupted: outcome == Outcome::Idle && state.turn.aborted,
        changes,
        uncovered,
        checks,
        violations: violations(journal)?,
        usage: round.usage,
        worktree: settings
            .and_then(|settings| settings.worktree)
            .map(|worktree| worktree.path),
        notes,
    };
    Ok((
        report,
        Record::Read {
            through: journal.offset(),
            summary: summary.stamp,
        },
    ))
}

fn pings(journal: &Journal, notices: &[Notice]) -> Result<Vec<Ping>> {
    let mut pings = Vec::new();
    for notice in notices {
        if let Kind::Ping { before_delivery } = notice.kind {
            let entry = journal.entry(notice.id)?;
            pings.push(Ping {
                time: entry.time,
                message: entry.record.into_text(),
                before_delivery,
            });
        }
    }
    Ok(pings)
}

fn violations(journal: &Journal) -> Result<Vec<Violation>> {
    let mut violations = Vec::new();
    for &id in &journal.view().violations {
        match journal.entry(id)?.record {
            Record::Blocked { command } => violations.push(Violation {
                blocked: true,
                what: command,
            }),
            Record::Snapshot(snapshot) => {
                violations.extend(snapshot.findings.into_iter().map(|what| Violation {
                    blocked: false,
                    what,
                }));
            }
            _ => {}
        }
    }
    Ok(violations)
}
