//! Agents that speak JSON lines on their standard input and output, and have no screen of their own.
//!
//! The driver here decides what goes to the agent and when. A [`Dialect`] knows one agent's words for it.

pub(super) mod instructions;
mod link;
mod pane;

use std::process::Command;

use serde_json::Value;

pub(super) use self::link::{Gate, Link, Question};
use self::pane::Pane;
use super::{Driver, Event, SessionView, Start};
use crate::model::error::Result;
use crate::model::message::Delivery;
use crate::state::State;
use crate::state::duty::{Offer, When};
use crate::state::record::{Origin, Record, RecordId};

/// One agent's protocol. It tells the link what it hears, and confirms or rejects each message that it is given.
pub(super) trait Dialect {
    fn greet(&mut self, link: &mut Link);

    fn hear(&mut self, line: &Value, link: &mut Link);

    /// `model` is `None` for the usual one.
    fn start_turn(&mut self, message: RecordId, text: &str, model: Option<&str>, link: &mut Link);

    /// Whether the running turn can take this message now.
    fn can_steer(&self, message: RecordId, link: &Link) -> bool;

    fn steer(&mut self, message: RecordId, text: &str, link: &mut Link);

    /// Adds a message to the conversation without starting a turn.
    fn note(&mut self, message: RecordId, text: &str, link: &mut Link);

    fn interrupt(&mut self, link: &mut Link);

    /// Lets the agent past a gate. `ticket` is the one that the gate was given.
    fn open_gate(&mut self, ticket: &str, link: &mut Link) -> Result<()>;
}

struct Headless<D> {
    dialect: D,
    link: Link,
    pane: Pane,
}

pub(super) fn connect(
    mut dialect: impl Dialect + 'static,
    worker: &mut Command,
    start: &Start,
) -> Result<Box<dyn Driver>> {
    let mut link = Link::attach(worker, start)?;
    dialect.greet(&mut link);
    Ok(Box::new(Headless {
        dialect,
        link,
        pane: Pane::open(start)?,
    }))
}

impl<D: Dialect> Headless<D> {
    fn hand_over(&mut self, id: RecordId, when: When, session: &SessionView) -> Result<()> {
        let state = session.journal.state();
        let is_the_moment = when != When::Step || self.dialect.can_steer(id, &self.link);
        if self.link.handed.is_some() || !is_the_moment {
            return Ok(());
        }
        let text = session.journal.text(id)?;
        match when {
            When::Idle => {
                self.dialect
                    .start_turn(id, &text, state.stronger_model_for(id), &mut self.link)
            }
            When::Note => self.dialect.note(id, &text, &mut self.link),
            _ => self.dialect.steer(id, &text, &mut self.link),
        }
        if state.origin_of(Some(id)) != Some(Origin::Person) {
            self.pane.show_message(&text);
        }
        Ok(())
    }
}

impl<D: Dialect> Driver for Headless<D> {
    fn take_events(&mut self) -> Vec<Event> {
        let heard = self.link.take_heard();
        for line in &heard {
            self.dialect.hear(line, &mut self.link);
        }
        for text in self.pane.take_typed() {
            if !self.link.answer_question(&text) && !text.trim().is_empty() {
                self.link.record(Record::Sent {
                    text,
                    delivery: Delivery::Steer,
                    origin: Origin::Person,
                    summary: None,
                });
            }
        }
        if self.link.must_interrupt() {
            self.dialect.interrupt(&mut self.link);
        }
        let news = self.link.take_news();
        let records = news.into_iter().filter_map(|news| self.pane.show(news));
        let heartbeat = (!heard.is_empty()).then_some(Event::Heartbeat);
        heartbeat
            .into_iter()
            .chain(records.map(Event::Record))
            .collect()
    }

    fn deliver(&mut self, session: &SessionView) -> Result<()> {
        let state = session.journal.state();
        let offer = state.offer();
        let messages = match offer {
            Some(Offer {
                when: When::Step, ..
            }) => state
                .queue
                .iter()
                .filter(|queued| state.steers(queued))
                .map(|queued| (queued.id, When::Step))
                .collect(),
            other => Vec::from_iter(other.map(|offer| (offer.id, offer.when))),
        };
        for (id, when) in messages {
            match when {
                When::Halt if !self.link.is_between_requests() => {}
                When::Halt | When::Interrupt => self.link.want_interrupt(),
                When::Idle | When::Note | When::Step => self.hand_over(id, when, session)?,
            }
        }
        if self.link.must_interrupt() {
            self.dialect.interrupt(&mut self.link);
        }
        let has_message_for_gate = offer.is_some_and(|offer| offer.when == When::Step);
        for ticket in self
            .link
            .take_open_gates(|gate| is_open(gate, state, has_message_for_gate))
        {
            self.dialect.open_gate(&ticket, &mut self.link)?;
        }
        Ok(())
    }
}

fn is_open(gate: &Gate, state: &State, has_message: bool) -> bool {
    let cleared = state.cleared_calls();
    match gate {
        Gate::Call(call) => cleared.contains(call) || !state.is_working(),
        // The calls' changes go on record before the model thinks, so that nobody else's are taken for them.
        Gate::Request => {
            !has_message
                && cleared
                    .iter()
                    .all(|call| state.turn.calls.iter().any(|running| running.id == *call))
        }
    }
}
