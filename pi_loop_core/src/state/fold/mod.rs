//! What each record does to the state.
//!
//! Many processes write records, so one can arrive after the thing that it speaks of has passed. Each handler
//! says at its top when it ignores its record.

mod checks;
mod life;
mod messages;
mod notices;
mod oversight;
mod tree;
mod turns;

use jiff::Timestamp;

use self::life::AfterDeath;
use super::capability::Capability;
use super::life::{ApiKey, Compaction, Process, StopReason, Trust, TurnEnd};
use super::notice::NoticeKind;
use super::oversight::Halt;
use super::record::{Entry, Record, RecordId, Writes};
use super::tree::Actor;
use super::{PingFile, QueuedMessage, State};
use crate::model::advice::Advice;

impl State {
    pub fn apply(&mut self, id: RecordId, entry: &Entry) {
        self.defer_snapshots_of_held_notices(id);
        self.dispatch(id, entry.time, &entry.record);
        self.follow_checks(id, entry.time);
        self.follow_budget(id);
        self.at_work_since = self
            .is_at_work()
            .then(|| self.at_work_since.unwrap_or(entry.time));
        self.checks.is_result_current &= !may_change_checks(&entry.record);
        if makes_advice_stale(&entry.record, self.standing_advice) {
            self.standing_advice = None;
            self.advice_stale_at = id;
        }
    }

