//! The tree that a worker edits: snapshots of it, and what can be done with them.
//!
//! git's view of a tree is lossy: it hides ignored files, line ends, modes, and whatever a filter strips. So we
//! read the files ourselves and keep our own copy of their bytes. git only tells us which files it tracks and
//! where its refs are, and draws the patches. Only staging, and making and removing a worktree, write under `.git`.
//!
//! | Part | Job |
//! |---|---|
//! | `version.rs`, `pack.rs`, `index.rs` | what a snapshot holds, and where |
//! | `scan/` | looking at the files |
//! | `chain.rs`, `file_snapshot.rs`, `moves.rs`, `authors.rs`, `findings.rs` | taking a snapshot: what differs, whose it is, what slipped past the guard |
//! | `history.rs`, `compare/` | reading the chain back as lists of changes and as patches |
//! | `undo.rs` | undo and redo |
//! | `restore/` | merging changes into a tree, for undo, redo and apply |
//! | `worktree/`, `work.rs`, `unapplied.rs`, `sync.rs` | a worker's own worktree, what only that has, and merging either way |
//! | `survivors.rs`, `unrelated.rs`, `stage/`, `weakening.rs` | what is left of the worker's changes, staging that, and what it does to the tests |

pub(crate) mod authors;
pub(crate) mod chain;
pub(crate) mod compare;
mod file_snapshot;
mod findings;
pub(crate) mod format1;
pub(crate) mod git;
mod git_view;
pub(crate) mod history;
mod index;
mod moves;
pub(crate) mod nested;
pub(crate) mod pack;
pub(crate) mod restore;
mod scan;
pub(crate) mod selection;
pub(crate) mod stage;
pub(crate) mod survivors;
pub(crate) mod sync;
pub(crate) mod unapplied;
pub(crate) mod undo;
mod unrelated;
pub(crate) mod version;
pub(crate) mod weakening;
mod work;
pub(crate) mod worktree;
