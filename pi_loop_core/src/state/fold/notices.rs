//! Raising, superseding and reading notices.

use crate::model::report::Duty;
use crate::state::State;
use crate::state::notice::{Need, Notice, NoticeKind};
use crate::state::record::{FileStamp, RecordId};

impl State {
    pub(super) fn new_notice(
        &self,
        id: RecordId,
        kind: NoticeKind,
        words: Option<RecordId>,
    ) -> Notice {
        Notice {
            id,
            round: self.round.number,
            kind,
            words,
            calls: Need::awaited_if(kind.is_ping() && self.has_calls_to_await()),
            verdict: Need::awaited_if(kind.ends_work() && self.checks.owed.is_some()),
            snapshot: Need::awaited_if(kind.ends_work() && self.is_snapshot_coming(kind)),
            snapshot_after: id,
        }
    }

    /// A keeper of format 1 would never say that the calls have gone on for too long.
    fn has_calls_to_await(&self) -> bool {
        !self.turn.calls.is_empty() && self.tree.format1.is_none()
    }

    /// Whether a keeper is there to take a snapshot for a new notice.
    pub(super) fn is_snapshot_coming(&self, kind: NoticeKind) -> bool {
        match self.tree.format1 {
            Some(old) => old.open_span.is_some() && !matches!(kind, NoticeKind::Verdict(_)),
            None => self.keeps_chain() && (!kind.is_ping() || !self.is_over()),
        }
    }

    /// This runs before each record. A notice that is still held needs a snapshot from after that record.
    pub(super) fn defer_snapshots_of_held_notices(&mut self, id: RecordId) {
        for notice in &mut self.unread {
            if notice.is_held() {
                notice.snapshot_after = id;
            }
        }
    }

    pub(super) fn stop_awaiting_calls(&mut self) {
        for notice in &mut self.unread {
            notice.calls = Need::Met;
        }
    }

    pub(super) fn notify(&mut self, id: RecordId, kind: NoticeKind, words: Option<RecordId>) {
        let notice = self.new_notice(id, kind, words);
        self.unread.push(notice);
    }

    /// Moves the stale notices to `earlier`, where they wake nobody.
    pub(super) fn supersede(&mut self, is_stale: impl Fn(NoticeKind) -> bool) {
        for notice in self.unread.extract_if(.., |notice| is_stale(notice.kind)) {
            // A verdict without words is one that passed, and it has nothing to add to its ping.
            let is_pass = matches!(notice.kind, NoticeKind::Verdict(_)) && notice.words.is_none();
            if !is_pass {
                self.earlier.push(notice);
            }
        }
    }

    /// Drops the notices of a condition that is over. Nobody needs to hear of those.
    pub(super) fn withdraw(&mut self, is_over: impl Fn(NoticeKind) -> bool) {
        self.unread.retain(|notice| !is_over(notice.kind));
    }

    pub(super) fn stop_awaiting_verdict(&mut self) {
        for notice in &mut self.unread {
            notice.verdict = Need::Met;
        }
    }

    pub(super) fn mark_read(&mut self, through: RecordId) {
        self.last_read = self.outcome().or(self.last_read);
        self.unread.retain(|notice| notice.id >= through);
        self.earlier.retain(|notice| notice.id >= through);
        self.violations.retain(|id| *id >= through);
        self.typed.retain(|id| *id >= through);
        self.failures.retain(|id| *id >= through);
    }

    pub(super) fn note_shown(&mut self, summary: Option<FileStamp>) {
        self.summary = summary.or(self.summary);
    }

    pub(super) fn fail(&mut self, id: RecordId, duty: Duty) {
        self.failures.push(id);
        // The worker is stuck until this is mended, so it cannot wait for the next report.
        if duty == Duty::Delivery {
            self.notify(id, NoticeKind::Error, None);
        }
    }
}
