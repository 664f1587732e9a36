//! Putting a report together from the state and the records that it points to.

use jiff::Timestamp;

use super::tree_news::{Freshness, TreeNews};
use super::{neighbours, screen, short_patch};
use crate::model::advice::Advice;
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::model::report::{Check, Duty, Earlier, Failure, Ping, Report, Violation};
use crate::ping::summary::Summary;
use crate::policy::secrets::Secrets;
use crate::state::capability::Capability;
use crate::state::notice::{Notice, NoticeKind, PingTiming};
use crate::state::record::{Death, Format1Snapshot, Origin, Record, Snapshot};
use crate::state::{Round, State};
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::terminal::Multiplexer;
use crate::tree::pack::Pack;

pub(crate) struct Wanted {
    /// The outcome if nothing is unread.
    pub otherwise: Outcome,
    pub freshness: Freshness,
    pub patch: bool,
}

/// The report on all that is unread, and the record that marks it read.
pub(crate) fn report(
    journal: &Journal,
    mux: &dyn Multiplexer,
    wanted: Wanted,
) -> Result<(Report, Record)> {
    let state = journal.view();
    let outcome = state.outcome().unwrap_or(wanted.otherwise);
    let round = state.round_to_report();
    let secrets = Secrets::load(journal.files())?;
    let summary = Summary::since(state.summary, journal.files(), &secrets);
    let death = match journal.optional_record(state.life.death)? {
        Some(Record::Exited(death)) => death,
        _ => Death::default(),
    };
    let mut failures = failures(journal, state)?;
    // The keeper has the settings in memory and goes on, so its news is still worth a report.
    let settings = current_settings(journal).unwrap_or_else(|error| {
        failures.push(Failure::new(Duty::Settings, error));
        None
    });
    let tree = TreeNews::of(journal, round, settings.as_ref(), wanted.freshness)?;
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

    let mut diff = None;
    // The patch of a worker that is still at work would be sent again and again.
    let has_paused = !matches!(
        outcome,
        Outcome::Timeout | Outcome::Stalled(_) | Outcome::Blocked
    );
    if let Some(changes) = changes
        .as_ref()
        .filter(|_| wanted.patch && has_paused && !tree.deltas.is_empty())
    {
        match Pack::for_reading(journal.files())
            .and_then(|pack| short_patch::draw(&pack, tree.deltas, changes))
        {
            Ok(Some(patch)) => diff = Some(patch).filter(|patch| !patch.is_empty()),
            Ok(None) => notes.push("the diff is too long for a report".into()),
            Err(error) => notes.push(format!("no diff: {error}")),
        }
    }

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
            live_screen(journal, mux, outcome)
        },
        exit: death.exit,
        stopped: state.has_exited() && state.is_stopping(),
        interrupted: matches!(
            outcome,
            Outcome::Idle | Outcome::Stalled(_) | Outcome::OverBudget
        ) && state.was_interrupted(),
        cut_off: outcome == Outcome::Idle && state.turn.is_cut_off,
        changes,
        diff,
        others,
        ignored,
        uncovered,
        tests: tree.weakening,
        // The budget may hold the last one back.
        fixes: round.fixes.saturating_sub(
            state
                .queue
                .iter()
                .any(|queued| queued.origin == Origin::Fix)
                .into(),
        ),
        fix_changes: tree.fix_changes,
        checks,
        violations: violations(journal, state)?,
        failures,
        usage: round.usage,
        escalation: round.escalation.clone(),
        limit: state.limit_reached(),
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
fn live_screen(journal: &Journal, mux: &dyn Multiplexer, outcome: Outcome) -> Option<String> {
    let tells_nothing = !journal.view().has(Capability::Turns);
    if outcome == Outcome::Blocked || (outcome == Outcome::Timeout && tells_nothing) {
        return screen::capture(journal, mux).ok()?;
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
                ask: matches!(entry.record, Record::Ping { ask: true, .. }),
                message: entry.record.into_text(),
                before_delivery,
            });
        }
    }
    Ok(pings)
}

/// What these superseded notices would have told.
pub(crate) fn earlier(journal: &Journal, notices: &[Notice]) -> Result<Vec<Earlier>> {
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
pub(crate) fn failures(journal: &Journal, state: &State) -> Result<Vec<Failure>> {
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

/// The settings of the worker that the journal is about. Returns `None` if it is not ours, or if its launch has
/// not got as far as saving them.
pub(crate) fn current_settings(journal: &Journal) -> Result<Option<Settings>> {
    let state = journal.state();
    if !state.has(Capability::Keeper) {
        Ok(None)
    } else if state.brief.is_none() {
        Settings::find(journal.files())
    } else {
        Settings::load(journal.files()).map(Some)
    }
}
