//! Putting a worker's changes into git's index, and nobody else's.

mod entry;

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use self::entry::Entry;
use super::chain::Chain;
use super::compare::listing::Listing;
use super::compare::patch::git_mode;
use super::compare::renames;
use super::git;
use super::history::History;
use super::pack::Pack;
use super::selection::Selection;
use super::survivors::{self, Steps, Survivor};
use super::version::{Content, Delta, TreePath, Version, on_disk};
use crate::model::change::{Author, Merged, Uncovered, UncoveredReason};
use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::sys::lock::Lock;

/// Stages in `repo`, which is the user's own tree. `count_secrets` says how many a file's bytes hold.
pub(crate) fn stage(
    chain: &mut Chain,
    repo: &Repo,
    selection: &Selection,
    count_secrets: impl Fn(&[u8]) -> usize,
) -> Result<Merged> {
    let _lock = Lock::folder(&repo.top)?;
    chain.snapshot()?;
    let pack = &chain.pack;
    let history = History::read(&chain.journal)?;
    let (workers_own, unrelated) =
        survivors::workers_steps_and_unrelated(pack, &history, &chain.settings)?;
    let applied = survivors::applied_steps(pack, &history)?;
    let steps = if chain.settings.worktree.is_some() {
        &applied
    } else {
        &workers_own
    };
    let mut survivors = survivors::trace(pack, &repo.top, steps)?;
    refuse_workers_filters(chain, repo, &survivors)?;
    let all: Vec<Delta> = survivors
        .iter()
        .map(|survivor| survivor.delta.clone())
        .collect();
    let chosen = selection.among(pack, &all)?;
    survivors.retain(|survivor| chosen.contains(&survivor.delta.path));
    let mut uncovered = Vec::new();
    survivors.retain(|survivor| {
        let reason = why_left_out(repo, &survivor.delta, &workers_own);
        uncovered.extend(
            reason
                .filter(|_| survivor.has_anything_left())
                .map(|reason| Uncovered::path(survivor.delta.name(), reason)),
        );
        reason.is_none()
    });

    let paths: Vec<&[u8]> = survivors
        .iter()
        .map(|survivor| survivor.delta.path.as_slice())
        .collect();
    let staged = git::committed_files(repo, ":0", &paths, &chain.deadline)?;
    let merged_by_hand = merged_by_hand(pack, &history)?;
    let mut entries = Vec::new();
    for (survivor, staged) in survivors.iter().zip(&staged) {
        let Delta { path, new: now, .. } = &survivor.delta;
        let (entry, old) = entry::decide(chain, repo, survivor, &steps[path], staged)?;
        let has_all =
            now.is_some() && (matches!(entry, Entry::WholeFile) || staged.is_like(pack, *now)?);
        if (survivor.is_overwritten || merged_by_hand.contains(path)) && !has_all {
            uncovered.push(Uncovered::path(
                survivor.delta.name(),
                UncoveredReason::Overwritten,
            ));
        } else if !has_all
            && let Some(edits) = unrelated.get(path)
            && edits.show_in(pack, *now)?
        {
            uncovered.push(Uncovered::path(
                survivor.delta.name(),
                UncoveredReason::EditedDuringChecks,
            ));
        }
        let mut change = Delta {
            old,
            ..survivor.delta.clone()
        };
        // Of a new file, just this text is staged.
        if let (Entry::Merged(text), None, Some(new)) = (&entry, old, &mut change.new) {
            new.content = Content::File(pack.put(text)?);
        }
        entries.push((change, entry));
    }
    refuse_users_work(pack, &entries)?;
    refuse_new_secrets(pack, &entries, count_secrets)?;

    let mut listing = Listing::default();
    listing.add(pack, Author::Worker, write_index(chain, repo, &entries)?)?;
    Ok(Merged {
        changes: listing.changes,
        uncovered,
        ..Merged::default()
    })
}

fn why_left_out(repo: &Repo, delta: &Delta, workers_own: &Steps) -> Option<UncoveredReason> {
    let is_nested = || {
        delta.path.find_iter("/").any(|slash| {
            on_disk(&repo.top, &delta.path[..slash])
                .join(".git")
                .exists()
        })
    };
    if delta.is_ignored() {
        Some(UncoveredReason::Ignored)
    } else if !workers_own.contains_key(&delta.path) {
        Some(UncoveredReason::NotTheWorkers)
    } else if is_nested() {
        Some(UncoveredReason::NestedRepository)
    } else {
        delta
            .files()
            .iter()
            .flatten()
            .find_map(Version::why_unsaved)
    }
}

/// The paths for which an apply was refused, and whose conflicts no sync has handed to the worker.
fn merged_by_hand(pack: &Pack, history: &History) -> Result<BTreeSet<TreePath>> {
    let mut paths: BTreeSet<TreePath> = pack
        .deltas(history.refusals.iter().copied())?
        .into_iter()
        .map(|delta| delta.path)
        .collect();
    for synced in pack.deltas(history.syncs.iter().map(|sync| sync.restarts))? {
        paths.remove(&synced.path);
    }
    Ok(paths)
}

