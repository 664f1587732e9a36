//! What Claude Code's hooks run. `plugin/hooks/hooks.json` says at which events.

use std::env;
use std::io::{self, Write};

use clap::Parser;
use pi_loop_core::{Caller, StandBy};
use serde::Deserialize;
use serde_json::json;

use super::{inspect, watch};
use crate::args::{Command, Hook, PiLoop, PiWatch};
use crate::config::Config;
use crate::exit::{self, Failure, Result};
use crate::{output, render};

/// What a shell gives a meaning to, but for quotes. A line with any of these may be more than one command.
const SHELL_SYNTAX: &str = ";&|<>()$`\\{}~#!";
/// Outside quotes, these become the names of files, and one of those could be `--exact`.
const WILDCARDS: &str = "[]*?";

/// What Claude Code gives a hook on standard input.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    session_id: String,
    /// Why a session starts, such as `compact`.
    source: String,
    tool_input: ToolInput,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolInput {
    command: String,
    #[serde(rename = "dangerouslyDisableSandbox")]
    leaves_sandbox: bool,
}

pub fn run(hook: Hook) -> Result<u8> {
    let event: Event = serde_json::from_reader(io::stdin().lock()).map_err(|error| {
        Failure::Other(format!(
            "standard input is no event of Claude Code's: {error}"
        ))
    })?;
    match hook {
        // A worker that is Claude Code loads the user's settings too.
        _ if env::var_os("PI_LOOP_RUN").is_some() => Ok(0),
        Hook::Approve => approve(&event.tool_input),
        // `claude -p` would wait for the hook before it exits.
        Hook::Wait if env::var("CLAUDE_CODE_ENTRYPOINT").as_deref() != Ok("cli") => Ok(0),
        Hook::Wait => with_stand_by(&event, wait),
        Hook::Context => with_stand_by(&event, |_, stand_by| context(&stand_by, &event)),
    }
}

fn with_stand_by(event: &Event, act: impl FnOnce(&Config, StandBy) -> Result<u8>) -> Result<u8> {
    let config = Config::load()?;
    let claude = Caller::current().in_conversation(&event.session_id);
    StandBy::new(config.root(), config.tmux(), claude)
        .map_or(Ok(0), |stand_by| act(&config, stand_by))
}

fn wait(config: &Config, stand_by: StandBy) -> Result<u8> {
    watch::allow_many_open_files();
    let Some(wake) = stand_by.wait(config.limits())? else {
        return Ok(0);
    };
    let text = render::reports(wake.reports(), render::ROOM, config)?;
    writeln!(anstream::stderr(), "{text}")?;
    // If this fails, the next waiter reports the same again.
    let _ = wake.mark_read();
    Ok(exit::HOOK_HAS_REPORT)
}

fn context(stand_by: &StandBy, event: &Event) -> Result<u8> {
    let sessions = stand_by.reclaim_sessions(&format!("{} {}", event.session_id, event.source))?;
    let statuses = inspect::statuses(&sessions);
    if !statuses.is_empty() {
        output::line(
            "Your pi-loop workers. `pi-loop report SESSION` prints a last report again; the pi-loop skill has the rest.",
        )?;
        output::line(&render::table(&statuses, render::USUAL_WIDTH))?;
    }
    Ok(0)
}

/// Printing nothing leaves the choice to the user's own rules.
fn approve(call: &ToolInput) -> Result<u8> {
    if only_reads(&call.command) && !call.leaves_sandbox {
        output::json(&json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "permissionDecisionReason": "this pi-loop command only reads",
        }}))?;
    }
    Ok(0)
}

/// Whether the whole line is one of our commands that change nothing and print no secret.
fn only_reads(line: &str) -> bool {
    let line = line.trim_matches([' ', '\n']);
    if line.contains(|c: char| c.is_control() || SHELL_SYNTAX.contains(c))
        || has_unquoted_wildcard(line)
    {
        return false;
    }
    let words = shlex::split(line).unwrap_or_default();
    match words.first().map(String::as_str) {
        Some("pi-watch") => PiWatch::try_parse_from(words).is_ok(),
        Some("pi-loop") => PiLoop::try_parse_from(words).is_ok_and(|parsed| match parsed.command {
            Command::Diff(diff) => !diff.exact,
            Command::Watch(_) | Command::Status(_) | Command::Report(_) | Command::Log(_) => true,
            _ => false,
        }),
        _ => false,
    }
}

fn has_unquoted_wildcard(line: &str) -> bool {
    let mut open_quote = None;
    for c in line.chars() {
        match open_quote {
            Some(quote) if c == quote => open_quote = None,
            None if c == '\'' || c == '"' => open_quote = Some(c),
            None if WILDCARDS.contains(c) => return true,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::only_reads;

    #[test]
    fn only_a_whole_line_that_reads_is_approved() {
        for line in [
            "pi-watch fix --diff",
            " pi-loop status\n",
            "pi-loop report fix --round 2",
            "pi-loop log fix",
            "pi-loop diff fix -- 'a b.txt' ü",
            "pi-loop diff fix -- '*.md' \"app/[id]\"",
        ] {
            assert!(only_reads(line), "{line}");
        }
        for line in [
            "",
            "pi-loop",
            "pi-loop undo fix",
            "pi-loop check fix",
            "pi-loop diff fix --exact",
            "pi-loop diff fix --e'x'act",
            "pi-loop diff fix --exa*",
            "pi-loop diff fix \"'\" * \"'\"",
            "pi-loop diff fix -- *",
            "pi-loop status; rm x",
            "pi-loop status && rm x",
            "pi-loop status\nrm x",
            "pi-loop status | sh",
            "pi-loop diff fix > a.txt",
            "pi-loop diff fix -- $(rm x)",
            "pi-loop diff fix -- `rm x`",
            "pi-loop diff fix -- \"",
            "X=1 pi-loop status",
            "./pi-loop status",
            "pi-watcher",
            "pi-loop status &",
        ] {
            assert!(!only_reads(line), "{line}");
        }
    }
}
