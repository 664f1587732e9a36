//! What the worker's terminal shows.

use std::thread;
use std::time::{Duration, Instant};

use crate::model::error::Result;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::sys::text;
use crate::terminal::Multiplexer;

/// How long to wait for a dialog that the agent has told of to be drawn.
const DRAWING_LIMIT: Duration = Duration::from_secs(2);

/// The masked screen of the worker, living or dead.
pub(crate) fn capture(journal: &Journal, mux: &dyn Multiplexer) -> Result<Option<String>> {
    let life = &journal.state().life;
    match journal.optional_record(life.death)? {
        Some(Record::Exited(death)) => return Ok(death.screen),
        Some(_) => return Ok(None),
        None => {}
    }
    let Some(terminal) = &life.terminal else {
        return Ok(None);
    };
    let dialog_title = life
        .dialog
        .as_deref()
        .and_then(|title| title.lines().next())
        .unwrap_or_default();
    let start = Instant::now();
    let mut screen = mux.capture(terminal)?;
    while screen
        .as_ref()
        .is_some_and(|screen| !screen.contains(dialog_title))
        && start.elapsed() < DRAWING_LIMIT
    {
        thread::sleep(Duration::from_millis(20));
        screen = mux.capture(terminal)?;
    }
    Ok(Secrets::load(journal.files())?.mask(screen.as_deref().map(text::tidy_screen)))
}
