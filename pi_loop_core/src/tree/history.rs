//! A run's whole chain, with its undos and applies, as the journal has them. The state keeps only the latest
//! links, so that it stays small.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;

use super::compare::net;
use super::pack::Pack;
use super::version::{Delta, TreePath};
use crate::model::blob::Blob;
use crate::model::change::Author;
use crate::model::error::Result;
use crate::state::record::{Imported, Link, Record, RecordId};
use crate::store::journal::Journal;

/// The round number that stands for an undo of an earlier run.
pub(crate) const INHERITED: u32 = 0;
/// The types of the records that make up the history.
const TYPES: [&str; 8] = [
    "snapshot",
    "moving",
    "undone",
    "inherited_undo",
    "applied",
    "imported",
    "synced",
    "conflicted",
];

#[derive(Default)]
pub(crate) struct History {
    pub links: Vec<PastLink>,
    /// The undos that have not been taken back, oldest first.
    pub undos: Vec<Undo>,
    /// What each undo and redo of this run's rounds did to the tree, with its record.
    pub moves: Vec<(RecordId, Blob)>,
    pub applies: Vec<PastApply>,
    pub syncs: Vec<PastSync>,
    /// The conflicts of each apply that was refused.
    pub refusals: Vec<Blob>,
    /// For a worktree of format 1, what had changed in it when its snapshots were imported.
    pub imported_since_seed: Option<Blob>,
}

pub(crate) struct PastLink {
    pub id: RecordId,
    pub link: Link,
    pub is_undone: bool,
}

impl PastLink {
    /// Whether an undo of its round takes it back.
    pub fn is_of_its_round(&self) -> bool {
        self.link.author != Author::Unknown
    }
}

/// The fields are those of [`Record::Applied`].
pub(crate) struct PastApply {
    pub id: RecordId,
    pub branch: Option<String>,
    pub deltas: Blob,
    pub moves: Option<Blob>,
}

/// The fields are those of [`Record::Synced`].
pub(crate) struct PastSync {
    pub id: RecordId,
    pub branch: Option<String>,
    pub seeds: Blob,
    pub restarts: Blob,
}

pub(crate) struct Undo {
    pub round: u32,
    /// What it did to the tree: one list of deltas, or more if it was killed and run again.
    pub moves: Vec<Blob>,
    /// False if it, or a redo of it, was killed halfway.
    pub is_finished: bool,
    /// For an undo of an earlier run, the repository that it was made in.
    pub top: Option<Utf8PathBuf>,
}

impl History {
    pub fn read(journal: &Journal) -> Result<History> {
        let mut history = History::default();
        journal.scan(0, &TYPES, |id, entry| history.add(id, entry.record))?;
        Ok(history)
    }

    /// The links of each round.
    pub fn by_round(&self, is_wanted: impl Fn(&PastLink) -> bool) -> BTreeMap<u32, Vec<&PastLink>> {
        let mut rounds = BTreeMap::<u32, Vec<&PastLink>>::new();
        for past in self.links.iter().filter(|past| is_wanted(past)) {
            rounds.entry(past.link.round).or_default().push(past);
        }
        rounds
    }

    /// Each path that an undo has taken back, with its round.
    pub fn taken_back(&self, pack: &Pack) -> Result<BTreeSet<(u32, TreePath)>> {
        let mut paths = BTreeSet::new();
        for undo in &self.undos {
            paths.extend(
                pack.deltas(undo.moves.iter().copied())?
                    .into_iter()
                    .map(|delta| (undo.round, delta.path)),
            );
        }
        Ok(paths)
    }

    /// The latest of `rounds` whose links come to anything. What checks write into ignored files does not count.
    pub fn latest_with_changes(
        pack: &Pack,
        rounds: &BTreeMap<u32, Vec<&PastLink>>,
    ) -> Result<Option<u32>> {
        for (round, links) in rounds.iter().rev() {
            let mut deltas = Vec::new();
            for past in links {
                let of_link = pack.deltas([past.link.deltas])?.into_iter();
                deltas.extend(
                    of_link
                        .filter(|delta| past.link.author == Author::Worker || !delta.is_ignored()),
                );
            }
            if net::join_adjacent(deltas)
                .values()
                .flatten()
                .any(Delta::is_worth_naming)
            {
                return Ok(Some(*round));
            }
        }
        Ok(None)
    }

    fn add(&mut self, id: RecordId, record: Record) {
        if let Record::Moving { round, deltas, .. } = record
            && round != INHERITED
        {
            self.moves.push((id, deltas));
        }
        match record {
            Record::Snapshot(snapshot) => self.add_links(id, snapshot.links),
            Record::Moving {
                round,
                redo: false,
                deltas,
            } => self.add_moves(round, deltas),
            Record::Moving {
                round, redo: true, ..
            } => self.begin_redo(round),
            Record::Undone {
                round,
                redo: false,
                is_partial,
            } => self.finish_undo(round, !is_partial),
            Record::Undone {
                round, redo: true, ..
            } => self.take_undo_back(round),
            Record::InheritedUndo { top, moves } => {
                self.undos.push(Undo {
                    round: INHERITED,
                    moves,
                    is_finished: true,
                    top: Some(top),
                });
            }
            Record::Applied {
                branch,
                deltas,
                moves,
            } => self.applies.push(PastApply {
                id,
                branch,
                deltas,
                moves,
            }),
            Record::Synced {
                branch,
                seeds,
                restarts,
            } => self.syncs.push(PastSync {
                id,
                branch,
                seeds,
                restarts,
            }),
            Record::Conflicted { deltas } => self.refusals.push(deltas),
            Record::Imported(imported) => self.import(id, imported),
            _ => {}
        }
    }

    fn add_links(&mut self, id: RecordId, links: Vec<Link>) {
        self.links.extend(links.into_iter().map(|link| PastLink {
            id,
            link,
            is_undone: false,
        }));
    }

    fn add_moves(&mut self, round: u32, deltas: Blob) {
        match self.undos.iter_mut().find(|undo| undo.round == round) {
            Some(undo) => {
                undo.moves.push(deltas);
                undo.is_finished = false;
            }
            None => self.undos.push(Undo {
                round,
                moves: vec![deltas],
                is_finished: false,
                top: None,
            }),
        }
    }

    fn finish_undo(&mut self, round: u32, is_whole: bool) {
        for undo in self.undos.iter_mut().filter(|undo| undo.round == round) {
            undo.is_finished = true;
        }
        if is_whole {
            self.mark_round(round, true);
        }
    }

    fn begin_redo(&mut self, round: u32) {
        if let Some(undo) = self.undos.iter_mut().rfind(|undo| undo.round == round) {
            undo.is_finished = false;
        }
    }

    fn take_undo_back(&mut self, round: u32) {
        if let Some(latest) = self.undos.iter().rposition(|undo| undo.round == round) {
            self.undos.remove(latest);
        }
        self.mark_round(round, false);
    }

    fn mark_round(&mut self, round: u32, is_undone: bool) {
        for past in self
            .links
            .iter_mut()
            .filter(|past| past.link.round == round && past.is_of_its_round())
        {
            past.is_undone = is_undone;
        }
    }

    fn import(&mut self, id: RecordId, imported: Imported) {
        self.add_links(id, imported.links);
        for (round, deltas) in imported.undone {
            self.moves.push((id, deltas));
            self.add_moves(round, deltas);
            self.finish_undo(round, true);
        }
        self.applies
            .extend(imported.applied.map(|deltas| PastApply {
                id,
                branch: None,
                deltas,
                moves: None,
            }));
        self.imported_since_seed = imported.since_seed;
    }
}
