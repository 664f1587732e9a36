//! The address of some bytes in a session's snapshots.

use serde::{Deserialize, Serialize};

/// The 128-bit hash of a blob's bytes, in two halves because JSON has no such numbers.
pub(crate) type BlobHash = (u64, u64);

/// Two blobs are equal if their bytes are, wherever those are kept.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub offset: u64,
    pub size: u64,
    pub hash: BlobHash,
}

impl PartialEq for Blob {
    fn eq(&self, other: &Blob) -> bool {
        self.hash == other.hash
    }
}
