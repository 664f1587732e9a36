//! The journal's vocabulary: everything that can happen to a session.
//!
//! To add a record, add a variant here. The compiler then asks what it does to the state (`fold/`), which of
//! its texts to mask (`policy/secrets/texts.rs`) and how the log tells it (`session/log.rs`).

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::capability::Capabilities;
use super::oversight::FollowUp;
use crate::model::advice::Advice;
use crate::model::blob::Blob;
use crate::model::change::{Author, Change, Uncovered};
use crate::model::message::{Delivery, TEXT_LIMIT};
use crate::model::name::SessionName;
use crate::model::outcome::{Exit, Stall};
use crate::model::report::{Check, Failure, Usage};
use crate::model::terminal::Terminal;
use crate::model::terms::Terms;
use crate::sys::text;

/// A record's offset in the journal. The state holds these in place of long texts, and so stays small.
pub(crate) type RecordId = u64;

/// Tells one version of a file from another: its size, and the seconds and nanoseconds of its last change.
pub(crate) type FileStamp = (u64, i64, i64);

/// One line of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub time: Timestamp,
    #[serde(flatten)]
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Record {
    // The supervisor's commands write these.
    /// A run begins. `task` is the first line of its brief.
    Launched {
        capabilities: Capabilities,
        task: String,
        /// What the earlier runs under this name have used.
        #[serde(default)]
        earlier_usage: Usage,
    },
    /// A terminal was opened for a launch or a resume.
    Starting {
        terminal: Terminal,
    },
    /// These hold from the start that follows.
    Termed {
        terms: Terms,
    },
    /// Another live worker edits the same tree.
    Shares {
        session: SessionName,
    },
    /// A message was queued. `summary` is the `summary.md` that the sender was shown, if any.
    Sent {
        text: String,
        delivery: Delivery,
        origin: Origin,
        summary: Option<FileStamp>,
    },
    /// The worker is being ended. `cause` says why, if its start was given up.
    Stopping {
        replacing: bool,
        cause: Option<String>,
        /// The session's own supervisor asked for it, and so needs no telling.
        #[serde(default)]
        by_owner: bool,
    },
    /// These processes had outlived their keeper, and were ended.
    Swept {
        ended: Vec<String>,
    },
    /// An undo or a redo is about to make these changes to the tree. It is recorded first, so that what an undo
    /// removes can be brought back even if it is killed halfway.
    Moving {
        round: u32,
        redo: bool,
        deltas: Blob,
    },
    /// A round was taken back or, with `redo`, put back. Round 0 stands for the latest inherited undo.
    Undone {
        round: u32,
        redo: bool,
        /// Only some of its paths were.
        #[serde(default)]
        is_partial: bool,
    },
    /// An earlier run of this name made an undo in the repository `top`, and that can still be taken back.
    InheritedUndo {
        top: Utf8PathBuf,
        moves: Vec<Blob>,
    },
    /// The worktree was merged into the user's tree, which had `branch` checked out. Each delta goes from what
    /// the user's tree had at a path to what the worktree had.
    Applied {
        branch: Option<String>,
        deltas: Blob,
        /// What the merge did to the user's tree.
        #[serde(default)]
        moves: Option<Blob>,
    },
    /// An apply was refused. Each delta goes from what the user's tree had at a path that conflicts to what the
    /// worktree had.
    Conflicted {
        deltas: Blob,
    },
    /// The user's tree is about to be merged into the worktree.
    Syncing,
    /// That is done. Each of `seeds` ends in the user's version of a path, and starts from that version without
    /// what was applied to it. A second one for a path puts back what the user had taken out. Each of `restarts` goes
    /// from the user's version to the merged one, for a file that got conflict markers or that the worker had renamed.
    Synced {
        branch: Option<String>,
        seeds: Blob,
        restarts: Blob,
    },
    /// The session has one more check.
    CheckAdded {
        command: String,
    },
    /// The checks were run on demand.
    Tried {
        checks: Vec<Check>,
    },
    /// After an apply, the checks have run in the user's tree.
    MergeChecked {
        checks: Vec<Check>,
    },

    // Whoever holds the snapshots' lock writes these.
    Snapshot(Snapshot),
    Imported(Imported),

    // Only a journal of format 1 has these.
    Format1Snapshot(Format1Snapshot),
    Format1Applied {
        tree: String,
    },

    // The keeper writes these.
    /// The worker's process runs.
    Started,
    /// The result of the checks that the record `of` called for. `fix` is a message to send the worker.
    Checked {
        of: RecordId,
        checks: Vec<Check>,
        fix: Option<String>,
        /// The fix is for the stronger model.
        #[serde(default)]
        escalates: bool,
    },
    /// The running turn has used up the budget's time.
    OutOfTime,
    /// The keeper has queued a message of its own.
    FollowedUp {
        kind: FollowUp,
    },
    /// A tool call went on for too long after a ping, so the ping no longer waits for it.
    CallsOutlastedPing,
    /// The worker went on for too long after a ping, so the ping no longer waits for the checks.
    Overdue,
    /// `line` was typed into the supervisor's pane, unless `skipped` says why not.
    CalledBack {
        line: String,
        skipped: Option<String>,
    },
    /// The shared folder had been deleted, and was made again.
    FolderRestored,
    /// A duty failed. A reader of the journal also gets this in place of a record that it cannot read.
    Failed(Failure),
    Exited(Death),

    // An agent makes these from its worker's events, and the keeper writes them.
    /// The worker can take messages. `conversation` is whatever its agent needs in order to resume it.
    Ready {
        conversation: Option<String>,
        /// For how many seconds the agent itself waits on a silent provider.
        #[serde(default)]
        patience: Option<u64>,
    },
    /// The worker uses this model from now on. The name has the provider before a `/`.
    Model {
        name: String,
    },
    /// The model that the worker is to use has no key in any of these variables, so it will take no message.
    NoKey {
        model: Option<String>,
        variables: Vec<String>,
    },
    /// There is a limit on cost, and no price is known for this model, so the worker will take no message.
    NoPrice {
        model: String,
    },
    /// The worker runs, but will never be ready.
    Unusable {
        reason: String,
    },
    /// The worker runs without the repo's own settings, because nobody has said to trust them.
    Untrusted,
    /// A turn began, for `message` if we started it.
    Began {
        message: Option<RecordId>,
    },
    /// A message joined the conversation: ours, or one that a person typed.
    Delivered {
        message: Option<RecordId>,
    },
    /// The worker did not take a message. If it is `keyless`, it would have with an API key.
    Rejected {
        message: RecordId,
        keyless: bool,
        reason: String,
    },
    /// A person typed an instruction into the worker's terminal.
    Typed {
        text: String,
    },
    /// The worker wants to run a tool call, which `text` describes.
    Tool {
        call: String,
        text: String,
        #[serde(default)]
        writes: Writes,
    },
    /// A tool call has ended. `digest` stands for the call and its result.
    ToolDone {
        call: String,
        digest: String,
    },
    /// A model request has ended, with words or with the provider's error.
    Replied {
        text: String,
        error: Option<String>,
        usage: Usage,
        /// The reply ended at the model's output limit.
        #[serde(default)]
        cut_off: bool,
    },
    /// Something else than a reply has used tokens, such as a tool or a compaction.
    Used {
        usage: Usage,
    },
    /// A compaction of the conversation has begun or is `done`.
    Compacting {
        done: bool,
    },
    /// A dialog waits for a person.
    Dialog {
        title: String,
    },
    DialogClosed,
    /// The turn has ended.
    Settled {
        aborted: bool,
    },

    // The worker's commands write these, or whoever first sees their files.
    /// `logged` is how many bytes of `ping.log` the journal now covers.
    Ping {
        message: String,
        /// It is a question.
        #[serde(default)]
        ask: bool,
        logged: u64,
    },
    /// The file `PING` is gone.
    Lowered,
    /// `ping.log` was deleted or emptied, so its next line is at its start.
    PingLogEmptied,
    /// The guard refused a command.
    Blocked {
        command: String,
    },

    // Watchers write these.
    /// Something else than pi-loop started the worker in this terminal. `logged` is as for a ping.
    Adopted {
        terminal: Terminal,
        logged: u64,
    },
    /// The keeper, or a worker that has none, is gone and left no record.
    Lost,
    /// The worker has been silent for too long since the heartbeat at the time `pulse`.
    Stalled {
        stall: Stall,
        pulse: u64,
    },
    /// All before `through` was reported, and so was this `summary.md`. If the report knew the tree's changes,
    /// it had those of the links before `changes_through`.
    Read {
        through: RecordId,
        summary: Option<FileStamp>,
        changes_through: Option<RecordId>,
        #[serde(default)]
        advice: Option<Advice>,
    },
    /// A watcher chose not to wake for what is unread.
    Skipped {
        summary: Option<FileStamp>,
    },
}

