//! Hand work to the `pi` coding agent in tmux, sleep until it needs you, and review the result.
//!
//! A *supervisor* (your program) hands a [`Brief`] to a *worker* (`pi`), which runs in a detached terminal.
//! The two share only a [`StateDir`]. The worker writes a summary and *pings*; the supervisor wakes with a
//! [`Report`], reviews the round's diff, sends a follow-up and waits again. Only the supervisor commits.
//!
//! ```no_run
//! use pi_loop_core::{Brief, Delivery, Outcome, Rounds, Session, Tmux};
//!
//! fn main() -> pi_loop_core::Result<()> {
//!     pi_loop_core::run_helper_if_invoked();
//!
//!     let session = Session::builder("fix".parse()?, Brief::from_file("brief.md")?)
//!         .repo("../app")
//!         .check("cargo test")
//!         .launch(Tmux::default())?;
//!
//!     match session.watch()?.outcome {
//!         Outcome::Ping | Outcome::Idle => println!("{}", session.diff(Rounds::Latest)?),
//!         Outcome::Stalled(_) => { session.send("Try another way.", Delivery::Now)?; }
//!         other => eprintln!("{other}"),
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # The helper
//!
//! The worker's terminal needs a program of ours, to record how the worker ends, guard its commands and be its
//! `pi-notify`. With [`run_helper_if_invoked`] at the top of `main`, your program is that program, and nothing
//! has to be installed. Otherwise name an installed `pi-loop` with [`SessionBuilder::helper`].
//!
//! # Waiting
//!
//! [`Session::watch`] blocks until there is something to tell. Every way in which a worker can stop is an
//! [`Outcome`], not an error; an [`Error`] is a failure of ours. Nothing is lost and nothing is reported twice,
//! whether or not anyone was watching when it happened.
//!
//! A [`Watcher`] waits on several sessions, takes time limits, and can be cancelled from another thread:
//!
//! ```no_run
//! # use pi_loop_core::*;
//! # fn main() -> Result<()> {
//! let watcher = Watcher::new(Session::list(StateDir::DEFAULT_ROOT, Tmux::default())?);
//! let canceller = watcher.canceller();
//! let waiting = std::thread::spawn(move || watcher.wait()?.mark_read());
//! canceller.cancel();
//! # Ok(()) }
//! ```
//!
//! # Reviewing
//!
//! A *round* runs from an instruction that reaches an idle worker until it settles or dies. In a git
//! repository [`Session::diff`] shows a round's own changes, whatever else is uncommitted, and
//! [`Session::undo`] takes them back. With [`SessionBuilder::worktree`] the worker edits a copy, which
//! [`Session::apply`] merges in.
//!
//! # What this crate leaves to you
//!
//! It prints nothing and reads no config file: pass [`SessionBuilder::key_file`] and the rest as values. Only the
//! store has a default in the home directory, which [`StateRoot`] describes. Dropping a [`Session`] leaves the worker running; [`Session::open`] finds it again.
//! To use something other than tmux, implement [`Multiplexer`].

#![deny(missing_docs)]

// Each of these imports only from those that are listed after it.
mod session;

mod keeper;

mod agent;

mod report;

mod ping;

mod policy;

mod terminal;

mod tree;

mod store;

mod state;

mod model;

mod sys;

pub use crate::agent::AgentKind;
pub use crate::keeper::helper::{run_helper_if_invoked, run_helper_with};
pub use crate::model::advice::Advice;
pub use crate::model::brief::Brief;
pub use crate::model::caller::Caller;
pub use crate::model::change::{
    Author, Change, ChangeKind, IgnoredChange, Merged, OtherChange, Uncovered, UncoveredReason,
};
pub use crate::model::choices::{Force, Guardrails, Limits};
pub use crate::model::error::{
    Error, FolderProblem, LinkProblem, NameUser, Result, TextProblem, WayBack,
};
pub use crate::model::log_entry::{LogEntry, LogKind};
pub use crate::model::message::{Behind, Delivery, Message, Obstacle, Receipt, Sent};
pub use crate::model::name::SessionName;
pub use crate::model::outcome::{Exit, Outcome, OutcomeKind, Stall, WorkerState};
pub use crate::model::report::{
    Before, Check, Duty, Earlier, Failure, Ping, Report, Usage, Violation,
};
pub use crate::model::requirement::Requirement;
pub use crate::model::sandbox::{SandboxMode, SandboxProblem};
pub use crate::model::start::{LaunchNote, StartFailure};
pub use crate::model::status::{CheckResult, Status};
pub use crate::model::terminal::Terminal;
pub use crate::model::terms::{Budget, Escalation, EscalationCause, Limit};
pub use crate::ping::protocol::PingProtocol;
pub use crate::policy::sandbox::trial::try_sandbox;
pub use crate::session::Session;
pub use crate::session::apply::ApplyOptions;
pub use crate::session::builder::SessionBuilder;
pub use crate::session::diff::{Diff, DiffOptions, Rounds};
pub use crate::session::tidy::KeptFor;
pub use crate::session::undo::UndoOptions;
pub use crate::session::watch::stand_by::StandBy;
pub use crate::session::watch::{Canceller, Wake, Watcher};
pub use crate::store::state_dir::{StateDir, StateRoot};
pub use crate::terminal::Multiplexer;
pub use crate::terminal::tmux::Tmux;
