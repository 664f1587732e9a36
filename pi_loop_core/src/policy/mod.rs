//! What a worker may do and see: the rules, the sandbox and the guard that enforce them, its environment, and the secrets that
//! must not come back out.

pub(crate) mod environment;
pub(crate) mod guard;
pub(crate) mod key_file;
pub(crate) mod rules;
pub(crate) mod sandbox;
pub(crate) mod secrets;
