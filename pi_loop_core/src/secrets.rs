//! Masks the key file's values without holding them.
//!
//! Only the pane sees the key file, yet a report printed after the worker's death must still be masked. So
//! the keeper stores a salted fingerprint of each value, by which any process can recognise it in a text.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::files;
use crate::report::Change;
use crate::state_dir::StateDir;
use crate::text;

pub(crate) const MASK: &str = "[masked]";
/// Shorter values are too likely to be ordinary words.
pub(crate) const MIN_CHARS: usize = 8;
const FILE: &str = "fingerprints.json";
const BASE: u32 = 0x0100_0193;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Secrets(Vec<Fingerprint>);

#[derive(Debug, Serialize, Deserialize)]
struct Fingerprint {
    len: usize,
    /// Half of a rolling hash: enough to pass over nearly every position, too little to tell the value.
    hint: u16,
    salt: u64,
    digest: [u8; 32],
}

impl Secrets {
    pub fn load(dir: &StateDir) -> Result<Secrets> {
        Ok(files::load(&dir.run(FILE))?.unwrap_or_default())
    }

    pub fn save(&self, dir: &StateDir) -> Result<()> {
        files::save(&dir.run(FILE), self)
    }

    pub fn add(&mut self, value: &[u8]) {
        let solid: Vec<u8> = value.iter().copied().filter(is_solid).collect();
        let is_known = self
            .0
            .iter()
            .any(|known| known.digest == digest(known.salt, &solid));
        if !solid.is_empty() && !is_known {
            let (salt, hash) = (
                fastrand::u64(..),
                solid.iter().fold(0, |hash, &byte| roll(hash, byte)),
            );
            self.0.push(Fingerprint {
                len: solid.len(),
                hint: hint(hash),
                salt,
                digest: digest(salt, &solid),
            });
        }
    }

    /// The length of the longest value: how much to read beyond a cut, so as not to show half of one.
    pub fn margin(&self) -> usize {
        self.0.iter().map(|known| known.len).max().unwrap_or(0)
    }

    pub fn occur_in(&self, bytes: &[u8]) -> bool {
        !self.find(bytes).is_empty()
    }

    pub fn mask(&self, text: &str) -> String {
        let (bytes, mut masked, mut done) = (text.as_bytes(), Vec::new(), 0);
        for found in self.find(bytes) {
            if found.start >= done {
                masked.extend_from_slice(&bytes[done..found.start]);
                masked.extend_from_slice(MASK.as_bytes());
            }
            done = done.max(found.end);
        }
        masked.extend_from_slice(&bytes[done..]);
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Command lines, fit for the journal.
    pub fn mask_commands(&self, commands: impl IntoIterator<Item = String>) -> Vec<String> {
        commands
            .into_iter()
            .map(|command| text::one_line(&self.mask(&command), 200))
            .collect()
    }

    pub fn mask_paths(&self, mut changes: Vec<Change>) -> Vec<Change> {
        let paths = changes
            .iter_mut()
            .flat_map(|change| [&mut change.path].into_iter().chain(&mut change.from));
        paths.for_each(|path| *path = self.mask(path));
        changes
    }

    /// Where values stand, in order. White space is ignored, because a screen wraps a key over two lines.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for known in &self.0 {
            let solid = || bytes.iter().enumerate().filter(|(_, byte)| is_solid(byte));
            let weight = (1..known.len).fold(1u32, |weight, _| weight.wrapping_mul(BASE));
            let (mut tail, mut hash) = (solid(), 0);
            for (count, (end, &byte)) in solid().enumerate() {
                hash = roll(hash, byte);
                if count + 1 >= known.len
                    && let Some((start, &first)) = tail.next()
                {
                    let window = || {
                        bytes[start..=end]
                            .iter()
                            .copied()
                            .filter(is_solid)
                            .collect::<Vec<_>>()
                    };
                    if hint(hash) == known.hint && digest(known.salt, &window()) == known.digest {
                        found.push(start..end + 1);
                    }
                    hash = hash.wrapping_sub(weight.wrapping_mul(first.into()));
                }
            }
        }
        found.sort_by_key(|range| range.start);
        found
    }
}

fn is_solid(byte: &u8) -> bool {
    *byte > b' ' && *byte != 0x7f
}

fn roll(hash: u32, byte: u8) -> u32 {
    hash.wrapping_mul(BASE).wrapping_add(byte.into())
}

fn hint(hash: u32) -> u16 {
    (hash >> 16) as u16
}

fn digest(salt: u64, value: &[u8]) -> [u8; 32] {
    Sha256::new()
        .chain_update(salt.to_le_bytes())
        .chain_update(value)
        .finalize()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_masked_wherever_they_stand() {
        let mut secrets = Secrets::default();
        secrets.add(b"sk-0123456789");
        secrets.add("şifre-sk-0123".as_bytes());
        for (text, masked) in [
            ("sk-0123456789", "[masked]"),
            ("a=sk-0123456789;sk-0123456789ü", "a=[masked];[masked]ü"),
            ("wrapped sk-01234\n  56789 here", "wrapped [masked] here"),
            ("şifre-sk-0123456789!", "[masked]!"),
            ("sk-012345678 is another", "sk-012345678 is another"),
        ] {
            assert_eq!(secrets.mask(text), masked);
        }
        assert!(
            !serde_json::to_string(&secrets)
                .unwrap()
                .contains("0123456789")
        );
    }
}