/// Whose words a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// The task, which goes before all other messages.
    Brief,
    Supervisor,
    /// It was typed into the terminal of an agent that has no input box of its own.
    Person,
    /// A failed check, which goes on with the same round.
    Fix,
    /// Something that the worker should know. It starts no turn.
    Note,
    /// The keeper's own word to go on, also with the same round.
    FollowUp,
}

impl Origin {
    pub fn continues_round(self) -> bool {
        matches!(self, Origin::Fix | Origin::FollowUp)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Death {
    pub exit: Option<Exit>,
    pub screen: Option<String>,
    /// The command lines of the descendants that were ended with it.
    pub ended: Vec<String>,
    /// Why the worker never ran.
    pub failure: Option<String>,
    /// The keeper is leaving at once, so no check will run.
    pub at_once: bool,
}

/// What a tool call may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Writes {
    Nothing,
    /// Only the files at these absolute paths.
    Files(Vec<Utf8PathBuf>),
    #[default]
    Anything,
}

impl Writes {
    /// The files that it names.
    pub fn files(&self) -> &[Utf8PathBuf] {
        match self {
            Writes::Files(files) => files,
            Writes::Nothing | Writes::Anything => &[],
        }
    }
}

/// A look at the whole tree, and what differs from the look before. `state/tree.rs` explains the chain of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The snapshot was begun after every record before this one.
    pub through: RecordId,
    pub began: Timestamp,
    /// The number of the index file that lists the tree now; `None` if the snapshot failed.
    pub index: Option<u32>,
    /// Set if only single files were looked at. It names the file that lists them, and `index` lists the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<RecordId>,
    pub links: Vec<Link>,
    /// What it could not look at.
    pub uncovered: Vec<Uncovered>,
    /// What shows that a command slipped past the guard.
    pub findings: Vec<String>,
}

