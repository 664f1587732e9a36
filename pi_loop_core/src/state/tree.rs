//! Who may have changed the tree, and how far the snapshots have come.
//!
//! The snapshots of a run form one unbroken chain. Each says what differs from the one before it, in *links*
//! that each have one author. The author follows from the *activities* that were going on in between: a tool
//! call, the turn of a worker that tells of no calls, the checks, or an undo. An activity starts only when a
//! snapshot has been taken for it, and another is taken as soon as it ends.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use super::capability::Capability;
use super::record::{Link, RecordId, Writes};
use crate::model::change::Author;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TreeState {
    /// The activities whose changes no snapshot has taken in yet, oldest first.
    pub activities: Vec<Activity>,
    /// The activities that ended with a failed snapshot. The next one that succeeds takes in their changes.
    pub missed: Vec<Activity>,
    /// The worker has changed something in this run, or may have.
    pub is_touched: bool,
    /// When an activity last ended.
    pub last_activity_end: Option<Timestamp>,
    /// The latest whole snapshot that succeeded.
    pub latest: Option<LatestSnapshot>,
    /// The excerpt with the single files that were looked at since.
    pub excerpt: Option<RecordId>,
    /// The latest snapshot, if it failed.
    pub failure: Option<RecordId>,
    /// The round in which the worker changed the tree before any snapshot had succeeded, and the record that
    /// says so. What it changed then will never be known.
    pub blind_round: Option<(u32, RecordId)>,
    /// The latest attempt at a snapshot was begun after every record before this one.
    pub attempted_through: RecordId,
    /// The links that a report may still need, each with its record.
    pub links: Vec<(RecordId, Link)>,
    /// The last report that listed changes had those of the links from this record on.
    pub reported_from: RecordId,
    /// The links from this record on are in no report yet.
    pub reported_through: RecordId,
    /// Set as long as the snapshots are those of format 1.
    pub format1: Option<Format1Tree>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LatestSnapshot {
    pub id: RecordId,
    pub began: Timestamp,
    /// The number of the index file that lists the tree as this snapshot found it.
    pub index: u32,
}

/// A keeper of format 1 opened a *span* with one snapshot when the worker began, and closed it with another.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Format1Tree {
    /// The record that opened the span that is still open.
    pub open_span: Option<RecordId>,
    pub latest: Option<RecordId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub actor: Actor,
    pub writes: Writes,
    pub round: u32,
    pub stage: Stage,
    /// When it was requested or, once it has, when it started.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Actor {
    /// The worker's tool call with this id.
    Call(String),
    /// A worker that tells of no calls, from one message to the next.
    Turn,
    /// The checks that this record called for.
    Checks(RecordId),
    /// Checks that were ended before they had a result.
    CancelledChecks,
    /// An undo, a redo or a sync.
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// It waits for a snapshot that is begun after this record.
    Requested(RecordId),
    Running,
    Ended(RecordId, Timestamp),
}

/// The changes that an activity answers for.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub author: Author,
    pub round: u32,
    pub writes: Writes,
    pub since: Timestamp,
    /// `None` while the activity runs.
    pub until: Option<Timestamp>,
}

impl Activity {
    pub fn is_requested(&self) -> bool {
        matches!(self.stage, Stage::Requested(_))
    }

    /// Where several activities went on at once, a change is that of the one with the lowest rank.
    ///
    /// The checks come before a worker without turns, which may go on editing while they run. If they are cut
    /// short they come after it, because then it is safer to show too much as the worker's than to hide an edit.
    fn rank_and_author(&self) -> (u8, Author) {
        match self.actor {
            // The supervisor did this itself, and reports have no name for that author.
            Actor::Undo => (0, Author::Unknown),
            Actor::Checks(_) => (1, Author::Checks),
            Actor::Call(_) | Actor::Turn => (2, Author::Worker),
            Actor::CancelledChecks => (3, Author::Checks),
        }
    }
}

impl State {
    /// Whether the keeper takes a snapshot before and after each activity.
    pub fn keeps_chain(&self) -> bool {
        self.has(Capability::Snapshots) && self.tree.format1.is_none()
    }

    /// Who answers for what has changed since the latest snapshot. A change is that of the first claim that fits
    /// it, and of nobody if none does.
    pub fn claims(&self) -> Vec<Claim> {
        let all = self.tree.missed.iter().chain(&self.tree.activities);
        let mut started: Vec<&Activity> = all.filter(|activity| !activity.is_requested()).collect();
        started.sort_by_key(|activity| activity.rank_and_author().0);
        let claim = |activity: &Activity| Claim {
            author: activity.rank_and_author().1,
            round: activity.round,
            writes: activity.writes.clone(),
            since: activity.since,
            until: match activity.stage {
                Stage::Ended(_, time) => Some(time),
                Stage::Requested(_) | Stage::Running => None,
            },
        };
        started.into_iter().map(claim).collect()
    }

    /// Whether this session may have changed its tree at any moment since `time`.
    pub fn was_active_since(&self, time: Timestamp) -> bool {
        self.has_running_activity() || self.tree.last_activity_end.is_some_and(|end| end >= time)
    }

    /// Whether the latest attempt at a snapshot was begun after all that is unread.
    pub fn is_snapshot_after_news(&self) -> bool {
        self.unread
            .iter()
            .all(|notice| notice.snapshot_after < self.tree.attempted_through)
    }

    pub fn has_running_activity(&self) -> bool {
        self.tree
            .activities
            .iter()
            .any(|activity| activity.stage == Stage::Running)
    }
}
