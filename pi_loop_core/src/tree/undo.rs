//! Undo and redo: which deltas they merge into the tree, when they refuse, and what they record.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8Path;

use super::chain::Chain;
use super::compare::net;
use super::git;
use super::history::{History, INHERITED, PastLink, Undo};
use super::restore::{Owners, Plan};
use super::selection::Selection;
use super::version::{Delta, TreePath};
use crate::model::change::{Merged, Uncovered};
use crate::model::choices::Force;
use crate::model::error::{Error, Result};
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::sys::lock::Lock;

/// An undo or a redo that is about to be made.
struct Move {
    round: u32,
    is_redo: bool,
    /// Some of the round stays.
    is_partial: bool,
    /// An earlier try was killed, and may have done all there was to do.
    was_begun: bool,
}

pub(crate) fn undo(
    chain: &mut Chain,
    round: Option<u32>,
    selection: &Selection,
    force: Force,
) -> Result<Merged> {
    let top = chain.repo.top.clone();
    let _lock = lock_tree(&top)?;
    chain.snapshot()?;
    let history = History::read(&chain.journal)?;
    let (round, links) = links_to_undo(chain, &history, round, selection)?;
    let deltas = chain
        .pack
        .deltas(links.iter().map(|past| past.link.deltas))?;
    let chosen = selection.among(
        &chain.pack,
        &net::join_adjacent(deltas.clone())
            .into_values()
            .flatten()
            .collect::<Vec<_>>(),
    )?;
    let (deltas, rest): (Vec<Delta>, Vec<Delta>) = deltas
        .into_iter()
        .partition(|delta| selection.is_everything() || chosen.contains(&delta.path));
    let is_partial = Plan::new(&chain.pack, &top, reversed(rest))?
        .differing_files()
        .next()
        .is_some();
    let plan = Plan::new(&chain.pack, &top, reversed(deltas))?;
    // A round can be undone again where its changes still are: on another branch, or in a file that was left alone.
    if links.iter().all(|past| past.is_undone)
        && (!plan.moves_a_file() || plan.require_no_conflict().is_err())
    {
        return Err(Error::AlreadyUndone {
            name: chain.journal.files().name().clone(),
            round,
        });
    }
    plan.require_no_conflict()?;
    let was_begun = history
        .undos
        .iter()
        .any(|undo| undo.round == round && !undo.is_finished);
    if !was_begun {
        require_same_branch(chain, round, &links, &plan)?;
    }
    if force == Force::No {
        require_one_author(chain, &links, &plan)?;
    }
    let merged = carry_out(
        chain,
        &plan,
        &Move {
            round,
            is_redo: false,
            is_partial,
            was_begun,
        },
    )?;
    Ok(finish(chain, merged))
}

pub(crate) fn redo(chain: &mut Chain, round: Option<u32>) -> Result<Merged> {
    let history = History::read(&chain.journal)?;
    let undo = undo_to_reverse(chain, &history, round)?;
    // An earlier run's undo goes back into the tree that this run has of the same repository.
    let other_repository = undo
        .top
        .as_deref()
        .filter(|top| Some(*top) != users_tree(&chain.settings));
    let top = other_repository.unwrap_or(&chain.repo.top).to_owned();
    let _lock = lock_tree(&top)?;
    chain.snapshot()?;
    let plan = Plan::new(
        &chain.pack,
        &top,
        reversed(chain.pack.deltas(undo.moves.iter().copied())?),
    )?;
    plan.require_no_conflict()?;
    let merged = carry_out(
        chain,
        &plan,
        &Move {
            round: undo.round,
            is_redo: true,
            is_partial: false,
            was_begun: !undo.is_finished,
        },
    )?;
    Ok(finish(chain, merged))
}

/// The records with which the next run can still reverse the undos of this one.
pub(crate) fn undos_for_next_run(journal: &Journal, settings: &Settings) -> Result<Vec<Record>> {
    let to_record = |undo: Undo| {
        let top = undo.top.or(users_tree(settings).map(Utf8Path::to_owned))?;
        Some(Record::InheritedUndo {
            top,
            moves: undo.moves,
        })
    };
    Ok(History::read(journal)?
        .undos
        .into_iter()
        .filter_map(to_record)
        .collect())
}

fn users_tree(settings: &Settings) -> Option<&Utf8Path> {
    settings.users_repo().map(|repo| repo.top.as_path())
}

/// Other sessions may be writing into the same tree. A tree that the worker has deleted has no lock.
fn lock_tree(top: &Utf8Path) -> Result<Option<Lock>> {
    Ok(top.is_dir().then(|| Lock::folder(top)).transpose()?)
}

fn reversed(deltas: Vec<Delta>) -> Vec<Delta> {
    deltas.into_iter().rev().map(Delta::reversed).collect()
}

