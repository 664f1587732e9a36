//! Deciding what one path's entry in the index is to hold.

use bstr::ByteSlice;

use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::tree::chain::Chain;
use crate::tree::compare::text::{self, SameChange, Side};
use crate::tree::git::{self, CommittedFile};
use crate::tree::history::History;
use crate::tree::pack::Pack;
use crate::tree::survivors::{self, Steps, Survivor};
use crate::tree::version::{Delta, TreePath, Version, has_same_content};

pub(super) enum Entry {
    /// It becomes the file as it is in the tree.
    WholeFile,
    /// It becomes this text, which is the file without the user's own edits.
    Merged(Vec<u8>),
    AsItIs,
    RestsOnOthersWork,
}

/// Returns the entry, and the version of the file whose changes the index has already. That may be one from halfway,
/// because an earlier round may be staged or committed. `steps` are those of the survivor's path.
pub(super) fn decide(
    chain: &Chain,
    repo: &Repo,
    survivor: &Survivor,
    steps: &[Delta],
    staged: &CommittedFile,
) -> Result<(Entry, Option<Version>)> {
    let pack = &chain.pack;
    let [without, now] = survivor.delta.files();
    if staged.is_like(pack, without)? && !has_same_content(without, now) {
        return Ok((Entry::WholeFile, without));
    } else if staged.is_like(pack, now)? {
        return Ok((Entry::AsItIs, without));
    }
    let found = if staged.exists() {
        merge_into_staged(chain, repo, survivor)?
    } else {
        add_to_index(chain, repo, survivor, steps)?
    };
    let otherwise = if survivor.has_anything_left() {
        Entry::RestsOnOthersWork
    } else {
        Entry::AsItIs
    };
    Ok(found.unwrap_or((otherwise, without)))
}

/// For a file that the index lacks, and that has something of the user's.
fn add_to_index(
    chain: &Chain,
    repo: &Repo,
    survivor: &Survivor,
    steps: &[Delta],
) -> Result<Option<(Entry, Option<Version>)>> {
    let [without, now] = survivor.delta.files();
    // The worker's deletion was staged, and has been taken back since.
    if survivor.halfway.contains(&None) {
        let committed =
            git::committed_files(repo, "HEAD", &[&survivor.delta.path], &chain.deadline)?;
        if let Some(committed) = committed.first().filter(|committed| committed.exists()) {
            return Ok(Some((
                if committed.is_like(&chain.pack, without)? {
                    Entry::WholeFile
                } else {
                    Entry::RestsOnOthersWork
                },
                None,
            )));
        }
    }
    // The worker alone has made the file, and the user has only added to it.
    let workers = steps.iter().try_fold(None, |last, step| {
        has_same_content(last, step.old).then_some(step.new)
    });
    let Some(workers @ Some(_)) = workers else {
        return Ok(None);
    };
    let texts = chain.pack.texts([workers, now])?;
    let only_added_to = texts.filter(|[workers, now]| text::count_lines(workers, now).1 == 0);
    Ok(only_added_to.map(|[workers, _]| (Entry::Merged(workers), None)))
}

fn merge_into_staged(
    chain: &Chain,
    repo: &Repo,
    survivor: &Survivor,
) -> Result<Option<(Entry, Option<Version>)>> {
    let pack = &chain.pack;
    let [without, now] = survivor.delta.files();
    // The index may have the file encrypted, as a pointer, or with other line ends.
    let name = survivor.delta.name();
    let mut staged = git::output(
        repo,
        &["cat-file", "--filters", &format!(":0:{name}")],
        b"",
        &chain.deadline,
    )?;
    let earlier = [without]
        .into_iter()
        .chain(survivor.halfway.iter().copied());
    for version in earlier.clone() {
        if let Some(blob) = version.and_then(|version| version.blob())
            && pack.get(blob)? == staged
        {
            return Ok(Some(if has_same_content(version, now) {
                (Entry::AsItIs, without)
            } else {
                (Entry::WholeFile, version)
            }));
        }
    }
    let Some([without_text, now_text]) = pack.texts([without, now])?.filter(|_| now.is_some())
    else {
        return Ok(None);
    };
    if without_text.contains_str("\r\n") && !staged.contains_str("\r\n") {
        staged = staged.replace("\n", "\r\n");
    }
    let merge = |base: &[u8], theirs: &[u8]| text::merge(base, &staged, theirs, SameChange::Agrees);
    let mut merges = Vec::new();
    for version in earlier {
        if let Some([halfway]) = pack.texts([version])?
            && merge(&without_text, &halfway).as_ref() == Some(&staged)
        {
            merges.extend(merge(&halfway, &now_text).map(|merged| (merged, version)));
        }
    }
    // Where the lines that it replaces were another worker's, none of the user's is involved.
    if merges.is_empty()
        && merge(
            &without_other_workers(chain, &survivor.delta.path, &without_text),
            &now_text,
        )
        .is_some()
    {
        merges.push((
            text::merge_preferring(&without_text, &staged, &now_text, Side::Theirs),
            without,
        ));
    }
    // The one that comes nearest to the tree also takes out what was staged and then undone.
    let nearest = merges.into_iter().min_by_key(|(merged, _)| {
        let (added, removed) = text::count_lines(merged, &now_text);
        added + removed
    });
    Ok(nearest.map(|(merged, version)| {
        if merged == staged {
            (Entry::AsItIs, without)
        } else {
            (Entry::Merged(merged), version)
        }
    }))
}

/// The worker's changes to the user's own tree.
fn steps_in_users_tree(pack: &Pack, history: &History, settings: &Settings) -> Result<Steps> {
    match settings.worktree {
        Some(_) => survivors::applied_steps(pack, history),
        None => survivors::workers_steps(pack, history, settings),
    }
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
            let steps =
                steps_in_users_tree(&pack, &History::read(&Journal::open(&files)?)?, &settings)?;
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
