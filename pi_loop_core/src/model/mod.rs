//! The plain values that every other folder shares. Most are public, and the JSON that the commands print is
//! their serialized form.

pub(crate) mod advice;
pub(crate) mod blob;
pub(crate) mod brief;
pub(crate) mod caller;
pub(crate) mod change;
pub(crate) mod choices;
pub(crate) mod error;
pub(crate) mod log_entry;
pub(crate) mod message;
pub(crate) mod name;
pub(crate) mod outcome;
pub(crate) mod provider_error;
pub(crate) mod repo;
pub(crate) mod report;
pub(crate) mod requirement;
pub(crate) mod sandbox;
pub(crate) mod start;
pub(crate) mod status;
pub(crate) mod terminal;
pub(crate) mod terms;
pub(crate) mod variables;
