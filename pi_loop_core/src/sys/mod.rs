//! What any program needs of the operating system: files, locks, file events, processes and text. Nothing
//! here knows what a session is.

pub(crate) mod clock;
pub(crate) mod deadline;
pub(crate) mod dir_watcher;
pub(crate) mod fifo;
pub(crate) mod files;
pub(crate) mod io_failure;
pub(crate) mod lock;
pub(crate) mod processes;
pub(crate) mod program;
pub(crate) mod sweep;
pub(crate) mod text;
