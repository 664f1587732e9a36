//! Opening a worker's pane, whatever the user's tmux config says.

use super::pane::{FORMAT, WORKER_OPTION};
use super::{Call, Pane, Tmux};
use crate::model::error::{Error, Result};
use crate::model::name::SessionName;
use crate::model::terminal::Terminal;
use crate::model::variables::Variables;

/// What in the user's server bears on a worker.
pub(super) struct SetUp {
    has_manual_size: bool,
    pub exits_unattached: bool,
    /// The hooks that would have tmux end the session while nobody is attached.
    harmful_hooks: Vec<String>,
    /// The sessions that we have made, and that a person's panes have kept open after their worker.
    left_open: Vec<String>,
}

impl Tmux {
    pub(super) fn users_set_up(&self, environment: &Variables) -> Result<SetUp> {
        let has_worker =
            format!("#{{W:#{{P:#{{?#{{==:#{{pane_id}},#{{{WORKER_OPTION}}}}},worker,}}}}}}");
        let session = format!("#{{?{WORKER_OPTION},ours{has_worker} #{{session_name}},}}");
        let mut call = Call::of(&[
            &["start-server"],
            &["show", "-gwv", "window-size"],
            &["show", "-sv", "exit-unattached"],
            &["show-hooks", "-g"],
            &["list-sessions", "-F", &session],
        ]);
        call.environment = Some(environment);
        let answer = self.run(&call)?.unwrap_or_default();
        let says = |value| answer.lines().any(|line| line == value);
        let hooks = answer
            .lines()
            .filter(|line| line.contains("destroy-unattached"))
            .filter_map(|line| line.split_once('['));
        Ok(SetUp {
            has_manual_size: says("manual"),
            exits_unattached: says("on"),
            harmful_hooks: hooks.map(|(hook, _)| hook.to_owned()).collect(),
            left_open: answer
                .lines()
                .filter_map(|line| line.strip_prefix("ours "))
                .map(String::from)
                .collect(),
        })
    }

    pub(super) fn open_terminal(
        &self,
        name: &SessionName,
        command: &[String],
        environment: &Variables,
    ) -> Result<Terminal> {
        let set_up = self.users_set_up(environment)?;
        let columns = Terminal::COLUMNS.to_string();
        let rows = Terminal::ROWS.to_string();
        // This is the session's current window, which the new one is.
        let target = format!("={name}:");
        let mut create = if set_up.left_open.iter().any(|open| open == name.as_str()) {
            vec!["new-window", "-t", &target]
        } else {
            vec![
                "new-session",
                "-d",
                "-s",
                name.as_str(),
                "-x",
                &columns,
                "-y",
                &rows,
            ]
        };
        create.extend(["-P", "-F", FORMAT, "--"]);
        if command.len() < 2 {
            // A command of one word would go through the user's shell.
            create.push("env");
        }
        create.extend(command.iter().map(String::as_str));
        let mut call = Call::of(&[
            &create,
            &["set", "-t", &target, "destroy-unattached", "off"],
            &["set", "-F", "-t", &target, WORKER_OPTION, "#{pane_id}"],
            &["set", "-w", "-t", &target, "remain-on-exit", "off"],
            &["resize-window", "-t", &target, "-x", &columns, "-y", &rows],
            // With this, a person who attaches sees all of the window.
            &["set", "-w", "-t", &target, "window-size", "latest"],
        ]);
        // A session's own hook takes the place of the global one, even of one that is already due.
        for hook in &set_up.harmful_hooks {
            call.commands.push(vec![
                "set-hook",
                "-t",
                &target,
                hook,
                "set destroy-unattached off",
            ]);
        }
        call.environment = Some(environment);
        // With a global `window-size manual`, creating a detached session crashes the server.
        let back_to_manual = ["set", "-gw", "window-size", "manual"];
        if set_up.has_manual_size {
            call.commands
                .insert(0, vec!["set", "-gw", "window-size", "latest"]);
            call.commands.push(back_to_manual.to_vec());
        }
        let created = self.run(&call);
        if set_up.has_manual_size && created.is_err() {
            self.run(&Call::of(&[&back_to_manual]))?;
        }
        let pane = created?.and_then(|reply| Pane::parse(self, reply.lines().next()?));
        pane.map(|pane| pane.terminal())
            .ok_or_else(|| Error::program("tmux", "it did not name the new pane"))
    }
}
