//! Importing the snapshots of format 1, which were git trees that borrowed the repository's objects.
//!
//! Each span becomes one link of the worker's, with its own copy of the files as git would check them out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bstr::ByteSlice;
use camino::Utf8PathBuf;
use serde::Deserialize;

use super::chain::Chain;
use super::git;
use super::history::{History, PastLink};
use super::index::Index;
use super::pack::Pack;
use super::scan::{Purpose, contents};
use super::version::{Delta, FileIdentity, TreePath, Version, on_disk, split};
use crate::model::change::Author;
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::state::record::{Edge, Imported, Link, Record};
use crate::store::journal::Journal;
use crate::store::session_files::LockKind;
use crate::sys::deadline::Deadline;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

/// The git trees before and after a stretch of the worker's work.
struct Span {
    round: u32,
    from: String,
    to: String,
}

#[derive(Default)]
struct OldRecords {
    spans: Vec<Span>,
    /// The round and the first tree of a span that was never closed.
    open_span: Option<(u32, String)>,
    /// The latest tree within that span.
    latest_within: Option<String>,
    undone: BTreeSet<u32>,
    last_applied: Option<String>,
}

/// What format 1 kept of the files that were ignored when a span was opened.
#[derive(Default, Deserialize)]
struct Baseline {
    left_out: Vec<String>,
}

struct Importer<'a> {
    repo: &'a Repo,
    pack: &'a Pack,
    deadline: &'a Deadline,
    /// The folder with the old objects and indexes.
    folder: Utf8PathBuf,
    /// The tree as it is now. git knows only whether a file is executable, so the other bits come from here.
    now: Index,
}

pub(super) fn import(chain: &mut Chain) -> Result<()> {
    let mut old = read_records(&chain.journal)?;
    let now = chain.scan(&chain.repo, Purpose::FirstSnapshot, &Index::default())?;
    let importer = Importer {
        repo: &chain.repo,
        pack: &chain.pack,
        deadline: &chain.deadline,
        folder: chain.journal.files().run_file("snapshots"),
        now,
    };
    let mut imported = Imported {
        links: Vec::new(),
        closes_span: false,
        undone: Vec::new(),
        since_seed: None,
        applied: None,
    };
    if let Some((round, from)) = old.open_span.take() {
        let to = importer.tree_now("round.index")?;
        imported.closes_span = from != to;
        old.spans.push(Span { round, from, to });
    }
    let mut undos = BTreeMap::<u32, Vec<Delta>>::new();
    for Span { round, from, to } in old.spans.into_iter().filter(|span| span.from != span.to) {
        let deltas = importer.deltas(&from, &to)?;
        imported.links.push(importer.link(round, &deltas)?);
        if old.undone.contains(&round) {
            undos
                .entry(round)
                .or_default()
                .splice(..0, deltas.into_iter().map(Delta::reversed));
        }
    }
    for (round, deltas) in undos {
        imported
            .undone
            .push((round, chain.pack.put_deltas(&deltas)?));
    }
    let seed = chain
        .settings
        .worktree
        .as_ref()
        .and_then(|worktree| worktree.seed.as_deref());
    if let Some(seed) = seed.filter(|_| chain.repo.top.exists()) {
        let since_seed = |to: &str| chain.pack.put_deltas(&importer.deltas(seed, to)?);
        imported.since_seed = Some(since_seed(&importer.tree_now("worktree.index")?)?);
        imported.applied = old.last_applied.as_deref().map(since_seed).transpose()?;
    }
    // The first snapshot finds this index, and need not read the tree again.
    importer.now.save(chain.journal.files(), "imported", 0)?;
    let folder = importer.folder;
    chain.record(Record::Imported(imported))?;
    files::remove(&folder)?;
    chain.snapshot()
}

/// The history of a session whose old keeper still runs, as far as that has taken snapshots. Nothing is recorded.
pub(crate) fn preview(journal: &Journal, repo: &Repo, pack: &Pack) -> Result<History> {
    let _lock = Lock::exclusive(&journal.files().lock(LockKind::Snapshots))?;
    let mut old = read_records(journal)?;
    let folder = journal.files().run_file("snapshots");
    let importer = Importer {
        repo,
        pack,
        deadline: &Deadline::never(),
        folder,
        now: Index::default(),
    };
    let so_far = old.open_span.zip(old.latest_within);
    old.spans
        .extend(so_far.map(|((round, from), to)| Span { round, from, to }));
    let mut history = History::default();
    for Span { round, from, to } in old.spans {
        let link = importer.link(round, &importer.deltas(&from, &to)?)?;
        history.links.push(PastLink {
            id: 0,
            link,
            is_undone: old.undone.contains(&round),
        });
    }
    Ok(history)
}

fn read_records(journal: &Journal) -> Result<OldRecords> {
    let mut old = OldRecords::default();
    journal.scan(
        0,
        &["snapshot", "undone", "applied"],
        |_, entry| match entry.record {
            Record::Format1Snapshot(snapshot) => match snapshot.edge {
                Edge::Open => {
                    old.open_span = snapshot.tree.map(|tree| (snapshot.round, tree));
                    old.latest_within = None;
                }
                Edge::Within => old.latest_within = snapshot.tree,
                Edge::Close => {
                    let span = old.open_span.take().zip(snapshot.tree);
                    old.spans
                        .extend(span.map(|((round, from), to)| Span { round, from, to }));
                }
            },
            Record::Undone {
                round, redo: false, ..
            } => drop(old.undone.insert(round)),
            Record::Undone {
                round, redo: true, ..
            } => drop(old.undone.remove(&round)),
            Record::Format1Applied { tree } => old.last_applied = Some(tree),
            _ => {}
        },
    )?;
    Ok(old)
}

