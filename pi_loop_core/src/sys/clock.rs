//! A clock that several of our processes can compare.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since a fixed moment of this boot. Setting the date does not move it, and on Linux neither does a
/// suspend. Unlike an `Instant`, it can be written to a file.
pub(crate) fn monotonic() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}