/// The changes of one author between two snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub author: Author,
    pub round: u32,
    /// The list of the files that differ, each with its version before and after.
    pub deltas: Blob,
    /// The branch that was checked out.
    pub branch: Option<String>,
    /// A worker in the same tree that may have made some of the changes.
    pub overlaps: Option<SessionName>,
}

/// The snapshots of format 1, as links.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Imported {
    pub links: Vec<Link>,
    /// Whether the last link is of a span that its keeper never closed.
    pub closes_span: bool,
    /// Each round that is undone, with the deltas that undid it.
    pub undone: Vec<(u32, Blob)>,
    /// For a worktree: the deltas from its seed to how it is now, and to how it was last applied.
    pub since_seed: Option<Blob>,
    pub applied: Option<Blob>,
}

/// Where in its span a snapshot of format 1 was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Edge {
    Open,
    Within,
    Close,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Format1Snapshot {
    pub edge: Edge,
    pub round: u32,
    pub through: RecordId,
    /// The id of a git tree; `None` if the snapshot failed.
    pub tree: Option<String>,
    /// The changes of the whole round so far.
    pub changes: Option<Vec<Change>>,
    pub uncovered: Vec<Uncovered>,
    pub findings: Vec<String>,
}

impl Snapshot {
    pub fn failed(through: RecordId, reason: impl ToString) -> Snapshot {
        Snapshot {
            through,
            began: Timestamp::default(),
            index: None,
            excerpt: None,
            links: Vec::new(),
            uncovered: vec![Uncovered::Everything(reason.to_string())],
            findings: Vec::new(),
        }
    }

    /// Why what has changed since the snapshot before is unknown, if it is.
    pub fn failure(&self) -> Option<&str> {
        self.uncovered.iter().find_map(|uncovered| match uncovered {
            Uncovered::Everything(reason) => Some(reason.as_str()),
            Uncovered::Path { .. } => None,
        })
    }
}

impl Record {
    /// The record with each of its texts cut to the length that is worth keeping.
    pub fn shortened(mut self) -> Record {
        let (texts, most_chars): (Vec<&mut String>, usize) = match &mut self {
            Record::Swept { ended } | Record::Exited(Death { ended, .. }) => {
                (ended.iter_mut().collect(), 200)
            }
            Record::Blocked { command } => (vec![command], 300),
            Record::Launched { task: text, .. }
            | Record::Tool { text, .. }
            | Record::Dialog { title: text } => (vec![text], 1000),
            Record::Typed { text } => (vec![text], TEXT_LIMIT),
            Record::Replied { text, error, .. } => {
                ([text].into_iter().chain(error).collect(), TEXT_LIMIT)
            }
            _ => return self,
        };
        for text in texts {
            *text = text::shorten(text, most_chars);
        }
        self
    }

    /// The words of a record that a message, a notice or a violation points to. Other records have none.
    pub fn into_text(self) -> String {
        match self {
            Record::Sent { text, .. } | Record::Typed { text } => text,
            Record::Ping { message, .. } => message,
            Record::Rejected { reason, .. } | Record::Unusable { reason } => reason,
            Record::Dialog { title } => title,
            Record::FollowedUp { kind } => kind.text().to_owned(),
            Record::Blocked { command } => command,
            Record::Failed(failure) => failure.to_string(),
            Record::Replied { text, error, .. } => error.unwrap_or(text),
            Record::Checked { fix: Some(fix), .. } => fix,
            Record::Checked { checks, .. } => {
                let failed = checks.iter().filter(|check| check.has_failed());
                let lines: Vec<_> = failed
                    .map(|check| format!("check failed: {}", check.command))
                    .collect();
                lines.join("; ")
            }
            _ => String::new(),
        }
    }
}
