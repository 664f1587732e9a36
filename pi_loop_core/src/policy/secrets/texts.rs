//! Which texts of a value could hold a secret.

use crate::model::change::{Change, IgnoredChange, Merged, OtherChange, Uncovered};
use crate::model::report::{Check, Earlier, Failure, Ping, Report, Violation};
use crate::model::status::Status;
use crate::state::record::{Death, Record, Snapshot, Writes};

type Visitor<'a> = dyn FnMut(&mut String) + 'a;

pub(crate) trait HasTexts {
    /// Calls `visit` on each text that a worker, a check or a person may have had a hand in.
    fn visit_texts(&mut self, visit: &mut Visitor);
}

impl HasTexts for String {
    fn visit_texts(&mut self, visit: &mut Visitor) {
        visit(self);
    }
}

impl<T: HasTexts> HasTexts for Option<T> {
    fn visit_texts(&mut self, visit: &mut Visitor) {
        if let Some(value) = self {
            value.visit_texts(visit);
        }
    }
}

impl<T: HasTexts> HasTexts for Vec<T> {
    fn visit_texts(&mut self, visit: &mut Visitor) {
        for value in self {
            value.visit_texts(visit);
        }
    }
}

/// Implements [`HasTexts`] for a struct. Every field must be in one of the two lists, so a new one cannot be
/// forgotten.
macro_rules! texts_of {
    ($type:ident, texts: [$($text:ident),*], others: [$($other:ident),*]) => {
        impl HasTexts for $type {
            fn visit_texts(&mut self, visit: &mut Visitor) {
                let $type { $($text,)* $($other: _,)* } = self;
                $($text.visit_texts(visit);)*
            }
        }
    };
}

texts_of!(Change, texts: [path, from], others: [status, added, removed]);
texts_of!(Check, texts: [command, output], others: [passed, withheld, output_file, before, reused]);
texts_of!(Death, texts: [screen, ended, failure], others: [exit, at_once]);
texts_of!(Earlier, texts: [message], others: [time, outcome]);
texts_of!(Failure, texts: [reason], others: [duty]);
texts_of!(Merged, texts: [changes, ignored, uncovered, conflicts, merged_by_hand, checks, others], others: [round]);
texts_of!(IgnoredChange, texts: [path], others: [status, by, lost]);
texts_of!(OtherChange, texts: [path], others: [status, by]);
texts_of!(Ping, texts: [message], others: [time, ask, before_delivery]);
texts_of!(Snapshot, texts: [uncovered, findings], others: [through, began, index, excerpt, links]);
texts_of!(Violation, texts: [what], others: [blocked]);
texts_of!(
    Report,
    texts: [
        doing, pings, earlier, typed, summary, message, screen, changes, diff, others, ignored, uncovered, tests, fix_changes, checks, violations, failures, notes
    ],
    others: [session, outcome, round, seconds, state, plain, exit, stopped, interrupted, cut_off, fixes, usage, escalation, limit, model, repo, worktree, sandbox, next]
);
texts_of!(
    Status,
    texts: [doing, task, ping, checks, failures],
    others: [session, state, silent_seconds, round, unread, outcome, question, check, applied, age_seconds, queued, watched, repo, worktree, key_file, plain, sandbox, sandbox_problem, model, usage, limit, next]
);

impl HasTexts for Uncovered {
    fn visit_texts(&mut self, visit: &mut Visitor) {
        match self {
            Uncovered::Path { path: text, .. } | Uncovered::Everything(text) => visit(text),
        }
    }
}

impl HasTexts for Record {
    fn visit_texts(&mut self, visit: &mut Visitor) {
        match self {
            Record::Launched { task: text, .. }
            | Record::Unusable { reason: text }
            | Record::Rejected { reason: text, .. }
            | Record::Typed { text }
            | Record::Dialog { title: text }
            | Record::Ping { message: text, .. }
            | Record::CheckAdded { command: text }
            | Record::Blocked { command: text } => visit(text),
            Record::Tool { text, writes, .. } => {
                visit(text);
                let names: Vec<String> = writes.files().iter().map(ToString::to_string).collect();
                let mut masked = names.clone();
                masked.visit_texts(visit);
                // A path that is not known any more is safest taken for any path.
                if masked != names {
                    *writes = Writes::Anything;
                }
            }
            Record::Stopping { cause, .. } => cause.visit_texts(visit),
            Record::Tried { checks } | Record::MergeChecked { checks } => checks.visit_texts(visit),
            Record::Swept { ended } => ended.visit_texts(visit),
            Record::Snapshot(snapshot) => snapshot.visit_texts(visit),
            Record::Failed(failure) => failure.visit_texts(visit),
            Record::Exited(death) => death.visit_texts(visit),
            Record::Checked { checks, fix, .. } => {
                checks.visit_texts(visit);
                fix.visit_texts(visit);
            }
            Record::CalledBack { line, skipped } => {
                visit(line);
                skipped.visit_texts(visit);
            }
            Record::Replied { text, error, .. } => {
                visit(text);
                error.visit_texts(visit);
            }
            // A message must reach the worker byte for byte. It is masked when the log shows it.
            Record::Sent { .. } => {}
            Record::Starting { .. }
            | Record::Termed { .. }
            | Record::OutOfTime
            | Record::FollowedUp { .. }
            | Record::NoPrice { .. }
            | Record::Shares { .. }
            | Record::Undone { .. }
            | Record::Moving { .. }
            | Record::InheritedUndo { .. }
            | Record::Applied { .. }
            | Record::Conflicted { .. }
            | Record::Syncing
            | Record::Synced { .. }
            | Record::Imported(_)
            | Record::Format1Snapshot(_)
            | Record::Format1Applied { .. }
            | Record::CallsOutlastedPing
            | Record::Started
            | Record::Overdue
            | Record::FolderRestored
            | Record::Ready { .. }
            | Record::NoKey { .. }
            | Record::Model { .. }
            | Record::Used { .. }
            | Record::Untrusted
            | Record::Began { .. }
            | Record::Delivered { .. }
            | Record::ToolDone { .. }
            | Record::Compacting { .. }
            | Record::DialogClosed
            | Record::Settled { .. }
            | Record::Lowered
            | Record::PingLogEmptied
            | Record::Adopted { .. }
            | Record::Lost
            | Record::Stalled { .. }
            | Record::Read { .. }
            | Record::Skipped { .. } => {}
        }
    }
}
