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
//! It prints nothing, reads no config file and knows no home directory: pass [`SessionBuilder::key_file`] and
//! the rest as values. Dropping a [`Session`] leaves the worker running; [`Session::open`] finds it again.
//! To use something other than tmux, implement [`Multiplexer`].

#![deny(missing_docs)]

mod bell;
mod brief;
mod callback;
mod environment;
mod error;
mod files;
mod git;
mod guard;
mod guardrails;
mod handover;
mod helper;
mod journal;
mod lock;
mod multiplexer;
mod name;
mod neighbours;
mod observer;
mod ping;
mod processes;
mod program;
mod record;
mod report;
mod rounds;
mod secrets;
mod session;
mod settings;
mod state;
mod state_dir;
mod summary;
mod text;
mod tmux;
mod watch;

pub use crate::brief::Brief;
pub use crate::error::{Error, Result};
pub use crate::guardrails::Guardrails;
pub use crate::helper::{run_helper_if_invoked, run_helper_with};
pub use crate::multiplexer::{Multiplexer, Terminal};
pub use crate::name::SessionName;
pub use crate::ping::{PingProtocol, PingRequest};
pub use crate::record::Delivery;
pub use crate::report::{
    Change, Check, Earlier, Exit, Outcome, Ping, Report, Stall, Usage, Violation, WorkerState,
};
pub use crate::session::{
    Diff, DiffOptions, LogEntry, Merged, Receipt, Rounds, Sent, Session, SessionBuilder, Status,
};
pub use crate::settings::Limits;
pub use crate::state::{MIN_PI_VERSION, is_at_least};
pub use crate::state_dir::StateDir;
pub use crate::text::{one_line, printable, read_text};
pub use crate::tmux::Tmux;
pub use crate::watch::{Canceller, Wake, Watcher};
