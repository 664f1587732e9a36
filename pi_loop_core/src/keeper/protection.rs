//! The check that a worker has left the protected files as they were.

use crate::model::error::Result;
use crate::model::report::Check;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::tree::compare::net::Net;
use crate::tree::compare::patch::{self, PatchStyle};
use crate::tree::history::History;
use crate::tree::pack::Pack;
use crate::tree::{selection, survivors};

/// A longer patch is left out of the check's output.
const LONGEST_PATCH: usize = 1500;

/// Returns `None` if nothing is protected.
pub(super) fn check(files: &SessionFiles, settings: &Settings) -> Result<Option<Check>> {
    let Some(name) = settings.protection_check() else {
        return Ok(None);
    };
    let journal = Journal::open(files)?;
    if journal.state().tree.failure.is_some() || journal.state().tree.blind_round.is_some() {
        return Ok(Some(Check::new(
            &name,
            Some(false),
            Some("the worker's changes are unknown, because a snapshot failed".into()),
        )));
    }
    let pack = Pack::for_reading(files)?;
    let is_protected = selection::is_protected(settings);
    let mut steps = survivors::workers_steps(&pack, &History::read(&journal)?, settings)?;
    steps.retain(|path, _| is_protected(path));
    let changed = survivors::find(&pack, settings.tree(), &steps)?;
    if changed.is_empty() {
        return Ok(Some(Check::new(&name, Some(true), Some(String::new()))));
    }
    let names: Vec<String> = changed
        .iter()
        .map(|survivor| survivor.delta.name())
        .collect();
    let mut output = format!(
        "These files are protected, and must be put back as they were: {}",
        crate::sys::text::list(&names)
    );
    let way_back: Net = changed
        .into_iter()
        .map(|survivor| (survivor.delta.path.clone(), vec![survivor.delta.reversed()]))
        .collect();
    let patch = patch::draw(
        &pack,
        &way_back,
        &PatchStyle {
            flags: &["--patch"],
            settings: &[],
            pathspecs: &[],
        },
    )?
    .concat();
    if (1..=LONGEST_PATCH).contains(&patch.len()) {
        output += &format!(
            "\nThis patch does that:\n{}",
            String::from_utf8_lossy(&patch).trim_end()
        );
    }
    Ok(Some(Check::new(&name, Some(false), Some(output))))
}
