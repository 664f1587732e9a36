//! Our end of `bridge.ts`. The two files change together.
//!
//! The bridge writes pi's events into a FIFO, one JSON object a line, so a secret in them never rests on a disk.
//! We write what it may do next into the *inbox*, a file that it watches.

use std::process::Command;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::MINIMUM_VERSION;
use crate::agent::{Driver, Event, SessionView, Start, standing_rules};
use crate::model::error::Result;
use crate::model::report::{Duty, Failure};
use crate::state::duty::{Offer, When};
use crate::state::record::{Record, RecordId};
use crate::sys::fifo::LineReceiver;
use crate::sys::{files, program};

const SOURCES: [(&str, &str); 3] = [
    ("bridge.ts", include_str!("bridge.ts")),
    ("model.ts", include_str!("model.ts")),
    ("prompt.ts", include_str!("prompt.ts")),
];

/// `Config` in `bridge.ts`.
#[derive(Serialize)]
struct Config<'a> {
    events: &'a Utf8Path,
    inbox: &'a Utf8Path,
    repo: &'a Utf8Path,
    rules: &'a str,
    guard: &'a Utf8Path,
    limits_usage: bool,
    limits_cost: bool,
    stronger_model: Option<&'a str>,
}

/// `Inbox` in `bridge.ts`.
#[derive(Serialize)]
struct Inbox<'a> {
    offer: Option<InboxOffer>,
    cleared: &'a [String],
    counted: u64,
}

#[derive(Serialize)]
struct InboxOffer {
    id: RecordId,
    when: &'static str,
    text: String,
    is_for_stronger_model: bool,
}

pub(super) struct Bridge {
    events: Arc<LineReceiver>,
    inbox: Utf8PathBuf,
    /// How many of the events so far have told of usage.
    counted: u64,
    /// The offer, the ids of the cleared tool calls and that number, as the inbox has them.
    last_written: Option<(Option<Offer>, Vec<String>, u64)>,
}

impl Bridge {
    /// Writes the bridge's files, and tells `pi` to load it.
    pub fn attach(pi: &mut Command, start: &Start) -> Result<Bridge> {
        let files = start.journal.files();
        // The inbox has a folder of its own, because the bridge watches the folder.
        let inbox_folder = files.run_file("inbox");
        files::remove(&inbox_folder)?;
        files::make_folder(&inbox_folder)?;
        let inbox = inbox_folder.join("next.json");
        let fifo = files.run_file("events.fifo");
        let events = LineReceiver::start(&fifo, start.waker.clone())?;

        let rules = standing_rules(files, start.settings);
        let terms = &start.settings.terms;
        let config = Config {
            events: &fifo,
            inbox: &inbox,
            repo: &start.settings.repo,
            rules: &rules,
            guard: &files.links(),
            limits_usage: terms.budget.limits_usage(),
            limits_cost: terms.budget.cost.is_some(),
            stronger_model: terms.stronger_model.as_deref(),
        };
        files::save_json(&files.run_file("bridge.json"), &config)?;
        for (name, source) in SOURCES {
            files::replace(&files.run_file(name), source.as_bytes())?;
        }
        pi.arg("-e").arg(files.run_file("bridge.ts"));
        pi.env("PI_LOOP_BRIDGE", files.run_file("bridge.json"));
        Ok(Bridge {
            events,
            inbox,
            counted: 0,
            last_written: None,
        })
    }
}

impl Driver for Bridge {
    fn take_events(&mut self) -> Vec<Event> {
        let lines = self.events.take_lines();
        if lines.is_empty() {
            return Vec::new();
        }
        let mut events = vec![Event::Heartbeat];
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let record = parse_event(line).unwrap_or_else(|error| {
                let reason = format!("an event of pi's cannot be read: {error}");
                Some(Record::Failed(Failure::new(Duty::Record, reason)))
            });
            self.counted += u64::from(matches!(
                record,
                Some(Record::Replied { .. } | Record::Used { .. })
            ));
            events.extend(record.map(Event::Record));
        }
        events
    }

    fn deliver(&mut self, session: &SessionView) -> Result<()> {
        let state = session.journal.state();
        let offer = state.offer();
        let cleared = state.cleared_calls();
        let counted = if state.oversight.terms.budget.limits_usage() {
            self.counted
        } else {
            0
        };
        let next = Some((offer, cleared.clone(), counted));
        if self.last_written == next {
            return Ok(());
        }
        let offer = match offer {
            Some(Offer { id, when }) => Some(InboxOffer {
                id,
                when: name_of(when),
                text: session.journal.text(id)?,
                is_for_stronger_model: state.stronger_model_for(id).is_some(),
            }),
            None => None,
        };
        files::save_json(
            &self.inbox,
            &Inbox {
                offer,
                cleared: &cleared,
                counted,
            },
        )?;
        self.last_written = next;
        Ok(())
    }
}

fn name_of(when: When) -> &'static str {
    match when {
        When::Idle => "idle",
        When::Note => "note",
        When::Step => "step",
        When::Interrupt => "interrupt",
        When::Halt => "halt",
    }
}

/// The bridge writes its events in the shape of our records, but for a heartbeat, which has none.
fn parse_event(line: &[u8]) -> serde_json::Result<Option<Record>> {
    let event: Value = serde_json::from_slice(line)?;
    if event["type"] == "heartbeat" {
        return Ok(None);
    }
    if let Some(version) = event["version"].as_str()
        && !program::is_at_least(version, MINIMUM_VERSION)
    {
        let reason = format!(
            "pi {version} is too old; pi-loop needs {MINIMUM_VERSION} or later, so run `pi update`"
        );
        return Ok(Some(Record::Unusable { reason }));
    }
    Record::deserialize(event).map(Some)
}
