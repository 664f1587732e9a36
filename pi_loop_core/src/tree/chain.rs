//! Adding a snapshot to a session's chain.
//!
//! Any process may do that, under the snapshots' lock. It reads the state only once it has the lock, and writes
//! its record before it lets go. So the activities that it sees are all that can have changed the tree.

use std::collections::BTreeSet;
use std::time::Duration;

use camino::Utf8Path;
use jiff::Timestamp;

use super::authors::{self, Evidence};
use super::compare::listing;
use super::index::Index;
use super::moves::Moves;
use super::pack::Pack;
use super::restore::STAGING;
use super::scan::{Purpose, Scan, is_cache};
use super::version::{Content, Delta, TreePath, join};
use super::{findings, format1};
use crate::model::change::{Author, OtherChange, Uncovered, UncoveredReason};
use crate::model::error::{Error, Result};
use crate::model::repo::{Repo, Worktree};
use crate::state::record::{Record, Snapshot};
use crate::store::journal::Journal;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::lock::Lock;

/// How long a snapshot may take while a report waits for it.
pub(crate) const SNAPSHOT_LIMIT: Duration = Duration::from_secs(30);

/// Why the changes of a round can never be known.
pub(crate) const BEGAN_UNSEEN: &str = "the worker began before any snapshot had succeeded";

/// Makes a record fit for the journal.
pub(crate) type Masker = Box<dyn Fn(Record) -> Record + Send>;

/// A session's snapshots, locked until this is dropped.
pub(crate) struct Chain {
    pub journal: Journal,
    pub pack: Pack,
    pub settings: Settings,
    /// The tree that the worker edits.
    pub repo: Repo,
    pub(super) deadline: Deadline,
    /// `None` for a chain that is only read.
    mask: Option<Masker>,
    _lock: Lock,
}

impl Chain {
    /// Whatever is done with the chain ends at `deadline`.
    pub fn open(
        files: &SessionFiles,
        settings: &Settings,
        mask: Masker,
        deadline: &Deadline,
    ) -> Result<Chain> {
        let mut chain = Chain::for_reading(files, settings, deadline)?;
        chain.pack = Pack::for_writing(files)?;
        chain.mask = Some(mask);
        if chain.journal.state().tree.format1.is_some() {
            format1::import(&mut chain)?;
        }
        Ok(chain)
    }

    /// Such a chain takes no snapshot and records nothing.
    pub fn for_reading(
        files: &SessionFiles,
        settings: &Settings,
        deadline: &Deadline,
    ) -> Result<Chain> {
        let not_in_git = || Error::NotInGit {
            name: files.name().clone(),
            repo: settings.repo.clone(),
        };
        let repo = settings.git.clone().ok_or_else(not_in_git)?;
        if !files.is_in_store() {
            return Err(Error::OldWorker {
                name: files.name().clone(),
            });
        }
        let lock = Lock::exclusive_by(&files.lock(LockKind::Snapshots), deadline)?;
        Ok(Chain {
            journal: Journal::open(files)?,
            pack: Pack::for_reading(files)?,
            settings: settings.clone(),
            repo,
            deadline: deadline.clone(),
            mask: None,
            _lock: lock,
        })
    }

    pub fn record(&mut self, record: Record) -> Result<()> {
        if let Some(mask) = &self.mask {
            self.journal.record(mask(record))?;
        }
        Ok(())
    }

    /// Takes a snapshot and records it.
    pub fn snapshot(&mut self) -> Result<()> {
        self.snapshot_with(Evidence::default())
    }

