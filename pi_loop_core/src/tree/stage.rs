//! Putting a worker's changes into git's index, and nobody else's.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use super::chain::Chain;
use super::compare::listing::{Listing, can_be_shown};
use super::compare::patch::git_mode;
use super::compare::text::{self, SameChange, Side};
use super::git::{self, CommittedFile};
use super::history::History;
use super::pack::Pack;
use super::selection::Selection;
use super::survivors::{self, Survivor};
use super::version::{Delta, TreePath, Version, has_same_content, on_disk};
use crate::model::change::{Author, Merged, Uncovered, UncoveredReason};
use crate::model::error::{Error, Result};
use crate::model::repo::Repo;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::lock::Lock;

/// What is to become of the content of one path's entry in the index.
enum Entry {
    /// It becomes the file as it is in the tree.
    WholeFile,
    /// It becomes this text, which is the file without the user's own edits.
    Merged(Vec<u8>),
    AsItIs,
    RestsOnOthersWork,
}

/// Stages in `repo`, which is the user's own tree.
pub(crate) fn stage(chain: &mut Chain, repo: &Repo, selection: &Selection) -> Result<Merged> {
    let _lock = Lock::folder(&repo.top)?;
    chain.snapshot()?;
    let pack = &chain.pack;
    let mut survivors = survivors::find(
        pack,
        &repo.top,
        &steps_in_users_tree(pack, &chain.journal, &chain.settings)?,
    )?;
    refuse_workers_filters(chain, repo, &survivors)?;
    let all: Vec<Delta> = survivors
        .iter()
        .map(|survivor| survivor.delta.clone())
        .collect();
    let chosen = selection.among(pack, &all)?;
    survivors.retain(|survivor| chosen.contains(&survivor.delta.path));
    let is_nested = |path: &TreePath| {
        path.find_iter("/")
            .any(|slash| on_disk(&repo.top, &path[..slash]).join(".git").exists())
    };
    let (wanted, left): (Vec<Survivor>, Vec<Survivor>) = survivors
        .into_iter()
        .partition(|survivor| can_be_shown(&survivor.delta) && !is_nested(&survivor.delta.path));

    let paths: Vec<&[u8]> = wanted
        .iter()
        .map(|survivor| survivor.delta.path.as_slice())
        .collect();
    let staged = git::committed_files(repo, ":0", &paths, &chain.deadline)?;
    let mut entries = Vec::new();
    for (survivor, staged) in wanted.iter().zip(&staged) {
        entries.push((&survivor.delta, entry_for(chain, repo, survivor, staged)?));
    }
    let resting = entries
        .iter()
        .filter(|(_, entry)| matches!(entry, Entry::RestsOnOthersWork));
    let paths: Vec<String> = resting.map(|(delta, _)| delta.name()).collect();
    if !paths.is_empty() {
        return Err(Error::RestsOnUncommitted { paths });
    }
    let newly_staged = write_index(chain, repo, &entries)?;

    let mut listing = Listing::default();
    listing.add(pack, Author::Worker, newly_staged)?;
    let why_left = |delta: &Delta| match delta
        .files()
        .iter()
        .flatten()
        .find_map(Version::why_unsaved)
    {
        _ if delta.is_ignored() => UncoveredReason::Ignored,
        reason => reason.unwrap_or(UncoveredReason::NestedRepository),
    };
    let uncovered = left
        .iter()
        .map(|survivor| Uncovered::path(survivor.delta.name(), why_left(&survivor.delta)));
    Ok(Merged {
        changes: listing.changes,
        uncovered: uncovered.collect(),
        ..Merged::default()
    })
}

