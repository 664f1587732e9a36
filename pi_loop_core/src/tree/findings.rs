//! What a snapshot shows of commands that slipped past the guard.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use super::authors::{Evidence, Share};
use super::chain::Chain;
use super::compare::listing;
use super::git;
use super::git_view::{GitView, Refs};
use super::index::{Index, OthersWork};
use super::scan;
use super::version::{Content, Delta, join, on_disk, split};
use crate::model::change::Author;
use crate::model::error::Result;
use crate::state::record::Writes;
use crate::state::tree::Claim;
use crate::sys::{files, text};

const REMOTES: &str = "refs/remotes/";

/// What has happened to the repository, and to the user's own tree, while the activities with these claims ran.
/// Where the sandbox would have stopped them, it was someone else.
pub(super) fn outside_the_files(
    chain: &Chain,
    claims: &[Claim],
    evidence: Evidence,
    before: &Index,
    now: &Index,
) -> Result<Vec<String>> {
    let claims: Vec<&Claim> = claims
        .iter()
        .filter(|claim| claim.author != Author::Unknown)
        .collect();
    let has_run_command = claims.iter().any(|claim| claim.writes == Writes::Anything);
    let mut findings = Vec::new();
    if has_run_command && chain.settings.may_write_git_folder() {
        findings = in_repository(chain, &before.git, &now.git)?;
        findings.extend(in_settings(chain, &before.git, &now.git)?);
    }
    if let (Some(worktree), Some(before), Some(now)) =
        (&chain.settings.worktree, &before.origin, &now.origin)
        && evidence != Evidence::Applied
    {
        if has_run_command {
            let moves = moved_refs(&before.git.refs.value, &now.git.refs.value).into_iter();
            findings.extend(
                moves
                    .filter(|moved| moved.starts_with("HEAD "))
                    .map(|moved| format!("in your own tree, {moved}")),
            );
        }
        let is_written = |delta: &Delta| {
            let file = on_disk(&worktree.origin.top, &delta.path);
            has_run_command
                || claims
                    .iter()
                    .flat_map(|claim| claim.writes.files())
                    .any(|named| files::resolve(named) == file)
        };
        let deltas = before.top.deltas_to(&now.top);
        let changed = deltas
            .iter()
            .filter(|delta| delta.is_worth_naming() && is_written(delta));
        let describe = |delta: &Delta| {
            format!(
                "{} {}",
                listing::kind(std::slice::from_ref(delta)),
                delta.name()
            )
        };
        let mut changes: Vec<String> = changed.map(describe).collect();
        if has_run_command {
            changes.extend(touched_installs(before, now));
        }
        findings.extend(listed(
            "your own tree was changed, which undo does not take back",
            changes,
        ));
    }
    Ok(findings)
}

/// Nobody looks into a folder such as `node_modules`, but its stamp shows that entries have come or gone.
fn touched_installs(before: &Index, now: &Index) -> Vec<String> {
    let mut changes = Vec::new();
    before.top.for_each(b"", &mut |folder, name, old| {
        if old.version.content != Content::Cache || !scan::is_install(name) {
            return;
        }
        let path = join(folder, name);
        match now.top.find(&path) {
            None => changes.push(format!("D {path}")),
            Some(new) if new.stamp != old.stamp => changes.push(format!("M {path}")),
            Some(_) => {}
        }
    });
    changes
}

/// Only the names of settings are told, because a value may hold a password.
fn in_settings(chain: &Chain, before: &GitView, now: &GitView) -> Result<Vec<String>> {
    let mut findings = Vec::new();
    if before.config.value.own != now.config.value.own {
        let old = before.own_settings(&chain.pack)?;
        let new = now.own_settings(&chain.pack)?;
        let names: BTreeSet<_> = old
            .symmetric_difference(&new)
            .filter_map(|setting| setting.lines().next())
            .collect();
        findings.extend(listed(
            "git's config was changed, which undo does not take back",
            names.into_iter().map(ByteSlice::as_bstr),
        ));
    }
    if before.hooks != now.hooks {
        findings.push("git's hooks were changed, which undo does not take back".into());
    }
    Ok(findings)
}

