//! Changes to files, and what a list of changes cannot cover.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::report::Check;

/// One changed file. It displays like `M src/app.rs +4 -1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The path from the top of the repository.
    pub path: String,
    /// What happened to the file.
    pub status: ChangeKind,
    /// The old path of a renamed file.
    pub from: Option<String>,
    /// Lines added; `None` for a binary file.
    pub added: Option<u64>,
    /// Lines removed; `None` for a binary file.
    pub removed: Option<u64>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.status)?;
        if let Some(from) = &self.from {
            write!(f, "{from} → ")?;
        }
        f.write_str(&self.path)?;
        if let Some(added @ 1..) = self.added {
            write!(f, " +{added}")?;
        }
        if let Some(removed @ 1..) = self.removed {
            write!(f, " -{removed}")?;
        }
        if self.added.is_none() {
            f.write_str(" (binary)")?;
        }
        Ok(())
    }
}

/// What happened to a file. It displays and serializes as git's letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// `A`: the file is new.
    #[serde(rename = "A")]
    Added,
    /// `M`: its content or its mode has changed.
    #[serde(rename = "M")]
    Modified,
    /// `D`: it is gone.
    #[serde(rename = "D")]
    Deleted,
    /// `R`: it was moved here from [`Change::from`].
    #[serde(rename = "R")]
    Renamed,
    /// `T`: a file became a link, or the reverse.
    #[serde(rename = "T")]
    TypeChanged,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Who made a change. It displays and serializes as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Author {
    /// It was made while one of the worker's tool calls ran.
    Worker,
    /// It was made while the checks ran.
    Checks,
    /// It was made at any other time: by a person, the supervisor, or a job in the background.
    Unknown,
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A change that the worker did not make. It displays like `M notes.md (unknown)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OtherChange {
    /// The path from the top of the repository.
    pub path: String,
    /// What happened to the file.
    pub status: ChangeKind,
    /// Who did it.
    pub by: Author,
}

impl fmt::Display for OtherChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.status, self.path, self.by)
    }
}

/// A change to a file that git ignores. Its content is never shown. It displays like `M .env`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IgnoredChange {
    /// The path from the top of the repository. That of a folder ends in `/`.
    pub path: String,
    /// What happened to the file.
    pub status: ChangeKind,
    /// Who did it.
    pub by: Author,
    /// There is no copy of what was there before, so no undo can bring it back.
    pub lost: bool,
}

impl fmt::Display for IgnoredChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.status, self.path)?;
        if self.by != Author::Worker {
            write!(f, " ({})", self.by)?;
        }
        if self.lost {
            f.write_str(" (no copy)")?;
        }
        Ok(())
    }
}

/// Something whose changes no diff shows. It displays and serializes like `huge.bin (over 32 MiB)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Uncovered {
    /// One file or folder, named from the top of the repository.
    #[allow(missing_docs)]
    Path {
        path: String,
        reason: UncoveredReason,
    },
    /// The whole tree, because a snapshot failed for this reason.
    Everything(String),
}

impl Uncovered {
    pub(crate) fn path(path: impl Into<String>, reason: UncoveredReason) -> Uncovered {
        Uncovered::Path {
            path: path.into(),
            reason,
        }
    }
}

/// Why no diff shows the changes to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum UncoveredReason {
    /// The file is too large to keep a copy of.
    #[serde(rename = "over 32 MiB")]
    TooLarge,
    /// This user may not read the file.
    #[serde(rename = "not readable")]
    NotReadable,
    /// The snapshots had no room left for a copy of the file.
    #[serde(rename = "over the snapshots' size limit")]
    NoRoom,
    /// The folder is ignored by git, and has too many files to look at each.
    #[serde(rename = "over 100,000 ignored files")]
    TooManyFiles,
    /// The file is ignored by git, so an apply leaves it in the worktree.
    #[serde(rename = "ignored by git")]
    Ignored,
    /// The file is ignored by git, and has changed again since the round, so an undo leaves it alone.
    #[serde(rename = "changed again since")]
    ChangedSince,
    /// The path in the worktree is a link to the user's own.
    #[serde(rename = "linked to your own")]
    Linked,
    /// The folder holds installed packages, and has changed in the worktree.
    #[serde(rename = "changed in the worktree; install in your tree too")]
    Installed,
    /// Both sides have changed the file, and it is no text that could have conflict markers.
    #[serde(rename = "both changed it; copy the one that you want over the other")]
    NoText,
    /// The worktree's change to the file is not in the user's tree, and so cannot be staged.
    #[serde(rename = "not applied")]
    NotApplied,
    /// The file was changed in the worktree, but not by the worker.
    #[serde(rename = "not the worker's change")]
    NotTheWorkers,
    /// A check has edited other lines of the file than the worker's, or the user has while it ran.
    #[serde(rename = "other lines changed during a check, and stay unstaged")]
    EditedDuringChecks,
    /// Someone has edited or moved the worker's lines since, so some of its work may be among the unstaged changes.
    #[serde(rename = "your edits touch the worker's; look at what stays unstaged")]
    Overwritten,
    /// The user has taken out what an earlier apply did to the file, so an apply of newer work leaves that out.
    #[serde(rename = "you took its earlier change out; apply again to have it")]
    TakenOut,
    /// The folder is a submodule with changes. Only state of format 1 has this.
    #[serde(rename = "a submodule")]
    Submodule,
    /// The folder is the `.git` of a repository inside the tree.
    #[serde(rename = "a nested repository")]
    NestedRepository,
    /// The file is gone, and there was no copy of it.
    #[serde(rename = "gone, and in no snapshot")]
    Gone,
    /// The file changed while both the worker and its checks could write. Only state of format 1 has this.
    #[serde(rename = "changed while checks ran")]
    ChangedDuringChecks,
}

