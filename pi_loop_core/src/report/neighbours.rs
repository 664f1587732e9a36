//! Workers that edit the same tree, and so can show up in each other's diffs.

use crate::model::error::Result;
use crate::model::name::SessionName;
use crate::model::start::LaunchNote;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::store::state_dir::StateDir;

/// The most neighbours that a note names.
const MOST_NAMED: usize = 5;

/// Tells this session and each live one in its tree of the other, so that no report has to search for them.
pub(crate) fn register_neighbours(journal: &Journal, settings: &Settings) -> Result<()> {
    let own = journal.files().dir();
    let others = own
        .root()
        .candidates()?
        .into_iter()
        .filter(|other| other.name() != own.name());
    for other in others.filter_map(|other| live_in_same_tree(&other, settings)) {
        journal.append(Record::Shares {
            session: other.name().clone(),
        })?;
        // Trouble with another session's journal must not fail this launch.
        let _ = Journal::open(&other).and_then(|theirs| {
            theirs.append(Record::Shares {
                session: own.name().clone(),
            })
        });
    }
    Ok(())
}

/// Names the neighbours that still live, if any do.
pub(crate) fn note(journal: &Journal, settings: &Settings) -> Option<LaunchNote> {
    let known = journal.state().neighbours.iter().cloned();
    let is_alive = |name: &SessionName| {
        live_in_same_tree(&journal.files().dir().sibling(name.clone()), settings).is_some()
    };
    let alive: Vec<_> = known.filter(is_alive).take(MOST_NAMED).collect();
    (!alive.is_empty()).then_some(LaunchNote::SharesTree(alive))
}

fn live_in_same_tree(other: &StateDir, settings: &Settings) -> Option<SessionFiles> {
    if !SessionFiles::has_history(other) {
        return None;
    }
    let files = SessionFiles::open(other).ok()?;
    let is_alive = files.is_in_use().ok()?;
    (is_alive && Settings::load(&files).ok()?.tree() == settings.tree()).then_some(files)
}
