//! The patch of a round.

use std::collections::BTreeSet;
use std::fmt;

use camino::Utf8Path;

use super::Session;
use crate::error::Result;
use crate::journal::Journal;
use crate::rounds;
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
        let mut history = rounds::history(&journal)?;
        if let Some(span) = &journal.state().span
            && let Some(from) = span.from.clone()
        {
            let so_far = Some((from, store.tree_now()?)).filter(|(from, to)| from != to);
            history.entry(span.round).or_default().spans.extend(so_far);
        }
        let latest = history
            .iter()
            .rev()
            .find(|(_, past)| !past.spans.is_empty())
            .map(|(number, _)| *number);
        let chosen = match rounds {
            Rounds::Latest => latest.or(Some(journal.state().round.number)),
            Rounds::One(number) => Some(self.existing_round(&journal, number)?),
            Rounds::All => None,
        };
        history.retain(|number, _| chosen.is_none_or(|chosen| chosen == *number));

        let git = settings.git.as_ref().filter(|_| options.for_terminal);
        let ask = |question: &[&str]| git.and_then(|git| git.ask(question).ok().flatten());
        let mut flags = if options.stat {
            vec!["-M", "--stat"]
        } else {
            vec!["-M", "--patch", "--binary"]
        };
        flags.extend(
            ask(&["config", "--get-colorbool", "color.diff", "true"])
                .filter(|on| on == "true")
                .map(|_| "--color"),
        );
        let paths: Vec<String> = options
            .paths
            .iter()
            .map(|path| from_top(path, &settings))
            .collect();
        let spans = store.join(
            &history
                .values()
                .flat_map(|past| past.spans.clone())
                .collect::<Vec<_>>(),
        )?;
        let patches = spans.iter().map(|span| store.diff(span, &flags, &paths));
        let (mut patch, secrets) = (
            patches.collect::<Result<Vec<_>>>()?.concat(),
            Secrets::load(&self.dir)?,
        );
        if options.stat {
            patch = secrets.mask(&String::from_utf8_lossy(&patch)).into_bytes();
        }

        let uncovered: BTreeSet<_> = history.values().flat_map(|past| &past.uncovered).collect();
        let mut warnings: Vec<_> = uncovered
            .iter()
            .map(|what| format!("not covered: {what}"))
            .collect();
        warnings.extend(
            history
                .iter()
                .filter(|(_, past)| past.undone)
                .map(|(n, _)| format!("round {n} was undone")),
        );
        if patch.is_empty() {
            warnings.push("nothing changed there".into());
        } else if spans.len() > 1 {
            warnings.push(format!(
                "{} patches in a row: other edits touched the same lines between them",
                spans.len()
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
            pager: ask(&["var", "GIT_PAGER"]),
        })
    }

    pub(super) fn existing_round(&self, journal: &Journal, number: u32) -> Result<u32> {
        let last = journal.state().round.number;
        let missing = || self.refuse(format!("has no round {number}; its latest is {last}"));
        (1..=last)
            .contains(&number)
            .then_some(number)
            .ok_or_else(missing)
    }
}

/// An absolute path in the user's repo means the same file in the worker's worktree.
fn from_top(path: &str, settings: &Settings) -> String {
    let origin = settings
        .worktree
        .as_ref()
        .map(|worktree| &worktree.origin.top);
    let inside = origin.and_then(|top| Utf8Path::new(path).strip_prefix(top).ok());
    inside.map_or(path.to_owned(), |inside| {
        settings.tree().join(inside).into_string()
    })
}
