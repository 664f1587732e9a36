//! A message to a worker, and what becomes of it.

use std::fmt;
use std::io::Read;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, TextProblem};
use super::report::Earlier;
use crate::sys::io_failure::Context;

/// The most bytes that a brief or a message may hold, and that a report carries of any one text.
pub(crate) const TEXT_LIMIT: usize = 4 << 20;

/// A text that can be sent to a worker: UTF-8, not empty, and at most 4 MiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(String);

impl Message {
    /// A message from text.
    pub fn new(text: &str) -> Result<Message> {
        Message::from_reader(text.as_bytes())
    }

    /// A message from a stream, such as standard input. No more than the limit is read.
    pub fn from_reader(source: impl Read) -> Result<Message> {
        let what = "the message";
        let text = read_text(source, what)?;
        if text.trim().is_empty() {
            return Err(Error::bad_text(what, TextProblem::Empty));
        }
        Ok(Message(text))
    }

    /// The text, exactly as it was given.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Reads UTF-8 text of at most [`TEXT_LIMIT`] bytes. `what` names it in errors.
pub(crate) fn read_text(source: impl Read, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(TEXT_LIMIT as u64 + 1)
        .read_to_end(&mut bytes)
        .cannot("read", what)?;
    if bytes.len() > TEXT_LIMIT {
        return Err(Error::bad_text(what, TextProblem::TooLong));
    }
    String::from_utf8(bytes).map_err(|error| {
        let at_byte = error.utf8_error().valid_up_to();
        Error::bad_text(what, TextProblem::NotUtf8 { at_byte })
    })
}

/// When a message reaches a worker that is working. An idle one starts a turn with it at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Within the running turn, before its next model request.
    #[default]
    Steer,
    /// When the turn has ended.
    After,
    /// At once: the turn is interrupted.
    Now,
}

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
    /// It is in the worker's conversation.
    Delivered,
    /// It was typed into the worker's terminal. Whether the worker read it is unknown.
    Typed,
    /// It is stored, and will be delivered later.
    Queued(Behind),
}

/// What a queued message waits for. It displays like `2 other messages and the checks`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Behind {
    /// How many messages were queued before it.
    pub messages: usize,
    /// What holds them all up.
    pub obstacle: Obstacle,
}

impl fmt::Display for Behind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.messages {
            0 => write!(f, "{}", self.obstacle),
            1 => write!(f, "1 other message and {}", self.obstacle),
            count => write!(f, "{count} other messages and {}", self.obstacle),
        }
    }
}

/// Why a worker cannot take a message yet. Where there is a text, it says what the worker is doing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The worker died while the message waited.
    #[error("the worker's death; a resume delivers it")]
    Death,
    /// The checks are running.
    #[error("the checks")]
    Checks,
    /// The worker has pinged, and is ending its turn.
    #[error("the closing words of its turn")]
    ClosingWords,
    /// The message waits for the end of the turn.
    #[error("the running turn ({0})")]
    Turn(String),
    /// The message waits for the next model request.
    #[error("the running step ({0})")]
    Step(String),
    /// The worker has no turn running, but is busy with something else.
    #[error("{0}")]
    Other(String),
}