    fn dispatch(&mut self, id: RecordId, time: Timestamp, record: &Record) {
        match record {
            Record::Launched {
                capabilities,
                task,
                earlier_usage,
            } => self.launch(capabilities, task, *earlier_usage),
            Record::Starting { terminal } => self.begin_life(terminal, time),
            Record::Termed { terms } => self.oversight.terms = terms.clone(),
            Record::Adopted { terminal, logged } => self.adopt(terminal, *logged),
            Record::Shares { session } => self.add_neighbour(session),
            Record::Started => self.life.process = Process::Started,
            Record::Ready {
                conversation,
                patience,
            } => self.become_ready(conversation.clone(), *patience),
            Record::Model { name } => self.model = Some(name.clone()),
            Record::Unusable { .. } | Record::NoKey { .. } | Record::NoPrice { .. } => {
                self.life.unusable = Some(id)
            }
            Record::Untrusted => self.life.trust = Trust::Withheld,
            Record::Stopping {
                replacing: true, ..
            } => self.begin_stop(StopReason::Replaced),
            Record::Stopping { by_owner: true, .. } => self.begin_stop(StopReason::ByOwner),
            Record::Stopping {
                by_owner: false, ..
            } => self.begin_stop(StopReason::Asked),
            Record::Exited(death) if death.at_once => self.die(id, time, AfterDeath::NothingRuns),
            Record::Exited(_) => self.die(id, time, AfterDeath::ChecksRun),
            Record::Lost => self.lose_keeper(id, time),

            Record::Sent {
                delivery,
                origin,
                summary,
                ..
            } => {
                self.enqueue(QueuedMessage {
                    id,
                    delivery: *delivery,
                    origin: *origin,
                });
                self.note_shown(*summary);
            }
            Record::Typed { .. } => {
                self.turn.typed = Some(id);
                self.typed.push(id);
                self.take_instruction();
            }
            Record::Began { message } => self.begin_turn(id, time, *message),
            Record::Delivered { message } => self.deliver(*message),
            Record::Rejected { keyless: true, .. } => {
                // Nothing is wrong with the message, so it stays queued for a resume.
                self.life.key = ApiKey::Missing;
                self.notify(id, NoticeKind::Error, Some(id));
            }
            Record::Rejected {
                keyless: false,
                message,
                ..
            } => {
                self.life.key = ApiKey::Assumed;
                self.queue.retain(|queued| queued.id != *message);
                self.notify(id, NoticeKind::Error, Some(id));
            }

            Record::Tool { call, text, writes } => {
                if self.is_working() {
                    self.begin_call(call, text);
                    self.request_activity(id, time, Actor::Call(call.clone()), writes.clone());
                }
            }
            Record::ToolDone { call, digest } => self.finish_call(id, time, call, digest),
            Record::Replied {
                error: Some(error),
                usage,
                ..
            } => self.take_provider_error(id, error, *usage),
            Record::Replied {
                error: None,
                text,
                usage,
                cut_off,
            } => self.take_reply(id, text, *usage, *cut_off),
            Record::Used { usage } => self.add_usage(*usage),
            Record::Compacting { done: false } => self.life.compaction = Compaction::Running(id),
            Record::Compacting { done: true } => self.end_compaction(),
            Record::Dialog { title } => {
                self.life.dialog = Some(title.clone());
                self.notify(id, NoticeKind::Blocked, Some(id));
            }
            Record::DialogClosed => self.close_dialog(),
            Record::Stalled { stall, pulse } => self.stall(id, *stall, *pulse),
            Record::Settled { aborted: true } => self.settle(id, time, TurnEnd::Aborted),
            Record::Settled { aborted: false } => self.settle(id, time, TurnEnd::Finished),

            Record::Ping { logged, ask, .. } => {
                self.ping(id, *logged);
                self.pings.is_last_a_question = *ask;
            }
            Record::Lowered => self.pings.file = PingFile::Lowered,
            Record::PingLogEmptied => self.pings.logged = 0,
            Record::Blocked { .. } => self.violations.push(id),
            Record::Failed(failure) => self.fail(id, failure.duty),
            Record::CallsOutlastedPing => self.outlast_ping(),
            Record::Snapshot(snapshot) => self.take_snapshot(id, time, snapshot),
            Record::Format1Snapshot(snapshot) => self.take_format1_snapshot(id, snapshot),
            Record::Imported(imported) => self.import_format1(id, imported),
            Record::Moving { .. } | Record::Syncing => {
                // The result was for files that are about to change.
                self.checks.latest = None;
                self.begin_undo(id, time)
            }
            Record::Checked {
                of,
                checks,
                fix,
                escalates,
            } => self.take_verdict(id, time, *of, checks, fix.as_deref(), *escalates),
            Record::OutOfTime => self.turn.halt = Some((id, Halt::Time)),
            Record::FollowedUp { kind } => self.follow_up(id, *kind),
            Record::CheckAdded { .. } => drop(self.capabilities.insert(Capability::Checks)),
            Record::Tried { checks } => self.note_results(id, checks),
            Record::Applied { .. } => self.checks.failed_merge = None,
            Record::MergeChecked { checks } => self.note_results_of_merge(checks),
            Record::Overdue => {
                if self.checks.due.is_none() {
                    self.stop_awaiting_verdict();
                }
            }

            Record::Read {
                through,
                summary,
                changes_through,
                advice,
            } => {
                if self.advice_stale_at < *through {
                    self.standing_advice = *advice;
                }
                self.mark_changes_reported(changes_through.unwrap_or_default());
                self.read_at = Some(time);
                self.mark_read(*through);
                self.note_shown(*summary);
            }
            Record::Skipped { summary } => {
                self.supersede(|_| true);
                self.note_shown(*summary);
            }

            // These are history: the log and the review commands read them from the journal.
            Record::Swept { .. }
            | Record::Undone { .. }
            | Record::InheritedUndo { .. }
            | Record::Conflicted { .. }
            | Record::Synced { .. }
            | Record::Format1Applied { .. }
            | Record::CalledBack { .. }
            | Record::FolderRestored => {}
        }
    }
}

/// Whether the checks may give another result after this record, even on the same tree.
fn may_change_checks(record: &Record) -> bool {
    matches!(
        record,
        Record::Tool {
            writes: Writes::Anything,
            ..
        } | Record::Typed { .. }
            | Record::CheckAdded { .. }
    )
}

fn makes_advice_stale(record: &Record, advice: Option<Advice>) -> bool {
    match record {
        // These may be no more than the closing words after a ping.
        Record::Replied { .. }
        | Record::ToolDone { .. }
        | Record::Settled { .. }
        | Record::Compacting { .. } => {
            matches!(advice, Some(Advice::Interrupt | Advice::Watch))
        }
        Record::Sent { .. }
        | Record::Typed { .. }
        | Record::Starting { .. }
        | Record::Began { .. }
        | Record::Tool { .. }
        | Record::DialogClosed
        | Record::Undone { .. }
        | Record::Applied { .. }
        | Record::Synced { .. }
        | Record::Exited(_)
        | Record::Lost => true,
        _ => false,
    }
}
