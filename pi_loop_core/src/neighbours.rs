//! Workers that edit the same tree, and so can show up in each other's diffs.

use crate::error::Result;
use crate::journal::Journal;
use crate::lock::Lock;
use crate::record::Record;
use crate::settings::Settings;
use crate::state_dir::{Guarded, StateDir};

/// Tells each such session of the other, so that no report has to search for it.
pub(crate) fn meet(journal: &Journal, settings: &Settings) -> Result<()> {
    let (dir, shares) = (journal.dir(), |dir: &StateDir| Record::Shares {
        session: dir.name().clone(),
    });
    for other in StateDir::all_under(dir.root(), |other| other != dir)? {
        if edits_tree(&other, settings) {
            journal.append(shares(&other))?;
            let _ = Journal::open(&other).and_then(|theirs| theirs.append(shares(dir)));
        }
    }
    Ok(())
}

/// Names those that still live.
pub(crate) fn note(journal: &Journal, settings: &Settings) -> Option<String> {
    let met = journal
        .state()
        .neighbours
        .iter()
        .map(|name| StateDir::new(journal.dir().root(), name.clone()));
    let living = met.filter(|other| edits_tree(other, settings)).take(5);
    let names = living
        .map(|other| other.name().to_string())
        .reduce(|names, name| names + ", " + &name)?;
    Some(format!(
        "shares its tree with {names}, whose edits can show in its diff; `--worktree` parts them"
    ))
}

fn edits_tree(other: &StateDir, settings: &Settings) -> bool {
    let is_held = |guarded| Lock::is_held(&other.lock(guarded)).unwrap_or(false);
    (is_held(Guarded::Launch) || is_held(Guarded::Keeper))
        && Settings::load(other).is_ok_and(|theirs| theirs.tree() == settings.tree())
}
