//! Codex, as `codex app-server`.

mod dialect;
pub(super) mod hook;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use self::dialect::CodexDialect;
use super::headless::{self, instructions};
use super::{Agent, Driver, FULL_CAPABILITIES, Profile, Start, variables_of};
use crate::model::error::Result;
use crate::policy::sandbox;
use crate::sys::deadline::Deadline;
use crate::sys::program;

const REPOS_SETTINGS: &[&str] = &[".codex/config.toml", ".codex/hooks.json"];

pub(super) struct Codex;

impl Agent for Codex {
    fn profile(&self) -> Profile {
        Profile {
            name: "codex",
            capabilities: FULL_CAPABILITIES,
            install_advice: "run `npm install -g @openai/codex`",
            minimum_version: "0.177.4",
            needs_version_check: true,
            knows_prices: false,
            own_variables: Some(&["OPENAI_*", "CODEX_API_KEY"]),
        }
    }

    /// A conversation is a file, whose name ends in the id of the thread.
    fn remembers(&self, conversation: &str) -> bool {
        Path::new(conversation).exists()
    }

    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>> {
        let settings = start.settings;
        // Left to itself, Codex would write its trust in the repo into the user's config.
        let trust = if settings.trust {
            "trusted"
        } else {
            "untrusted"
        };
        let mut projects = vec![
            settings.tree_as_seen(),
            settings.workdir_as_seen(),
            &settings.repo,
        ];
        projects.extend(settings.users_repo().map(|repo| repo.top.as_path()));
        projects.sort();
        projects.dedup();
        let projects: Vec<String> = projects
            .iter()
            .map(|path| format!("{}={{trust_level=\"{trust}\"}}", json!(path)))
            .collect();
        let mut config = vec![
            format!("projects={{{}}}", projects.join(",")),
            format!(
                "hooks.PreToolUse=[{{hooks=[{{type=\"command\",command={},timeout=3600}}]}}]",
                json!(start.hook_command)
            ),
            // A login shell would put other folders before the guard.
            "allow_login_shell=false".into(),
            "approval_policy=\"never\"".into(),
        ];
        config.extend(sandbox_config(worker, start));
        worker.arg("app-server");
        for setting in config {
            worker.args(["-c", &setting]);
        }
        worker.args(start.arguments);

        let remembered = start.conversation(self);
        let rules = instructions::with_rules(start, &["AGENTS.override.md", "AGENTS.md"]);
        let dialect = CodexDialect::new(
            start,
            remembered,
            rules,
            variables_of(worker),
            start.distrusts(REPOS_SETTINGS),
        )?;
        headless::connect(dialect, worker, start)
    }
}

fn sandbox_config(worker: &Command, start: &Start) -> Vec<String> {
    let variables = variables_of(worker);
    let can_sandbox_itself = || {
        let mut trial = Command::new(worker.get_program());
        trial
            .args(["sandbox", "--", "true"])
            .env_clear()
            .envs(&variables);
        program::run(&mut trial, b"", &Deadline::after(Duration::from_secs(20)))
            .is_ok_and(|output| output.status.success())
    };
    if start.settings.sandbox.is_some() || !can_sandbox_itself() {
        return vec!["sandbox_mode=\"danger-full-access\"".into()];
    }
    let writable = json!(sandbox::writable_outside_tree(
        start.journal.files(),
        &variables
    ));
    vec![
        "sandbox_mode=\"workspace-write\"".into(),
        format!("sandbox_workspace_write={{network_access=true,writable_roots={writable}}}"),
    ]
}
