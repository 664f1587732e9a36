//! How a worker calls its supervisor: pings, the summary that goes with them, and callbacks.

pub(crate) mod callback;
pub(crate) mod ping_files;
pub(crate) mod protocol;
pub(crate) mod summary;
