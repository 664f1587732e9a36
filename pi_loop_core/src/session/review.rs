//! Reviewing the worker's rounds: their diff, taking one back, running the checks, applying a worktree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use camino::Utf8Path;

use super::Session;
use crate::environment::Environment;
use crate::error::Result;
use crate::git::{self, Span, Worktree};
use crate::helper::{self, checks::Run};
use crate::journal::{Delivery, Edge, Journal, Origin, Record};
use crate::report::{Change, Check, WorkerState};
use crate::secrets::Secrets;
use crate::settings::Settings;

/// Which rounds to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rounds {
    /// The latest that changed anything.
    #[default]
    Latest,
    /// The one with this number; the brief starts round 1.
    One(u32),
    /// Every round, without the edits between them.
    All,
}

/// How to show a diff.
#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    /// A table of files and line counts in place of the patch.
    pub stat: bool,
    /// Only these git pathspecs. A relative one is from the top of the repository.
    pub paths: Vec<String>,
    /// It goes to a terminal: colour it if the user's git would, and name their pager.
    pub for_terminal: bool,
}

/// What changed during some rounds. It displays as the patch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// A git patch. It is exact, so nothing in it is masked, and it need not be UTF-8.
    pub patch: Vec<u8>,
    /// What the reader should know: what the patch cannot cover, or that it holds a value of the key file.
    pub warnings: Vec<String>,
    /// The shell command of git's pager, if [`DiffOptions::for_terminal`] was set.
    pub pager: Option<String>,
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.patch))
    }
}

/// What an undo, a redo or an apply did to the files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The round that was undone or redone.
    pub round: Option<u32>,
    /// The files that it changed.
    pub changes: Vec<Change>,
    /// What it had to leave as it is, each with the reason.
    pub uncovered: Vec<String>,
}

/// One round, as the journal has it.
#[derive(Default)]
struct Past {
    spans: Vec<Span>,
    uncovered: BTreeSet<String>,
    undone: bool,
}

impl Session {
    /// The patch of what changed during `rounds`: not the uncommitted work that was there before, nor edits
    /// made between rounds. A round that is still running counts up to now.
    pub fn diff(&self, rounds: Rounds) -> Result<Diff> {
        self.diff_with(rounds, &DiffOptions::default())
    }

    /// [`diff`](Self::diff), with choices.
    pub fn diff_with(&self, rounds: Rounds, options: &DiffOptions) -> Result<Diff> {
        let (settings, mut journal) = (Settings::load(&self.dir)?, self.observe()?.journal);
        let store = settings.store(&self.dir)?;
        journal.refresh()?;
        let mut history = history(&journal)?;
        if let Some(span) = &journal.state().span
            && let Some(from) = span.from.clone()
        {
            let so_far = Some((from, git::tree_now(&store)?)).filter(|(from, to)| from != to);
            history.entry(span.round).or_default().spans.extend(so_far);
        }
        let latest = history.iter().rev().find(|(_, past)| !past.spans.is_empty()).map(|(number, _)| *number);
        let chosen = match rounds {
            Rounds::Latest => latest.or(Some(journal.state().round.number)),
            Rounds::One(number) => Some(self.existing_round(&journal, number)?),
            Rounds::All => None,
        };
        history.retain(|number, _| chosen.is_none_or(|chosen| chosen == *number));

        let git = settings.git.as_ref().filter(|_| options.for_terminal);
        let ask = |question: &[&str]| git.and_then(|git| git.ask(question).ok().flatten());
        let mut flags = if options.stat { vec!["-M", "--stat"] } else { vec!["-M", "--patch", "--binary"] };
        flags.extend(
            ask(&["config", "--get-colorbool", "color.diff", "true"])
                .filter(|on| on == "true")
                .map(|_| "--color"),
        );
        let paths: Vec<String> = options.paths.iter().map(|path| from_top(path, &settings)).collect();
        let spans = store.join(&history.values().flat_map(|past| past.spans.clone()).collect::<Vec<_>>())?;
        let patches = spans.iter().map(|span| store.diff(span, &flags, &paths));
        let (mut patch, secrets) = (patches.collect::<Result<Vec<_>>>()?.concat(), Secrets::load(&self.dir)?);
        if options.stat {
            patch = secrets.mask(&String::from_utf8_lossy(&patch)).into_bytes();
        }

        let uncovered: BTreeSet<_> = history.values().flat_map(|past| &past.uncovered).collect();
        let mut warnings: Vec<_> = uncovered.iter().map(|what| format!("not covered: {what}")).collect();
        warnings.extend(
            history.iter().filter(|(_, past)| past.undone).map(|(n, _)| format!("round {n} was undone")),
        );
        if spans.len() > 1 {
            warnings.push(format!(
                "{} patches in a row: other edits touched the same lines between them",
                spans.len()
            ));
        }
        if secrets.occur_in(&patch) {
            warnings.push("the patch holds a value from the key file; do not commit or share it".into());
        }
        Ok(Diff { patch, warnings, pager: ask(&["var", "GIT_PAGER"]) })
    }

