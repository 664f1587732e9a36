//! Calling the supervisor back, by typing a line into the tmux pane that `claude-target` names.
//!
//! A keystroke in the wrong place runs a command, approves one, or sends a person's draft. So we type only when
//! the foreground job is an agent and its input box is plainly empty, and we never press Enter twice.

mod input_box;

use std::env;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::terminal::Terminal;
use crate::state::record::Record;
use crate::store::session_files::SessionFiles;
use crate::sys::deadline::Deadline;
use crate::sys::{files, processes, program, text};
use crate::terminal::tmux::{Pane, Tmux};

/// The programs that a supervisor is known to run in.
const SUPERVISOR_PROGRAMS: &[&str] = &["claude", "codex", "pi"];
/// The time for all that a callback runs, so that `pi-notify` takes under two seconds.
const TIME_LIMIT: Duration = Duration::from_millis(1900);
const PINNED_PANE_FILE: &str = "callback.json";

/// The pane behind a `claude-target` that we wrote. It stays the same pane when windows are renumbered.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PinnedPane {
    target: String,
    terminal: Terminal,
}

impl PinnedPane {
    /// The pane that this process runs in.
    pub fn of_this_process() -> Result<PinnedPane> {
        env::var("TMUX_PANE").map_err(|_| Error::CallbackNeedsTmux)?;
        // The variable may be another pane's, as it is in the daemon that runs the commands of every Codex.
        let ancestry = processes::own_ancestry();
        let pane = Tmux::default()
            .all_panes()?
            .into_iter()
            .find(|pane| ancestry.contains(&pane.terminal().pid));
        let pane = pane.ok_or(Error::CallbackPaneNotOurs)?;
        let target = pane
            .run("display -p -t {pane} '#S:#I.#P'")?
            .ok_or(Error::CallbackNeedsTmux)?;
        Ok(PinnedPane {
            target: target.trim().to_owned(),
            terminal: pane.terminal(),
        })
    }

    pub fn save(&self, files: &SessionFiles) -> Result<()> {
        files::save_json(&files.private_folder().join(PINNED_PANE_FILE), self)?;
        Ok(files::replace(
            &files.shared().claude_target(),
            format!("{}\n", self.target).as_bytes(),
        )?)
    }
}

/// What a callback tells.
pub(crate) enum CallbackLine {
    /// The worker pinged with this message.
    Ping(String),
    /// This happened while nobody was watching.
    Unwatched(Outcome),
}

/// Where to look for the supervisor's pane, and what may be typed into there.
#[derive(Clone, Debug, Default)]
pub(crate) struct Callback {
    pub tmux: Tmux,
    pub more_programs: Vec<String>,
}

impl Callback {
    /// Types the line if it safely can. Returns the record of that, or `None` if no pane is named.
    pub fn make(&self, files: &SessionFiles, line: CallbackLine) -> Option<Record> {
        let target = text::without_bom_and_cr(
            &files::read_short_text(&files.shared().claude_target()).ok()?,
        );
        let target = Some(target.trim()).filter(|target| !target.is_empty())?;
        let name = files.name();
        let line = match line {
            CallbackLine::Ping(message) => {
                format!(
                    "[pi-loop:{name}] {} — review summary.md + diff",
                    without_commands(&message)
                )
            }
            CallbackLine::Unwatched(outcome) => {
                format!("[pi-loop:{name}] {outcome} — run pi-watch {name}")
            }
        };
        let skipped = self
            .try_typing(files, target, &line)
            .unwrap_or_else(|error| Some(error.to_string()));
        Some(Record::CalledBack { line, skipped })
    }

    /// Returns why nothing was typed, if so.
    fn try_typing(&self, files: &SessionFiles, target: &str, line: &str) -> Result<Option<String>> {
        let deadline = Deadline::after(TIME_LIMIT);
        let tmux = self.tmux.clone().with_deadline(deadline.clone());
        let pane =
            match files::load_json::<PinnedPane>(&files.private_folder().join(PINNED_PANE_FILE))? {
                Some(pinned) if pinned.target == target => Some(tmux.pane(&pinned.terminal)?),
                _ => tmux.pane_named(target)?,
            };
        let no_pane = Some(format!("there is no pane `{target}`"));
        let Some(pane) = pane else {
            return Ok(no_pane);
        };
        let Some(tty) = pane.run("display -p -t {pane} '#{pane_tty}'")? else {
            return Ok(no_pane);
        };
        // The screen is looked at last, because it is what changes from one moment to the next.
        let obstacle = if !self.has_agent_in_foreground(tty.trim(), &deadline)? {
            format!("the foreground job in `{target}` is not an agent")
        } else if !shows_an_empty_box(&pane)? {
            format!("`{target}` shows a draft or a dialog, not an empty input box")
        } else if !pane.submit(line)? {
            format!("`{target}` takes no input")
        } else {
            return Ok(None);
        };
        Ok(Some(obstacle))
    }

    /// Asks for the terminal's foreground process group, because tmux's `pane_current_command` is wrong for a
    /// program that a wrapper has started.
    fn has_agent_in_foreground(&self, tty: &str, deadline: &Deadline) -> Result<bool> {
        let mut ps = Command::new("ps");
        ps.args(["-o", "pgid=,tpgid=,args=", "-t", tty]);
        let output =
            program::run(&mut ps, b"", deadline).map_err(|error| Error::program("ps", error))?;
        let listing = String::from_utf8_lossy(&output.stdout);
        let mut programs = listing.lines().filter_map(foreground_program);
        Ok(programs.any(|name| {
            SUPERVISOR_PROGRAMS.contains(&name)
                || self.more_programs.iter().any(|more| more == name)
        }))
    }
}

/// The name of the program in a line of `ps`, if it is in the foreground. An interpreter has its script's name.
fn foreground_program(line: &str) -> Option<&str> {
    let mut words = line
        .split_whitespace()
        .map(|word| word.rsplit('/').next().unwrap_or(word));
    let group = words.next()?;
    let foreground_group = words.next()?;
    if group != foreground_group {
        return None;
    }
    match words.next()? {
        "node" | "bun" | "deno" => Some(words.next()?.trim_end_matches(".js")),
        program => Some(program),
    }
}

fn shows_an_empty_box(pane: &Pane) -> Result<bool> {
    let reply = pane
        .run("display -p -t {pane} '#{cursor_y}' ; capture-pane -p -e -t {pane}")?
        .unwrap_or_default();
    let Some((cursor_row, screen)) = reply.split_once('\n') else {
        return Ok(false);
    };
    Ok(cursor_row
        .parse()
        .is_ok_and(|row| input_box::is_empty(screen, row)))
}

/// The start of `message`, without any character that a shell or an agent would act on.
fn without_commands(message: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || ".,:-_/+=%".contains(c);
    let words: Vec<&str> = message
        .split(|c| !is_safe(c))
        .filter(|word| !word.is_empty())
        .collect();
    text::shorten(&words.join(" "), 120)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_what_a_shell_would_act_on() {
        assert_eq!(
            without_commands("now a -> a.txt; $(rm x) `y` @z\n!! şey"),
            "now a - a.txt rm x y z şey"
        );
    }
}
