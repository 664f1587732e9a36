//! The patch of a round.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use camino::Utf8Path;

use super::Session;
use crate::model::error::{Error, Result};
use crate::policy::secrets::Secrets;
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::tree::rounds::{self, PastRound};
use crate::tree::{Snapshots, git};

/// Which rounds to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounds {
    /// The latest that changed anything.
    #[default]
    Latest,
    /// The one with this number; the brief starts round 1.
    One(u32),
    /// Every round, without the edits between them.
    All,
}

/// How to show a diff. Start from the default, and set the fields that you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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

impl Session {
    /// The patch of what changed during `rounds`: not the uncommitted work that was there before, nor edits made
    /// between rounds. A round that is still running counts up to now.
    pub fn diff(&self, rounds: Rounds) -> Result<Diff> {
        self.diff_with(rounds, &DiffOptions::default())
    }

    /// [`diff`](Self::diff), with choices.
    pub fn diff_with(&self, rounds: Rounds, options: &DiffOptions) -> Result<Diff> {
        let mut journal = self.observe()?.journal;
        let settings = self.settings(&journal)?;
        let snapshots = Snapshots::of_worker(journal.files(), &settings, &Deadline::never())?;
        journal.refresh()?;
        let chosen = self.choose_rounds(&journal, &snapshots, rounds)?;

        let ask_git = |question: &[&str]| {
            let repo = settings.git.as_ref().filter(|_| options.for_terminal)?;
            git::ask(repo, question, &Deadline::never()).ok()?
        };
        let mut flags = if options.stat {
            vec!["-M", "--stat"]
        } else {
            vec!["-M", "--patch", "--binary"]
        };
        if ask_git(&["config", "--get-colorbool", "color.diff", "true"]).as_deref() == Some("true")
        {
            flags.push("--color");
        }
        let paths: Vec<String> = options
            .paths
            .iter()
            .map(|path| in_workers_tree(path, &settings))
            .collect();
        let spans: Vec<_> = chosen
            .values()
            .flat_map(|round| round.spans.clone())
            .collect();
        let spans = snapshots.join(&spans)?;
        let mut patch = Vec::new();
        for span in &spans {
            patch.extend(snapshots.diff(span, &flags, &paths)?);
        }
        let secrets = Secrets::load(journal.files())?;
        if options.stat {
            patch = secrets
                .mask(String::from_utf8_lossy(&patch).into_owned())
                .into_bytes();
        }

        let mut warnings = warnings_about(&chosen);
        if patch.is_empty() && chosen.values().all(|round| round.failure.is_none()) {
            warnings.push("nothing changed there".into());
        } else if spans.len() > 1 {
            let count = spans.len();
            warnings.push(format!(
                "{count} patches in a row: other edits touched the same lines between them"
            ));
        }
        if secrets.occur_in(&patch) {
            warnings.push(
                "the patch holds a value from the key file; do not commit or share it".into(),
            );
        }
        Ok(Diff {
            patch,
            warnings,
            pager: ask_git(&["var", "GIT_PAGER"]),
        })
    }

    fn choose_rounds(
        &self,
        journal: &Journal,
        snapshots: &Snapshots,
        rounds: Rounds,
    ) -> Result<BTreeMap<u32, PastRound>> {
        let mut history = rounds::history(journal)?;
        if let Some(span) = &journal.state().span
            && let Some(from) = span.from.clone()
        {
            let now = snapshots.tree_now()?;
            if from != now {
                history
                    .entry(span.round)
                    .or_default()
                    .spans
                    .push((from, now));
            }
        }
        let chosen = match rounds {
            Rounds::All => return Ok(history),
            Rounds::One(number) => self.existing_round(journal, number)?,
            Rounds::Latest => {
                let latest = history
                    .iter()
                    .rev()
                    .find(|(_, round)| round.may_have_changes());
                latest.map_or(journal.state().round.number, |(number, _)| *number)
            }
        };
        history.retain(|number, _| *number == chosen);
        Ok(history)
    }

    pub(super) fn existing_round(&self, journal: &Journal, round: u32) -> Result<u32> {
        let latest = journal.state().round.number;
        if !(1..=latest).contains(&round) {
            return Err(Error::NoSuchRound {
                name: self.name().clone(),
                round,
                latest,
            });
        }
        Ok(round)
    }
}

fn warnings_about(rounds: &BTreeMap<u32, PastRound>) -> Vec<String> {
    let uncovered: BTreeSet<_> = rounds.values().flat_map(|round| &round.uncovered).collect();
    let mut warnings: Vec<String> = uncovered
        .iter()
        .map(|what| format!("not covered: {what}"))
        .collect();
    for (number, round) in rounds {
        if let Some(reason) = &round.failure {
            warnings.push(format!(
                "the changes of round {number} are unknown, because a snapshot failed: {reason}"
            ));
        }
        if round.is_undone {
            warnings.push(format!("round {number} was undone"));
        }
    }
    warnings
}

/// An absolute path in the user's repo means the same file in the worker's worktree.
fn in_workers_tree(path: &str, settings: &Settings) -> String {
    let origin = settings
        .worktree
        .as_ref()
        .map(|worktree| &worktree.origin.top);
    match origin.and_then(|top| Utf8Path::new(path).strip_prefix(top).ok()) {
        Some(inside) => settings.tree().join(inside).into_string(),
        None => path.to_owned(),
    }
}