impl Importer<'_> {
    fn link(&self, round: u32, deltas: &[Delta]) -> Result<Link> {
        Ok(Link {
            author: Author::Worker,
            round,
            deltas: self.pack.put_deltas(deltas)?,
            branch: None,
            overlaps: None,
        })
    }

    fn git(&self, index: &str, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let repo = self.repo;
        let mut command = git::command(&repo.top, &["-c", "core.safecrlf=false"])?;
        command.args(arguments);
        command
            .env("GIT_DIR", &repo.git_dir)
            .env("GIT_WORK_TREE", &repo.top);
        command
            .env("GIT_INDEX_FILE", self.folder.join(index))
            .env("GIT_OBJECT_DIRECTORY", self.folder.join("objects"));
        git::succeed(&mut command, input, self.deadline)
    }

    /// The tree that format 1 would have made of the files now, starting from one of its indexes.
    fn tree_now(&self, index: &str) -> Result<String> {
        let baseline: Baseline =
            files::load_json(&self.folder.join("baseline.json"))?.unwrap_or_default();
        let was_left_out = |path: &[u8]| {
            baseline.left_out.iter().any(|left| {
                path == left.as_bytes()
                    || (left.ends_with('/') && path.starts_with(left.as_bytes()))
            })
        };
        files::remove(&self.folder.join(format!("{index}.lock")))?;
        let changed = self.git(
            index,
            &[
                "ls-files",
                "-z",
                "--modified",
                "--others",
                "--exclude-standard",
            ],
            b"",
        )?;
        let has_no_copy = |path: &[u8]| {
            self.now
                .top
                .find(path)
                .is_some_and(|node| node.version.blob().is_none())
        };
        let is_ours = |path: &[u8]| {
            self.now.top.find(path).is_none()
                && on_disk(&self.repo.top, path).symlink_metadata().is_ok()
        };
        let paths = git::items(&changed)
            .filter(|path| !was_left_out(path) && !has_no_copy(path) && !is_ours(path));
        let input: Vec<u8> = paths.flat_map(|path| [path, b"\0"].concat()).collect();
        self.git(
            index,
            &[
                "update-index",
                "--add",
                "--remove",
                "--replace",
                "-z",
                "--stdin",
            ],
            &input,
        )?;
        Ok(git::line(&self.git(
            index,
            &["write-tree", "--missing-ok"],
            b"",
        )?))
    }

    fn deltas(&self, from: &str, to: &str) -> Result<Vec<Delta>> {
        let listing = self.git(
            "none.index",
            &[
                "diff-tree",
                "-r",
                "-z",
                "--raw",
                "--ignore-submodules=all",
                from,
                to,
            ],
            b"",
        )?;
        let mut sides = [Vec::new(), Vec::new()];
        let mut paths: Vec<TreePath> = Vec::new();
        let mut items = git::items(&listing);
        while let (Some(head), Some(path)) = (items.next(), items.next()) {
            // The head is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`. A mode of zeros takes the path out again.
            let fields: Vec<&[u8]> = head[1..].split_str(" ").collect();
            for (side, entries) in sides.iter_mut().enumerate() {
                if let (Some(mode), Some(id)) = (fields.get(side), fields.get(side + 2)) {
                    entries.extend([mode, &b" "[..], id, b"\t", path, b"\0"].concat());
                }
            }
            paths.push(path.into());
        }
        let [old, new] = sides;
        let old = self.check_out(&old, &paths)?;
        let new = self.check_out(&new, &paths)?;
        Ok(paths
            .into_iter()
            .zip(old)
            .zip(new)
            .map(|((path, old), new)| Delta { path, old, new })
            .collect())
    }

    /// Has git write the index `entries` as files, and returns what is then at each of `paths`.
    fn check_out(&self, entries: &[u8], paths: &[TreePath]) -> Result<Vec<Option<Version>>> {
        let folder = self.folder.join("import");
        files::remove(&folder)?;
        files::remove(&self.folder.join("import.index"))?;
        fs::create_dir(&folder).cannot("write", &folder)?;
        self.git(
            "import.index",
            &["update-index", "-z", "--index-info"],
            entries,
        )?;
        self.git(
            "import.index",
            &["checkout-index", "--all", &format!("--prefix={folder}/")],
            b"",
        )?;
        let mut versions = Vec::new();
        for path in paths {
            let file = on_disk(&folder, path);
            let Some(found) = file.symlink_metadata().ok().filter(|found| !found.is_dir()) else {
                versions.push(None);
                continue;
            };
            let mut version = Version::new(
                contents::save(self.pack, &file, FileIdentity::of(&found))?,
                &found,
            );
            let now = self.now.top.find(path).map(|node| node.version);
            if let Some(now) = now.filter(|now| {
                found.is_file() && !now.is_folder() && (now.mode ^ version.mode) & 0o100 == 0
            }) {
                version.mode = now.mode;
            }
            if let Some(near) = now.or(self.now.top.find(split(path).0).map(|node| node.version)) {
                version.owner = near.owner;
            }
            versions.push(Some(version));
        }
        Ok(versions)
    }
}