fn in_repository(chain: &Chain, before: &GitView, now: &GitView) -> Result<Vec<String>> {
    if now.is_gone && !before.is_gone {
        let gone = if chain.repo.top.exists() {
            &chain.repo.git_dir
        } else {
            &chain.repo.top
        };
        return Ok(vec![format!(
            "{gone} was deleted or moved (undo brings back the files, and not git's history)"
        )]);
    }
    let mut findings = moved_refs(&before.refs.value, &now.refs.value);
    findings.extend(pushed_refs(chain, &before.refs.value, &now.refs.value));
    // A worktree's index is the worker's own. A commit changes the index too, and is named already.
    if chain.settings.worktree.is_none()
        && findings.is_empty()
        && before.staged.value != now.staged.value
    {
        let old = before.staged_entries(&chain.pack)?;
        let new = now.staged_entries(&chain.pack)?;
        let paths: BTreeSet<_> = old
            .keys()
            .chain(new.keys())
            .filter(|path| old.get(*path) != new.get(*path))
            .collect();
        findings.extend(listed(
            "what is staged was changed, which undo does not take back",
            paths,
        ));
    }
    Ok(findings)
}

fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

/// Each local ref as a person would name it, and where it points.
fn described(refs: &Refs) -> BTreeMap<String, String> {
    let mut described = BTreeMap::new();
    for (name, commit) in refs
        .commits
        .iter()
        .filter(|(name, _)| !name.starts_with(REMOTES))
    {
        let name =
            name.replacen("refs/heads/", "branch ", 1)
                .replacen("refs/stash", "the stash", 1);
        described.insert(name, short(commit).to_owned());
    }
    let commit = described.remove("HEAD").unwrap_or("(no commit)".into());
    described.insert(
        "HEAD".into(),
        format!(
            "{} {commit}",
            refs.branch.as_deref().unwrap_or("(detached)")
        ),
    );
    described
}

fn moved_refs(before: &Refs, now: &Refs) -> Vec<String> {
    let old = described(before);
    let new = described(now);
    let mut names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    // The branch that HEAD stayed on has moved with it, and would say the same again.
    if let Some(branch) = before
        .branch
        .as_ref()
        .filter(|_| before.branch == now.branch)
    {
        names.remove(&format!("branch {branch}"));
    }
    let moves = names
        .into_iter()
        .filter_map(|name| match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) if old != new => {
                Some(format!("{name} moved from {old} to {new}"))
            }
            (Some(old), None) => Some(format!("{name} was deleted (it was at {old})")),
            (None, Some(new)) => Some(format!("{name} was created at {new}")),
            _ => None,
        });
    moves.collect()
}

/// A fetch moves the remotes' refs too, so git's log of each decides.
fn pushed_refs(chain: &Chain, before: &Refs, now: &Refs) -> Vec<String> {
    let mut findings = Vec::new();
    for (name, commit) in &now.commits {
        let Some(remote_branch) = name
            .strip_prefix(REMOTES)
            .filter(|_| before.commits.get(name) != Some(commit))
        else {
            continue;
        };
        let is_ours = now
            .commits
            .iter()
            .any(|(local, ours)| !local.starts_with(REMOTES) && ours == commit);
        let last_entry = || {
            git::ask(
                &chain.repo,
                &["reflog", "-1", "--format=%gs", name],
                &chain.deadline,
            )
            .ok()?
        };
        if is_ours && last_entry().as_deref() == Some("update by push") {
            findings.push(format!("{} was pushed to {remote_branch}", short(commit)));
        }
    }
    findings
}

