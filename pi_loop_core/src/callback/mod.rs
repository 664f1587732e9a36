//! Calling the supervisor back, by typing a line into the tmux pane that `claude-target` names.
//!
//! A keystroke in the wrong place runs a command, approves one, or sends a person's draft. So we type only
//! when the foreground job is an agent and its input box is plainly empty, and never press Enter twice.

mod input_box;

use std::io::Read;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::multiplexer::Terminal;
use crate::record::Record;
use crate::state_dir::StateDir;
use crate::tmux::{Pane, Tmux};
use crate::{files, program, text};

const AGENTS: &[&str] = &["claude", "codex", "pi"];
/// For all that a callback runs, so that `pi-notify` takes under two seconds.
const PATIENCE: Duration = Duration::from_millis(1900);
const PIN: &str = "callback.json";

/// The pane behind a `claude-target` that we wrote. It stays the same pane when windows are renumbered.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pin {
    target: String,
    terminal: Terminal,
}

impl Pin {
    /// The pane that this process runs in.
    pub fn here() -> Result<Pin> {
        let outside = || {
            Error::input(
                "a callback",
                "needs the launch to run inside tmux; watch instead",
            )
        };
        let pane = std::env::var("TMUX_PANE").map_err(|_| outside())?;
        let pane = Tmux::default().pane_named(&pane)?.ok_or_else(outside)?;
        let target = pane
            .run("1", "display -p -t {pane} '#S:#I.#P'")?
            .ok_or_else(outside)?;
        Ok(Pin {
            target: target.trim().to_owned(),
            terminal: pane.terminal(),
        })
    }

    pub fn save(&self, dir: &StateDir) -> Result<()> {
        files::save(&dir.private(PIN), self)?;
        files::replace(
            &dir.claude_target(),
            format!("{}\n", self.target).as_bytes(),
        )
    }
}

pub(crate) fn ping(journal: &Journal, message: &str, tmux: &Tmux, agents: &[String]) {
    call(
        journal,
        &format!("{} — review summary.md + diff", inert(message)),
        tmux,
        agents,
    );
}

pub(crate) fn outcome(journal: &Journal, outcome: &str, tmux: &Tmux, agents: &[String]) {
    call(
        journal,
        &format!("{outcome} — run pi-watch {}", journal.dir().name()),
        tmux,
        agents,
    );
}

fn call(journal: &Journal, text: &str, tmux: &Tmux, agents: &[String]) {
    let dir = journal.dir();
    let mut target = String::new();
    let read = files::open(&dir.claude_target(), OFlags::RDONLY).map(|file| file.take(1024));
    let _ = read.and_then(|mut file| file.read_to_string(&mut target));
    let target = text::as_typed(&target);
    if !target.trim().is_empty() {
        let line = format!("[pi-loop:{}] {text}", dir.name());
        let skipped =
            submit(dir, target.trim(), &line, tmux, agents).unwrap_or_else(|e| Some(e.to_string()));
        let _ = journal.append(Record::CalledBack { line, skipped });
    }
}

/// Returns why nothing was typed, if so.
fn submit(
    dir: &StateDir,
    target: &str,
    line: &str,
    tmux: &Tmux,
    agents: &[String],
) -> Result<Option<String>> {
    let deadline = Instant::now() + PATIENCE;
    let tmux = tmux.clone().deadline(deadline);
    let pane = match files::load::<Pin>(&dir.private(PIN))? {
        Some(pin) if pin.target == target => Some(tmux.pane(&pin.terminal)?),
        _ => tmux.pane_named(target)?,
    };
    let missing = Some(format!("there is no pane `{target}`"));
    let Some(pane) = pane else { return Ok(missing) };
    let Some(tty) = pane.run("1", "display -p -t {pane} '#{pane_tty}'")? else {
        return Ok(missing);
    };
    // The screen is looked at last, because it is what changes from one moment to the next.
    Ok(if !runs_an_agent(tty.trim(), agents, deadline)? {
        Some(format!("the foreground job in `{target}` is not an agent"))
    } else if !shows_an_empty_box(&pane)? {
        Some(format!(
            "`{target}` shows a draft or a dialog, not an empty input box"
        ))
    } else if !pane.submit(line)? {
        Some(format!("`{target}` takes no input"))
    } else {
        None
    })
}

fn shows_an_empty_box(pane: &Pane) -> Result<bool> {
    let reply = pane.run(
        "1",
        "display -p -t {pane} '#{cursor_y}' ; capture-pane -p -e -t {pane}",
    )?;
    let view = reply.as_deref().and_then(|reply| reply.split_once('\n'));
    Ok(view.is_some_and(|(row, screen)| {
        row.parse()
            .is_ok_and(|row| input_box::is_empty(screen, row))
    }))
}

/// Asks for the terminal's foreground process group: `pane_current_command` is wrong for wrapped programs.
fn runs_an_agent(tty: &str, more: &[String], deadline: Instant) -> Result<bool> {
    let mut ps = Command::new("ps");
    ps.args(["-o", "pgid=,tpgid=,args=", "-t", tty]);
    let listing = program::run(
        &mut ps,
        b"",
        Some(deadline.saturating_duration_since(Instant::now())),
    )
    .map_err(|error| Error::program("ps", error))?;
    let is_agent = |name: &str| AGENTS.contains(&name) || more.iter().any(|agent| agent == name);
    Ok(String::from_utf8_lossy(&listing.stdout)
        .lines()
        .any(|line| {
            let words = line
                .split_whitespace()
                .map(|word| word.rsplit('/').next().unwrap_or(word));
            match words.take(4).collect::<Vec<_>>()[..] {
                [group, foreground, ..] if group != foreground => false,
                [_, _, "node" | "bun" | "deno", script] => is_agent(script.trim_end_matches(".js")),
                [_, _, program, ..] => is_agent(program),
                _ => false,
            }
        }))
}

/// The start of `message`, without any character that a shell or an agent would act on.
fn inert(message: &str) -> String {
    let keep = |c: char| {
        if c.is_alphanumeric() || ".,:-_/+=%".contains(c) {
            c
        } else {
            ' '
        }
    };
    text::one_line(&message.chars().map(keep).collect::<String>(), 120)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_what_a_shell_would_act_on() {
        assert_eq!(
            inert("now a -> a.txt; $(rm x) `y` @z\n!! şey"),
            "now a - a.txt rm x y z şey"
        );
    }
}