fn links_to_undo<'a>(
    chain: &Chain,
    history: &'a History,
    round: Option<u32>,
    selection: &Selection,
) -> Result<(u32, Vec<&'a PastLink>)> {
    let name = chain.journal.files().name().clone();
    let mut rounds = history.by_round(|past| past.is_of_its_round() && !past.is_undone);
    let blind = chain
        .journal
        .state()
        .tree
        .blind_round
        .map(|(round, _)| round);
    let round = match round {
        Some(round) => round,
        None if !selection.is_everything()
            && let Some(round) = latest_round_in(chain, history, &rounds, selection)? =>
        {
            round
        }
        None => History::latest_with_changes(&chain.pack, &rounds)?
            .max(blind)
            .ok_or(Error::NothingToUndo { name: name.clone() })?,
    };
    if blind == Some(round) {
        return Err(Error::RoundIsUnknown {
            name,
            round,
            reason: super::chain::BEGAN_UNSEEN.into(),
        });
    }
    let links = rounds
        .remove(&round)
        .or_else(|| history.by_round(PastLink::is_of_its_round).remove(&round));
    Ok((round, links.ok_or(Error::RoundIsEmpty { name, round })?))
}

/// The latest of `rounds` that has changed a chosen path, where that was not taken back.
fn latest_round_in(
    chain: &Chain,
    history: &History,
    rounds: &BTreeMap<u32, Vec<&PastLink>>,
    selection: &Selection,
) -> Result<Option<u32>> {
    let taken_back = history.taken_back(&chain.pack)?;
    for (round, links) in rounds.iter().rev() {
        let changed = net::join_adjacent(
            chain
                .pack
                .deltas(links.iter().map(|past| past.link.deltas))?,
        );
        let is_wanted = |delta: &Delta| {
            delta.is_worth_naming()
                && selection.has(&delta.path)
                && !taken_back.contains(&(*round, delta.path.clone()))
        };
        if changed.values().flatten().any(is_wanted) {
            return Ok(Some(*round));
        }
    }
    Ok(None)
}

fn undo_to_reverse<'a>(
    chain: &Chain,
    history: &'a History,
    round: Option<u32>,
) -> Result<&'a Undo> {
    let name = chain.journal.files().name().clone();
    let latest_of = |round: u32| history.undos.iter().rfind(|undo| undo.round == round);
    match round {
        Some(round) => latest_of(round).ok_or(Error::NotUndone { name, round }),
        None => {
            let earliest = history
                .undos
                .iter()
                .map(|undo| undo.round)
                .filter(|round| *round != INHERITED)
                .min();
            latest_of(earliest.unwrap_or(INHERITED)).ok_or(Error::NothingToRedo { name })
        }
    }
}

/// A round whose changes went into a commit on another branch would be marked as undone and still be there.
fn require_same_branch(chain: &Chain, round: u32, links: &[&PastLink], plan: &Plan) -> Result<()> {
    let paths = plan.unmoved_files();
    let made_on = links.last().and_then(|past| past.link.branch.clone());
    let Some(branch) = made_on.filter(|_| !paths.is_empty() && git::is_there(&chain.repo)) else {
        return Ok(());
    };
    if git::current_branch(&chain.repo, &chain.deadline)?.as_ref() == Some(&branch) {
        return Ok(());
    }
    Err(Error::OtherBranch {
        round,
        branch,
        paths,
    })
}

fn require_one_author(chain: &Chain, links: &[&PastLink], plan: &Plan) -> Result<()> {
    let overlapping = links.iter().filter(|past| past.link.overlaps.is_some());
    let deltas = chain
        .pack
        .deltas(overlapping.map(|past| past.link.deltas))?;
    let doubtful: BTreeSet<TreePath> = deltas.into_iter().map(|delta| delta.path).collect();
    let moves = plan.moves();
    let moved = moves
        .iter()
        .filter(|delta| delta.is_worth_naming() && doubtful.contains(&delta.path));
    let paths: Vec<String> = moved.map(Delta::name).collect();
    match links.iter().find_map(|past| past.link.overlaps.clone()) {
        Some(other) if !paths.is_empty() => Err(Error::DoubtfulFiles { other, paths }),
        _ => Ok(()),
    }
}

fn carry_out(chain: &Chain, plan: &Plan, step: &Move) -> Result<Merged> {
    let Move {
        round,
        is_redo: redo,
        is_partial,
        was_begun,
    } = *step;
    if !plan.moves_a_file() && !was_begun {
        return Err(Error::NothingToMove {
            left: plan.left_alone().iter().map(Uncovered::to_string).collect(),
        });
    }
    let merged = Merged {
        round: (round != INHERITED).then_some(round),
        ..plan.outcome()?
    };
    chain.journal.append(Record::Moving {
        round,
        redo,
        deltas: chain.pack.put_deltas(&plan.moves())?,
    })?;
    plan.carry_out(Owners::AsRecorded)?;
    chain.journal.append(Record::Undone {
        round,
        redo,
        is_partial,
    })?;
    Ok(merged)
}

/// Puts the move's own changes on record. If that fails, the move is made all the same, and the next snapshot has them.
fn finish(chain: &mut Chain, merged: Merged) -> Merged {
    let _ = chain.snapshot();
    merged
}
