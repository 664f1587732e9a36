//! Claude Code, as `claude -p` with JSON lines in both directions.

mod dialect;
mod transcript;

use std::ffi::OsStr;
use std::process::Command;

use camino::Utf8PathBuf;
use serde_json::{Value, json};

use self::dialect::ClaudeDialect;
use super::headless::{self, instructions};
use super::{Agent, Driver, FULL_CAPABILITIES, Profile, Start, variables_of};
use crate::model::error::Result;
use crate::model::variables;
use crate::policy::sandbox::{self, trial};
use crate::sys::{files, program};

const PROTOCOL: &str = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
    --permission-prompt-tool stdio --permission-mode acceptEdits";
/// These would wait for a person, leave the tree, or go on after the turn.
const UNWANTED_TOOLS: &str = "AskUserQuestion,EnterPlanMode,EnterWorktree,CronCreate,ScheduleWakeup,Monitor,ListAgents,SendMessage";
const REPOS_SETTINGS: &[&str] = &[
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
];

pub(super) struct Claude;

impl Agent for Claude {
    fn profile(&self) -> Profile {
        Profile {
            name: "claude",
            capabilities: FULL_CAPABILITIES,
            install_advice: "run `npm install -g @anthropic-ai/claude-code`, or `claude update`",
            minimum_version: "2.1.358",
            needs_version_check: true,
            knows_prices: true,
            own_variables: Some(&[
                "ANTHROPIC_*",
                "CLAUDE_CONFIG_DIR",
                "CLAUDE_CODE_OAUTH_TOKEN",
                "CLAUDE_CODE_USE_*",
                "CLAUDE_CODE_MAX_*",
                "CLAUDE_CODE_DISABLE_*",
            ]),
        }
    }

    fn remembers(&self, conversation: &str) -> bool {
        transcript::find(conversation).is_some()
    }

    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>> {
        let files = start.journal.files();
        let rules = files.run_file("rules.md");
        files::replace(
            &rules,
            instructions::with_rules(
                start,
                &["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"],
            )
            .as_bytes(),
        )?;
        worker.args(PROTOCOL.split_whitespace());
        worker.args([
            "--append-system-prompt-file",
            rules.as_str(),
            "--disallowedTools",
            UNWANTED_TOOLS,
        ]);
        worker.args([
            "--add-dir",
            files.shared().path().as_str(),
            "--settings",
            &settings(worker, start).to_string(),
        ]);
        if !start.settings.trust {
            worker.args(["--setting-sources", "user"]);
        }
        let remembered = start.conversation(self);
        let conversation =
            remembered.map_or_else(|| projects(worker).join(new_id()), Utf8PathBuf::from);
        worker.args([
            if remembered.is_some() {
                "--resume"
            } else {
                "--session-id"
            },
            conversation.file_name().unwrap_or_default(),
        ]);
        worker.args(start.arguments);
        if let Some(model) = start.model() {
            worker.args(["--model", model.trim_start_matches(dialect::PROVIDER)]);
        }
        // The changes of a command in the background would be nobody's.
        worker.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
        let unsaved = remembered
            .and_then(transcript::find)
            .map(|file| transcript::unsaved_messages(&file, start.journal))
            .transpose()?;
        headless::connect(
            ClaudeDialect::new(
                conversation.into_string(),
                start,
                start.distrusts(REPOS_SETTINGS),
                unsaved.unwrap_or_default(),
            ),
            worker,
            start,
        )
    }
}

fn settings(worker: &Command, start: &Start) -> Value {
    let variables = variables_of(worker);
    let path = variables::path_of(&variables);
    let can_sandbox_itself = || {
        cfg!(target_os = "macos")
            || (program::find("socat", &path).is_some() && trial::working_bubblewrap(&path).is_ok())
    };
    let mut settings =
        json!({ "enabledPlugins": { "pi-loop@pi-loop": false }, "sandbox": { "enabled": false } });
    if start.settings.sandbox.is_none() && can_sandbox_itself() {
        let writable = sandbox::writable_outside_tree(start.journal.files(), &variables);
        settings["sandbox"] = json!({ "enabled": true, "allowUnsandboxedCommands": false, "filesystem": { "allowWrite": writable } });
    }
    settings
}

fn projects(worker: &Command) -> Utf8PathBuf {
    let variables = variables_of(worker);
    let variable = |name: &str| {
        variables
            .get(OsStr::new(name))
            .map(|value| value.display().to_string())
    };
    let usual = || format!("{}/.claude", variable("HOME").unwrap_or_default());
    Utf8PathBuf::from(variable("CLAUDE_CONFIG_DIR").unwrap_or_else(usual)).join("projects")
}

/// A random UUID.
fn new_id() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes())
        .into_uuid()
        .to_string()
}
