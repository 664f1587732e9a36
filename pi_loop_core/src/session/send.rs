//! Sending the worker a message. The journal is the queue, so a message outlives any crash.

use std::time::{Duration, Instant};

use super::Session;
use crate::bell::Bell;
use crate::error::{Error, Result};
use crate::observer::Observer;
use crate::ping::PingProtocol;
use crate::record::{Delivery, Id, Origin, Record};
use crate::report::Earlier;
use crate::state::{Phase, State};
use crate::summary::Summary;
use crate::text;

/// How long a sender waits for a delivery that should be at once.
const PATIENCE: Duration = Duration::from_secs(15);

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// Where the message is.
    pub receipt: Receipt,
    /// What was unread. It will wake nobody now, and the next report lists it again.
    pub superseded: Vec<Earlier>,
    /// The unread `summary.md` that went with it, which no later report will show.
    pub summary: Option<String>,
}

/// Where a message is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// In pi's conversation.
    Delivered,
    /// Typed into a plain worker's terminal. Whether it was read is unknown.
    Typed,
    /// Stored, and to be delivered after what this names.
    Queued(String),
}

impl Session {
    /// Sends `text`, which reaches the model byte for byte and once, as text and never as a command.
    ///
    /// # Errors
    /// If the worker is dead, or `text` is empty or over 4 MiB.
    pub fn send(&self, text: &str, delivery: Delivery) -> Result<Sent> {
        check_message(text)?;
        let mut observer = self.observe()?;
        let journal = &mut observer.journal;
        let lock = journal.lock()?;
        let (state, name) = (journal.state(), self.name());
        if state.mode.is_none() {
            return Err(Error::Foreign { name: name.clone() });
        } else if state.has_exited() {
            let remedy = if state.mode().plain {
                "launch it again".into()
            } else {
                format!("`pi-loop resume {name}` restarts it")
            };
            return Err(self.refuse(format!("has exited, so nothing was sent; {remedy}")));
        } else if state.life.keyless {
            return Err(self.refuse(format!(
                "has no API key, so nothing was sent; mend that, then `pi-loop resume {name}`"
            )));
        }
        let (summary, known) = (
            Summary::superseded(journal)?,
            state.earlier.last().map(|notice| notice.id),
        );
        let sent = Record::Sent {
            text: text.to_owned(),
            delivery,
            origin: Origin::Supervisor,
            summary: summary.stamp,
        };
        let id = journal.record(sent)?;
        // It is stored: from here on, a failure must not make the caller send it again.
        let _ = PingProtocol::reconcile_locked(journal);
        drop(lock);
        let mut fresh = journal.state().earlier.clone();
        fresh.drain(
            ..fresh
                .iter()
                .position(|notice| Some(notice.id) == known)
                .map_or(0, |at| at + 1),
        );
        let superseded = journal.earlier(&fresh)?;
        Ok(Sent {
            receipt: self.follow(&mut observer, id, delivery)?,
            superseded,
            summary: summary.text,
        })
    }

    fn follow(&self, observer: &mut Observer, id: Id, delivery: Delivery) -> Result<Receipt> {
        let (mut bell, start) = (None, Instant::now());
        while let Some(ahead) = observer
            .journal
            .state()
            .queue
            .iter()
            .position(|queued| queued.id == id)
        {
            let state = observer.journal.state();
            if state.has_exited() && state.mode().plain {
                return Err(self.refuse("exited before the message was typed; launch it again"));
            } else if !is_imminent(state, delivery) || start.elapsed() > PATIENCE {
                return Ok(Receipt::Queued(obstacle(state, ahead, delivery)));
            }
            match &bell {
                None => bell = Some(Bell::on(&self.dir)),
                Some(bell) => drop(bell.wait(PATIENCE)),
            }
            let _ = observer.look();
        }
        let mut rejection = None;
        observer
            .journal
            .scan(id, &["rejected"], |_, entry| match entry.record {
                Record::Rejected {
                    message,
                    reason,
                    keyless: false,
                } if message == id => rejection = Some(reason),
                _ => {}
            })?;
        match rejection {
            Some(reason) => Err(self.refuse(format!("did not get the message: {reason}"))),
            None if observer.journal.state().mode().plain => Ok(Receipt::Typed),
            None => Ok(Receipt::Delivered),
        }
    }
}

pub(super) fn check_message(text: &str) -> Result<()> {
    text::check_size(text.len(), "the message")?;
    if text.trim().is_empty() {
        return Err(Error::input(
            "the message",
            "is empty; say what the worker should do",
        ));
    }
    Ok(())
}

/// Whether the worker is about to take a message, so that waiting for it is worth a moment.
fn is_imminent(state: &State, delivery: Delivery) -> bool {
    let life = &state.life;
    let is_held_up =
        state.checks.due.is_some() || life.dialog.is_some() || life.compacting || life.keyless;
    let is_beginning = state
        .queue
        .iter()
        .any(|queued| Some(queued.id) == state.turn.message);
    match life.phase {
        Phase::Exited => false,
        _ if is_beginning => true,
        _ if is_held_up => false,
        Phase::Working => delivery == Delivery::Now || state.mode().plain,
        Phase::Starting | Phase::Idle => true,
    }
}

fn obstacle(state: &State, ahead: usize, delivery: Delivery) -> String {
    let doing = text::one_line(&state.doing(), 100);
    let obstacle = match state.life.phase {
        Phase::Exited => "the worker's death; a resume delivers it".into(),
        _ if state.checks.due.is_some() => "the checks".into(),
        Phase::Working if state.is_closing() => "the closing words of its turn".into(),
        Phase::Working if delivery == Delivery::After => format!("the running turn ({doing})"),
        Phase::Working => format!("the running step ({doing})"),
        Phase::Starting | Phase::Idle => doing,
    };
    match ahead {
        0 => obstacle,
        1 => format!("1 other message and {obstacle}"),
        _ => format!("{ahead} other messages and {obstacle}"),
    }
}
