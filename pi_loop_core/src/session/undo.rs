//! Taking a round back, and taking that back.

use std::collections::BTreeMap;

use super::Session;
use crate::model::change::Merged;
use crate::model::error::{Error, Result};
use crate::model::message::Delivery;
use crate::model::outcome::WorkerState;
use crate::policy::secrets::Secrets;
use crate::state::State;
use crate::state::capability::Capability;
use crate::state::record::{Origin, Record};
use crate::store::journal::Journal;
use crate::sys::deadline::Deadline;
use crate::tree::Snapshots;
use crate::tree::rounds::{self, PastRound};

/// The most files that the note to the worker names.
const MOST_NAMED: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Undo,
    Redo,
}

impl Session {
    /// Takes a round back by three-way merge, keeping edits made outside it. By default that is the latest round
    /// that changed anything and is not undone. The worker hears of it before its next message.
    ///
    /// # Errors
    /// [`Error::WorkerBusy`] and [`Error::Conflict`], with nothing changed.
    pub fn undo(&self, round: Option<u32>) -> Result<Merged> {
        self.move_round(round, Direction::Undo)
    }

    /// Takes an [`undo`](Self::undo) back. By default that is the undo of the earliest round that is undone.
    pub fn redo(&self, round: Option<u32>) -> Result<Merged> {
        self.move_round(round, Direction::Redo)
    }

    fn move_round(&self, round: Option<u32>, direction: Direction) -> Result<Merged> {
        let mut observer = self.observe()?;
        let settings = self.settings(&observer.journal)?;
        observer.await_closing_words()?;
        let mut journal = observer.journal;
        // While we hold the snapshots, a turn that begins cannot take its first one, and so runs no tool.
        let snapshots = Snapshots::of_worker(journal.files(), &settings, &Deadline::never())?;
        journal.refresh()?;
        self.require_rest(journal.state())?;
        let mut history = rounds::history(&journal)?;
        let number = match round {
            Some(number) => self.existing_round(&journal, number)?,
            None => self.default_round(&history, direction)?,
        };
        let past = history.remove(&number).unwrap_or_default();
        self.require_movable(number, &past, direction)?;

        let spans = match direction {
            Direction::Undo => past
                .spans
                .into_iter()
                .rev()
                .map(|(from, to)| (to, from))
                .collect(),
            Direction::Redo => past.spans,
        };
        let changes = snapshots.apply_spans(&spans)?;
        journal.append(Record::Undone {
            round: number,
            redo: direction == Direction::Redo,
        })?;
        let merged = Merged {
            round: Some(number),
            changes,
            uncovered: past.uncovered.into_iter().collect(),
        };
        let merged = Secrets::load(journal.files())?.mask(merged);
        tell_worker(&journal, number, direction, &merged)?;
        Ok(merged)
    }

    fn require_rest(&self, state: &State) -> Result<()> {
        let is_idle = state.worker_state() == WorkerState::Idle && state.span.is_none();
        if is_idle || state.is_over() {
            return Ok(());
        }
        Err(Error::WorkerBusy {
            name: self.name().clone(),
            will_rest: state.has(Capability::Turns),
        })
    }

    fn default_round(
        &self,
        history: &BTreeMap<u32, PastRound>,
        direction: Direction,
    ) -> Result<u32> {
        let name = self.name().clone();
        let mut with_changes = history.iter().filter(|(_, round)| round.may_have_changes());
        let found = match direction {
            Direction::Undo => with_changes
                .rfind(|(_, round)| !round.is_undone)
                .ok_or(Error::NothingToUndo { name }),
            Direction::Redo => with_changes
                .find(|(_, round)| round.is_undone)
                .ok_or(Error::NothingToRedo { name }),
        };
        found.map(|(number, _)| *number)
    }

    fn require_movable(&self, round: u32, past: &PastRound, direction: Direction) -> Result<()> {
        let name = self.name().clone();
        if let Some(reason) = past.failure.clone() {
            Err(Error::RoundIsUnknown {
                name,
                round,
                reason,
            })
        } else if past.spans.is_empty() {
            Err(Error::RoundIsEmpty { name, round })
        } else if direction == Direction::Undo && past.is_undone {
            Err(Error::AlreadyUndone { name, round })
        } else if direction == Direction::Redo && !past.is_undone {
            Err(Error::NotUndone { name, round })
        } else {
            Ok(())
        }
    }
}

/// Queues a note. A worker without turns gets none, because it would take the note for an instruction.
fn tell_worker(journal: &Journal, round: u32, direction: Direction, merged: &Merged) -> Result<()> {
    if !journal.state().has(Capability::Turns) {
        return Ok(());
    }
    let did = match direction {
        Direction::Undo => "undid",
        Direction::Redo => "put back",
    };
    let paths: Vec<&str> = merged
        .changes
        .iter()
        .map(|change| change.path.as_str())
        .take(MOST_NAMED)
        .collect();
    let paths = paths.join(", ");
    let text = format!(
        "[pi-loop] The supervisor {did} your changes of round {round}. Read again before you edit: {paths}"
    );
    journal.append(Record::Sent {
        text,
        delivery: Delivery::After,
        origin: Origin::Note,
        summary: None,
    })?;
    Ok(())
}
