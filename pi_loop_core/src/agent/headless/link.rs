//! The pipes to a headless agent, and what every dialect must keep track of.

use std::collections::{BTreeMap, VecDeque};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use camino::Utf8Path;
use serde_json::Value;

use super::pane::News;
use crate::agent::Start;
use crate::model::error::Result;
use crate::model::provider_error;
use crate::model::report::Usage;
use crate::state::record::{Record, RecordId, Writes};
use crate::sys::fifo::LineReceiver;
use crate::sys::io_failure::Context;

/// A point at which the agent waits for us.
#[derive(PartialEq)]
pub(in crate::agent) enum Gate {
    /// Before the tool call with this id.
    Call(String),
    /// Before its next model request.
    Request,
}

/// Something that the agent asks a person, with the line for each answer.
pub(in crate::agent) struct Question {
    pub title: String,
    pub yes: Value,
    pub no: Value,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Interrupt {
    #[default]
    NotWanted,
    Wanted,
    Sent,
}

#[derive(Default)]
struct Turn {
    /// The description of each running call, by its id.
    calls: BTreeMap<String, String>,
    gates: Vec<(Gate, String)>,
    questions: VecDeque<Question>,
    interrupt: Interrupt,
    refused_logins: u32,
    /// The error for which we ourselves end the turn.
    fatal_error: Option<String>,
}

pub(in crate::agent) struct Link {
    /// The message that the agent has been given and has not confirmed.
    pub handed: Option<RecordId>,
    to_agent: Sender<String>,
    from_agent: Vec<Arc<LineReceiver>>,
    news: Vec<News>,
    turn: Option<Turn>,
}

impl Link {
    /// The agent's hooks can write lines to this FIFO of the run, and the dialect hears them like the agent's own.
    pub const HOOKS_FIFO: &str = "hooks.fifo";

    pub(super) fn attach(worker: &mut Command, start: &Start) -> Result<Link> {
        let [output, hooks] =
            ["events.fifo", Link::HOOKS_FIFO].map(|name| start.journal.files().run_file(name));
        let listen = |fifo: &Utf8Path| LineReceiver::start(fifo, start.waker.clone());
        let from_agent = vec![listen(&output)?, listen(&hooks)?];
        let (input, mut writer) = io::pipe().cannot("make", "a pipe")?;
        worker.stdin(input).stdout(
            OpenOptions::new()
                .write(true)
                .open(&output)
                .cannot("open", &output)?,
        );
        // A long message must not hold up the keeper.
        let (to_agent, lines) = mpsc::channel::<String>();
        thread::spawn(move || {
            lines
                .iter()
                .try_for_each(|line| writer.write_all(line.as_bytes()))
        });
        Ok(Link {
            handed: None,
            to_agent,
            from_agent,
            news: Vec::new(),
            turn: None,
        })
    }

    pub fn send(&self, line: Value) {
        let _ = self.to_agent.send(format!("{line}\n"));
    }

