//! Acting on one pane and no other.
//!
//! Pane ids start again with each server, and `session:window.pane` shifts as windows close. So a pane is known
//! by its socket, its id and a stamp, and the call that acts on it checks the stamp first.

use camino::Utf8PathBuf;

use super::{Call, Tmux};
use crate::model::error::{Error, Result};
use crate::model::terminal::Terminal;

pub(super) const FORMAT: &str = "#{pane_id} #{pane_pid} #{start_time} #{socket_path}";
const STAMP: &str = "#{pane_id} #{pane_pid} #{start_time}";
/// A session that we have made has the id of its worker's pane in this option.
pub(super) const WORKER_OPTION: &str = "@pi-loop-worker";
/// Printed before the output of commands that did run.
const REACHED: &str = "reached";

#[derive(Debug)]
pub(crate) struct Pane {
    tmux: Tmux,
    number: u32,
    pid: u32,
    server_start: u64,
    socket: Utf8PathBuf,
}

impl Tmux {
    pub(crate) fn pane(&self, terminal: &Terminal) -> Result<Pane> {
        let problem = "the terminal is not one of its panes; a custom multiplexer's helper must call `run_helper_with`";
        Pane::parse(self, &terminal.handle).ok_or_else(|| Error::program("tmux", problem))
    }

    /// The server that `terminal` is on, or the default one if it is not in tmux.
    pub(crate) fn server_of(terminal: &Terminal) -> Tmux {
        Pane::parse(&Tmux::default(), &terminal.handle)
            .map(|pane| pane.tmux)
            .unwrap_or_default()
    }

    /// The pane that a person means by `target`: `session:window.pane`, a part of that, or `%id`.
    pub(crate) fn pane_named(&self, target: &str) -> Result<Option<Pane>> {
        // Without `=`, `claude` would also match `claude-2`. Without `:`, it would match a window of that name.
        let exact = if target.starts_with(['%', '$', '@', '=']) {
            target.to_owned()
        } else if target.contains(':') {
            format!("={target}")
        } else {
            format!("={target}:")
        };
        // `display` alone answers for some other pane when the target is missing.
        let reply = self.ask(&[
            &["list-panes", "-t", &exact, "-F", ""],
            &["display", "-p", "-t", &exact, FORMAT],
        ])?;
        Ok(reply.lines().find_map(|line| Pane::parse(self, line)))
    }

    pub(crate) fn all_panes(&self) -> Result<Vec<Pane>> {
        let reply = self.ask(&[&["list-panes", "-a", "-F", FORMAT]])?;
        Ok(reply
            .lines()
            .filter_map(|line| Pane::parse(self, line))
            .collect())
    }

    /// The panes of a session, but for those that a person has opened beside a worker of ours.
    pub(super) fn workers_in(&self, session: &str) -> Result<Vec<Pane>> {
        let is_worker = format!(
            "#{{||:#{{==:#{{{WORKER_OPTION}}},}},#{{==:#{{{WORKER_OPTION}}},#{{pane_id}}}}}}"
        );
        let reply = self.ask(&[&[
            "list-panes",
            "-s",
            "-t",
            session,
            "-f",
            &is_worker,
            "-F",
            FORMAT,
        ]])?;
        Ok(reply
            .lines()
            .filter_map(|line| Pane::parse(self, line))
            .collect())
    }

    /// Returns the reply, which is empty if the target is not there.
    fn ask(&self, commands: &[&[&str]]) -> Result<String> {
        match self.run(&Call::of(commands)) {
            Err(Error::Program { message, .. }) if message.starts_with("can't find") => {
                Ok(String::new())
            }
            reply => reply.map(Option::unwrap_or_default),
        }
    }
}

impl Pane {
    /// Reads a line in [`FORMAT`].
    pub(super) fn parse(tmux: &Tmux, line: &str) -> Option<Pane> {
        let mut fields = line.strip_prefix('%')?.splitn(4, ' ');
        let number = fields.next()?.parse().ok()?;
        let pid = fields.next()?.parse().ok()?;
        let server_start = fields.next()?.parse().ok()?;
        let socket = Utf8PathBuf::from(fields.next()?);
        Some(Pane {
            tmux: tmux.clone().socket(&socket),
            number,
            pid,
            server_start,
            socket,
        })
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub fn terminal(&self) -> Terminal {
        Terminal {
            pid: self.pid,
            handle: format!("{} {}", self.stamp(), self.socket),
        }
    }

    /// Runs `commands`, in which `{pane}` stands for the pane's id. Returns what they print, or `None` if the
    /// pane is gone.
    pub fn run(&self, commands: &str) -> Result<Option<String>> {
        self.run_if("1", commands)
    }

    /// Like [`Pane::run`], but only if the tmux format `condition` holds.
    pub fn run_if(&self, condition: &str, commands: &str) -> Result<Option<String>> {
        self.run_after(Call::default(), condition, commands, "")
    }

    /// Makes one bracketed paste and presses Enter once. `send-keys` would read key names in the text, lose it
    /// in copy mode, and copy it to synchronized panes. Returns false if the pane takes no input.
    pub fn submit(&self, text: &str) -> Result<bool> {
        let buffer = format!("pi-loop-{:x}", fastrand::u64(..));
        let mut load = Call::of(&[&["load-buffer", "-b", &buffer, "-"]]);
        load.input = text;
        let paste = format!("paste-buffer -r -d -b {buffer} -t {{pane}}");
        let commands = format!(
            r#"copy-mode -q -t {{pane}} ; {paste} -p ; set-buffer -b {buffer} "\r" ; {paste}"#
        );
        // Pasting into a dead pane crashes the server of tmux 3.3a.
        let takes_input = "#{==:#{pane_dead}#{pane_input_off},00}";
        let typed = self.run_after(
            load,
            takes_input,
            &commands,
            &format!("delete-buffer -b {buffer}"),
        )?;
        Ok(typed.is_some())
    }

    /// Adds to `first` a choice: `commands` if this is still the pane and `condition` holds, or else `otherwise`.
    fn run_after(
        &self,
        first: Call,
        condition: &str,
        commands: &str,
        otherwise: &str,
    ) -> Result<Option<String>> {
        let id = format!("%{}", self.number);
        let condition = format!("#{{&&:#{{==:{STAMP},{}}},{condition}}}", self.stamp());
        let commands = format!("display -p {REACHED} ; {}", commands.replace("{pane}", &id));
        let mut call: Call = first;
        call.commands.push(vec![
            "if-shell", "-F", "-t", &id, &condition, &commands, otherwise,
        ]);
        let reply = self.tmux.run(&call)?.unwrap_or_default();
        let printed = reply
            .strip_prefix(REACHED)
            .and_then(|rest| rest.strip_prefix('\n'));
        Ok(printed.map(str::to_owned))
    }

    fn stamp(&self) -> String {
        format!("%{} {} {}", self.number, self.pid, self.server_start)
    }
}
