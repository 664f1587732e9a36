//! Every read of the state's fields that the tests make. The other files use these and the state's methods.

use crate::model::outcome::Outcome;
use crate::state::State;
use crate::state::life::Phase;
use crate::state::notice::Notice;
use crate::state::record::{Origin, RecordId};
use crate::state::tree::Actor;

/// A notice, as far as the tests look at it.
#[derive(Clone, Copy, Debug)]
pub struct News {
    pub id: RecordId,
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

pub fn violations(state: &State) -> Vec<RecordId> {
    state.violations.clone()
}

/// The supervisor's messages that still wait, oldest first.
pub fn queued_from_supervisor(state: &State) -> Vec<RecordId> {
    state
        .queue
        .iter()
        .filter(|queued| queued.origin == Origin::Supervisor)
        .map(|queued| queued.id)
        .collect()
}

pub fn is_queued(state: &State, message: RecordId) -> bool {
    state.queue.iter().any(|queued| queued.id == message)
}

pub fn is_queue_empty(state: &State) -> bool {
    state.queue.is_empty()
}

pub fn is_idle(state: &State) -> bool {
    state.life.phase == Phase::Idle
}

pub fn cleared_call(state: &State) -> Option<String> {
    let mut calls = state.turn.calls.iter().map(|call| call.id.clone());
    calls.find(|id| state.may_start(&Actor::Call(id.clone())))
}

/// The record that calls for a run of the checks.
pub fn checks_due(state: &State) -> Option<RecordId> {
    state.checks.due
}