    pub fn record(&mut self, record: Record) {
        self.news.push(News::Record(record));
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// The turn is that of the handed message, if there is one.
    pub fn begin_turn(&mut self) {
        if self.turn.is_none() {
            self.turn = Some(Turn::default());
            self.record(Record::Began {
                message: self.handed,
            });
        }
    }

    pub fn confirm(&mut self) {
        if let message @ Some(_) = self.handed.take() {
            self.record(Record::Delivered { message });
        }
    }

    pub fn reject(&mut self, reason: &str) {
        if let Some(message) = self.handed.take() {
            self.record(Record::Rejected {
                message,
                keyless: false,
                reason: reason.to_owned(),
            });
        }
    }

    /// The call waits at a gate until the tree is on record.
    pub fn begin_call(&mut self, call: &str, text: String, writes: Writes, ticket: &str) {
        let Some(turn) = &mut self.turn else { return };
        turn.calls.insert(call.to_owned(), text.clone());
        self.hold(Gate::Call(call.to_owned()), ticket);
        self.record(Record::Tool {
            call: call.to_owned(),
            text,
            writes,
        });
    }

    /// A call that the agent has refused by itself, before any gate.
    pub fn note_refused_call(&mut self, text: String, input: &str, output: &str) {
        let call = "refused";
        if let Some(turn) = &mut self.turn {
            turn.calls.insert(call.into(), text.clone());
            self.record(Record::Tool {
                call: call.into(),
                text,
                writes: Writes::Nothing,
            });
            self.finish_call(call, input, output);
        }
    }

    pub fn running_calls(&self) -> Vec<String> {
        self.turn
            .iter()
            .flat_map(|turn| turn.calls.keys())
            .cloned()
            .collect()
    }

    /// `input` is what its description leaves out of the call.
    pub fn finish_call(&mut self, call: &str, input: &str, output: &str) {
        if let Some(text) = self.turn.as_mut().and_then(|turn| turn.calls.remove(call)) {
            let hash = xxhash_rust::xxh3::xxh3_64([&text, input, output].concat().as_bytes());
            self.news.push(News::Output(output.to_owned()));
            self.record(Record::ToolDone {
                call: call.to_owned(),
                digest: format!("{hash:x}"),
            });
        }
    }

    pub fn hold(&mut self, gate: Gate, ticket: &str) {
        if let Some(turn) = &mut self.turn {
            turn.gates.push((gate, ticket.to_owned()));
        }
    }

    pub fn is_between_requests(&self) -> bool {
        self.turn
            .iter()
            .flat_map(|turn| &turn.gates)
            .any(|(gate, _)| *gate == Gate::Request)
    }

    pub fn reply(&mut self, text: String, cut_off: bool) {
        self.record(Record::Replied {
            text,
            error: None,
            usage: Usage::default(),
            cut_off,
        });
    }

    /// The agent will try again by itself. For a refused login it gets one more try, in which it may renew that.
    pub fn note_retry(&mut self, error: String) {
        if let Some(turn) = self
            .turn
            .as_mut()
            .filter(|_| provider_error::refuses_login(&error))
        {
            turn.refused_logins += 1;
            if turn.refused_logins > 1 {
                turn.fatal_error = Some(error.clone());
                self.want_interrupt();
            }
        }
        self.fail(error);
    }

    fn fail(&mut self, error: String) {
        self.record(Record::Replied {
            text: String::new(),
            error: Some(error),
            usage: Usage::default(),
            cut_off: false,
        });
    }

    /// A message that was not confirmed is offered again.
    pub fn end_turn(&mut self, is_aborted: bool, error: Option<String>) {
        let Some(turn) = self.turn.take() else { return };
        let aborted = is_aborted && turn.fatal_error.is_none();
        if let Some(error) = turn.fatal_error.or(error) {
            self.fail(error);
        }
        if !turn.questions.is_empty() {
            self.record(Record::DialogClosed);
        }
        self.record(Record::Settled { aborted });
    }

    pub fn ask(&mut self, question: Question) {
        let Some(turn) = &mut self.turn else {
            return self.send(question.no);
        };
        let title = turn.questions.is_empty().then(|| question.title.clone());
        turn.questions.push_back(question);
        self.news
            .extend(title.map(|title| News::Record(Record::Dialog { title })));
    }

    /// Returns false if no question is open.
    pub(super) fn answer_question(&mut self, typed: &str) -> bool {
        let Some(questions) = self.turn.as_mut().map(|turn| &mut turn.questions) else {
            return false;
        };
        let Some(question) = questions.pop_front() else {
            return false;
        };
        let next = questions.front().map(|next| Record::Dialog {
            title: next.title.clone(),
        });
        let agrees = matches!(typed.trim().to_lowercase().as_str(), "y" | "yes");
        self.send(if agrees { question.yes } else { question.no });
        self.record(Record::DialogClosed);
        self.news.extend(next.map(News::Record));
        true
    }

    pub(super) fn want_interrupt(&mut self) {
        if let Some(turn) = self
            .turn
            .as_mut()
            .filter(|turn| turn.interrupt == Interrupt::NotWanted)
        {
            turn.interrupt = Interrupt::Wanted;
        }
    }

    /// This is true once for each turn that is to be interrupted.
    pub(super) fn must_interrupt(&mut self) -> bool {
        let wanted = self
            .turn
            .as_mut()
            .filter(|turn| turn.interrupt == Interrupt::Wanted);
        wanted
            .map(|turn| turn.interrupt = Interrupt::Sent)
            .is_some()
    }

    /// Returns their tickets. No gate opens in a turn that is being interrupted.
    pub(super) fn take_open_gates(&mut self, is_open: impl Fn(&Gate) -> bool) -> Vec<String> {
        let turn = self
            .turn
            .iter_mut()
            .filter(|turn| turn.interrupt == Interrupt::NotWanted);
        let open = turn.flat_map(|turn| turn.gates.extract_if(.., |(gate, _)| is_open(gate)));
        open.map(|(_, ticket)| ticket).collect()
    }

    /// A line that is no JSON is shown in the pane, and means nothing.
    pub(super) fn take_heard(&mut self) -> Vec<Value> {
        // The hooks' lines are taken first and heard last, so that the start of a turn comes before its first call.
        let taken: Vec<Vec<u8>> = self
            .from_agent
            .iter()
            .rev()
            .map(|receiver| receiver.take_lines())
            .collect();
        let mut heard = Vec::new();
        for lines in taken.iter().rev() {
            for line in String::from_utf8_lossy(lines).lines() {
                match serde_json::from_str(line) {
                    Ok(line) => heard.push(line),
                    Err(_) => self.news.push(News::Output(line.to_owned())),
                }
            }
        }
        heard
    }

    pub(super) fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }
}