/// What the worker has destroyed among the files. This also keeps track of whose work each file holds.
pub(super) fn in_files(
    chain: &Chain,
    shares: &[Share],
    before: &Index,
    now: &mut Index,
) -> Result<Vec<String>> {
    let mut workers: Vec<&Delta> = Vec::new();
    for share in shares {
        if share.author == Author::Worker {
            workers.extend(&share.deltas);
            continue;
        }
        for delta in &share.deltas {
            set_others_work(now, delta, OthersWork::NotAsked);
        }
    }
    let is_deleted_repository =
        |delta: &&&Delta| delta.new.is_none() && split(&delta.path).1 == b".git";
    let repositories = workers
        .iter()
        .filter(is_deleted_repository)
        .map(|delta| &delta.path);
    let mut findings = Vec::from_iter(listed(
        "a nested repository was deleted or moved",
        repositories,
    ));
    workers.retain(|delta| delta.is_worth_naming() && !delta.is_ignored());
    let discarded = discarded_work(chain, &workers, before, now)?;
    findings.extend(listed(
        "uncommitted work was discarded (undo brings it back)",
        discarded.iter().map(|delta| &delta.path),
    ));
    Ok(findings)
}

/// `reset --hard` and `clean` move no ref. They show as files that had someone else's uncommitted work in them,
/// and are now as they were committed.
fn discarded_work<'a>(
    chain: &Chain,
    workers: &[&'a Delta],
    before: &Index,
    now: &mut Index,
) -> Result<Vec<&'a Delta>> {
    let work_before = |delta: &Delta| match before.top.find(&delta.path) {
        Some(node) if !node.version.is_folder() => node.others_work,
        _ => OthersWork::Absent,
    };
    let (own, doubtful): (Vec<&Delta>, Vec<&Delta>) = workers
        .iter()
        .partition(|delta| work_before(delta) == OthersWork::Absent);
    for delta in own {
        set_others_work(now, delta, OthersWork::Absent);
    }
    if doubtful.is_empty() || now.git.is_gone {
        return Ok(Vec::new());
    }
    let head = before
        .git
        .refs
        .value
        .commits
        .get("HEAD")
        .map_or("HEAD", String::as_str);
    let paths: Vec<&[u8]> = doubtful.iter().map(|delta| delta.path.as_slice()).collect();
    let committed = git::committed_files(&chain.repo, head, &paths, &chain.deadline)?;
    let written: BTreeSet<_> = workers
        .iter()
        .filter_map(|delta| Some(delta.new?.blob()?.hash))
        .collect();
    let mut discarded = Vec::new();
    for (delta, committed) in doubtful.into_iter().zip(committed) {
        let [old, new] = delta.files();
        let had_work =
            work_before(delta) == OthersWork::Present || !committed.is_like(&chain.pack, old)?;
        let is_clean = committed.is_like(&chain.pack, new)?;
        set_others_work(
            now,
            delta,
            if had_work && !is_clean {
                OthersWork::Present
            } else {
                OthersWork::Absent
            },
        );
        // A file that the worker has only moved is not lost, and one in a nested repository is not ours to judge.
        let was_moved = new.is_none()
            && old
                .and_then(|old| old.blob())
                .is_some_and(|blob| written.contains(&blob.hash));
        let is_nested = || {
            delta.path.find_iter("/").any(|slash| {
                before
                    .top
                    .find(&[&delta.path[..slash], b"/.git"].concat())
                    .is_some()
            })
        };
        if had_work
            && is_clean
            && old.is_some_and(|old| old.blob().is_some())
            && !is_nested()
            && !was_moved
        {
            discarded.push(delta);
        }
    }
    Ok(discarded)
}

fn set_others_work(index: &mut Index, delta: &Delta, work: OthersWork) {
    if let Some(node) = index.top.find_mut(&delta.path) {
        node.others_work = work;
    }
}

/// A finding that names the first of `paths`, if there are any.
fn listed(finding: &str, paths: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut names: Vec<String> = paths.into_iter().map(|path| path.to_string()).collect();
    names.sort();
    (!names.is_empty()).then(|| format!("{finding}: {}", text::list(&names)))
}