fn refuse_users_work(pack: &Pack, entries: &[(Delta, Entry)]) -> Result<()> {
    let deltas = |is_wanted: fn(&Delta, &Entry) -> bool| {
        entries
            .iter()
            .filter(move |(delta, entry)| is_wanted(delta, entry))
            .map(|(delta, _)| delta)
    };
    let mut paths: Vec<String> = deltas(|_, entry| matches!(entry, Entry::RestsOnOthersWork))
        .map(Delta::name)
        .collect();
    // A file that the worker has only renamed is the user's, if the index never had it.
    let might_be_moved = deltas(|delta, entry| {
        matches!(
            (entry, delta.old, delta.new),
            (Entry::AsItIs, Some(_), None) | (Entry::WholeFile, None, Some(_))
        )
    });
    paths.extend(
        renames::find(pack, might_be_moved)?
            .into_iter()
            .map(|(_, addition)| addition.name()),
    );
    if paths.is_empty() {
        Ok(())
    } else {
        Err(Error::RestsOnUncommitted { paths })
    }
}

/// A key that is committed is hard to take back, and the supervisor has seen only its mask.
fn refuse_new_secrets(
    pack: &Pack,
    entries: &[(Delta, Entry)],
    count_secrets: impl Fn(&[u8]) -> usize,
) -> Result<()> {
    let mut paths = Vec::new();
    for (delta, entry) in entries {
        if matches!(entry, Entry::WholeFile | Entry::Merged(_)) {
            let [old, new] = pack.contents(delta.files())?;
            let count = count_secrets(&new);
            if count > 0 && count > count_secrets(&old) {
                paths.push(delta.name());
            }
        }
    }
    if paths.is_empty() {
        Ok(())
    } else {
        Err(Error::SecretInChanges { paths })
    }
}

/// Staging runs the user's clean filters, outside any sandbox.
fn refuse_workers_filters(chain: &Chain, repo: &Repo, survivors: &[Survivor]) -> Result<()> {
    let filters = git::ask(
        repo,
        &["config", "--get-regexp", r"^filter\."],
        &chain.deadline,
    )?
    .unwrap_or_default();
    let words = filters.split(|c: char| c.is_whitespace() || "'\";".contains(c));
    let named: BTreeSet<&str> = words
        .map(|word| {
            word.trim_start_matches(repo.top.as_str())
                .trim_start_matches("./")
                .trim_start_matches('/')
        })
        .collect();
    match survivors
        .iter()
        .filter(|survivor| survivor.has_anything_left())
        .map(|survivor| survivor.delta.name())
        .find(|name| named.contains(name.as_str()))
    {
        Some(path) => Err(Error::WorkersFilter { path }),
        None => Ok(()),
    }
}

/// Returns the deltas for which the index has changed.
fn write_index(chain: &Chain, repo: &Repo, entries: &[(Delta, Entry)]) -> Result<Vec<Delta>> {
    let git =
        |arguments: &[&str], input: &[u8]| git::output(repo, arguments, input, &chain.deadline);
    let listing = git(&["ls-files", "--stage", "-z"], b"")?;
    let index: BTreeMap<&[u8], (&[u8], &[u8])> =
        git::items(&listing).filter_map(parse_index_entry).collect();
    let mut whole_files = Vec::new();
    let mut other_entries = Vec::new();
    let mut changed = Vec::new();
    for (delta, entry) in entries {
        let path = delta.path.as_slice();
        let staged = index.get(path);
        let [mode_before, mode_now] = delta
            .files()
            .map(|version| version.map(|version| git_mode(version).as_bytes()));
        // A mode that the user has changed stays unstaged.
        let mode = staged
            .filter(|_| mode_before == mode_now)
            .map(|(mode, _)| *mode)
            .or(mode_now);
        let hash = |text: &[u8]| {
            git(
                &["hash-object", "-w", "--stdin", "--path", &delta.name()],
                text,
            )
        };
        let id = match (entry, delta.new.and_then(|now| now.blob()), staged) {
            (Entry::WholeFile, Some(blob), _) if mode != mode_now => {
                Some(hash(&chain.pack.get(blob)?)?)
            }
            (Entry::WholeFile, ..) => None,
            (Entry::Merged(text), ..) => Some(hash(text)?),
            (Entry::AsItIs, _, Some((staged_mode, id))) if mode != Some(staged_mode) => {
                Some(id.to_vec())
            }
            (Entry::AsItIs | Entry::RestsOnOthersWork, ..) => continue,
        };
        match id.zip(mode) {
            Some((id, mode)) => {
                other_entries.extend([mode, b" ", id.trim_ascii(), b"\t", path, b"\0"].concat())
            }
            None => whole_files.extend([path, b"\0"].concat()),
        }
        changed.push(delta.clone());
    }
    let updates = [
        (
            &["--add", "--remove", "--replace", "--stdin"][..],
            whole_files,
        ),
        (&["--index-info"][..], other_entries),
    ];
    for (options, input) in updates.into_iter().filter(|(_, input)| !input.is_empty()) {
        git(&[&["update-index", "-z"], options].concat(), &input)?;
    }
    Ok(changed)
}

/// The path of a line of `git ls-files --stage`, with its mode and its object's id.
type IndexEntry<'a> = (&'a [u8], (&'a [u8], &'a [u8]));

fn parse_index_entry(line: &[u8]) -> Option<IndexEntry<'_>> {
    let (fields, path) = line.split_once_str("\t")?;
    let mut fields = fields.split_str(" ");
    Some((path, (fields.next()?, fields.next()?)))
}
