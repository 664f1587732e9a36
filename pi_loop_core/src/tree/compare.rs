//! Comparing and merging snapshots. Nothing here touches a working tree.

use std::collections::BTreeMap;

use super::git::{self, items, line, lossy};
use super::{NO_INDEX, Snapshots};
use crate::model::change::{Change, ChangeKind};
use crate::model::error::{Error, Result};
use crate::sys::program;

/// Two trees: before and after.
pub(crate) type Span = (String, String);

/// One file that differs between two trees.
pub(super) struct Delta {
    pub status: u8,
    /// Mode and blob, as `update-index` takes them.
    pub old: String,
    pub new: String,
    pub path: Vec<u8>,
}

impl Snapshots {
    /// Joins spans into as few as can be, leaving out what happened between them. Where an edit between two
    /// spans touches the same lines as they do, no one patch can leave it out, and they stay apart.
    pub fn join(&self, spans: &[Span]) -> Result<Vec<Span>> {
        let mut joined: Vec<Span> = Vec::new();
        for (from, to) in spans {
            match joined
                .last_mut()
                .map(|(_, so_far)| (self.merge(from, so_far, to), so_far))
            {
                Some((Ok(tree), so_far)) => *so_far = tree,
                Some((Err(Error::Conflict { .. }), _)) | None => {
                    joined.push((from.clone(), to.clone()))
                }
                Some((Err(error), _)) => return Err(error),
            }
        }
        joined.retain(|(from, to)| from != to);
        Ok(joined)
    }

    /// `ours` with the changes that lead from `base` to `theirs`.
    pub fn merge(&self, base: &str, ours: &str, theirs: &str) -> Result<String> {
        if base == ours || base == theirs {
            return Ok(if base == ours { theirs } else { ours }.to_owned());
        }
        // Before git 2.45, `merge-tree` takes only commits.
        let commit = |tree: &str, parent: &[&str]| {
            let mut git = self.command(
                NO_INDEX,
                &[&["commit-tree", "-m", "snapshot", tree], parent].concat(),
            )?;
            for name in [
                "GIT_AUTHOR_NAME",
                "GIT_AUTHOR_EMAIL",
                "GIT_COMMITTER_NAME",
                "GIT_COMMITTER_EMAIL",
            ] {
                git.env(name, "pi-loop");
            }
            git::succeed(&mut git, b"", &self.deadline).map(|id| line(&id))
        };
        let base = commit(base, &[])?;
        let (ours, theirs) = (
            commit(ours, &["-p", &base])?,
            commit(theirs, &["-p", &base])?,
        );
        let merge = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            &ours,
            &theirs,
        ];
        let output = self.run(&mut self.command(NO_INDEX, &merge)?)?;
        let mut reply = items(&output.stdout).map(lossy);
        match (output.status.code(), reply.next()) {
            (Some(0), Some(tree)) => Ok(tree),
            (Some(1), Some(_)) => Err(Error::Conflict {
                paths: reply.collect(),
            }),
            (Some(129), _) => Err(Error::program(
                "git",
                "it is too old to merge trees; install git 2.38 or later",
            )),
            _ => Err(Error::program("git", program::complaint(&output))),
        }
    }

    /// What the spans change, by path.
    pub fn changes(&self, spans: &[Span]) -> Result<Vec<Change>> {
        let mut all: BTreeMap<String, Change> = BTreeMap::new();
        for span in spans.iter().filter(|(from, to)| from != to) {
            for change in
                parse_changes(&self.diff(span, &["-z", "-M", "--raw", "--numstat"], &[])?)
            {
                let sum = |a: Option<u64>, b: Option<u64>| Some(a? + b?);
                all.entry(change.path.clone())
                    .and_modify(|known| {
                        if change.status == ChangeKind::Deleted {
                            known.status = ChangeKind::Deleted;
                        }
                        known.added = sum(known.added, change.added);
                        known.removed = sum(known.removed, change.removed);
                    })
                    .or_insert(change);
            }
        }
        Ok(all.into_values().collect())
    }

    /// Plumbing, so that the user's diff settings cannot make a patch that does not apply.
    pub fn diff(&self, (from, to): &Span, flags: &[&str], paths: &[String]) -> Result<Vec<u8>> {
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        self.git(
            NO_INDEX,
            &[&["diff-tree", "-r"], flags, &[from, to, "--"], &paths].concat(),
            b"",
        )
    }

    pub(super) fn deltas(&self, from: &str, to: &str) -> Result<Vec<Delta>> {
        let listing = self.diff(
            &(from.into(), to.into()),
            &["-z", "--raw", "--ignore-submodules=all"],
            &[],
        )?;
        let (mut listing, mut deltas) = (items(&listing), Vec::new());
        while let (Some(head), Some(path)) = (listing.next(), listing.next()) {
            if let [old_mode, mode, old_blob, blob, status] =
                lossy(&head[1..]).split(' ').collect::<Vec<_>>()[..]
            {
                let (old, new) = (format!("{old_mode} {old_blob}"), format!("{mode} {blob}"));
                deltas.push(Delta {
                    status: status.bytes().next().unwrap_or(b'M'),
                    old,
                    new,
                    path: path.to_vec(),
                });
            }
        }
        Ok(deltas)
    }
}

/// Reads `--raw --numstat -z`: first each file's status and paths, then each file's counts in the same order.
fn parse_changes(listing: &[u8]) -> Vec<Change> {
    let (mut listing, mut changes) = (items(listing).map(lossy).peekable(), Vec::new());
    while let Some(head) = listing.next_if(|item| item.starts_with(':')) {
        let status = match head
            .rsplit(' ')
            .next()
            .and_then(|status| status.chars().next())
        {
            Some('A') => ChangeKind::Added,
            Some('D') => ChangeKind::Deleted,
            Some('R') => ChangeKind::Renamed,
            Some('T') => ChangeKind::TypeChanged,
            _ => ChangeKind::Modified,
        };
        let from = if status == ChangeKind::Renamed {
            listing.next()
        } else {
            None
        };
        changes.push(Change {
            path: listing.next().unwrap_or_default(),
            status,
            from,
            added: None,
            removed: None,
        });
    }
    for change in &mut changes {
        let counts = listing.next().unwrap_or_default();
        let mut counts = counts.split('\t').map(|count| count.parse().ok());
        change.added = counts.next().flatten();
        change.removed = counts.next().flatten();
        if change.from.is_some() {
            listing.nth(1);
        }
    }
    changes
}
