//! Reading the journal's lines as records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use serde::Deserialize;
use serde_json::Value;

use super::format1;
use crate::model::report::{Duty, Failure};
use crate::state::record::{Entry, Record, RecordId};

pub(super) struct JournalReader<'a> {
    lines: BufReader<FileFrom<'a>>,
    line: Vec<u8>,
    /// Where the next line starts.
    pub offset: RecordId,
}

impl<'a> JournalReader<'a> {
    pub fn new(file: &'a File, offset: RecordId) -> Self {
        JournalReader {
            lines: BufReader::new(FileFrom { file, offset }),
            line: Vec::new(),
            offset,
        }
    }

    /// The next record of one of these types, or of any type if none is named.
    pub fn next(&mut self, types: &[&str]) -> io::Result<Option<(RecordId, Entry)>> {
        loop {
            self.line.clear();
            self.lines.read_until(b'\n', &mut self.line)?;
            // A line without its end is still being written.
            if !self.line.ends_with(b"\n") {
                return Ok(None);
            }
            let id = self.offset;
            self.offset += self.line.len() as u64;
            if self.is_wanted(types)
                && let Some(entry) = parse(&self.line, id)
            {
                return Ok(Some((id, entry)));
            }
        }
    }

    fn is_wanted(&self, types: &[&str]) -> bool {
        if types.is_empty() {
            return self.line != b"\n";
        }
        // Every record starts `{"time":"…","type":"…"`, so most need no parsing to be passed over.
        let found = self.line.split(|&byte| byte == b'"').nth(7);
        types.iter().any(|wanted| Some(wanted.as_bytes()) == found)
    }
}

/// Returns `None` for a torn record, whose writer was told of the failure or was killed. A record that is whole
/// and makes no sense comes back as a failure, so that someone hears of it.
fn parse(line: &[u8], id: RecordId) -> Option<Entry> {
    if let Ok(entry) = serde_json::from_slice(line) {
        return Some(entry);
    }
    let mut whole: Value = serde_json::from_slice(line).ok()?;
    format1::upgrade_record(&mut whole);
    let entry = Entry::deserialize(&whole).unwrap_or_else(|error| {
        let kind = whole["type"].as_str().unwrap_or("untyped");
        let reason =
            format!("the `{kind}` record at byte {id} of the journal cannot be read: {error}");
        Entry {
            time: Deserialize::deserialize(&whole["time"]).unwrap_or_default(),
            record: Record::Failed(Failure::new(Duty::Record, reason)),
        }
    });
    Some(entry)
}

/// Reads from an offset of its own, so that several readers can share one open file.
struct FileFrom<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for FileFrom<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
