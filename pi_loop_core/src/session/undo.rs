//! Taking a round back, and taking that back.

use super::Session;
use crate::error::Result;
use crate::record::{Delivery, Origin, Record};
use crate::report::{Change, WorkerState};
use crate::rounds::{self, Past};
use crate::secrets::Secrets;
use crate::settings::Settings;

/// What an undo, a redo or an apply did to the files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The round that was undone or redone.
    pub round: Option<u32>,
    /// The files that it changed.
    pub changes: Vec<Change>,
    /// What it had to leave as it is, each with the reason.
    pub uncovered: Vec<String>,
}

impl Session {
    /// Takes a round back by three-way merge, keeping edits made outside it: by default the latest that changed
    /// anything and is not undone. The worker hears of it before its next message.
    ///
    /// # Errors
    /// While the worker works, and [`Error::Conflict`](crate::Error::Conflict), with nothing changed.
    pub fn undo(&self, round: Option<u32>) -> Result<Merged> {
        self.replay(round, false)
    }

    /// Takes an [`undo`](Self::undo) back: by default that of the earliest round that is undone.
    pub fn redo(&self, round: Option<u32>) -> Result<Merged> {
        self.replay(round, true)
    }

    fn replay(&self, round: Option<u32>, redo: bool) -> Result<Merged> {
        let (settings, mut observer) = (Settings::load(&self.dir)?, self.observe()?);
        observer.await_closing_words()?;
        let mut journal = observer.journal;
        // While we hold the store, a turn that begins cannot take its first snapshot, and so runs no tool.
        let store = settings.store(&self.dir)?;
        journal.refresh()?;
        let state = journal.state();
        if !state.is_over() && (state.worker_state() != WorkerState::Idle || state.span.is_some()) {
            let remedy = if settings.plain {
                "stop it first"
            } else {
                "wait for its turn to end, or stop it"
            };
            return Err(self.refuse(format!("is working, so nothing was changed; {remedy}")));
        }
        let mut history = rounds::history(&journal)?;
        let mut open = history
            .iter()
            .filter(|(_, past)| !past.spans.is_empty() && past.undone == redo)
            .map(|(n, _)| *n);
        let number = match round {
            Some(number) => self.existing_round(&journal, number)?,
            None if redo => open
                .next()
                .ok_or_else(|| self.refuse("has no undone round to redo"))?,
            None => open
                .next_back()
                .ok_or_else(|| self.refuse("has no round with changes left to undo"))?,
        };
        let Past {
            mut spans,
            uncovered,
            undone,
        } = history.remove(&number).unwrap_or_default();
        if spans.is_empty() {
            return Err(self.refuse(format!("changed nothing in round {number}")));
        } else if undone != redo {
            let how = if undone {
                "undone already; `--redo` takes that back"
            } else {
                "in place; there is nothing to redo"
            };
            return Err(self.refuse(format!("has round {number} {how}")));
        } else if !redo {
            spans = spans
                .into_iter()
                .rev()
                .map(|(from, to)| (to, from))
                .collect();
        }
        let changes = Secrets::load(&self.dir)?.mask_paths(store.play(&spans)?);
        journal.append(Record::Undone {
            round: number,
            redo,
        })?;
        if !settings.plain {
            let files: Vec<_> = changes
                .iter()
                .map(|change| change.path.as_str())
                .take(50)
                .collect();
            let (what, files) = (if redo { "put back" } else { "undid" }, files.join(", "));
            let text = format!(
                "[pi-loop] The supervisor {what} your changes of round {number}. Read again before you edit: {files}"
            );
            journal.append(Record::Sent {
                text,
                delivery: Delivery::After,
                origin: Origin::Note,
                summary: None,
            })?;
        }
        Ok(Merged {
            round: Some(number),
            changes,
            uncovered: uncovered.into_iter().collect(),
        })
    }
}
