//! The file in which Claude Code saves a conversation.
//!
//! It saves a message some time after it has confirmed it, so a kill can take the last ones out of the conversation.
//! Those are found here, and put back at the next start.

use std::collections::VecDeque;
use std::fs;

use bstr::ByteSlice;
use camino::{Utf8Path, Utf8PathBuf};

use super::new_id;
use crate::model::error::Result;
use crate::state::record::{Record, RecordId};
use crate::store::journal::Journal;
use crate::sys::files;
use crate::sys::io_failure::Context;

/// A conversation is the folder of all projects, joined with its id. It is saved in one of those projects.
pub(super) fn find(conversation: &str) -> Option<Utf8PathBuf> {
    let conversation = Utf8Path::new(conversation);
    let name = format!("{}.jsonl", conversation.file_name()?);
    files::entries_of(conversation.parent()?)
        .map(|project| project.path().join(&name))
        .find(|file| file.exists())
}

/// A UUID to send a message under. Its start tells the message. The rest is new each time, because Claude Code passes
/// over an id that it has had.
pub(super) fn id_for(message: RecordId) -> String {
    let start = start_of_id(message);
    let random = new_id();
    format!("{start}{}", &random[start.len()..])
}

/// The first three groups of a UUID: the message's record id, and a fixed group that starts with the version, 4.
fn start_of_id(message: RecordId) -> String {
    format!(
        "{:08x}-{:04x}-4100-",
        (message >> 16) as u32,
        message as u16
    )
}

/// The messages that were delivered after the last one that the file has, with their texts, oldest first.
pub(super) fn unsaved_messages(
    file: &Utf8Path,
    journal: &Journal,
) -> Result<VecDeque<(RecordId, String)>> {
    let mut delivered = Vec::new();
    journal.scan(0, &["delivered"], |_, entry| {
        if let Record::Delivered { message } = entry.record {
            delivered.extend(message);
        }
    })?;
    let bytes = fs::read(file).cannot("read", file)?;
    let whole_lines = &bytes[..bytes.rfind_byte(b'\n').unwrap_or(0)];
    let is_saved = |message: &RecordId| whole_lines.rfind(start_of_id(*message)).is_some();
    let last_saved = delivered.iter().rposition(is_saved);
    let unsaved = last_saved.map_or(&[][..], |last| &delivered[last + 1..]);
    unsaved
        .iter()
        .map(|message| Ok((*message, journal.text(*message)?)))
        .collect()
}