impl fmt::Display for UncoveredReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Uncovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Uncovered::Path { path, reason } => write!(f, "{path} ({reason})"),
            Uncovered::Everything(reason) => write!(f, "everything ({reason})"),
        }
    }
}

impl From<Uncovered> for String {
    fn from(uncovered: Uncovered) -> String {
        uncovered.to_string()
    }
}

impl From<String> for Uncovered {
    fn from(text: String) -> Uncovered {
        let unclosed = text.strip_suffix(')').unwrap_or(&text);
        if let Some((path, reason)) = unclosed.rsplit_once(" (")
            && let Ok(reason) = serde_json::from_value(reason.into())
        {
            return Uncovered::path(path, reason);
        }
        Uncovered::Everything(unclosed.trim_start_matches("everything (").to_owned())
    }
}

/// What an undo, a redo, an apply or a sync did to the files, or what was staged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The round that was undone or redone. `None` for an apply, and for the redo of an earlier run's undo.
    pub round: Option<u32>,
    /// The files that it changed, other than ignored ones.
    pub changes: Vec<Change>,
    /// The ignored files that it changed.
    pub ignored: Vec<IgnoredChange>,
    /// What it had to leave as it is.
    pub uncovered: Vec<Uncovered>,
    /// The files in which a sync has left conflict markers.
    pub conflicts: Vec<String>,
    /// The files in which an apply has kept the user's side of a conflict, because the user has merged by hand.
    pub merged_by_hand: Vec<String>,
    /// The checks that an apply has run on the merged tree.
    pub checks: Vec<Check>,
    /// What changed in the user's tree while they ran.
    pub others: Vec<OtherChange>,
}

impl Merged {
    /// Whether it changed no file at all.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.ignored.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_uncovered_reads_back_from_its_text() {
        for uncovered in [
            Uncovered::path("a (1).bin", UncoveredReason::TooLarge),
            Uncovered::path("everything", UncoveredReason::Gone),
            Uncovered::Everything("git failed: broken (code 1)".into()),
        ] {
            assert_eq!(Uncovered::from(uncovered.to_string()), uncovered);
        }
    }
}
