//! Calling the supervisor back, by typing a line into the tmux pane that `claude-target` names.
//!
//! A keystroke in the wrong place runs a command, approves one, or sends a person's draft. So we type only
//! when the foreground job is an agent and its input box is plainly empty, and never press Enter twice.

mod input_box;

use std::io::Read;
use std::process::Command;
use std::time::Duration;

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
/// For each of the four programs that a callback runs, so that all of it takes under two seconds.
const PATIENCE: Duration = Duration::from_millis(450);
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
        let outside = || Error::input("a callback", "needs the launch to run inside tmux; watch instead");
        let pane = std::env::var("TMUX_PANE").map_err(|_| outside())?;
        let pane = Tmux::default().pane_named(&pane)?.ok_or_else(outside)?;
        let target = pane.run("1", "display -p -t {pane} '#S:#I.#P'")?.ok_or_else(outside)?;
        Ok(Pin { target: target.trim().to_owned(), terminal: pane.terminal() })
    }

    pub fn save(&self, dir: &StateDir) -> Result<()> {
        files::save(&dir.private(PIN), self)?;
        files::replace(&dir.claude_target(), format!("{}\n", self.target).as_bytes())
    }
}

pub(crate) fn ping(journal: &Journal, message: &str, tmux: &Tmux, agents: &[String]) {
    call(journal, &format!("{} — review summary.md + diff", inert(message)), tmux, agents);
}

pub(crate) fn outcome(journal: &Journal, outcome: &str, tmux: &Tmux, agents: &[String]) {
    call(journal, &format!("{outcome} — run pi-watch {}", journal.dir().name()), tmux, agents);
}

fn call(journal: &Journal, text: &str, tmux: &Tmux, agents: &[String]) {
    let dir = journal.dir();
    let mut target = String::new();
    let read = files::open(&dir.claude_target(), OFlags::RDONLY).map(|file| file.take(1024));
    let _ = read.and_then(|mut file| file.read_to_string(&mut target));
    let target = text::as_typed(&target);
    if !target.trim().is_empty() {
        let line = format!("[pi-loop:{}] {text}", dir.name());
        let skipped = submit(dir, target.trim(), &line, tmux, agents).unwrap_or_else(|e| Some(e.to_string()));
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
    let tmux = tmux.clone().patience(PATIENCE);
    let pane = match files::load::<Pin>(&dir.private(PIN))? {
        Some(pin) if pin.target == target => Some(tmux.pane(&pin.terminal)?),
        _ => tmux.pane_named(target)?,
    };
    let Some((pane, view)) =
        pane.map(|pane| look(&pane).map(|view| view.map(|v| (pane, v)))).transpose()?.flatten()
    else {
        return Ok(Some(format!("there is no pane `{target}`")));
    };
    Ok(if !runs_an_agent(&view.tty, agents)? {
        Some(format!("the foreground job in `{target}` is not an agent"))
    } else if !input_box::is_empty(&view.screen, view.cursor_row) {
        Some(format!("`{target}` shows a draft or a dialog, not an empty input box"))
    } else if !pane.submit(line)? {
        Some(format!("`{target}` takes no input"))
    } else {
        None
    })
}

struct View {
    tty: String,
    cursor_row: usize,
    /// With its colours and styles.
    screen: String,
}

fn look(pane: &Pane) -> Result<Option<View>> {
    let commands = "display -p -t {pane} '#{cursor_y} #{pane_tty}' ; capture-pane -p -e -t {pane}";
    Ok(pane.run("1", commands)?.and_then(|reply| {
        let (head, screen) = reply.split_once('\n')?;
        let (row, tty) = head.split_once(' ')?;
        Some(View { tty: tty.to_owned(), cursor_row: row.parse().ok()?, screen: screen.to_owned() })
    }))
}

/// Asks for the terminal's foreground process group: `pane_current_command` is wrong for wrapped programs.
fn runs_an_agent(tty: &str, more: &[String]) -> Result<bool> {
    let mut ps = Command::new("ps");
    ps.args(["-o", "pgid=,tpgid=,args=", "-t", tty]);
    let listing = program::run(&mut ps, b"", Some(PATIENCE)).map_err(|error| Error::program("ps", error))?;
    let is_agent = |name: &str| AGENTS.contains(&name) || more.iter().any(|agent| agent == name);
    Ok(String::from_utf8_lossy(&listing.stdout).lines().any(|line| {
        let words = line.split_whitespace().map(|word| word.rsplit('/').next().unwrap_or(word));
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
    let keep = |c: char| if c.is_alphanumeric() || ".,:-_/+=%".contains(c) { c } else { ' ' };
    text::one_line(&message.chars().map(keep).collect::<String>(), 120)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_what_a_shell_would_act_on() {
        assert_eq!(inert("now a -> a.txt; $(rm x) `y` @z\n!! şey"), "now a - a.txt rm x y z şey");
    }
}
