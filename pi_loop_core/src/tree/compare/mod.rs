//! Working with deltas without touching a tree: joining them, listing them and drawing them as a patch.

pub(crate) mod hunks;
pub(crate) mod listing;
pub(super) mod merge;
pub(crate) mod net;
pub(crate) mod patch;
pub(super) mod renames;
pub(crate) mod text;
