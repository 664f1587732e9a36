//! A round's results: its snapshots, and the verdict of its checks.

use crate::model::message::Delivery;
use crate::model::report::Check;
use crate::state::notice::{Need, NoticeKind, VerdictFor};
use crate::state::record::{Edge, Origin, RecordId, Snapshot};
use crate::state::{OpenSpan, QueuedMessage, State};

impl State {
    pub(super) fn take_snapshot(&mut self, id: RecordId, snapshot: &Snapshot) {
        let round = if snapshot.round == self.round.number {
            &mut self.round
        } else {
            &mut self.previous_round
        };
        round.snapshot = Some(id);
        if snapshot.tree.is_none() && snapshot.edge != Edge::Within {
            round.missing_snapshot.get_or_insert(id);
        }
        match snapshot.edge {
            Edge::Open => {
                self.span = Some(OpenSpan {
                    turn: snapshot.turn.clone(),
                    round: snapshot.round,
                    from: snapshot.tree.clone(),
                    recorded_through: snapshot.through,
                });
            }
            Edge::Within => {
                if let Some(span) = &mut self.span {
                    span.recorded_through = snapshot.through;
                }
            }
            Edge::Close => {
                let from = self.span.take().and_then(|span| span.from);
                if let Some((from, to)) = from.zip(snapshot.tree.clone())
                    && from != to
                {
                    round.spans.push((from, to));
                }
            }
        }
        if !snapshot.findings.is_empty() {
            self.violations.push(id);
        }
        if snapshot.failure().is_some() {
            self.failures.push(id);
        }
        for notice in &mut self.unread {
            if notice.id < snapshot.through || self.span.is_none() {
                notice.snapshot = Need::Met;
            }
        }
    }

    pub(super) fn call_for_checks(&mut self, id: RecordId) {
        self.checks.due = Some(id);
        if !self.has_instruction() && self.turn.covering_ping.is_none() {
            self.checks.owed.get_or_insert(VerdictFor::TurnEnd);
        }
        // A ping that was overdue, but that nobody has read, can wait for the result after all.
        for notice in &mut self.unread {
            if notice.kind.is_ping() {
                notice.verdict = Need::awaited_if(self.checks.owed.is_some());
            }
        }
    }

    pub(super) fn take_verdict(
        &mut self,
        id: RecordId,
        of: RecordId,
        checks: &[Check],
        fix: Option<&str>,
    ) {
        if self.checks.due != Some(of) {
            return;
        }
        self.checks.due = None;
        self.round.verdict = Some(id);
        let has_passed = checks.iter().all(|check| check.passed == Some(true));
        let words = (!has_passed).then_some(id);
        // The keeper chose to fix before it could see a death or an instruction that has come since.
        if fix.is_some() && !self.has_exited() && !self.has_instruction() {
            self.take_instruction();
            self.checks.fixes += 1;
            self.queue.push(QueuedMessage {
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
