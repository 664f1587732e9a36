//! Masking secrets without holding them.
//!
//! Only the worker's terminal sees the key file, yet a report that is printed after the worker's death must
//! still be masked. So the keeper stores a salted fingerprint of each value, by which any process can recognise
//! the value in a text.
//!
//! [`Secrets::mask`] is the only way in which anything is masked. It is given whole values: each record before
//! the journal has it, and each answer before the caller has it. `texts.rs` lists the texts in those values.

mod fingerprint;
mod known_files;
mod sources;
mod texts;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anstream::adapter::strip_bytes;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use self::fingerprint::Fingerprint;
pub(crate) use self::texts::HasTexts;
use super::key_file::KeyFile;
use crate::model::error::Result;
use crate::model::variables::Variables;
use crate::state::record::Record;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::files;

const MASK: &str = "[masked]";
/// Shorter values are too likely to be ordinary words.
const MIN_CHARS: usize = 8;
const ESCAPE: u8 = 0x1b;
const FILE: &str = "fingerprints.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Secrets(Vec<Fingerprint>);

impl Secrets {
    pub fn load(files: &SessionFiles) -> Result<Secrets> {
        Ok(files.load_json(FILE)?.unwrap_or_default())
    }

    pub fn save(&self, files: &SessionFiles) -> Result<()> {
        Ok(files::save_json(&files.run_file(FILE), self)?)
    }

    /// Adds the secrets among the variables that a worker or a check gets.
    pub fn add_environment(&mut self, variables: &Variables, passed: &[String]) {
        for value in sources::in_environment(variables, passed) {
            self.add(&value);
        }
    }

    pub fn add_key_file(&mut self, key_file: &KeyFile) {
        for value in key_file
            .variables
            .values()
            .chain(&sources::in_key_file(&key_file.text))
        {
            self.add(value);
        }
    }

    /// Adds the keys in files such as `.env`, which the worker may read.
    pub fn add_known_files(&mut self, settings: &Settings, variables: &Variables) {
        for key in known_files::keys(settings, variables) {
            self.add(key.as_ref());
        }
    }

    /// Each line of a value counts by itself too, because a patch or a log puts something before each.
    fn add(&mut self, value: &OsStr) {
        self.add_whole(value);
        for line in value.as_bytes().lines() {
            self.add_whole(OsStr::from_bytes(line.trim_ascii()));
        }
    }

    fn add_whole(&mut self, value: &OsStr) {
        let is_known = self.0.iter().any(|known| known.is_of(value.as_bytes()));
        if !is_known && value.to_string_lossy().chars().count() >= MIN_CHARS {
            self.0.extend(Fingerprint::of(value.as_bytes()));
        }
    }

    /// The length of the longest value. Whoever cuts a text reads this much more, so as not to show half of one.
    pub fn margin(&self) -> usize {
        self.0.iter().map(Fingerprint::length).max().unwrap_or(0)
    }

    /// `value` with each secret in each of its texts replaced by `[masked]`.
    pub fn mask<T: HasTexts>(&self, mut value: T) -> T {
        value.visit_texts(&mut |text| self.mask_text(text));
        value
    }

    /// A record that is fit for the journal. It is masked before it is cut, because half a secret would not be
    /// recognised.
    pub fn for_journal(&self, record: Record) -> Record {
        self.mask(record).shortened()
    }

    fn mask_text(&self, text: &mut String) {
        if let Some(masked) = self.mask_bytes(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// Returns `None` if there is nothing to mask.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let found = self.find(bytes);
        if found.is_empty() {
            return None;
        }
        let mut masked = Vec::new();
        let mut done = 0;
        for range in found {
            // Two values that overlap get one mask.
            if range.start >= done {
                masked.extend_from_slice(&bytes[done..range.start]);
                masked.extend_from_slice(MASK.as_bytes());
            }
            done = done.max(range.end);
        }
        masked.extend_from_slice(&bytes[done..]);
        Some(masked)
    }

    pub fn count_in(&self, bytes: &[u8]) -> usize {
        self.find(bytes).len()
    }

    /// Where values stand, in order.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut found: Vec<_> = self
            .0
            .iter()
            .flat_map(|known| known.find_in(bytes))
            .collect();
        // Colour codes may split a value, as when `grep` highlights a part of it.
        if bytes.contains(&ESCAPE) {
            let plain = strip_bytes(bytes).flat_map(|piece| {
                piece
                    .iter()
                    .map(|byte| (bytes.element_offset(byte).unwrap_or(0), *byte))
            });
            let (offsets, plain): (Vec<usize>, Vec<u8>) = plain.unzip();
            let in_plain = self.0.iter().flat_map(|known| known.find_in(&plain));
            found.extend(in_plain.map(|range| offsets[range.start]..offsets[range.end - 1] + 1));
        }
        found.sort_by_key(|range| range.start);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_masked_wherever_they_stand() {
        let mut secrets = Secrets::default();
        secrets.add("sk-0123456789".as_ref());
        secrets.add("şifre-sk-0123".as_ref());
        for (text, masked) in [
            ("sk-0123456789", "[masked]"),
            ("a=sk-0123456789;sk-0123456789ü", "a=[masked];[masked]ü"),
            ("wrapped sk-01234\n  56789 here", "wrapped [masked] here"),
            ("şifre-sk-0123456789!", "[masked]!"),
            (
                "k=\x1b[01;31m\x1b[Ksk-\x1b[m\x1b[K0123456789.",
                "k=\x1b[01;31m\x1b[K[masked].",
            ),
            ("\x1b[sk-0123456789", "\x1b[[masked]"),
            ("sk-012345678 is another", "sk-012345678 is another"),
        ] {
            assert_eq!(secrets.mask(text.to_owned()), masked);
        }
        assert!(
            !serde_json::to_string(&secrets)
                .unwrap()
                .contains("0123456789")
        );
    }
}
