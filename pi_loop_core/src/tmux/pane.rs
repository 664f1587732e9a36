//! Acting on one pane and no other.
//!
//! Pane ids start again with each server, and `session:window.pane` shifts as windows close. So a pane is
//! known by its socket, its id and a stamp, and the call that acts on it checks the stamp first.

use camino::Utf8PathBuf;

use super::Tmux;
use crate::error::{Error, Result};
use crate::multiplexer::Terminal;

pub(super) const FORMAT: &str = "#{pane_id} #{pane_pid} #{start_time} #{socket_path}";
const STAMP: &str = "#{pane_id} #{pane_pid} #{start_time}";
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
        Pane::parse(self, &terminal.handle).ok_or_else(|| {
            let problem =
                "is not tmux's; a custom multiplexer's helper must call `run_helper_with`";
            Error::input("the session's terminal", problem)
        })
    }

    /// The server that `terminal` is on, or the default one if it is not in tmux.
    pub(crate) fn beside(terminal: &Terminal) -> Tmux {
        Pane::parse(&Tmux::default(), &terminal.handle)
            .map(|pane| pane.tmux)
            .unwrap_or_default()
    }

    /// The pane that a person means by `target`: `session:window.pane`, a part of that, or `%id`.
    pub(crate) fn pane_named(&self, target: &str) -> Result<Option<Pane>> {
        // Without `=`, `claude` would also match `claude-2`; without `:`, a window of that name.
        let exact = match target {
            _ if target.starts_with(['%', '$', '@', '=']) => target.to_owned(),
            _ if target.contains(':') => format!("={target}"),
            _ => format!("={target}:"),
        };
        // `display` alone answers for some other pane when the target is missing.
        let reply = self.ask(&[
            &["list-panes", "-t", &exact, "-F", ""],
            &["display", "-p", "-t", &exact, FORMAT],
        ])?;
        Ok(reply.lines().find_map(|line| Pane::parse(self, line)))
    }

    pub(super) fn panes_of(&self, session: &str) -> Result<Vec<Pane>> {
        let reply = self.ask(&[&["list-panes", "-s", "-t", session, "-F", FORMAT]])?;
        Ok(reply
            .lines()
            .filter_map(|line| Pane::parse(self, line))
            .collect())
    }

    /// The reply, which is empty if the target is not there.
    fn ask(&self, commands: &[&[&str]]) -> Result<String> {
        match self.run(commands, "", None) {
            Err(Error::Program { message, .. }) if message.starts_with("can't find") => {
                Ok(String::new())
            }
            reply => reply.map(Option::unwrap_or_default),
        }
    }
}

impl Pane {
    pub(super) fn parse(tmux: &Tmux, line: &str) -> Option<Pane> {
        let mut fields = line.strip_prefix('%')?.splitn(4, ' ');
        let (number, pid) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let (server_start, socket) = (
            fields.next()?.parse().ok()?,
            Utf8PathBuf::from(fields.next()?),
        );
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

    /// Runs `commands`, with `{pane}` for the pane's id, if this is still the pane and the format
    /// `condition` holds. Returns what they print.
    pub fn run(&self, condition: &str, commands: &str) -> Result<Option<String>> {
        self.guarded(&[], "", condition, commands, "")
    }

    /// One bracketed paste and one Enter. `send-keys` would read key names in the text, lose it in copy mode
    /// and copy it to synchronized panes.
    pub fn submit(&self, text: &str) -> Result<bool> {
        let buffer = format!("pi-loop-{:x}", fastrand::u64(..));
        let paste = format!("paste-buffer -r -d -b {buffer} -t {{pane}}");
        let commands = format!(
            r#"copy-mode -q -t {{pane}} ; {paste} -p ; set-buffer -b {buffer} "\r" ; {paste}"#
        );
        // Pasting into a dead pane crashes the server of tmux 3.3a.
        let takes_input = "#{==:#{pane_dead}#{pane_input_off},00}";
        let load: &[&str] = &["load-buffer", "-b", &buffer, "-"];
        let typed = self.guarded(
            &[load],
            text,
            takes_input,
            &commands,
            &format!("delete-buffer -b {buffer}"),
        )?;
        Ok(typed.is_some())
    }

    fn guarded(
        &self,
        before: &[&[&str]],
        input: &str,
        condition: &str,
        commands: &str,
        otherwise: &str,
    ) -> Result<Option<String>> {
        let id = format!("%{}", self.number);
        let condition = format!("#{{&&:#{{==:{STAMP},{}}},{condition}}}", self.stamp());
        let commands = format!("display -p {REACHED} ; {}", commands.replace("{pane}", &id));
        let choice: &[&str] = &[
            "if-shell", "-F", "-t", &id, &condition, &commands, otherwise,
        ];
        let reply = self.tmux.run(&[before, &[choice]].concat(), input, None)?;
        Ok(reply
            .and_then(|reply| Some(reply.strip_prefix(REACHED)?.strip_prefix('\n')?.to_owned())))
    }

    fn stamp(&self) -> String {
        format!("%{} {} {}", self.number, self.pid, self.server_start)
    }
}
