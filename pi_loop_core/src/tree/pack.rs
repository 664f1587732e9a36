//! The file that holds the bytes of a session's snapshots.
//!
//! Blobs are only ever appended, so a reader needs no lock, and a writer that is killed leaves nothing worse
//! than unused bytes. The pack outlasts a relaunch, and goes with a purge.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use camino::Utf8PathBuf;
use rustix::fs::OFlags;

use super::compare::text;
use super::index::Index;
use super::version::{Content, Delta, Version};
use crate::model::blob::{Blob, BlobHash};
use crate::model::error::Result;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

pub(crate) struct Pack {
    path: Utf8PathBuf,
    /// `None` if nothing was ever written.
    file: Option<File>,
    new_blobs: Mutex<NewBlobs>,
}

/// Where the bytes go that are put into a pack.
enum NewBlobs {
    /// They go into the file, unless they are among these blobs already.
    Appended(HashMap<BlobHash, Blob>),
    /// They last only as long as this `Pack`.
    InMemory(HashMap<BlobHash, Vec<u8>>),
}

pub(super) fn folder(files: &SessionFiles) -> Utf8PathBuf {
    files.private_folder().join("snapshots")
}

impl Pack {
    pub fn for_reading(files: &SessionFiles) -> Result<Pack> {
        let path = folder(files).join("pack");
        let file = files::optional(files::open(&path, OFlags::RDONLY)).cannot("read", &path)?;
        Ok(Pack {
            path,
            file,
            new_blobs: Mutex::new(NewBlobs::InMemory(HashMap::new())),
        })
    }

    /// The caller holds the snapshots' lock.
    pub(super) fn for_writing(files: &SessionFiles) -> Result<Pack> {
        let path = folder(files).join("pack");
        files::make_folder(&folder(files))?;
        let file = files::open(&path, OFlags::RDWR | OFlags::CREATE).cannot("open", &path)?;
        Ok(Pack {
            path,
            file: Some(file),
            new_blobs: Mutex::new(NewBlobs::Appended(HashMap::new())),
        })
    }

    /// Notes blobs that the file has, so that their bytes are not written again.
    pub(super) fn reuse(&self, blobs: impl IntoIterator<Item = Blob>) {
        if let NewBlobs::Appended(known) = &mut *self.new_blobs() {
            known.extend(blobs.into_iter().map(|blob| (blob.hash, blob)));
        }
    }

    pub(super) fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let mut blob = Blob {
            offset: 0,
            size: bytes.len() as u64,
            hash: hash(bytes),
        };
        match (&mut *self.new_blobs(), self.file.as_ref()) {
            (NewBlobs::Appended(known), Some(mut file)) => {
                if let Some(known) = known.get(&blob.hash) {
                    return Ok(*known);
                }
                blob.offset = file.seek(SeekFrom::End(0)).cannot("write", &self.path)?;
                if let Err(error) = file.write_all(bytes) {
                    // Half a blob would only keep a full disk full.
                    let _ = file.set_len(blob.offset);
                    return Err(error).cannot("write", &self.path)?;
                }
                known.insert(blob.hash, blob);
            }
            (NewBlobs::Appended(_), None) => {}
            (NewBlobs::InMemory(kept), _) => drop(kept.insert(blob.hash, bytes.to_vec())),
        }
        Ok(blob)
    }

    /// Makes what was written outlast a power cut.
    pub(super) fn sync(&self) -> Result<()> {
        Ok(self
            .file
            .iter()
            .try_for_each(File::sync_data)
            .cannot("write", &self.path)?)
    }

    /// The bytes are checked against their hash, so that damage to the pack never reaches anyone's files.
    pub(super) fn get(&self, blob: Blob) -> Result<Vec<u8>> {
        if let NewBlobs::InMemory(kept) = &*self.new_blobs()
            && let Some(bytes) = kept.get(&blob.hash)
        {
            return Ok(bytes.clone());
        }
        let read = || -> io::Result<Vec<u8>> {
            let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let damaged = || io::Error::other("it is damaged");
            if blob.offset.saturating_add(blob.size) > file.metadata()?.len() {
                return Err(damaged());
            }
            let mut bytes = vec![0; blob.size as usize];
            file.read_exact_at(&mut bytes, blob.offset)?;
            if hash(&bytes) == blob.hash {
                Ok(bytes)
            } else {
                Err(damaged())
            }
        };
        Ok(read().cannot("read the snapshots in", &self.path)?)
    }

    /// The bytes of two versions. One without a copy has none.
    pub fn contents(&self, versions: [Option<Version>; 2]) -> Result<[Vec<u8>; 2]> {
        let [old, new] = versions.map(|version| {
            version
                .and_then(|version| version.blob())
                .map(|blob| self.get(blob))
                .transpose()
        });
        Ok([old?.unwrap_or_default(), new?.unwrap_or_default()])
    }

    /// The texts of these versions, unless one is something else. Where there is no file, the text is empty.
    pub fn texts<const N: usize>(
        &self,
        versions: [Option<Version>; N],
    ) -> Result<Option<[Vec<u8>; N]>> {
        let mut texts = [const { Vec::new() }; N];
        for (slot, version) in texts.iter_mut().zip(versions) {
            match version.map(|version| version.content) {
                Some(Content::File(blob)) => *slot = self.get(blob)?,
                Some(_) => return Ok(None),
                None => {}
            }
        }
        Ok((!texts.iter().any(|bytes| text::is_binary(bytes))).then_some(texts))
    }

    pub(super) fn put_deltas(&self, deltas: &[Delta]) -> Result<Blob> {
        self.put(
            &postcard::to_stdvec(deltas)
                .map_err(io::Error::other)
                .cannot("write", &self.path)?,
        )
    }

    /// The deltas of these lists, one list after the other.
    pub fn deltas(&self, lists: impl IntoIterator<Item = Blob>) -> Result<Vec<Delta>> {
        let mut deltas = Vec::new();
        for list in lists {
            let parsed = postcard::from_bytes::<Vec<Delta>>(&self.get(list)?);
            deltas.extend(
                parsed
                    .map_err(io::Error::other)
                    .cannot("read the snapshots in", &self.path)?,
            );
        }
        Ok(deltas)
    }

    fn new_blobs(&self) -> MutexGuard<'_, NewBlobs> {
        self.new_blobs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// A new run begins without the bytes of earlier ones if they take more than this, and more than the tree does.
const MOST_STALE_BYTES: u64 = 64 << 20;

/// Between two runs, deletes a pack of which a new run could use little.
pub(crate) fn drop_if_mostly_stale(files: &SessionFiles) -> Result<()> {
    let size = folder(files)
        .join("pack")
        .metadata()
        .map_or(0, |pack| pack.len());
    if size <= MOST_STALE_BYTES {
        return Ok(());
    }
    let _lock = Lock::exclusive(&files.lock(LockKind::Snapshots))?;
    let mut in_use = 0;
    let index = Index::left_by_earlier_run(files).unwrap_or_default();
    index.top.for_each(b"", &mut |_, _, node| {
        in_use += node.version.blob().map_or(0, |blob| blob.size)
    });
    if size > in_use + in_use.max(MOST_STALE_BYTES) {
        Index::remove_all_but(files, "", 0);
        files::remove(&folder(files))?;
    }
    Ok(())
}

pub(super) fn hash(bytes: &[u8]) -> BlobHash {
    let hash = xxhash_rust::xxh3::xxh3_128(bytes);
    ((hash >> 64) as u64, hash as u64)
}
