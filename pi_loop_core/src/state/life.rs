//! The parts of the state that describe the worker: its process, and its current turn.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::oversight::Halt;
use super::record::RecordId;
use super::repeats::Repeats;
use crate::model::terminal::Terminal;

/// One process of the worker, from its launch or resume to its death.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Life {
    pub phase: Phase,
    pub terminal: Option<Terminal>,
    /// When we opened the terminal.
    pub began: Option<Timestamp>,
    pub process: Process,
    pub first_message: FirstMessage,
    pub trust: Trust,
    pub key: ApiKey,
    pub compaction: Compaction,
    /// For how many seconds the agent itself waits on a silent provider.
    pub patience: Option<u64>,
    /// The title of the dialog that is open.
    pub dialog: Option<String>,
    /// The record that says why the worker will never be ready.
    pub unusable: Option<RecordId>,
    /// Set from the moment that someone begins to end the worker.
    pub stop: Option<StopReason>,
    /// The record of its death.
    pub death: Option<RecordId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// The worker cannot take a message yet.
    #[default]
    Starting,
    Idle,
    Working,
    Exited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Process {
    #[default]
    NotStarted,
    Started,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FirstMessage {
    #[default]
    NotTaken,
    Taken,
}

/// Whether the worker has left out the repo's own settings for want of a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Trust {
    /// The repo has no such settings, or someone has decided.
    #[default]
    Settled,
    Withheld,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ApiKey {
    #[default]
    Assumed,
    Missing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compaction {
    #[default]
    NotRunning,
    /// This record began it.
    Running(RecordId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StopReason {
    /// The session's own supervisor asked for it, or gave up on the start.
    ByOwner,
    /// Someone else asked for it.
    Asked,
    /// It makes room for another process, so its death is no news.
    Replaced,
}

/// The work from an instruction or a fix until the worker settles.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Turn {
    /// The message that began it.
    pub message: Option<RecordId>,
    pub began: Option<Timestamp>,
    /// Set if it must be interrupted, with the record that showed that.
    pub halt: Option<(RecordId, Halt)>,
    /// The ping that makes the turn's end no news, because nothing has happened since that it could not know of.
    pub covering_ping: Option<RecordId>,
    /// The ping after which the worker has called no tool. The rest of the turn is most likely closing words.
    pub closing_ping: Option<RecordId>,
    /// The provider's error, if the last request failed.
    pub provider_error: Option<RecordId>,
    /// Whether that error is of a kind that may pass.
    pub may_error_pass: bool,
    /// What a person has typed and the model has not got yet.
    pub typed: Option<RecordId>,
    /// The tool calls that are running.
    pub calls: Vec<ToolCall>,
    pub repeats: Repeats,
    /// The heartbeat after which a silence was last reported.
    pub stalled_at: Option<u64>,
    /// The last reply ended at the model's output limit.
    pub is_cut_off: bool,
    pub end: Option<TurnEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TurnEnd {
    Finished,
    Aborted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ToolCall {
    pub id: String,
    pub description: String,
}
