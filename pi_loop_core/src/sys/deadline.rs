//! The time by which a piece of work must end.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A time limit. Clones share it, so one thread can shorten the limit of work that another is doing.
#[derive(Clone, Debug)]
pub(crate) struct Deadline {
    start: Instant,
    limit: Arc<Mutex<Duration>>,
}

impl Deadline {
    pub fn after(limit: Duration) -> Deadline {
        Deadline {
            start: Instant::now(),
            limit: Arc::new(Mutex::new(limit)),
        }
    }

    pub fn never() -> Deadline {
        Deadline::after(Duration::MAX)
    }

    /// Leaves the work at most `rest` from now.
    pub fn shorten_to(&self, rest: Duration) {
        let mut limit = self.limit();
        *limit = (*limit).min(self.start.elapsed() + rest);
    }

    /// The time that is left, or an error that names the limit once it has passed.
    pub fn remaining(&self) -> io::Result<Duration> {
        let limit = *self.limit();
        limit.checked_sub(self.start.elapsed()).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer within {limit:.1?}"),
            )
        })
    }

    fn limit(&self) -> MutexGuard<'_, Duration> {
        self.limit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
