//! Putting a report together from the state and the records that it points to.

use jiff::Timestamp;

use super::tree_news::{Freshness, TreeNews};
use crate::model::advice::Advice;
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::model::report::{Check, Duty, Earlier, Failure, Ping, Report, Violation};
use crate::ping::summary::Summary;
use crate::policy::secrets::Secrets;
use crate::session::observer::Observer;
use crate::session::{neighbours, screen, status};
use crate::state::capability::Capability;
use crate::state::notice::{Notice, NoticeKind, PingTiming};
use crate::state::record::{Death, Format1Snapshot, Record, Snapshot};
use crate::state::{Round, State};
use crate::store::journal::Journal;
use crate::store::settings::Settings;

/// The report on all that is unread, and the record that marks it read. `otherwise` is the outcome if nothing is.
pub(super) fn report(
    observer: &Observer,
    otherwise: Outcome,
    freshness: Freshness,
) -> Result<(Report, Record)> {
    let journal = &observer.journal;
    let state = journal.view();
    let outcome = state.outcome().unwrap_or(otherwise);
    let round = state.round(
        state
            .unread
            .last()
            .map_or(state.round.number, |notice| notice.round),
    );
    let secrets = Secrets::load(journal.files())?;
    let summary = Summary::since(state.summary, journal.files(), &secrets);
    let death = match journal.optional_record(state.life.death)? {
        Some(Record::Exited(death)) => death,
        _ => Death::default(),
    };
    let mut failures = failures(journal, state)?;
    // The keeper has the settings in memory and goes on, so its news is still worth a report.
    let settings = status::current_settings(journal).unwrap_or_else(|error| {
        failures.push(Failure::new(Duty::Settings, error));
        None
    });
    let tree = TreeNews::of(journal, round, settings.as_ref(), freshness)?;
    let mut uncovered = tree.blind_spots;
    let (changes, others, ignored) = match tree.listing {
        Some(listing) => {
            uncovered.extend(listing.uncovered);
            (
                Some(listing.changes),
                Some(listing.others),
                Some(listing.ignored),
            )
        }
        None => (None, None, None),
    };
    let checks = match journal.optional_record(round.verdict)? {
        Some(Record::Checked { checks, .. }) => state.with_their_past(checks),
        _ => checks_without_result(settings.as_ref()),
    };
    let mut notes = Vec::from_iter(summary.note);
    notes.extend(
        settings
            .iter()
            .flat_map(|settings| notes_on_tree(journal, settings)),
    );

    let mut report = Report {
        session: journal.files().name().clone(),
        outcome,
        round: (round.number > 0).then_some(round.number),
        seconds: seconds_of(round),
        state: state.worker_state(),
        doing: state.doing(),
        plain: !state.has(Capability::Turns),
        pings: pings(journal, &state.unread)?,
        earlier: earlier(journal, &state.earlier)?,
        typed: state
            .typed
            .iter()
            .map(|id| journal.text(*id))
            .collect::<Result<_>>()?,
        summary: summary.text,
        message: last_words(journal, state)?.or(death.failure),
        screen: if outcome == Outcome::Exited {
            death.screen
        } else {
            live_screen(observer, outcome)
        },
        exit: death.exit,
        stopped: state.has_exited() && state.is_stopping(),
        interrupted: outcome == Outcome::Idle && state.was_interrupted(),
        cut_off: outcome == Outcome::Idle && state.turn.is_cut_off,
        changes,
        others,
        ignored,
        uncovered,
        tests: tree.weakening,
        fixes: round.fixes,
        fix_changes: tree.fix_changes,
        checks,
        violations: violations(journal, state)?,
        failures,
        usage: round.usage,
        model: state.model.clone(),
        repo: settings.as_ref().map(|settings| settings.repo.clone()),
        sandbox: settings
            .as_ref()
            .is_some_and(|settings| settings.sandbox.is_some()),
        worktree: settings
            .and_then(|settings| settings.worktree)
            .map(|worktree| worktree.path),
        notes,
        next: Advice::Watch,
    };
    report.next = state.advice_after(&report);
    let advice = Some(report.next).filter(|advice| *advice != Advice::Watch);
    Ok((
        secrets.mask(report),
        Record::Read {
            through: journal.offset(),
            summary: summary.stamp,
            changes_through: tree.through,
            advice,
        },
    ))
}

