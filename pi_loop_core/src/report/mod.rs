//! Making reports. A watcher does that for its caller, and the keeper for the user's `on_wake` command.

pub(crate) mod archive;
pub(crate) mod compose;
pub(crate) mod neighbours;
pub(crate) mod screen;
mod short_patch;
pub(crate) mod stall;
pub(crate) mod tree_news;
