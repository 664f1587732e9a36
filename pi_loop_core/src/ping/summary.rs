//! Reading `summary.md`, which a worker can make anything: a FIFO, a link to the key file, a gigabyte.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use camino::Utf8Path;
use rustix::fs::OFlags;

use crate::model::error::Result;
use crate::model::message::TEXT_LIMIT;
use crate::model::outcome::Outcome;
use crate::policy::secrets::Secrets;
use crate::state::record::FileStamp;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::shared_copies;
use crate::sys::files;

#[derive(Default)]
pub(crate) struct Summary {
    pub text: Option<String>,
    /// Why the text is not all of it.
    pub note: Option<String>,
    pub stamp: Option<FileStamp>,
}

impl Summary {
    /// The summary that goes with a ping or a turn's end that is about to be superseded. It must not turn up in
    /// a later round's report. A summary that is still waiting for its ping must, and so is not returned.
    pub fn superseded(journal: &Journal) -> Result<Summary> {
        let state = journal.state();
        let has_news = state
            .unread
            .iter()
            .any(|notice| matches!(notice.kind.outcome(), Outcome::Ping | Outcome::Idle));
        if !has_news {
            return Ok(Summary::default());
        }
        Ok(Summary::since(
            state.summary,
            journal.files(),
            &Secrets::load(journal.files())?,
        ))
    }

    /// The summary, unless it is still the one that was `shown`.
    pub fn since(shown: Option<FileStamp>, files: &SessionFiles, secrets: &Secrets) -> Summary {
        let path = shared_copies::summary(files);
        // It is stamped before it is read, so that a write in between is shown again instead of never.
        let stamp = path
            .symlink_metadata()
            .ok()
            .map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        if stamp.is_none() || stamp == shown {
            return Summary::default();
        }
        let bytes = match read_start(&path, TEXT_LIMIT + 1 + secrets.margin()) {
            Ok(bytes) => bytes,
            Err(error) => {
                return Summary {
                    text: None,
                    note: Some(format!("{path} is not shown: {error}")),
                    stamp,
                };
            }
        };
        let mut text = secrets.mask(
            String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .to_owned(),
        );
        let mut note = None;
        if bytes.len().max(text.len()) > TEXT_LIMIT {
            // The margin may end in half a key, which no fingerprint matches.
            let end = text.len().saturating_sub(secrets.margin()).min(TEXT_LIMIT);
            text.truncate(text.floor_char_boundary(end));
            note = Some(format!("{path} is cut at 4 MiB"));
        }
        Summary {
            text: Some(text),
            note,
            stamp,
        }
    }
}

fn read_start(path: &Utf8Path, most_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    files::open(path, OFlags::RDONLY)?
        .take(most_bytes as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
