//! Calling for the checks, and taking their verdict.

use jiff::Timestamp;

use crate::model::message::Delivery;
use crate::model::report::{Before, Check};
use crate::model::terms::EscalationCause;
use crate::state::capability::Capability;
use crate::state::notice::{Need, NoticeKind, VerdictFor};
use crate::state::record::{Origin, RecordId};
use crate::state::tree::Actor;
use crate::state::{QueuedMessage, State};

impl State {
    pub(super) fn call_for_checks(&mut self, id: RecordId) {
        self.checks.due = Some(id);
        if !self.has_instruction() && self.turn.covering_ping.is_none() {
            self.checks.owed.get_or_insert(VerdictFor::TurnEnd);
        }
        // A ping that was overdue, but that nobody has read, can wait for the result after all.
        let snapshot = Need::awaited_if(self.is_snapshot_coming(NoticeKind::Idle));
        for notice in &mut self.unread {
            if notice.kind.is_ping() && self.checks.owed.is_some() {
                notice.verdict = Need::Awaited;
                notice.snapshot = snapshot;
            }
        }
    }

    /// Keeps what will tell a check that the worker has broken from one that never passed.
    pub(super) fn note_results(&mut self, id: RecordId, checks: &[Check]) {
        self.checks.latest = Some(id);
        self.checks.is_result_current = false;
        let is_untouched =
            self.keeps_chain() && !self.tree.is_touched && self.tree.failure.is_none();
        for check in checks {
            if !check.has_failed() {
                self.checks
                    .before
                    .insert(check.command.clone(), Before::Passed);
            } else if is_untouched {
                self.checks
                    .before
                    .insert(check.command.clone(), Before::Failed);
            }
        }
    }

    /// These are about the user's tree, and so say nothing of the worktree's checks or their past.
    pub(super) fn note_results_of_merge(&mut self, checks: &[Check]) {
        let has_failed = checks.iter().any(Check::has_failed);
        self.checks.failed_merge = has_failed.then_some(self.round.number);
    }

    pub(super) fn take_verdict(
        &mut self,
        id: RecordId,
        time: Timestamp,
        of: RecordId,
        checks: &[Check],
        fix: Option<&str>,
        escalates: bool,
    ) {
        if self.checks.due != Some(of) {
            return;
        }
        self.checks.due = None;
        self.end_activities(id, time, |actor| *actor == Actor::Checks(of));
        self.round.verdict = Some(id);
        let has_passed = checks.iter().all(|check| check.passed == Some(true));
        self.note_results(id, checks);
        self.checks.have_passed_this_tree = has_passed;
        self.checks.is_result_current = self.keeps_chain() && self.has(Capability::Turns);
        let words = (!has_passed).then_some(id);
        // The keeper chose to fix before it could see a death or an instruction that has come since.
        if fix.is_some() && !self.has_exited() && !self.has_instruction() {
            self.take_instruction();
            if escalates {
                self.escalate(EscalationCause::Checks);
            } else {
                self.checks.fixes += 1;
            }
            self.round.fixes += 1;
            self.round.first_fix.get_or_insert(id);
            self.queue_message(QueuedMessage {
                id,
                delivery: Delivery::After,
                origin: Origin::Fix,
            });
        } else if let Some(owed) = self.checks.owed.take() {
            self.stop_awaiting_verdict();
            self.notify(id, NoticeKind::Verdict(owed), words);
        } else if !has_passed {
            let notice = self.new_notice(id, NoticeKind::Verdict(VerdictFor::TurnEnd), words);
            self.earlier.push(notice);
        }
    }
}
