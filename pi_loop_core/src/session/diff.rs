//! The patch of a round.

use std::collections::BTreeSet;
use std::fmt;

use super::Session;
use super::observer::Observer;
use super::snapshots::open_chain;
use crate::model::change::Author;
use crate::model::error::{Error, Result};
use crate::policy::secrets::Secrets;
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::text;
use crate::tree::chain::{BEGAN_UNSEEN, SNAPSHOT_LIMIT};
use crate::tree::compare::listing::{Listing, can_be_shown};
use crate::tree::compare::net::{self, Net};
use crate::tree::compare::patch::{self, PatchStyle};
use crate::tree::history::{History, PastLink};
use crate::tree::pack::Pack;
use crate::tree::{format1, git, selection, survivors};

/// Which rounds to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounds {
    /// The latest that changed anything.
    #[default]
    Latest,
    /// The one with this number; the brief starts round 1.
    One(u32),
    /// All of the worker's changes that are still in the tree, as one patch.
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
    /// The changes that the worker did not make, in place of those that it did. With [`Rounds::Latest`], these
    /// are the ones in the last report and since.
    pub others: bool,
    /// Leave secrets in the patch as they are.
    pub exact: bool,
}

/// What changed during some rounds. It displays as the patch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// A git patch. It need not be UTF-8.
    pub patch: Vec<u8>,
    /// A secret in the patch was replaced, so it is fit to read and not to apply.
    pub is_masked: bool,
    /// What the reader should know: what the patch cannot cover, or that it holds a secret.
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
    /// The patch of what the worker changed during `rounds`: not the uncommitted work that was there before, nor
    /// anyone else's edits. A round that is still running counts up to now.
    pub fn diff(&self, rounds: Rounds) -> Result<Diff> {
        self.diff_with(rounds, &DiffOptions::default())
    }

    /// [`diff`](Self::diff), with choices.
    pub fn diff_with(&self, rounds: Rounds, options: &DiffOptions) -> Result<Diff> {
        let Observer {
            mut journal,
            is_read_only,
            ..
        } = self.peek()?;
        let settings = self.settings(&journal)?;
        let has_old_keeper = !journal.files().is_in_store();
        let mut warnings = Vec::new();
        if is_read_only && settings.git.is_some() {
            let is_behind = options.others || !journal.state().tree.activities.is_empty();
            warnings.extend(is_behind.then(|| {
                "this ends at the last snapshot, because the store is read-only here".to_owned()
            }));
        } else if !has_old_keeper || settings.git.is_none() {
            warnings.extend(catch_up_with_tree(&mut journal, &settings, options)?);
        }
        let pack = Pack::for_reading(journal.files())?;
        let history = match &settings.git {
            Some(repo) if has_old_keeper => format1::preview(&journal, repo, &pack)?,
            _ => History::read(&journal)?,
        };
        let links = self.choose_links(&journal, &pack, &history, rounds, options)?;
        let shows_survivors = rounds == Rounds::All && !options.others;
        let net = if shows_survivors {
            let survivors = survivors::find(
                &pack,
                settings.tree(),
                &survivors::workers_steps(&pack, &history, &settings)?,
            )?;
            survivors
                .into_iter()
                .map(|survivor| (survivor.delta.path.clone(), vec![survivor.delta]))
                .collect()
        } else {
            net::join(
                &pack,
                pack.deltas(links.iter().map(|past| past.link.deltas))?,
            )?
        };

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
        let colours = ask_git(&["config", "--get-regexp", r"^color\.diff\."]).unwrap_or_default();
        let colours: Vec<String> = colours
            .lines()
            .map(|line| line.replacen(' ', "=", 1))
            .collect();
        let pathspecs: Vec<String> = options
            .paths
            .iter()
            .map(|path| from_top(path, &settings))
            .collect();
        let patches = patch::draw(
            &pack,
            &net,
            &PatchStyle {
                flags: &flags,
                settings: &colours,
                pathspecs: &pathspecs,
            },
        )?;
        let secrets = Secrets::load(journal.files())?;
        let mut patch = patches.concat();
        let masked = secrets.mask_bytes(&patch);
        let holds_secret = masked.is_some() && !options.stat;
        if let Some(masked) = masked.filter(|_| !options.exact) {
            patch = masked;
        }

        warnings.extend(blind_round_warning(&journal, rounds));
        warnings.extend(list_warning(
            "modes that no patch shows",
            &patch::unshown_modes(&net),
        ));
        warnings.extend(unshown_warnings(&pack, &net)?);
        if patch.is_empty() && warnings.is_empty() {
            let has_others = history
                .links
                .iter()
                .any(|past| past.link.author != Author::Worker);
            warnings.push(match (options.others, has_others) {
                (true, _) => "nobody else changed anything there".into(),
                _ if shows_survivors && !links.is_empty() => {
                    "none of the worker's changes is left there".into()
                }
                (false, true) => "the worker changed nothing there".into(),
                (false, false) => "nothing changed there".into(),
            });
        } else if patches.len() > 1 {
            let count = patches.len();
            warnings.push(format!(
                "{count} patches in a row: other edits touched the same lines between them"
            ));
        }
        let undone: BTreeSet<u32> = links
            .iter()
            .filter(|past| past.is_undone && !shows_survivors)
            .map(|past| past.link.round)
            .collect();
        warnings.extend(
            undone
                .iter()
                .map(|round| format!("round {round} was undone")),
        );
        if holds_secret {
            warnings.push("the patch holds a secret; do not commit or share it".into());
        }
        Ok(Diff {
            patch,
            is_masked: holds_secret && !options.exact,
            warnings: secrets.mask(warnings),
            pager: ask_git(&["var", "GIT_PAGER"]),
        })
    }

    fn choose_links<'a>(
        &self,
        journal: &Journal,
        pack: &Pack,
        history: &'a History,
        rounds: Rounds,
        options: &DiffOptions,
    ) -> Result<Vec<&'a PastLink>> {
        let is_wanted = |past: &PastLink| (past.link.author != Author::Worker) == options.others;
        let all = history.links.iter().filter(|past| is_wanted(past));
        let mut by_round = history.by_round(is_wanted);
        let round = match rounds {
            Rounds::All => return Ok(all.collect()),
            Rounds::One(number) => Some(self.existing_round(journal, number)?),
            Rounds::Latest => {
                let recent: Vec<&PastLink> = all
                    .filter(|past| past.id >= journal.state().tree.reported_from)
                    .collect();
                if options.others && !recent.is_empty() {
                    return Ok(recent);
                }
                History::latest_with_changes(pack, &by_round)?
            }
        };
        Ok(round
            .and_then(|round| by_round.remove(&round))
            .unwrap_or_default())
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

