//! What a worker may do and see: the rules, the guard that enforces them, its environment, and the secrets that
//! must not come back out.

pub(crate) mod environment;
pub(crate) mod guard;
pub(crate) mod key_file;
pub(crate) mod rules;
pub(crate) mod secrets;
