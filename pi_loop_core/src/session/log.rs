//! The story of a session, for a supervisor that has lost its context.

use std::ops::ControlFlow;
use std::time::Duration;

use super::Session;
use super::observer::Custodian;
use crate::model::change::Change;
use crate::model::error::Result;
use crate::model::log_entry::{LogEntry, LogKind};
use crate::model::message::Delivery;
use crate::model::report::{Check, Duty, Failure};
use crate::policy::secrets::Secrets;
use crate::report::screen;
use crate::state::State;
use crate::state::record::{Death, Edge, Format1Snapshot, Link, Origin, Record, Snapshot};
use crate::store::session_files::SessionFiles;
use crate::sys::dir_watcher::{DirWatcher, QUICK_RECHECK};
use crate::tree::compare::listing::Listing;
use crate::tree::history::INHERITED;
use crate::tree::pack::Pack;

/// One entry of the story, without its time.
type Line = (LogKind, String);

impl Session {
    /// What the worker's terminal shows, or last showed.
    pub fn screen(&self) -> Result<Option<String>> {
        screen::capture(&self.peek()?.journal, &*self.mux)
    }

    /// Tells `each` of every event so far, oldest first, until it breaks. With `follow`, it goes on to new events
    /// until the worker is gone. Nothing is marked read.
    pub fn log(
        &self,
        follow: bool,
        mut each: impl FnMut(LogEntry) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut dir_watcher = DirWatcher::new();
        let mut observer = self.peek()?;
        let mut state = State::default();
        let mut offset = 0;
        let mut flow = ControlFlow::Continue(());
        loop {
            let secrets = Secrets::load(observer.files())?;
            offset = observer.journal.scan(offset, &[], |id, entry| {
                let round_before = state.round.number;
                state.apply(id, &entry);
                for (kind, text) in tell(observer.files(), entry.record, round_before, &state) {
                    if flow.is_continue() {
                        flow = each(LogEntry {
                            time: entry.time,
                            kind,
                            text: secrets.mask(text),
                        });
                    }
                }
            })?;
            if !follow || flow.is_break() || !observer.is_alive() {
                return Ok(());
            }
            if !observer.watch_folders(&mut dir_watcher) {
                let is_launching = observer.custodian == Custodian::Launcher;
                dir_watcher.wait(if is_launching {
                    QUICK_RECHECK
                } else {
                    Duration::MAX
                });
            }
            if !observer.journal.is_current() {
                // A relaunch has begun another story.
                state = State::default();
                offset = 0;
            }
            observer.look()?;
        }
    }
}

/// What a record adds to the story, given the round's number before it and the state after it.
fn tell(files: &SessionFiles, record: Record, round_before: u32, state: &State) -> Vec<Line> {
    let round = state.round.number;
    let line = match record {
        Record::Sent {
            text,
            origin: Origin::Note,
            ..
        } => (LogKind::Note, text),
        Record::Sent {
            text,
            origin: Origin::Brief,
            ..
        } => (LogKind::Brief, text),
        Record::Sent {
            text,
            origin: Origin::Person,
            ..
        } => (LogKind::Typed, text),
        Record::Sent {
            text,
            delivery: Delivery::Steer,
            ..
        } => (LogKind::Sent, text),
        Record::Sent {
            text,
            delivery: Delivery::After,
            ..
        } => (LogKind::Sent, format!("(after the turn) {text}")),
        Record::Sent {
            text,
            delivery: Delivery::Now,
            ..
        } => (LogKind::Sent, format!("(interrupting) {text}")),
        Record::Typed { text } => (LogKind::Typed, text),
        Record::Starting { .. } if round > 0 => (LogKind::Resumed, String::new()),
        Record::Adopted { .. } => (LogKind::Adopted, "a script started this session".into()),
        Record::Began { .. } if round > round_before => (LogKind::Round, format!("{round} began")),
        Record::Began { message }
            if state.origin_of(message) == Some(Origin::FollowUp)
                || state.round.escalation.is_some() =>
        {
            let model = state
                .round
                .escalation
                .as_ref()
                .map(|escalation| format!("on {}", escalation.model));
            (
                LogKind::Retrying,
                model.unwrap_or("after the provider's error".into()),
            )
        }
        Record::OutOfTime => (
            LogKind::Stopping,
            "the turn has used up the budget's time".into(),
        ),
        Record::Began { .. } => (
            LogKind::Fixing,
            "the failed check went back to the worker".into(),
        ),
        Record::Tool { text, .. } => (LogKind::Tool, text),
        Record::Replied {
            error: Some(reason),
            ..
        }
        | Record::Rejected { reason, .. }
        | Record::Unusable { reason } => (LogKind::Error, reason),
        Record::Replied {
            text,
            cut_off: true,
            ..
        } => (
            LogKind::Said,
            format!("(cut off at the output limit) {text}"),
        ),
        Record::Replied { text, .. } if !text.trim().is_empty() => (LogKind::Said, text),
        Record::Compacting { done: false } => (LogKind::Compacting, String::new()),
        Record::Model { name } => (LogKind::Model, name),
        Record::Dialog { title } => (LogKind::Dialog, title),
        Record::Stalled { stall, .. } => (LogKind::Stalled, stall.to_string()),
        Record::Settled { aborted: true } => (LogKind::Settled, "interrupted".into()),
        Record::Settled { aborted: false } => (LogKind::Settled, String::new()),
        Record::Ping {
            message, ask: true, ..
        } => (LogKind::Ping, format!("(a question) {message}")),
        Record::Ping { message, .. } => (LogKind::Ping, message),
        Record::Blocked { command } => (LogKind::Blocked, command),
        Record::CalledBack {
            line,
            skipped: None,
        } => (LogKind::Callback, line),
        Record::CalledBack {
            skipped: Some(why), ..
        } => (LogKind::Callback, format!("not typed: {why}")),
        Record::Read { .. } => (LogKind::Reported, String::new()),
        Record::Undone {
            round: INHERITED, ..
        } => (LogKind::Redone, "an earlier run's undo".into()),
        Record::Undone {
            round,
            redo: false,
            is_partial: true,
        } => (LogKind::Undone, format!("a part of round {round}")),
        Record::Undone {
            round, redo: false, ..
        } => (LogKind::Undone, format!("round {round}")),
        Record::Undone {
            round, redo: true, ..
        } => (LogKind::Redone, format!("round {round}")),
        Record::Applied { .. } | Record::Format1Applied { .. } => (LogKind::Applied, String::new()),
        Record::Synced { .. } => (LogKind::Synced, String::new()),
        Record::CheckAdded { command } => (LogKind::Check, format!("added ({command})")),
        Record::FolderRestored => (
            LogKind::Restored,
            "the state directory had been deleted".into(),
        ),
        Record::Failed(failure) => (LogKind::Failed, failure.to_string()),
        Record::Stopping {
            replacing: false,
            cause,
            ..
        } => (LogKind::Stopping, cause.unwrap_or_default()),
        Record::Lost => (LogKind::Exited, "with no record of how".into()),

        Record::Snapshot(snapshot) => return tell_snapshot(files, snapshot),
        Record::Format1Snapshot(snapshot) => return tell_format1_snapshot(snapshot),
        Record::Imported(imported) => {
            return tell_links(
                files,
                imported.links.last().filter(|_| imported.closes_span),
            );
        }
        Record::Checked { checks, .. }
        | Record::Tried { checks }
        | Record::MergeChecked { checks } => {
            return checks.into_iter().map(tell_check).collect();
        }
        Record::Swept { ended } => return tell_ended(ended),
        Record::Exited(death) => return tell_death(death),

        // These are bookkeeping, and tell a reader nothing.
        Record::Launched { .. }
        | Record::Starting { .. }
        | Record::Shares { .. }
        | Record::Stopping {
            replacing: true, ..
        }
        | Record::Started
        | Record::Overdue
        | Record::CallsOutlastedPing
        | Record::Moving { .. }
        | Record::Conflicted { .. }
        | Record::Syncing
        | Record::InheritedUndo { .. }
        | Record::Ready { .. }
        | Record::NoKey { .. }
        | Record::NoPrice { .. }
        | Record::Termed { .. }
        | Record::FollowedUp { .. }
        | Record::Used { .. }
        | Record::Untrusted
        | Record::Delivered { .. }
        | Record::ToolDone { .. }
        | Record::Replied { .. }
        | Record::Compacting { done: true }
        | Record::DialogClosed
        | Record::Lowered
        | Record::PingLogEmptied
        | Record::Skipped { .. } => return Vec::new(),
    };
    vec![line]
}

