//! Taking a round back, and taking that back.

use super::Session;
use super::snapshots::open_chain;
use crate::model::change::Merged;
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::model::message::Delivery;
use crate::model::outcome::WorkerState;
use crate::policy::secrets::Secrets;
use crate::state::State;
use crate::state::capability::Capability;
use crate::state::record::{Origin, Record};
use crate::store::journal::Journal;
use crate::sys::deadline::Deadline;
use crate::tree::chain::Chain;
use crate::tree::selection::Selection;
use crate::tree::undo;

/// The most files that the note to the worker names.
const MOST_NAMED: usize = 50;

/// What to undo. Start from the default, and set the fields that you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// By default, the latest round that changed anything and is not undone.
    pub round: Option<u32>,
    /// Also take back changes that may be those of another worker in the same tree.
    pub force: Force,
    /// Only these files, folders or patterns. A relative one is from the top of the repository.
    pub paths: Vec<String>,
}

impl Session {
    /// Takes back what the worker and its checks changed in a round, by three-way merge, keeping all other edits.
    /// By default that is the latest round that changed anything and is not undone. The worker hears of it
    /// before its next message.
    ///
    /// # Errors
    /// [`Error::WorkerBusy`], [`Error::Conflict`], [`Error::DoubtfulFiles`], [`Error::OtherBranch`] and
    /// [`Error::NothingToMove`], with nothing changed.
    pub fn undo(&self, round: Option<u32>) -> Result<Merged> {
        self.undo_with(UndoOptions {
            round,
            ..UndoOptions::default()
        })
    }

    /// [`undo`](Self::undo), with choices.
    pub fn undo_with(&self, options: UndoOptions) -> Result<Merged> {
        self.move_round(
            options.round,
            if options.paths.is_empty() {
                "undid"
            } else {
                "undid a part of"
            },
            |chain| {
                let selection = Selection::new(&options.paths, &chain.settings);
                undo::undo(chain, options.round, &selection, options.force)
            },
        )
    }

    /// Reverses what an [`undo`](Self::undo) did. By default that is the undo of the earliest round that is undone,
    /// or else the latest undo of an earlier run under this name.
    pub fn redo(&self, round: Option<u32>) -> Result<Merged> {
        self.move_round(round, "put back", |chain| undo::redo(chain, round))
    }

    /// `did` is the verb for the note to the worker.
    fn move_round(
        &self,
        round: Option<u32>,
        did: &str,
        action: impl FnOnce(&mut Chain) -> Result<Merged>,
    ) -> Result<Merged> {
        let mut observer = self.observe()?;
        let settings = self.settings(&observer.journal)?;
        observer.await_closing_words()?;
        // While we hold the chain, a turn that begins gets no snapshot, and so changes nothing.
        let mut chain = open_chain(observer.files(), &settings, &Deadline::never())?;
        self.require_rest(chain.journal.state())?;
        if let Some(round) = round {
            self.existing_round(&chain.journal, round)?;
        }
        let secrets = Secrets::load(observer.files())?;
        let merged = secrets.mask(action(&mut chain)?);
        let what = match merged.round {
            Some(round) => format!("{did} your changes of round {round}"),
            None => format!("{did} an earlier worker's changes"),
        };
        tell_worker(&chain.journal, &what, &merged)?;
        Ok(merged)
    }

    pub(super) fn require_rest(&self, state: &State) -> Result<()> {
        let is_at_rest = state.worker_state() == WorkerState::Idle || state.has_exited();
        if is_at_rest && state.checks.due.is_none() {
            return Ok(());
        }
        Err(Error::WorkerBusy {
            name: self.name().clone(),
            will_rest: state.has(Capability::Turns),
        })
    }
}

/// Queues a note. A worker without turns gets none, because it would take the note for an instruction.
pub(super) fn tell_worker(journal: &Journal, did: &str, merged: &Merged) -> Result<()> {
    if !journal.state().has(Capability::Turns) {
        return Ok(());
    }
    let visible = merged.changes.iter().map(|change| change.path.as_str());
    let ignored = merged.ignored.iter().map(|change| change.path.as_str());
    let paths: Vec<&str> = visible.chain(ignored).take(MOST_NAMED).collect();
    let mut text = format!(
        "[pi-loop] The supervisor {did}. Read again before you edit: {}",
        paths.join(", ")
    );
    if !merged.conflicts.is_empty() {
        text += &format!(
            "\nThese now have conflict markers. Keep the intent of both sides, and remove the markers: {}",
            merged.conflicts.join(", ")
        );
    }
    journal.append(Record::Sent {
        text,
        delivery: Delivery::After,
        origin: Origin::Note,
        summary: None,
    })?;
    Ok(())
}
