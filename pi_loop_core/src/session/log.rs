//! The story of a session, for a supervisor that has lost its context.

use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::bell::{Bell, QUICK_RECHECK};
use crate::error::Result;
use crate::record::{Delivery, Edge, Origin, Record};
use crate::report::{Change, Check};
use crate::secrets::Secrets;
use crate::state::State;

/// One event. It serializes to what `pi-loop log --json` prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it happened.
    pub time: Timestamp,
    /// One word, such as `sent`, `tool`, `ping`, `blocked` or `error`.
    pub kind: String,
    /// The whole text, masked.
    pub text: String,
}

impl Session {
    /// Tells `each` of every event so far, oldest first, until it breaks. With `follow`, it goes on to new
    /// events until the worker is gone. Nothing is marked read.
    pub fn log(
        &self,
        follow: bool,
        mut each: impl FnMut(LogEntry) -> ControlFlow<()>,
    ) -> Result<()> {
        let bell = follow.then(|| Bell::on(&self.dir));
        let mut observer = self.observe()?;
        let (mut state, mut offset, mut flow) = (State::default(), 0, ControlFlow::Continue(()));
        loop {
            let secrets = Secrets::load(&self.dir)?;
            offset = observer.journal.scan(offset, &[], |id, entry| {
                let round = state.round.number;
                state.apply(id, &entry);
                for (kind, text) in tell(entry.record, &state, round) {
                    if flow.is_continue() {
                        flow = each(LogEntry {
                            time: entry.time,
                            kind: kind.into(),
                            text: secrets.mask(&text),
                        });
                    }
                }
            })?;
            let Some(bell) = bell
                .as_ref()
                .filter(|_| flow.is_continue() && observer.lives())
            else {
                return Ok(());
            };
            bell.wait(if observer.launching {
                QUICK_RECHECK
            } else {
                Duration::MAX
            });
            if !observer.journal.is_current() {
                (state, offset) = (State::default(), 0);
            }
            observer.look()?;
        }
    }
}

/// What a record adds to the story, given the state after it and the round before it.
fn tell(record: Record, state: &State, last_round: u32) -> Vec<(&'static str, String)> {
    let round = state.round.number;
    let one = |kind, text: &str| vec![(kind, text.to_owned())];
    let ended = |commands: Vec<String>| commands.into_iter().map(|command| ("ended", command));
    match record {
        Record::Sent {
            text,
            origin: Origin::Note,
            ..
        } => one("note", &text),
        Record::Sent {
            text,
            origin: Origin::Brief,
            ..
        } => one("brief", &text),
        Record::Sent {
            text,
            delivery: Delivery::Steer,
            ..
        } => one("sent", &text),
        Record::Sent {
            text,
            delivery: Delivery::After,
            ..
        } => one("sent", &format!("(after the turn) {text}")),
        Record::Sent {
            text,
            delivery: Delivery::Now,
            ..
        } => one("sent", &format!("(interrupting) {text}")),
        Record::Typed { text } => one("typed", &text),
        Record::Starting { .. } if round > 0 => one("resumed", ""),
        Record::Adopted { .. } => one("adopted", "a script started this session"),
        Record::Began { .. } if round > last_round => one("round", &format!("{round} began")),
        Record::Began { .. } => one("fixing", "the failed check went back to the worker"),
        Record::Tool { text, .. } => one("tool", &text),
        Record::Replied {
            error: Some(error), ..
        }
        | Record::Rejected { reason: error, .. } => one("error", &error),
        Record::Replied { text, .. } if !text.trim().is_empty() => one("said", &text),
        Record::Compacting { done: false } => one("compacting", ""),
        Record::Dialog { title } => one("dialog", &title),
        Record::Stalled { stall, .. } => one("stalled", &stall.to_string()),
        Record::Settled { aborted } => one("settled", if aborted { "interrupted" } else { "" }),
        Record::Ping { message, .. } => one("ping", &message),
        Record::Blocked { command } => one("blocked", &command),
        Record::Snapshot(snapshot) => {
            let changes = snapshot
                .changes
                .iter()
                .flatten()
                .filter(|_| snapshot.edge == Edge::Close);
            let changes = changes
                .map(Change::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            let failures = snapshot
                .uncovered
                .into_iter()
                .filter(|_| snapshot.tree.is_none());
            let mut told: Vec<_> = snapshot
                .findings
                .into_iter()
                .map(|finding| ("found", finding))
                .collect();
            told.extend(failures.map(|failure| ("error", format!("no snapshot of {failure}"))));
            told.extend((!changes.is_empty()).then_some(("changed", changes)));
            told
        }
        Record::Checked { checks, .. } => checks.into_iter().map(verdict).collect(),
        Record::CalledBack {
            line,
            skipped: None,
        } => one("callback", &line),
        Record::CalledBack {
            skipped: Some(why), ..
        } => one("callback", &format!("not typed: {why}")),
        Record::Read { .. } => one("reported", ""),
        Record::Undone { round, redo } => one(
            if redo { "redone" } else { "undone" },
            &format!("round {round}"),
        ),
        Record::Applied { .. } => one("applied", ""),
        Record::Stopping {
            replacing: false,
            cause,
        } => one("stopping", &cause.unwrap_or_default()),
        Record::Swept { ended: commands } => ended(commands).collect(),
        Record::Exited(death) => {
            let how = death.failure.or(death.exit.map(|exit| exit.to_string()));
            ended(death.ended)
                .chain(how.map(|how| ("exited", how)))
                .collect()
        }
        Record::Lost => one("exited", "with no record of how"),
        _ => Vec::new(),
    }
}

fn verdict(check: Check) -> (&'static str, String) {
    match check.passed {
        Some(true) => ("check", format!("passed ({})", check.command)),
        _ => (
            "check",
            format!(
                "failed ({})\n{}",
                check.command,
                check.output.unwrap_or_default()
            ),
        ),
    }
}
