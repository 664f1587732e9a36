//! The worker's start and its death.

use jiff::Timestamp;

use crate::model::name::SessionName;
use crate::model::report::Usage;
use crate::model::terminal::Terminal;
use crate::state::State;
use crate::state::capability::{Capabilities, Capability};
use crate::state::life::{FirstMessage, Life, Phase, StopReason};
use crate::state::notice::NoticeKind;
use crate::state::record::RecordId;
use crate::state::tree::Format1Tree;

/// Whether the checks that a dead worker's last ping called for will still run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterDeath {
    ChecksRun,
    NothingRuns,
}

impl State {
    pub(super) fn launch(&mut self, capabilities: &Capabilities, task: &str, earlier_usage: Usage) {
        self.earlier_usage = earlier_usage;
        self.capabilities = capabilities.clone();
        self.task = Some(task.to_owned());
        if self.has(Capability::Format1Snapshots) {
            self.tree.format1 = Some(Format1Tree::default());
        }
    }

    pub(super) fn begin_life(&mut self, terminal: &Terminal, time: Timestamp) {
        self.supersede(|_| true);
        self.life = Life {
            terminal: Some(terminal.clone()),
            began: Some(time),
            ..Life::default()
        };
    }

    /// Starts afresh with a worker that has no capabilities. Only what the shared folder holds carries over.
    pub(super) fn adopt(&mut self, terminal: &Terminal, logged: u64) {
        let before = std::mem::take(self);
        self.life.phase = Phase::Working;
        self.life.first_message = FirstMessage::Taken;
        self.life.terminal = Some(terminal.clone());
        self.pings = before.pings;
        self.pings.logged = logged;
        self.summary = before.summary;
        // Our last run's work can still be reviewed, and that needs its chain.
        self.tree = before.tree;
        self.unread = before.unread;
        self.unread.retain(|notice| notice.kind.is_ping());
        self.tree.activities.clear();
        self.stop_awaiting_calls();
        self.stop_awaiting_verdict();
        self.stop_awaiting_snapshots();
    }

    pub(super) fn add_neighbour(&mut self, session: &SessionName) {
        if !self.neighbours.contains(session) {
            self.neighbours.push(session.clone());
        }
    }

    pub(super) fn become_ready(&mut self, conversation: Option<String>, patience: Option<u64>) {
        self.is_brief_abandoned |=
            self.life.phase != Phase::Starting && conversation != self.conversation;
        self.life.patience = patience;
        self.conversation = conversation;
        if self.life.phase == Phase::Starting {
            self.life.phase = Phase::Idle;
        }
    }

    pub(super) fn close_dialog(&mut self) {
        self.life.dialog = None;
        self.withdraw(|kind| kind == NoticeKind::Blocked);
    }

    pub(super) fn begin_stop(&mut self, reason: StopReason) {
        if !self.has_exited() {
            self.life.stop = Some(reason);
        }
    }

    /// A second record of one death only says that the checks will not run after all.
    pub(super) fn die(&mut self, id: RecordId, time: Timestamp, after: AfterDeath) {
        if after == AfterDeath::NothingRuns || self.is_stopping() {
            self.checks.due = None;
            self.checks.owed = None;
            self.stop_awaiting_verdict();
        } else if self.checks.owed.is_some() {
            self.checks.due.get_or_insert(id);
        }
        if self.has_exited() {
            return;
        }
        self.end_turn(id, time, Phase::Exited);
        self.life.death = Some(id);
        self.oversight.follow_up = None;
        self.close_dialog();
        if self.life.stop != Some(StopReason::Replaced) {
            self.notify(id, NoticeKind::Exited, None);
        }
    }

    pub(super) fn lose_keeper(&mut self, id: RecordId, time: Timestamp) {
        self.die(id, time, AfterDeath::NothingRuns);
        // Whoever found the loss has tried a last snapshot. If that failed, a later one takes in what is left.
        self.follow_checks(id, time);
        let unrecorded = std::mem::take(&mut self.tree.activities);
        if self.tree.failure.is_some() {
            self.tree.missed.extend(unrecorded);
        }
        if let Some(old) = &mut self.tree.format1 {
            old.open_span = None;
        }
        self.stop_awaiting_snapshots();
    }
}