    /// Takes a round back by three-way merge, keeping edits made outside it: by default the latest that changed
    /// anything and is not undone. The worker hears of it before its next message.
    ///
    /// # Errors
    /// While the worker works, and [`Error::Conflict`](crate::Error::Conflict), with nothing changed.
    pub fn undo(&self, round: Option<u32>) -> Result<Merged> {
        self.replay(round, false)
    }

    /// Takes an [`undo`](Self::undo) back: by default that of the earliest round that is undone.
    pub fn redo(&self, round: Option<u32>) -> Result<Merged> {
        self.replay(round, true)
    }

    /// Runs the session's checks now, in this handle's environment less what a worker is denied.
    pub fn check(&self) -> Result<Vec<Check>> {
        let settings = Settings::load(&self.dir)?;
        if settings.checks.is_empty() {
            return Err(self.refuse("has no checks; they are named at launch, with `--check`"));
        }
        let environment = Environment::of_worker(&self.host.environment(), &self.dir, &settings).variables;
        Run::start(&helper::locate(self.host.helper.as_deref())?, &self.dir, Some(&environment))?.results()
    }

    /// Merges what has changed in the worktree since the last apply into the repo, uncommitted.
    ///
    /// # Errors
    /// [`Error::Conflict`](crate::Error::Conflict), with nothing changed.
    pub fn apply(&self) -> Result<Merged> {
        let (settings, journal) = (Settings::load(&self.dir)?, self.observe()?.journal);
        let none = || self.refuse("has no worktree: its changes are in the repo already");
        let (worktree, store) = (settings.worktree.as_ref().ok_or_else(none)?, settings.store(&self.dir)?);
        let (tree, changes, uncovered) = worktree.apply(&store, &last_applied(&journal, worktree)?)?;
        journal.append(Record::Applied { tree })?;
        Ok(Merged { round: None, changes: Secrets::load(&self.dir)?.mask_paths(changes), uncovered })
    }

    /// The session's worktree, and whether it has work that was not applied.
    pub(super) fn worktree_with_work(&self, journal: &Journal) -> Result<Option<(Worktree, bool)>> {
        let Some(settings) = Settings::find(&self.dir)? else { return Ok(None) };
        let Some(worktree) = settings.worktree.clone() else { return Ok(None) };
        let has_work =
            worktree.has_work_since(&settings.store(&self.dir)?, &last_applied(journal, &worktree)?);
        Ok(Some((worktree, has_work)))
    }