/// Takes a snapshot if the chain may lack changes that are asked for. Returns a warning if that fails.
fn catch_up_with_tree(
    journal: &mut Journal,
    settings: &Settings,
    options: &DiffOptions,
) -> Result<Option<String>> {
    let tree = &journal.state().tree;
    let is_readable = settings.git.is_some() && tree.format1.is_none();
    let is_behind = options.others
        || settings.worktree.is_some()
        || !tree.activities.is_empty()
        || tree.failure.is_some();
    if is_readable && !is_behind {
        return Ok(None);
    }
    let taken = open_chain(journal.files(), settings, &Deadline::after(SNAPSHOT_LIMIT))
        .and_then(|mut chain| chain.snapshot());
    journal.refresh()?;
    match taken {
        Ok(()) => Ok(None),
        Err(error) if is_readable => Ok(Some(format!(
            "the latest changes are unknown, because a snapshot failed: {error}"
        ))),
        Err(error) => Err(error),
    }
}

fn blind_round_warning(journal: &Journal, rounds: Rounds) -> Option<String> {
    let (blind, _) = journal.state().tree.blind_round?;
    let is_asked_for = match rounds {
        Rounds::All => true,
        Rounds::One(round) => round == blind,
        Rounds::Latest => journal.state().round.number == blind,
    };
    is_asked_for
        .then(|| format!("the changes of round {blind} are unknown, because {BEGAN_UNSEEN}"))
}

/// Names the changed files that no patch shows.
fn unshown_warnings(pack: &Pack, net: &Net) -> Result<Vec<String>> {
    let mut listing = Listing::default();
    let unshown = net.values().flatten().filter(|delta| !can_be_shown(delta));
    listing.add(pack, Author::Worker, unshown.cloned().collect())?;
    let ignored: Vec<String> = listing.ignored.iter().map(ToString::to_string).collect();
    let uncovered: Vec<String> = listing.uncovered.iter().map(ToString::to_string).collect();
    let warnings = [
        list_warning("ignored, and not shown", &ignored),
        list_warning("not covered", &uncovered),
    ];
    Ok(warnings.into_iter().flatten().collect())
}

fn list_warning(label: &str, items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| format!("{label}: {}", text::list(items)))
}

fn from_top(path: &str, settings: &Settings) -> String {
    selection::inside_either_tree(path, settings)
        .map_or(path.to_owned(), |inside| format!(":(literal){inside}"))
}
