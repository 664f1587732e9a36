//! Recognising a value in a text without knowing the value.
//!
//! White space and control characters are ignored on both sides, because a screen wraps a key over two lines.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The multiplier of the rolling hash.
const BASE: u32 = 0x0100_0193;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// How many visible bytes the value has.
    len: usize,
    /// Half of its rolling hash. That is enough to pass over nearly every position, and too little to tell the
    /// value.
    hint: u16,
    salt: u64,
    digest: [u8; 32],
}

impl Fingerprint {
    /// Returns `None` for a value that is all white space.
    pub fn of(value: &[u8]) -> Option<Fingerprint> {
        let visible = visible_bytes(value);
        let hash = visible.iter().fold(0, |hash, &byte| roll(hash, byte));
        let salt = fastrand::u64(..);
        let fingerprint = Fingerprint {
            len: visible.len(),
            hint: hint(hash),
            salt,
            digest: digest(salt, &visible),
        };
        (!visible.is_empty()).then_some(fingerprint)
    }

    pub fn length(&self) -> usize {
        self.len
    }

    pub fn is_of(&self, value: &[u8]) -> bool {
        digest(self.salt, &visible_bytes(value)) == self.digest
    }

    /// Slides a window of the value's length over `text`, and returns where the value stands.
    pub fn find_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let positions = || {
            text.iter()
                .copied()
                .enumerate()
                .filter(|(_, byte)| is_visible(*byte))
        };
        // What the first byte of a full window is multiplied by in the hash.
        let first_weight = (1..self.len).fold(1u32, |weight, _| weight.wrapping_mul(BASE));
        let mut window_starts = positions();
        let mut hash = 0;
        let mut found = Vec::new();
        for (count, (end, byte)) in positions().enumerate() {
            hash = roll(hash, byte);
            if count + 1 >= self.len
                && let Some((start, first_byte)) = window_starts.next()
            {
                if hint(hash) == self.hint && self.is_of(&text[start..=end]) {
                    found.push(start..end + 1);
                }
                hash = hash.wrapping_sub(first_weight.wrapping_mul(first_byte.into()));
            }
        }
        found
    }
}

fn is_visible(byte: u8) -> bool {
    byte > b' ' && byte != 0x7f
}

fn visible_bytes(bytes: &[u8]) -> Vec<u8> {
    bytes
        .iter()
        .copied()
        .filter(|byte| is_visible(*byte))
        .collect()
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
