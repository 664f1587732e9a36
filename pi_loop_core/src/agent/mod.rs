//! The one place where kinds of worker differ.
//!
//! An [`Agent`] builds its worker's command, turns the worker's events into our records, and delivers messages.
//! It explains a failed start by a record too. The rest of the crate sees only the capabilities that the agent
//! claimed at launch, and those records.
//!
//! To add an agent, implement both traits in a module here, and list it in [`AgentKind`]. One that speaks JSON
//! lines needs no driver of its own, but only a dialect for `headless/`.

mod claude;
mod codex;
mod headless;
mod pi;
mod plain;
pub(crate) mod script;

use std::process::Command;

pub(crate) use self::codex::hook::serve as serve_hook;
use crate::model::error::{Error, Result};
use crate::model::requirement::Requirement;
use crate::model::terminal::Terminal;
use crate::model::variables::Variables;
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

pub(crate) const PLAIN: &dyn Agent = &plain::Plain;

const FULL_CAPABILITIES: &[Capability] = &[
    Capability::Turns,
    Capability::Steer,
    Capability::Interrupt,
    Capability::Resume,
    Capability::Heartbeat,
];

/// A coding agent that can be the worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentKind {
    /// pi, with its own screen.
    #[default]
    Pi,
    /// Claude Code.
    Claude,
    /// Codex.
    Codex,
}

impl AgentKind {
    /// Every one of them.
    pub const ALL: &[AgentKind] = &[AgentKind::Pi, AgentKind::Claude, AgentKind::Codex];

    /// The usual name of its program.
    pub fn name(self) -> &'static str {
        self.agent().profile().name
    }

    /// The version that it must have, as this program and these arguments start it.
    pub fn requirement(self, command: impl IntoIterator<Item = impl Into<String>>) -> Requirement {
        requirement(self.agent(), command)
    }

    pub(crate) fn agent(self) -> &'static dyn Agent {
        match self {
            AgentKind::Pi => &pi::Pi,
            AgentKind::Claude => &claude::Claude,
            AgentKind::Codex => &codex::Codex,
        }
    }
}

pub(crate) fn requirement(
    agent: &dyn Agent,
    command: impl IntoIterator<Item = impl Into<String>>,
) -> Requirement {
    let command = command
        .into_iter()
        .map(Into::into)
        .chain(["--version".to_owned()]);
    let profile = agent.profile();
    Requirement::new(command, profile.minimum_version, profile.install_advice)
}

/// What is known of a kind of worker before it starts.
pub(crate) struct Profile {
    /// The name by which the settings know it.
    pub name: &'static str,
    pub capabilities: &'static [Capability],
    /// What to do if its program is not found, or is too old.
    pub install_advice: &'static str,
    /// The oldest release that is known to work.
    pub minimum_version: &'static str,
    /// Whether the launch must ask for the version, because one that is too old would fail in some obscure way.
    pub needs_version_check: bool,
    /// False if it can tell the cost of no model at all.
    pub knows_prices: bool,
    /// The variables that hold its login and its choice of provider. `None` if those may have any name.
    pub own_variables: Option<&'static [&'static str]>,
}

/// A kind of worker.
pub(crate) trait Agent: Sync {
    fn profile(&self) -> Profile;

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
    /// The shell command that runs [`serve_hook`], also inside the sandbox.
    pub hook_command: String,
}

impl Start<'_> {
    /// The conversation to go on with, if there is one and the agent still has it.
    fn conversation(&self, agent: &dyn Agent) -> Option<&str> {
        let last = self.journal.state().conversation.as_deref();
        last.filter(|conversation| agent.remembers(conversation))
    }

    /// The model to name to the agent. A conversation that was last on the stronger one must not stay there.
    fn model(&self) -> Option<&str> {
        let state = self.journal.state();
        let usual = state
            .model
            .as_deref()
            .filter(|_| state.round.escalation.is_some());
        self.settings.model.as_deref().or(usual)
    }

    /// Whether the repo has one of these files, and the agent is not to load it.
    fn distrusts(&self, names: &[&str]) -> bool {
        !self.settings.trust
            && headless::instructions::files_called(self.settings, names)
                .iter()
                .any(|file| file.exists())
    }
}

fn variables_of(worker: &Command) -> Variables {
    worker
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
        .collect()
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
    AgentKind::ALL
        .iter()
        .map(|kind| kind.agent())
        .chain([PLAIN])
        .find(|agent| agent.profile().name == settings.agent)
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
