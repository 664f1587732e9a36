//! The integration tests: real tmux, real git, and the real pi on a scripted model. `tests/run` installs the
//! tools that they need.

mod accounting;
mod accounting_model;
mod callback;
mod check_reports;
mod checks;
mod claude;
mod faults;
mod guard;
mod keeper;
mod landing;
mod launch;
mod layout;
mod library;
mod messages;
mod models;
mod no_loss;
mod outcomes;
mod owners;
mod pings;
mod remote;
mod review;
mod rig;
mod sandbox;
mod sandbox_work;
mod secrets;
mod setup;
mod soak;
mod store;
mod tmux;
mod upgrade;
mod wake_ups;
mod worktree_isolation;
mod worktrees;
