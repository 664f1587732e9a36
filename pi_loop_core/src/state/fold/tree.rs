//! Activities, and the snapshots before and after them. `state/tree.rs` explains both.

use jiff::Timestamp;

use crate::model::change::Author;
use crate::state::State;
use crate::state::notice::Need;
use crate::state::record::{Edge, Format1Snapshot, Imported, RecordId, Snapshot, Writes};
use crate::state::tree::{Activity, Actor, LatestSnapshot, Stage};

impl State {
    pub(super) fn request_activity(
        &mut self,
        id: RecordId,
        time: Timestamp,
        actor: Actor,
        writes: Writes,
    ) {
        if !self.keeps_chain() || writes == Writes::Nothing {
            return;
        }
        // While a command of the worker's runs, all is the worker's anyway, so another call need not wait.
        let is_running_command = |other: &Activity| {
            matches!(other.actor, Actor::Call(_))
                && other.writes == Writes::Anything
                && other.stage == Stage::Running
        };
        let joins_command =
            matches!(actor, Actor::Call(_)) && self.tree.activities.iter().any(is_running_command);
        let stage = if joins_command {
            Stage::Running
        } else {
            Stage::Requested(id)
        };
        self.tree.activities.push(Activity {
            actor,
            writes,
            round: self.round.number,
            stage,
            since: time,
        });
    }

    /// An activity that had not started yet has changed nothing, and is forgotten.
    pub(super) fn end_activities(
        &mut self,
        id: RecordId,
        time: Timestamp,
        is_over: impl Fn(&Actor) -> bool,
    ) {
        self.tree
            .activities
            .retain(|activity| !(activity.is_requested() && is_over(&activity.actor)));
        for activity in &mut self.tree.activities {
            if activity.stage == Stage::Running && is_over(&activity.actor) {
                activity.stage = Stage::Ended(id, time);
                self.tree.last_activity_end = Some(time);
            }
        }
    }

    /// Many records call for the checks or call them off. This runs after each, and keeps their activity in step.
    pub(super) fn follow_checks(&mut self, id: RecordId, time: Timestamp) {
        let due = self.checks.due.map(Actor::Checks);
        for activity in &mut self.tree.activities {
            let is_unfinished = matches!(activity.actor, Actor::Checks(_))
                && !matches!(activity.stage, Stage::Ended(..));
            if is_unfinished && Some(&activity.actor) != due.as_ref() {
                activity.actor = Actor::CancelledChecks;
            }
        }
        self.end_activities(id, time, |actor| *actor == Actor::CancelledChecks);
        if let Some(due) = due
            && !self
                .tree
                .activities
                .iter()
                .any(|activity| activity.actor == due)
        {
            self.request_activity(id, time, due, Writes::Anything);
        }
    }

    /// An undo holds the snapshots' lock while it writes, so the next snapshot is the one after it.
    pub(super) fn begin_undo(&mut self, id: RecordId, time: Timestamp) {
        self.tree.activities.push(Activity {
            actor: Actor::Undo,
            writes: Writes::Anything,
            round: self.round.number,
            stage: Stage::Running,
            since: time,
        });
        self.end_activities(id, time, |actor| *actor == Actor::Undo);
    }

    /// A snapshot that failed lets everything go on too, or the worker would be stuck.
    pub(super) fn take_snapshot(&mut self, id: RecordId, time: Timestamp, snapshot: &Snapshot) {
        let is_unknown = snapshot.failure().is_some();
        self.checks.have_passed_this_tree &= !is_unknown
            && snapshot
                .links
                .iter()
                .all(|link| link.author == Author::Checks);
        // A check that has failed and has also mended something, as a formatter does, may pass now.
        self.checks.is_result_current &=
            self.checks.have_passed_this_tree || (!is_unknown && snapshot.links.is_empty());
        let tree = &mut self.tree;
        tree.is_touched |= is_unknown
            || snapshot
                .links
                .iter()
                .any(|link| link.author == Author::Worker);
        let is_whole = snapshot.excerpt.is_none();
        if is_whole {
            tree.attempted_through = tree.attempted_through.max(snapshot.through);
        }
        let has_ended = |activity: &mut Activity| matches!(activity.stage, Stage::Ended(at, _) if at < snapshot.through);
        let ended: Vec<Activity> = tree.activities.extract_if(.., has_ended).collect();
        for activity in &mut tree.activities {
            if matches!(activity.stage, Stage::Requested(at) if at < snapshot.through) {
                activity.stage = Stage::Running;
                activity.since = time;
            }
        }
        match snapshot.index {
            Some(index) => {
                if is_whole {
                    tree.latest = Some(LatestSnapshot {
                        id,
                        began: snapshot.began,
                        index,
                    });
                }
                tree.excerpt = snapshot.excerpt;
                tree.failure = None;
                tree.missed.clear();
                tree.links
                    .extend(snapshot.links.iter().map(|link| (id, link.clone())));
                if snapshot.failure().is_some() {
                    tree.blind_round = Some((self.round.number, id));
                }
            }
            None => {
                tree.failure = Some(id);
                tree.missed.extend(ended);
                self.failures.push(id);
            }
        }
        if !snapshot.findings.is_empty() {
            self.violations.push(id);
        }
        for notice in &mut self.unread {
            if is_whole && !notice.is_held() && notice.snapshot_after < snapshot.through {
                notice.snapshot = Need::Met;
            }
        }
    }

    /// Notes that a report has listed the links before `through`, and forgets those that no report needs now.
    pub(super) fn mark_changes_reported(&mut self, through: RecordId) {
        if through <= self.tree.reported_through {
            return;
        }
        let tree = &mut self.tree;
        tree.reported_from = tree.reported_through;
        tree.reported_through = through;
        tree.links.retain(|(id, link)| {
            *id >= tree.reported_from || link.round >= self.previous_round.number
        });
    }

    pub(super) fn take_format1_snapshot(&mut self, id: RecordId, snapshot: &Format1Snapshot) {
        let Some(old) = &mut self.tree.format1 else {
            return;
        };
        old.latest = Some(id);
        match snapshot.edge {
            Edge::Open => old.open_span = Some(id),
            Edge::Within => {}
            Edge::Close => old.open_span = None,
        }
        for notice in &mut self.unread {
            if notice.id < snapshot.through || old.open_span.is_none() {
                notice.snapshot = Need::Met;
            }
        }
        if !snapshot.findings.is_empty() {
            self.violations.push(id);
        }
    }

    pub(super) fn import_format1(&mut self, id: RecordId, imported: &Imported) {
        self.tree.format1 = None;
        self.tree.is_touched = true;
        self.tree
            .links
            .extend(imported.links.iter().map(|link| (id, link.clone())));
        // A report shows its own round's links in any case, and those of earlier rounds have had their report.
        self.mark_changes_reported(id + 1);
        self.stop_awaiting_snapshots();
    }

    pub(super) fn stop_awaiting_snapshots(&mut self) {
        for notice in &mut self.unread {
            notice.snapshot = Need::Met;
        }
    }
}
