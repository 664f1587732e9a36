//! The pi coding agent. It runs with its own TUI, and with `bridge.ts` as an extension.

mod bridge;

use std::path::Path;
use std::process::Command;

use self::bridge::Bridge;
use super::{Agent, AgentKind, Driver, FULL_CAPABILITIES, Start};
use crate::model::error::Result;
use crate::model::requirement::Requirement;
use crate::state::capability::Capability;

/// The oldest pi that the bridge works with.
const MINIMUM_VERSION: &str = "1.0.3";
const INSTALL_ADVICE: &str =
    "with Node 22.19 or later, run `npm install -g @earendil-works/pi-coding-agent`";

/// pi's options that choose a conversation by themselves.
const CONVERSATION_SWITCHES: &[&str] = &["-c", "--continue", "-r", "--resume"];
/// pi's options that choose a conversation by the next argument.
const CONVERSATION_OPTIONS: &[&str] = &["--session", "--session-id", "--fork"];

pub(super) struct Pi;

impl Requirement {
    /// pi, as this program and these arguments start it.
    pub fn pi(command: impl IntoIterator<Item = impl Into<String>>) -> Requirement {
        AgentKind::Pi.requirement(command)
    }
}

impl Agent for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn capabilities(&self) -> &'static [Capability] {
        FULL_CAPABILITIES
    }

    fn minimum_version(&self) -> &'static str {
        MINIMUM_VERSION
    }

    fn install_advice(&self) -> &'static str {
        INSTALL_ADVICE
    }

    /// A conversation is a file. pi saves it only once it has a message, and not at all under `--no-session`.
    fn remembers(&self, conversation: &str) -> bool {
        Path::new(conversation).exists()
    }

    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>> {
        match start
            .journal
            .state()
            .conversation
            .as_deref()
            .filter(|file| self.remembers(file))
        {
            // It is named by its file, because `--continue` would open whichever one in the folder is the latest.
            Some(file) => worker
                .args(without_conversation_options(start.arguments))
                .args(["--session", file]),
            None => worker.args(start.arguments),
        };
        if let Some(model) = start.model() {
            worker.args(["--model", model]);
        }
        if start.settings.trust {
            worker.arg("--approve");
        }
        Ok(Box::new(Bridge::attach(worker, start)?))
    }
}

fn without_conversation_options(arguments: &[String]) -> Vec<&String> {
    let mut kept = Vec::new();
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        if CONVERSATION_OPTIONS.contains(&argument.as_str()) {
            rest.next();
        } else if !CONVERSATION_SWITCHES.contains(&argument.as_str()) {
            kept.push(argument);
        }
    }
    kept
}
