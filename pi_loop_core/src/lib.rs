//! Hand work to the `pi` coding agent in tmux, sleep until it needs you, and review the result.
//!
//! Your program is the *supervisor*. It gives a task, the [`Brief`], to a *worker*, which runs in a detached terminal
//! and on Linux in a sandbox. When the worker is done or stuck, you wake with a [`Report`]. You then look at its diff,
//! send another instruction, and in the end commit. Everything goes through one handle, the [`Session`].
//!
//! This page is a guide. The crate needs no async runtime, and does all that the `pi-loop` commands do.
//!
//! # Launching a worker
//!
//! ```no_run
//! use pi_loop_core::{Brief, Rounds, Session, Tmux};
//!
//! fn main() -> pi_loop_core::Result<()> {
//!     pi_loop_core::run_helper_if_invoked();
//!
//!     let session = Session::builder("fix".parse()?, Brief::new("Fix the failing test.")?)
//!         .repo("../app")
//!         .key_file("deepseek.env")
//!         .check("cargo test")
//!         .fix(2)
//!         .launch(Tmux::default())?;
//!
//!     let report = session.watch()?;
//!     println!("{}\n{}", report.outcome, session.diff(Rounds::Latest)?);
//!     Ok(())
//! }
//! ```
//!
//! `launch` returns once the worker has the brief. When it has finished, `cargo test` runs, and a failure goes back
//! to it up to twice before `watch` returns. [`SessionBuilder`] has the other choices.
//!
//! The first line of `main` matters. The worker's terminal needs a program of ours, the *helper*, to take snapshots,
//! run the checks and guard the worker's commands. With [`run_helper_if_invoked`] your own program is the helper, and
//! nothing has to be installed. Otherwise name an installed `pi-loop` with [`SessionBuilder::helper`].
//!
//! # Answering a report
//!
//! Every way in which a worker can stop is an [`Outcome`]. An [`Error`] is a failure of ours, or a refusal.
//!
//! ```no_run
//! # use pi_loop_core::*;
//! # fn supervise(session: &Session) -> Result<()> {
//! let report = session.watch()?;
//! let has_failed = report.checks.iter().any(Check::has_failed);
//! match report.outcome {
//!     Outcome::Ping | Outcome::Idle if !has_failed => println!("ready for review"),
//!     Outcome::Stalled(_) => {
//!         session.send("Try another way.", Delivery::Now)?;
//!     }
//!     Outcome::Exited => session.resume(None, Force::No)?,
//!     other => println!("{other}: this needs a person"),
//! }
//! # Ok(()) }
//! ```
//!
//! You need not be watching when something happens. A report waits until it is read, and is then not given again.
//!
//! # Reviewing and committing
//!
//! A *round* is the work on one instruction. In a git repository the session knows which changes are the worker's,
//! whatever else is uncommitted there.
//!
//! ```no_run
//! # use pi_loop_core::*;
//! # fn review(session: &Session) -> Result<()> {
//! println!("{}", session.diff(Rounds::One(2))?);
//! session.undo(Some(2))?; // takes round 2 back, and keeps all other edits
//! session.stage(&[])?; // stages what is left of its work, for your `git commit`
//! session.purge(Force::No)?; // stops the worker, and deletes the session
//! # Ok(()) }
//! ```
//!
//! # Several workers at once
//!
//! Give each its own copy of the repository with [`SessionBuilder::worktree`]. One [`Watcher`] waits on them all, and
//! [`Session::apply`] merges a worker's changes into your tree.
//!
//! ```no_run
//! # use pi_loop_core::*;
//! # fn fan_out() -> Result<()> {
//! let mut sessions = Vec::new();
//! for (name, task) in [("docs", "Write a README."), ("tests", "Test the parser.")] {
//!     let builder = Session::builder(name.parse()?, Brief::new(task)?);
//!     sessions.push(builder.worktree("../worktrees").launch(Tmux::default())?);
//! }
//! for report in Watcher::new(sessions).wait()?.mark_read()? {
//!     println!("{} needs you: {}", report.session, report.outcome);
//! }
//! # Ok(()) }
//! ```
//!
//! A watcher also takes [time limits](Watcher::limits), and another thread can [cancel](Watcher::canceller) it.
//!
//! # Leaving a worker alone
//!
//! [`SessionBuilder::budget`] limits what it may spend, [`retry`](SessionBuilder::retry) sits out a provider's outage,
//! and [`escalate`](SessionBuilder::escalate) gives a failing round to a stronger model. These hold even after your
//! program has exited: dropping a [`Session`] leaves the worker running, and [`Session::open`] finds it again.
//!
//! # What this crate leaves to you
//!
//! It prints nothing and reads no config file, so pass [`SessionBuilder::key_file`] and the rest as values. Only the
//! store has a default in the home folder, which [`StateRoot`] describes. [`SessionBuilder::agent`] makes Claude Code
//! or Codex the worker. To use something other than tmux, implement [`Multiplexer`].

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
