//! Who a supervisor is, so that two of them do not take each other's sessions.

use std::env;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::sys::{files, processes};

/// The variable in which each supervising agent gives its commands the id of its conversation.
const CONVERSATION_VARIABLES: [&str; 3] =
    ["CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "PI_SESSION_ID"];
/// Claude Code gets a new conversation at `/clear`, and stays the same process.
const PROCESS_VARIABLE: &str = "CLAUDE_PID";

const MOST_CONVERSATIONS: usize = 20;

/// Whoever gives a command: the place where they work and, for an agent, its conversation.
///
/// A session belongs to the agent that launched it or last instructed it. It also belongs to any person or program
/// that works in the repo that it was launched for, or in the one that it was launched from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The top of the repository, or outside git the folder.
    place: Utf8PathBuf,
    conversations: Vec<String>,
    /// The agent's process id, and the second at which that process started.
    process: Option<(u32, u64)>,
}

impl Caller {
    /// The caller of this process, by its folder and by the variables that Claude Code, Codex and pi set.
    pub fn current() -> Caller {
        let conversations = CONVERSATION_VARIABLES
            .iter()
            .filter_map(|name| env::var(name).ok());
        let pid = env::var(PROCESS_VARIABLE)
            .ok()
            .and_then(|pid| pid.parse().ok());
        Caller {
            conversations: conversations.filter(|id| !id.is_empty()).collect(),
            process: pid.and_then(|pid| Some((pid, processes::start_time(pid)?))),
            ..Caller::in_folder(".")
        }
    }

    /// A person or a program that works in this folder.
    pub fn in_folder(folder: impl AsRef<Utf8Path>) -> Caller {
        Caller {
            place: place_of(folder.as_ref()),
            ..Caller::default()
        }
    }

    /// The same caller, as an agent in this conversation.
    #[must_use]
    pub fn in_conversation(mut self, id: impl Into<String>) -> Caller {
        self.conversations = vec![id.into()];
        self
    }

    /// Whether `folder` is in the caller's repository.
    pub fn works_in(&self, folder: &Utf8Path) -> bool {
        self.place == place_of(folder)
    }

    pub(crate) fn place(&self) -> &Utf8Path {
        &self.place
    }

    pub(crate) fn process(&self) -> Option<(u32, u64)> {
        self.process
    }

    pub(crate) fn is_agent(&self) -> bool {
        !self.conversations.is_empty()
    }

    pub(crate) fn is_same_agent(&self, other: &Caller) -> bool {
        let is_same_process = self.process.is_some() && self.process == other.process;
        is_same_process
            || self
                .conversations
                .iter()
                .any(|id| other.conversations.contains(id))
    }

    /// False if that is not known.
    fn is_running(&self) -> bool {
        self.process
            .is_some_and(|(pid, start)| processes::start_time(pid) == Some(start))
    }

    /// False if that is not known.
    pub(crate) fn has_ended(&self) -> bool {
        self.process.is_some() && !self.is_running()
    }

    /// Like [`Caller::is_same_agent`], but a process that runs is not the same as another in its conversation.
    pub(crate) fn is_one_with(&self, other: &Caller) -> bool {
        self.is_same_agent(other) && (self.process == other.process || !self.is_running())
    }

    /// Notes the present conversation and process of the same agent. It may go back to an earlier conversation.
    pub(crate) fn follow(&mut self, agent: &Caller) {
        let earlier = self
            .conversations
            .iter()
            .filter(|id| !agent.conversations.contains(id));
        self.conversations = agent
            .conversations
            .iter()
            .chain(earlier)
            .take(MOST_CONVERSATIONS)
            .cloned()
            .collect();
        self.process = agent.process;
    }

    /// Takes over what tells `agent` from other agents, and keeps the place.
    pub(crate) fn become_agent(&mut self, agent: &Caller) {
        self.conversations = agent.conversations.clone();
        self.process = agent.process;
    }
}

fn place_of(folder: &Utf8Path) -> Utf8PathBuf {
    let folder = files::resolve(&files::absolute(folder));
    let top = folder
        .ancestors()
        .find(|above| files::exists(&above.join(".git")));
    top.unwrap_or(&folder).to_owned()
}
