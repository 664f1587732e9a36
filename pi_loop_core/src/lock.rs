//! Advisory file locks. The kernel drops a lock when its holder dies, so one also serves as a sign of life.

use std::fs::File;
use std::{io, thread, time::Duration};

use camino::Utf8Path;

use crate::error::{Context, Result};

/// Held until dropped.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    pub fn exclusive(path: &Utf8Path) -> Result<Lock> {
        Lock::take(path, fs2::FileExt::lock_exclusive)
    }

    pub fn shared(path: &Utf8Path) -> Result<Lock> {
        Lock::take(path, fs2::FileExt::lock_shared)
    }

    pub fn exclusive_if_free(path: &Utf8Path) -> Result<Option<Lock>> {
        Lock::attempt(path, fs2::FileExt::try_lock_exclusive)
    }

    /// `None` if someone holds it for longer than a probe does.
    pub fn exclusive_unless_held(path: &Utf8Path) -> Result<Option<Lock>> {
        for _ in 0..50 {
            if let Some(lock) = Lock::exclusive_if_free(path)? {
                return Ok(Some(lock));
            }
            thread::sleep(Duration::from_millis(4));
        }
        Ok(None)
    }

    /// Probes with a shared lock, so that two probes do not take each other for the holder.
    pub fn is_held(path: &Utf8Path) -> Result<bool> {
        Ok(Lock::attempt(path, fs2::FileExt::try_lock_shared)?.is_none())
    }

    pub fn is_shared(path: &Utf8Path) -> Result<bool> {
        Ok(Lock::exclusive_if_free(path)?.is_none())
    }

    fn take(path: &Utf8Path, lock: fn(&File) -> io::Result<()>) -> Result<Lock> {
        let file = File::open(path).cannot("open the lock", path)?;
        lock(&file).cannot("lock", path)?;
        Ok(Lock(file))
    }

    fn attempt(path: &Utf8Path, lock: fn(&File) -> io::Result<()>) -> Result<Option<Lock>> {
        match Lock::take(path, lock) {
            Err(crate::Error::Io { source, .. }) if source.kind() == io::ErrorKind::WouldBlock => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

impl Drop for Lock {
    // Closing is not enough: a child that another thread is just starting shares the open file.
    fn drop(&mut self) {
        let _ = fs2::FileExt::unlock(&self.0);
    }
}
