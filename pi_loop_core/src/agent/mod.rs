//! The one place where kinds of worker differ.
//!
//! An [`Agent`] builds its worker's command, turns the worker's events into our records, and delivers messages.
//! It explains a failed start by a record too. The rest of the crate sees only the capabilities that the agent
//! claimed at launch, and those records.
//!
//! To add an agent, implement both traits in a module here, list it in [`AGENTS`], and give `SessionBuilder` a
//! method that chooses it.

mod pi;
mod plain;
pub(crate) mod script;

use std::process::Command;

use crate::model::error::{Error, Result};
use crate::model::terminal::Terminal;
use crate::ping::protocol::PingProtocol;
use crate::policy::rules::Rules;
use crate::policy::sandbox;
use crate::state::capability::Capability;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::dir_watcher::Waker;
use crate::terminal::Multiplexer;

pub(crate) const PI: &dyn Agent = &pi::Pi;
pub(crate) const PLAIN: &dyn Agent = &plain::Plain;
const AGENTS: [&dyn Agent; 2] = [PI, PLAIN];

/// A kind of worker.
pub(crate) trait Agent: Sync {
    /// The name by which the settings know it.
    fn name(&self) -> &'static str;

    fn capabilities(&self) -> &'static [Capability];

    /// What to do if its program is not found.
    fn install_advice(&self) -> &'static str;

    /// Whether a resumed worker would still have `conversation`, which is from its last [`Record::Ready`].
    fn remembers(&self, conversation: &str) -> bool;

    /// Gives `worker` its arguments and whatever else ties it to the session. The keeper runs it afterwards.
    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>>;
}

/// The keeper's line to one process of a worker. Its methods run on the keeper's loop, so they must not wait
/// for the worker.
pub(crate) trait Driver {
    /// What has happened since the last call, oldest first. The keeper masks and records it.
    fn take_events(&mut self) -> Vec<Event>;

    /// Hands the worker what the state offers it, if anything. This is called after every change. A tool call or
    /// a turn must not be let go before `State::may_start` allows it.
    fn deliver(&mut self, session: &SessionView) -> Result<()>;
}

pub(crate) enum Event {
    Record(Record),
    /// The worker has made progress that is not worth a record.
    Heartbeat,
}

/// What an agent has to go on when it starts a worker.
pub(crate) struct Start<'a> {
    pub journal: &'a Journal,
    pub settings: &'a Settings,
    /// The user's arguments for the worker's program.
    pub arguments: &'a [String],
    /// Ends the keeper's sleep. A driver calls it when it has new events.
    pub waker: Waker,
}

/// What a driver has to go on when it delivers.
pub(crate) struct SessionView<'a> {
    pub journal: &'a Journal,
    pub mux: &'a dyn Multiplexer,
    pub terminal: &'a Terminal,
}

/// The agent that a session was launched with.
pub(crate) fn of(settings: &Settings) -> Result<&'static dyn Agent> {
    let unknown = || {
        Error::program(
            "the helper",
            format!("it has no agent `{}`; upgrade pi-loop", settings.agent),
        )
    };
    AGENTS
        .into_iter()
        .find(|agent| agent.name() == settings.agent)
        .ok_or_else(unknown)
}

/// What every worker is told besides its task: the ping protocol and the guardrails.
pub(crate) fn standing_rules(files: &SessionFiles, settings: &Settings) -> String {
    let protocol = PingProtocol::new(files.dir().clone()).instructions();
    let mut rules = format!("{protocol}\n{}", Rules(&settings.guardrails).instructions());
    if !settings.protect.is_empty() {
        rules += &format!(
            "\n- Never change, add or delete files that match: {}.",
            settings.protect.join(", ")
        );
    }
    if let Some(sandbox) = sandbox::instructions(settings) {
        rules += &format!("\n{sandbox}");
    } else if let Some(worktree) = &settings.worktree {
        let copy = &worktree.path;
        let origin = &worktree.origin.top;
        rules += &format!(
            "\n- {copy} is your own copy of {origin}. Edit only the copy, whichever the task names."
        );
    }
    rules
}