fn steps_in_users_tree(
    pack: &Pack,
    journal: &Journal,
    settings: &Settings,
) -> Result<survivors::Steps> {
    let history = History::read(journal)?;
    match settings.worktree {
        Some(_) => survivors::applied_steps(pack, &history),
        None => survivors::workers_steps(pack, &history),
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
        .map(|survivor| survivor.delta.name())
        .find(|name| named.contains(name.as_str()))
    {
        Some(path) => Err(Error::WorkersFilter { path }),
        None => Ok(()),
    }
}

fn entry_for(
    chain: &Chain,
    repo: &Repo,
    survivor: &Survivor,
    staged: &CommittedFile,
) -> Result<Entry> {
    let pack = &chain.pack;
    let [without, now] = survivor.delta.files();
    if staged.is_like(pack, without)? && !has_same_content(without, now) {
        return Ok(Entry::WholeFile);
    } else if staged.is_like(pack, now)? {
        return Ok(Entry::AsItIs);
    } else if !staged.exists() {
        return Ok(Entry::RestsOnOthersWork);
    }
    // The index may have the file encrypted, as a pointer, or with other line ends.
    let name = survivor.delta.name();
    let mut staged = git::output(
        repo,
        &["cat-file", "--filters", &format!(":0:{name}")],
        b"",
        &chain.deadline,
    )?;
    // An earlier round may be staged or committed already.
    let earlier = [without]
        .into_iter()
        .chain(survivor.halfway.iter().copied());
    for version in earlier
        .clone()
        .flatten()
        .filter_map(|version| version.blob())
    {
        if pack.get(version)? == staged {
            let is_current = now.and_then(|now| now.blob()) == Some(version);
            return Ok(if is_current {
                Entry::AsItIs
            } else {
                Entry::WholeFile
            });
        }
    }
    let Some([without_text, now_text]) = pack.texts([without, now])?.filter(|_| now.is_some())
    else {
        return Ok(Entry::RestsOnOthersWork);
    };
    if without_text.contains_str("\r\n") && !staged.contains_str("\r\n") {
        staged = staged.replace("\n", "\r\n");
    }
    let merge = |base: &[u8], theirs: &[u8]| text::merge(base, &staged, theirs, SameChange::Agrees);
    let mut merged = None;
    for version in earlier {
        if let Some([halfway]) = pack.texts([version])?
            && merge(&without_text, &halfway).as_ref() == Some(&staged)
        {
            merged = merge(&halfway, &now_text);
        }
        if merged.is_some() {
            break;
        }
    }
    // Where the lines that it replaces were another worker's, none of the user's is involved.
    if merged.is_none()
        && merge(
            &without_other_workers(chain, &survivor.delta.path, &without_text),
            &now_text,
        )
        .is_some()
    {
        merged = Some(text::merge_preferring(
            &without_text,
            &staged,
            &now_text,
            Side::Theirs,
        ));
    }
    Ok(match merged {
        Some(merged) if merged == staged => Entry::AsItIs,
        Some(merged) => Entry::Merged(merged),
        None => Entry::RestsOnOthersWork,
    })
}

/// The text of a file without what other sessions of the same repository have put there.
fn without_other_workers(chain: &Chain, path: &TreePath, text: &[u8]) -> Vec<u8> {
    let own = chain.journal.files().dir();
    let mut text = text.to_vec();
    for other in own.root().candidates().unwrap_or_default() {
        let mut take_out = || -> Result<()> {
            let files = SessionFiles::open(&other)?;
            let settings = Settings::load(&files)?;
            if settings.users_repo() != chain.settings.users_repo() {
                return Ok(());
            }
            let pack = Pack::for_reading(&files)?;
            let steps = steps_in_users_tree(&pack, &Journal::open(&files)?, &settings)?;
            for step in steps.get(path).into_iter().flatten().rev() {
                if let Some([old, new]) = pack.texts([step.old, step.new])? {
                    text = text::take_out(&text, &old, &new);
                }
            }
            Ok(())
        };
        // What cannot be read counts as the user's.
        if other.name() != own.name() && SessionFiles::has_history(&other) {
            let _ = take_out();
        }
    }
    text
}

/// Returns the deltas for which the index has changed.
fn write_index(chain: &Chain, repo: &Repo, entries: &[(&Delta, Entry)]) -> Result<Vec<Delta>> {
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
        changed.push((*delta).clone());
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
