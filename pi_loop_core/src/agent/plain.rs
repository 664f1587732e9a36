//! Plain mode: any program as a worker. It gets the brief as its last argument and messages as typed text, and
//! it tells us nothing but its pings.

use std::io;
use std::process::Command;

use rustix::termios::{self, LocalModes};

use super::{Agent, Driver, Event, Profile, SessionView, Start, standing_rules};
use crate::model::brief::Brief;
use crate::model::error::Result;
use crate::state::record::{Record, RecordId};
use crate::state::tree::Actor;
use crate::sys::dir_watcher::Waker;

/// Linux takes no argument of more than 128 KiB.
const LONGEST_PROMPT: usize = 100_000;
/// A terminal in line mode drops the rest of a longer line.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") {
    4095
} else {
    1023
};

pub(super) struct Plain;

impl Agent for Plain {
    fn profile(&self) -> Profile {
        Profile {
            name: "plain",
            capabilities: &[],
            install_advice: "check its name and that it is executable",
            minimum_version: "",
            needs_version_check: false,
            knows_prices: true,
            own_variables: None,
        }
    }

    fn remembers(&self, _conversation: &str) -> bool {
        false
    }

    fn connect(&self, worker: &mut Command, start: &Start) -> Result<Box<dyn Driver>> {
        worker.args(start.arguments).arg(first_prompt(start)?);
        // Starting the program is what delivers the brief.
        let brief = start.journal.state().brief;
        let records = vec![
            Record::Began { message: brief },
            Record::Delivered { message: brief },
        ];
        Ok(Box::new(Typist {
            records,
            waker: start.waker.clone(),
        }))
    }
}

/// The text of `brief.md`, or a sentence that names the file if that is too long for an argument.
fn first_prompt(start: &Start) -> Result<String> {
    let files = start.journal.files();
    let task = start
        .journal
        .state()
        .brief
        .map(|id| start.journal.text(id))
        .transpose()?;
    let prompt =
        Brief::new(&task.unwrap_or_default())?.with_rules(&standing_rules(files, start.settings));
    Ok(if prompt.len() > LONGEST_PROMPT {
        format!(
            "Read all of {} and do what it says.",
            files.shared().brief()
        )
    } else if prompt.starts_with(['-', '@', '/', '!']) {
        // The newline keeps the worker from taking it for an option or a command.
        format!("\n{prompt}")
    } else {
        prompt
    })
}

/// Types messages into the worker's terminal, and records what the worker cannot tell us itself.
struct Typist {
    records: Vec<Record>,
    waker: Waker,
}

impl Driver for Typist {
    fn take_events(&mut self) -> Vec<Event> {
        self.records.drain(..).map(Event::Record).collect()
    }

    fn deliver(&mut self, session: &SessionView) -> Result<()> {
        let state = session.journal.state();
        let Some(message) = state.offer().map(|offer| offer.id) else {
            return Ok(());
        };
        // A terminal would obey a control character instead of passing it on.
        let mut text = session.journal.text(message)?;
        text.retain(|c| !c.is_control() || c == '\n' || c == '\t');

        if would_cut_a_line(&text) {
            let reason = format!(
                "the worker's terminal takes no line over {LONGEST_LINE} bytes; name a file instead"
            );
            self.records.push(rejected(message, reason));
        } else if state.turn.message != Some(message) {
            // Each message begins a turn, which lasts until the next message.
            self.records.push(Record::Began {
                message: Some(message),
            });
        } else if state.may_start(&Actor::Turn) {
            self.records.extend(type_in(session, message, &text));
        }
        if !self.records.is_empty() {
            self.waker.wake();
        }
        Ok(())
    }
}

fn would_cut_a_line(text: &str) -> bool {
    let terminal = termios::tcgetattr(io::stdin());
    let is_in_line_mode =
        terminal.is_ok_and(|terminal| terminal.local_modes.contains(LocalModes::ICANON));
    is_in_line_mode && text.lines().any(|line| line.len() > LONGEST_LINE)
}

/// Returns `None` if the terminal is gone. The hang-up is then on its way, and the death is the news.
fn type_in(session: &SessionView, message: RecordId, text: &str) -> Option<Record> {
    let reason = match session.mux.submit(session.terminal, text) {
        Ok(true) => {
            return Some(Record::Delivered {
                message: Some(message),
            });
        }
        Ok(false) => "the worker's terminal takes no input".to_owned(),
        Err(error) => error.to_string(),
    };
    let is_gone = matches!(session.mux.capture(session.terminal), Ok(None));
    (!is_gone).then(|| rejected(message, reason))
}

fn rejected(message: RecordId, reason: String) -> Record {
    Record::Rejected {
        message,
        keyless: false,
        reason,
    }
}
