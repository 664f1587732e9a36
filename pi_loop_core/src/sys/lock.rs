//! Advisory file locks. The kernel drops a lock when its holder dies, so a lock also serves as a sign of life.
//!
//! `File` has methods of the same names as `fs2`'s, which is why those are called by their full path.

use std::fs::File;
use std::time::Duration;
use std::{io, thread};

use camino::Utf8Path;
use rustix::fs::OFlags;

use super::deadline::Deadline;
use super::files;
use super::io_failure::{Context, IoResult};

/// A lock on a file or a folder, held until this is dropped. A lock file that is missing is made.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    pub fn exclusive(path: &Utf8Path) -> IoResult<Lock> {
        Lock::take(path, fs2::FileExt::lock_exclusive)
    }

    /// Locks a folder exclusively. Unlike a lock file, one that is missing is an error.
    pub fn folder(path: &Utf8Path) -> IoResult<Lock> {
        let folder = File::open(path).cannot("open", path)?;
        fs2::FileExt::lock_exclusive(&folder).cannot("lock", path)?;
        Ok(Lock(folder))
    }

    pub fn shared(path: &Utf8Path) -> IoResult<Lock> {
        Lock::take(path, fs2::FileExt::lock_shared)
    }

    /// Returns `None` at once if someone holds the lock.
    pub fn exclusive_if_free(path: &Utf8Path) -> IoResult<Option<Lock>> {
        Lock::attempt(path, fs2::FileExt::try_lock_exclusive)
    }

    /// Fails with a time-out if someone holds the lock until `deadline`.
    pub fn exclusive_by(path: &Utf8Path, deadline: &Deadline) -> IoResult<Lock> {
        loop {
            if let Some(lock) = Lock::exclusive_if_free(path)? {
                return Ok(lock);
            }
            deadline.remaining().cannot("lock", path)?;
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Whether someone holds the lock exclusively. The probe is a shared lock, so that two probes do not take
    /// each other for the holder.
    pub fn is_held(path: &Utf8Path) -> IoResult<bool> {
        Ok(!Lock::was_never_taken(path)
            && Lock::attempt(path, fs2::FileExt::try_lock_shared)?.is_none())
    }

    /// Whether anyone holds the lock, even as a shared one. The probe is an exclusive lock, and two probes would take
    /// each other for a holder. So they take turns, by the lock at `turns`.
    pub fn has_any_holder(path: &Utf8Path, turns: &Utf8Path) -> IoResult<bool> {
        if Lock::was_never_taken(path) {
            return Ok(false);
        }
        // Where files are read-only, the file for the turns may be missing for good.
        let _turn = Lock::exclusive(turns).ok();
        let is_held = Lock::exclusive_if_free(path)?.is_none();
        Ok(is_held)
    }

    /// A probe makes no file, so that it works where files are read-only.
    fn was_never_taken(path: &Utf8Path) -> bool {
        !files::exists(path) && path.parent().is_some_and(Utf8Path::exists)
    }

    fn take(path: &Utf8Path, lock: fn(&File) -> io::Result<()>) -> IoResult<Lock> {
        let file = match files::optional(File::open(path)).cannot("open the lock", path)? {
            Some(file) => file,
            None => {
                files::open(path, OFlags::RDONLY | OFlags::CREATE).cannot("make the lock", path)?
            }
        };
        lock(&file).cannot("lock", path)?;
        Ok(Lock(file))
    }

    fn attempt(path: &Utf8Path, lock: fn(&File) -> io::Result<()>) -> IoResult<Option<Lock>> {
        match Lock::take(path, lock) {
            Err(failure) if failure.source.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Drop for Lock {
    // Closing the file is not enough: a child that another thread is just starting shares it.
    fn drop(&mut self) {
        let _ = fs2::FileExt::unlock(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_do_not_take_each_other_for_a_holder() {
        let folder = tempfile::tempdir().unwrap();
        let folder = Utf8Path::from_path(folder.path()).unwrap();
        let probe = || Lock::has_any_holder(&folder.join("lock"), &folder.join("turns")).unwrap();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(!(0..5000).any(|_| probe())));
            }
        });
        let _held = Lock::shared(&folder.join("lock")).unwrap();
        assert!(probe());
    }
}
