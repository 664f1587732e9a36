//! The pi coding agent. It runs with its own TUI, and with `bridge.ts` as an extension.

mod bridge;

use std::path::Path;
use std::process::Command;

use self::bridge::Bridge;
use super::{Agent, AgentKind, Driver, FULL_CAPABILITIES, Profile, Start};
use crate::model::error::Result;
use crate::model::requirement::Requirement;

/// The oldest pi that the bridge works with.
const MINIMUM_VERSION: &str = "1.0.3";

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
    fn profile(&self) -> Profile {
        Profile {
            name: "pi",
            capabilities: FULL_CAPABILITIES,
            install_advice: "with Node 22.19 or later, run `npm install -g @earendil-works/pi-coding-agent`",
            minimum_version: MINIMUM_VERSION,
            // The bridge tells of a pi that is too old.
            needs_version_check: false,
            knows_prices: true,
            own_variables: None,
        }
    }

    /// A conversation is a file. pi saves it only once it has a message, and not at all under `--no-session`.
    fn remembers(&self, conversation: &str) -> bool {
        Path::new(conversation).exists()
    }

    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>> {
        match start.conversation(self) {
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
