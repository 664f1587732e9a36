//! What a person sees in the terminal of a headless agent, and what they type there.

use std::io::{self, BufRead, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::agent::Start;
use crate::model::error::Result;
use crate::policy::secrets::Secrets;
use crate::state::record::Record;
use crate::sys::text;

const BOLD: &str = "\x1b[1m";
const DIM: &str = "\x1b[2m";
const RED: &str = "\x1b[31m";
const PLAIN: &str = "\x1b[0m";
const MOST_OUTPUT_LINES: usize = 6;
const MOST_LINES: usize = 60;
const LONGEST_LINE: usize = 1000;

pub(super) enum News {
    Record(Record),
    /// What a tool call has printed.
    Output(String),
}

pub(super) struct Pane {
    typed: Receiver<String>,
    secrets: Secrets,
}

impl Pane {
    pub fn open(start: &Start) -> Result<Pane> {
        let (sender, typed) = mpsc::channel();
        let waker = start.waker.clone();
        thread::spawn(move || {
            for line in io::stdin().lock().split(b'\n').map_while(io::Result::ok) {
                let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
                waker.wake();
            }
        });
        let pane = Pane {
            typed,
            secrets: Secrets::load(start.journal.files())?,
        };
        pane.print(
            DIM,
            "",
            &format!(
                "{} works here. Type a line to tell it something.",
                start.settings.agent
            ),
            1,
        );
        Ok(pane)
    }

    pub fn take_typed(&self) -> Vec<String> {
        self.typed.try_iter().collect()
    }

    pub fn show_message(&self, text: &str) {
        self.print(BOLD, "> ", text, MOST_LINES);
    }

    /// Returns the record, if the news is one.
    pub fn show(&self, news: News) -> Option<Record> {
        let record = match news {
            News::Record(record) => record,
            News::Output(output) => {
                self.print(DIM, "    ", &output, MOST_OUTPUT_LINES);
                return None;
            }
        };
        match &record {
            Record::Tool { text, .. } => self.print(BOLD, "  ", text, MOST_OUTPUT_LINES),
            Record::Replied {
                error: Some(reason),
                ..
            }
            | Record::Rejected { reason, .. } => self.print(RED, "", reason, MOST_LINES),
            Record::Replied { text, .. } => self.print(PLAIN, "", text, MOST_LINES),
            Record::Dialog { title } => self.print(
                BOLD,
                "",
                &format!("{title}\nType y to allow it, or anything else to refuse."),
                MOST_LINES,
            ),
            Record::Model { name } => self.print(DIM, "model: ", name, 1),
            Record::Compacting { done: false } => self.print(DIM, "", "(compacting)", 1),
            Record::Settled { aborted: true } => self.print(DIM, "", "(interrupted)", 1),
            Record::Settled { aborted: false } => self.print(DIM, "", "(the turn has ended)", 1),
            _ => {}
        }
        Some(record)
    }

    fn print(&self, style: &str, prefix: &str, text: &str, most_lines: usize) {
        let masked = self.secrets.mask(text.trim_end().to_owned());
        let printable = anstream::adapter::strip_str(&masked)
            .to_string()
            .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
        let mut lines = printable
            .lines()
            .map(|line| text::shorten(line, LONGEST_LINE));
        let mut shown: Vec<String> = lines.by_ref().take(most_lines).collect();
        shown.extend(
            Some(lines.count())
                .filter(|more| *more > 0)
                .map(|more| format!("({more} more lines)")),
        );
        for line in shown {
            let _ = writeln!(io::stdout(), "{style}{prefix}{line}{PLAIN}");
        }
    }
}
