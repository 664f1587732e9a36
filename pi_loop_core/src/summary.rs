//! Reading `summary.md`, which a worker can make anything: a FIFO, a link to the key file, a gigabyte.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use crate::error::Result;
use crate::files;
use crate::journal::Journal;
use crate::record::Stamp;
use crate::report::Outcome;
use crate::secrets::Secrets;
use crate::state_dir::StateDir;
use crate::text::TEXT_LIMIT;

#[derive(Default)]
pub(crate) struct Summary {
    pub text: Option<String>,
    /// Why the text is not all of it.
    pub note: Option<String>,
    pub stamp: Option<Stamp>,
}

impl Summary {
    /// The summary that goes with a ping or a turn's end that is about to be superseded. It must not turn up
    /// in a later round's report. One that is still waiting for its ping must.
    pub fn superseded(journal: &Journal) -> Result<Summary> {
        let state = journal.state();
        if !state
            .unread
            .iter()
            .any(|notice| matches!(notice.kind.outcome(), Outcome::Ping | Outcome::Idle))
        {
            return Ok(Summary::default());
        }
        Ok(Summary::since(
            state.summary,
            journal.dir(),
            &Secrets::load(journal.dir())?,
        ))
    }

    /// The summary, unless it is still the one that was `shown`.
    pub fn since(shown: Option<Stamp>, dir: &StateDir, secrets: &Secrets) -> Summary {
        let path = dir.summary();
        // Stamped before it is read: a write in between is then shown again, not never.
        let stamp = path
            .symlink_metadata()
            .ok()
            .map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        if stamp.is_none() || stamp == shown {
            return Summary::default();
        }
        let read = || -> io::Result<Vec<u8>> {
            let mut bytes = Vec::new();
            files::open(&path, OFlags::RDONLY)?
                .take((TEXT_LIMIT + 1 + secrets.margin()) as u64)
                .read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        match read() {
            Ok(bytes) => {
                let mut text =
                    secrets.mask(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'));
                let is_cut = bytes.len().max(text.len()) > TEXT_LIMIT;
                if is_cut {
                    // The margin may end in half a key, which no fingerprint matches.
                    let whole = text.len().saturating_sub(secrets.margin()).min(TEXT_LIMIT);
                    text.truncate(text.floor_char_boundary(whole));
                }
                Summary {
                    text: Some(text),
                    note: is_cut.then(|| format!("{path} is cut at 4 MiB")),
                    stamp,
                }
            }
            Err(error) => Summary {
                text: None,
                note: Some(format!("{path} is not shown: {error}")),
                stamp,
            },
        }
    }
}
