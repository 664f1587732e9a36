//! The real Claude Code as the supervisor, in a tmux session called `boss`.

use std::env;
use std::process::Command;

use serde_json::json;

use super::{Rig, tool};

/// Set for a program that [`again_on_loopback`] has started.
pub const ON_LOOPBACK: &str = "ON_LOOPBACK_ALONE";

/// Runs this program again where nothing can be reached but loopback.
pub fn again_on_loopback(arguments: &[&str]) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    unshare
        .arg(env::current_exe().unwrap())
        .args(arguments)
        .env(ON_LOOPBACK, "1");
    unshare
}

pub fn install_claude(rig: &mut Rig) {
    rig.link("claude", &tool("claude/node_modules/.bin/claude"));
    let known = json!({ "hasCompletedOnboarding": true, "projects": { rig.repo.as_str(): { "hasTrustDialogAccepted": true } } });
    rig.write("~/.claude.json", &known.to_string());
    let url = format!("http://127.0.0.1:{}", rig.model.port);
    let quiet = [
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
        ("SHELL", "/bin/bash"),
    ];
    let variables = [
        ("ANTHROPIC_BASE_URL", url.as_str()),
        ("ANTHROPIC_AUTH_TOKEN", "made-up"),
    ]
    .into_iter()
    .chain(quiet);
    rig.env
        .extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
}

pub fn start_claude(rig: &Rig, flags: &str) {
    rig.ok(&format!(
        "tmux new -d -s boss -x 120 -y 40 claude --permission-mode default {flags}"
    ));
    rig.await_screen("boss", "for shortcuts");
}

pub fn submit(rig: &Rig, text: &str) {
    rig.type_in("boss", text);
    rig.ok("tmux send-keys -t boss Enter");
}