    /// Like [`Chain::snapshot`], for a caller who knows more of the authors than the journal does.
    pub fn snapshot_with(&mut self, evidence: Evidence) -> Result<()> {
        if self.mask.is_none() {
            return Ok(());
        }
        self.journal.refresh()?;
        let files = self.journal.files().clone();
        let state = self.journal.state();
        let mut snapshot = Snapshot {
            through: self.journal.offset(),
            began: Timestamp::now(),
            index: None,
            excerpt: None,
            links: Vec::new(),
            uncovered: Vec::new(),
            findings: Vec::new(),
        };
        let claims = state.claims();
        let has_excerpt = state.tree.excerpt.is_some();
        let (before, mut now, mut number) = match state.tree.latest {
            Some(latest) => {
                let mut before = self.index()?;
                before
                    .handwritten
                    .extend(authors::files_being_written(self));
                let now = self.scan(&self.repo, Purpose::NextSnapshot, &before)?;
                (Some(before), now, latest.index)
            }
            None => {
                let mut earlier = Index::left_by_earlier_run(&files).unwrap_or_default();
                earlier.handwritten = authors::files_being_written(self);
                (
                    None,
                    self.scan(&self.repo, Purpose::FirstSnapshot, &earlier)?,
                    0,
                )
            }
        };
        now.origin = self.list_origin(before.as_ref())?;
        if let Some(before) = &before {
            let mut deltas = before.top.deltas_to(&now.top);
            let since = state
                .tree
                .latest
                .map_or(snapshot.began, |latest| latest.began);
            Moves {
                top: &self.repo.top,
                before,
                now: &mut now,
                since,
            }
            .recognise(&mut deltas);
            let shares = authors::share_out(self, deltas, &claims, evidence);
            snapshot.findings = findings::outside_the_files(self, &claims, evidence, before, &now)?;
            snapshot
                .findings
                .extend(findings::in_files(self, &shares, before, &mut now)?);
            for share in shares {
                snapshot.links.push(share.into_link(self, &now.git)?);
            }
            // Without a new number, a kill before the record would hide these from the next snapshot.
            if !snapshot.links.is_empty() || !snapshot.findings.is_empty() || has_excerpt {
                number += 1;
            }
        } else if claims.iter().any(|claim| claim.author == Author::Worker) {
            snapshot
                .uncovered
                .push(Uncovered::Everything(BEGAN_UNSEEN.into()));
        }
        snapshot.uncovered.extend(closed_folders(&now));
        snapshot.uncovered.extend(self.links_out_of_worktree());
        snapshot.index = Some(number);
        if before.as_ref() != Some(&now) || has_excerpt {
            now.save(&files, &self.settings.run, number)?;
        }
        self.record(Record::Snapshot(snapshot))?;
        Index::remove_all_but(&files, &self.settings.run, number);
        Ok(())
    }

    /// Only the sandbox keeps a worker in a worktree out of the user's tree. Without one, that must be watched.
    fn list_origin(&self, before: Option<&Index>) -> Result<Option<Box<Index>>> {
        let Some(worktree) = self
            .settings
            .worktree
            .as_ref()
            .filter(|_| self.settings.sandbox.is_none())
        else {
            return Ok(None);
        };
        let listing = match before.and_then(|before| before.origin.as_deref()) {
            Some(before) => self.list(&worktree.origin, Purpose::NextSnapshot, before),
            None => self.list(&worktree.origin, Purpose::FirstSnapshot, &Index::default()),
        };
        Ok(Some(Box::new(listing?)))
    }

    /// What is written through these lands in the user's tree, of which this session keeps no copy.
    fn links_out_of_worktree(&self) -> Vec<Uncovered> {
        let Some(worktree) = &self.settings.worktree else {
            return Vec::new();
        };
        let is_worth_naming = |link: &&String| {
            let target = worktree.origin.top.join(link);
            !is_cache(link.as_bytes(), target.as_std_path(), target.is_dir())
        };
        intact_links(worktree)
            .filter(is_worth_naming)
            .map(|link| Uncovered::path(link, UncoveredReason::Linked))
            .collect()
    }