    fn replay(&self, round: Option<u32>, redo: bool) -> Result<Merged> {
        let (settings, mut journal) = (Settings::load(&self.dir)?, self.observe()?.journal);
        // While we hold the store, a turn that begins cannot take its first snapshot, and so runs no tool.
        let store = settings.store(&self.dir)?;
        journal.refresh()?;
        let state = journal.state();
        if !state.is_over() && (state.worker_state() != WorkerState::Idle || state.span.is_some()) {
            return Err(
                self.refuse("is working, so nothing was changed; wait for its turn to end, or stop it")
            );
        }
        let mut history = history(&journal)?;
        let mut open =
            history.iter().filter(|(_, past)| !past.spans.is_empty() && past.undone == redo).map(|(n, _)| *n);
        let number = match round {
            Some(number) => self.existing_round(&journal, number)?,
            None if redo => open.next().ok_or_else(|| self.refuse("has no undone round to redo"))?,
            None => open.next_back().ok_or_else(|| self.refuse("has no round with changes left to undo"))?,
        };
        let Past { mut spans, uncovered, undone } = history.remove(&number).unwrap_or_default();
        if spans.is_empty() {
            return Err(self.refuse(format!("changed nothing in round {number}")));
        } else if undone != redo {
            let how = if undone {
                "undone already; `--redo` takes that back"
            } else {
                "in place; there is nothing to redo"
            };
            return Err(self.refuse(format!("has round {number} {how}")));
        } else if !redo {
            spans = spans.into_iter().rev().map(|(from, to)| (to, from)).collect();
        }
        let changes = Secrets::load(&self.dir)?.mask_paths(store.play(&spans)?);
        journal.append(Record::Undone { round: number, redo })?;
        if !settings.plain {
            let files: Vec<_> = changes.iter().map(|change| change.path.as_str()).take(50).collect();
            let (what, files) = (if redo { "put back" } else { "undid" }, files.join(", "));
            let text = format!(
                "[pi-loop] The supervisor {what} your changes of round {number}. Read again before you edit: {files}"
            );
            journal.append(Record::Sent {
                text,
                delivery: Delivery::After,
                origin: Origin::Note,
                summary: None,
            })?;
        }
        Ok(Merged { round: Some(number), changes, uncovered: uncovered.into_iter().collect() })
    }

    fn existing_round(&self, journal: &Journal, number: u32) -> Result<u32> {
        let last = journal.state().round.number;
        let missing = || self.refuse(format!("has no round {number}; its latest is {last}"));
        (1..=last).contains(&number).then_some(number).ok_or_else(missing)
    }
}

fn history(journal: &Journal) -> Result<BTreeMap<u32, Past>> {
    let (mut rounds, mut from) = (BTreeMap::<u32, Past>::new(), None);
    journal.scan(0, &["snapshot", "checked", "undone"], |_, entry| match entry.record {
        Record::Snapshot(snapshot) => {
            let past = rounds.entry(snapshot.round).or_default();
            past.uncovered.extend(snapshot.uncovered);
            match snapshot.edge {
                Edge::Open => from = snapshot.tree,
                Edge::Close => {
                    past.spans.extend(from.take().zip(snapshot.tree).filter(|(from, to)| from != to))
                }
                Edge::Within => {}
            }
        }
        Record::Checked { uncovered, .. } => rounds
            .values_mut()
            .next_back()
            .into_iter()
            .for_each(|past| past.uncovered.extend(uncovered.clone())),
        Record::Undone { round, redo } => rounds.entry(round).or_default().undone = !redo,
        _ => {}
    })?;
    Ok(rounds)
}

fn last_applied(journal: &Journal, worktree: &Worktree) -> Result<String> {
    let mut last = worktree.seed.clone();
    journal.scan(0, &["applied"], |_, entry| {
        if let Record::Applied { tree } = entry.record {
            last = tree;
        }
    })?;
    Ok(last)
}

/// An absolute path in the user's repo means the same file in the worker's worktree.
fn from_top(path: &str, settings: &Settings) -> String {
    let origin = settings.worktree.as_ref().map(|worktree| &worktree.origin.top);
    let inside = origin.and_then(|top| Utf8Path::new(path).strip_prefix(top).ok());
    inside.map_or(path.to_owned(), |inside| settings.tree().join(inside).into_string())
}