fn seconds_of(round: &Round) -> Option<u64> {
    let length = round
        .ended
        .unwrap_or_else(Timestamp::now)
        .duration_since(round.began?);
    // The date may have been set back meanwhile.
    Some(length.as_secs().try_into().unwrap_or(0))
}

/// A screen costs thousands of tokens. It is worth them for a dialog, and for a worker that tells nothing else.
fn live_screen(observer: &Observer, outcome: Outcome) -> Option<String> {
    let tells_nothing = !observer.journal.view().has(Capability::Turns);
    if outcome == Outcome::Blocked || (outcome == Outcome::Timeout && tells_nothing) {
        return screen::capture(&observer.journal, &*observer.mux).ok()?;
    }
    None
}

fn last_words(journal: &Journal, state: &State) -> Result<Option<String>> {
    let latest = state
        .unread
        .iter()
        .rfind(|notice| matches!(notice.kind, NoticeKind::Idle | NoticeKind::Error));
    latest
        .and_then(|notice| notice.words)
        .map(|id| journal.text(id))
        .transpose()
}

fn checks_without_result(settings: Option<&Settings>) -> Vec<Check> {
    let commands = settings.into_iter().flat_map(Settings::all_checks);
    commands
        .map(|command| Check::new(&command, None, None))
        .collect()
}

fn notes_on_tree(journal: &Journal, settings: &Settings) -> Vec<String> {
    let mut notes = Vec::new();
    if settings.git.is_none() {
        notes.push("no diff: the folder is not tracked by git".to_owned());
    }
    notes.extend(neighbours::note(journal, settings).map(|note| note.to_string()));
    notes
}

fn pings(journal: &Journal, notices: &[Notice]) -> Result<Vec<Ping>> {
    let mut pings = Vec::new();
    for notice in notices {
        if let NoticeKind::Ping(timing) = notice.kind {
            let entry = journal.entry(notice.id)?;
            let before_delivery = timing == PingTiming::BeforeDelivery;
            pings.push(Ping {
                time: entry.time,
                message: entry.record.into_text(),
                before_delivery,
            });
        }
    }
    Ok(pings)
}

/// What these superseded notices would have told.
pub(in crate::session) fn earlier(journal: &Journal, notices: &[Notice]) -> Result<Vec<Earlier>> {
    let mut told = Vec::new();
    for notice in notices {
        let message = notice
            .words
            .map(|id| journal.text(id))
            .transpose()?
            .unwrap_or_default();
        told.push(Earlier {
            time: journal.entry(notice.id)?.time,
            outcome: notice.kind.outcome(),
            message,
        });
    }
    Ok(told)
}

fn violations(journal: &Journal, state: &State) -> Result<Vec<Violation>> {
    let mut violations = Vec::new();
    for &id in &state.violations {
        match journal.entry(id)?.record {
            Record::Snapshot(Snapshot { findings, .. })
            | Record::Format1Snapshot(Format1Snapshot { findings, .. }) => {
                violations.extend(findings.into_iter().map(|what| Violation {
                    blocked: false,
                    what,
                }));
            }
            blocked => violations.push(Violation {
                blocked: true,
                what: blocked.into_text(),
            }),
        }
    }
    Ok(violations)
}

/// The failed duties that no report has shown yet, each once.
pub(in crate::session) fn failures(journal: &Journal, state: &State) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for &id in &state.failures {
        let failure = match journal.entry(id)?.record {
            Record::Failed(failure) => Some(failure),
            Record::Snapshot(snapshot) => snapshot
                .failure()
                .map(|reason| Failure::new(Duty::Snapshot, reason)),
            _ => None,
        };
        failures.extend(failure.filter(|failure| !failures.contains(failure)));
    }
    Ok(failures)
}