    /// Returns what `action` returns, and what has changed in the tree `repo` meanwhile. The chain is not locked
    /// while it runs.
    pub fn changes_during<T>(
        self,
        repo: &Repo,
        reopen: impl FnOnce() -> Result<Chain>,
        action: impl FnOnce() -> T,
    ) -> Result<(T, Chain, Vec<OtherChange>)> {
        let before = self.list(repo, Purpose::FirstSnapshot, &Index::default())?;
        drop(self);
        let result = action();
        let chain = reopen()?;
        let deltas = before
            .top
            .deltas_to(&chain.list(repo, Purpose::NextSnapshot, &before)?.top);
        let change = |delta: &Delta| OtherChange {
            path: delta.name(),
            status: listing::kind(std::slice::from_ref(delta)),
            by: Author::Checks,
        };
        let changes = deltas
            .iter()
            .filter(|delta| delta.is_worth_naming())
            .map(change)
            .collect();
        Ok((result, chain, changes))
    }

    /// The tree as the latest snapshot found it.
    pub(super) fn index(&self) -> Result<Index> {
        let tree = &self.journal.state().tree;
        let Some(latest) = tree.latest else {
            return Ok(Index::default());
        };
        let mut index = Index::load(self.journal.files(), &self.settings.run, latest.index)?;
        if let Some(id) = tree.excerpt {
            index
                .top
                .overlay(Index::load_excerpt(self.journal.files(), id)?.top);
        }
        Ok(index)
    }

    pub(super) fn scan(&self, repo: &Repo, purpose: Purpose, before: &Index) -> Result<Index> {
        self.with_scan(repo, purpose, |scan| scan.run(before))
    }

    pub(super) fn list(&self, repo: &Repo, purpose: Purpose, before: &Index) -> Result<Index> {
        self.with_scan(repo, purpose, |scan| scan.list(before))
    }

    fn with_scan(
        &self,
        repo: &Repo,
        purpose: Purpose,
        look: impl FnOnce(&Scan) -> Result<Index>,
    ) -> Result<Index> {
        let root = self.journal.files().dir().root();
        let our_folders = [
            root.path(),
            self.journal.files().shared().path(),
            root.store(),
        ];
        let mut excluded: BTreeSet<TreePath> = our_folders
            .into_iter()
            .filter_map(|folder| inside(repo, folder))
            .collect();
        excluded.insert(STAGING.into());
        if let Some(worktree) = &self.settings.worktree {
            if *repo == self.repo {
                excluded.extend(intact_links(worktree).map(|link| link.as_str().into()));
            }
            excluded.extend(inside(repo, &worktree.path));
            excluded.extend(inside(repo, &worktree.aside()));
        }
        look(&Scan {
            repo,
            excluded: &excluded,
            pack: &self.pack,
            deadline: &self.deadline,
            purpose,
            skips_mount_points: !self.journal.state().has_exited(),
        })
    }
}

/// The worktree's links that are still links. One that the worker has replaced with a file is its work.
fn intact_links(worktree: &Worktree) -> impl Iterator<Item = &String> {
    worktree
        .links
        .iter()
        .filter(|link| worktree.path.join(link).is_symlink())
}

/// `path` from the top of the tree and with its links resolved, if it is in the tree.
pub(super) fn inside(repo: &Repo, path: &Utf8Path) -> Option<TreePath> {
    Some(
        files::resolve(path)
            .strip_prefix(&repo.top)
            .ok()?
            .as_str()
            .into(),
    )
}

/// The folders in which a change would go unseen. That of a nested repository's `.git` is nobody's work.
fn closed_folders(index: &Index) -> Vec<Uncovered> {
    let mut closed = Vec::new();
    index.top.for_each(b"", &mut |folder, name, node| {
        if let Content::ClosedFolder(reason) = node.version.content
            && reason != UncoveredReason::NestedRepository
        {
            closed.push(Uncovered::path(format!("{}/", join(folder, name)), reason));
        }
    });
    closed
}