fn tell_snapshot(files: &SessionFiles, snapshot: Snapshot) -> Vec<Line> {
    if let Some(reason) = snapshot.failure() {
        return tell_failed_snapshot(reason);
    }
    let mut lines = tell_findings(snapshot.findings);
    lines.extend(tell_links(files, &snapshot.links));
    lines
}

fn tell_links<'a>(files: &SessionFiles, links: impl IntoIterator<Item = &'a Link>) -> Vec<Line> {
    let listing = match Pack::for_reading(files).and_then(|pack| Listing::of_links(&pack, links)) {
        Ok(listing) => listing,
        Err(error) => return tell_failed_snapshot(&error.to_string()),
    };
    let mut items: Vec<String> = listing.changes.iter().map(Change::to_string).collect();
    items.extend(listing.others.iter().map(ToString::to_string));
    items.extend(
        listing
            .ignored
            .iter()
            .map(|change| format!("{change} (ignored)")),
    );
    items.extend(listing.uncovered.iter().map(ToString::to_string));
    tell_changes(&items)
}

fn tell_format1_snapshot(snapshot: Format1Snapshot) -> Vec<Line> {
    let mut lines = tell_findings(snapshot.findings);
    let changes = snapshot
        .changes
        .filter(|_| snapshot.edge == Edge::Close)
        .unwrap_or_default();
    lines.extend(tell_changes(
        &changes.iter().map(Change::to_string).collect::<Vec<_>>(),
    ));
    lines
}

fn tell_failed_snapshot(reason: &str) -> Vec<Line> {
    vec![(
        LogKind::Failed,
        Failure::new(Duty::Snapshot, reason).to_string(),
    )]
}

fn tell_findings(findings: Vec<String>) -> Vec<Line> {
    findings
        .into_iter()
        .map(|finding| (LogKind::Found, finding))
        .collect()
}

fn tell_changes(items: &[String]) -> Vec<Line> {
    Vec::from_iter((!items.is_empty()).then(|| (LogKind::Changed, items.join(", "))))
}

fn tell_check(check: Check) -> Line {
    let text = match check.passed {
        Some(true) => format!("passed ({})", check.command),
        Some(false) | None => format!(
            "failed ({})\n{}",
            check.command,
            check.output.unwrap_or_default()
        ),
    };
    (LogKind::Check, text)
}

fn tell_ended(commands: Vec<String>) -> Vec<Line> {
    commands
        .into_iter()
        .map(|command| (LogKind::Ended, command))
        .collect()
}

fn tell_death(death: Death) -> Vec<Line> {
    let mut lines = tell_ended(death.ended);
    let how = death.failure.or(death.exit.map(|exit| exit.to_string()));
    lines.extend(how.map(|how| (LogKind::Exited, how)));
    lines
}
