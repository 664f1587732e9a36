//! Every read of the state's fields that the tests make. The other files use these and the state's methods.

use crate::record::{Id, Origin};
use crate::report::Outcome;
use crate::state::{Notice, Phase, State};

/// A notice, as far as the tests look at it.
#[derive(Clone, Copy, Debug)]
pub struct News {
    pub id: Id,
    pub outcome: Outcome,
    pub is_ready: bool,
}

fn news(notice: &Notice) -> News {
    News {
        id: notice.id,
        outcome: notice.kind.outcome(),
        is_ready: notice.is_ready(),
    }
}

pub fn unread(state: &State) -> Vec<News> {
    state.unread.iter().map(news).collect()
}

pub fn earlier(state: &State) -> Vec<News> {
    state.earlier.iter().map(news).collect()
}

pub fn violations(state: &State) -> Vec<Id> {
    state.violations.clone()
}

/// The supervisor's messages that still wait, oldest first.
pub fn queued_from_supervisor(state: &State) -> Vec<Id> {
    state
        .queue
        .iter()
        .filter(|queued| queued.origin == Origin::Supervisor)
        .map(|queued| queued.id)
        .collect()
}

pub fn is_queued(state: &State, message: Id) -> bool {
    state.queue.iter().any(|queued| queued.id == message)
}

pub fn is_queue_empty(state: &State) -> bool {
    state.queue.is_empty()
}

pub fn is_idle(state: &State) -> bool {
    state.life.phase == Phase::Idle
}

/// The record that calls for a run of the checks.
pub fn checks_due(state: &State) -> Option<Id> {
    state.checks.due
}
