//! Waiting on behalf of a supervising agent, for as long as that lives.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::discovery::{Discovery, Search, Whose};
use super::watched::{Manner, Watched};
use super::{USUAL_TIMEOUT, Wake, Watcher};
use crate::model::caller::Caller;
use crate::model::choices::Limits;
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::session::Session;
use crate::store::state_dir::StateRoot;
use crate::store::waiters::Waiters;
use crate::sys::dir_watcher::Changed;
use crate::sys::processes;
use crate::terminal::Multiplexer;

/// What the hooks of a supervising agent use to wake it for its own workers, and for no others.
///
/// Unlike a [`Watcher`], it also waits while the agent has no worker, leaves a session's reports to any watcher that
/// waits for them, and has a time limit only for a worker that is at work.
pub struct StandBy {
    root: StateRoot,
    mux: Arc<dyn Multiplexer>,
    agent: Caller,
    waiters: Waiters,
}

impl StandBy {
    /// Returns `None` if the process of `agent` is not known, as it is for Claude Code.
    pub fn new(
        root: impl Into<StateRoot>,
        mux: impl Multiplexer + 'static,
        agent: Caller,
    ) -> Option<StandBy> {
        let root = root.into();
        Some(StandBy {
            waiters: Waiters::of(&root, &agent)?,
            root,
            mux: Arc::new(mux),
            agent,
        })
    }

    /// Whether the agent's process has hooks that wait for it, so that it needs no watcher.
    pub fn is_in_place(&self) -> bool {
        self.waiters.have_ever_waited()
    }

    /// The agent's sessions, which from now on also know it by its present conversation and process. Call this when
    /// either has changed. If another process has just done so for the same `event`, this returns none.
    pub fn reclaim_sessions(&self, event: &str) -> Result<Vec<Session>> {
        let mut candidates = self.root.candidates()?;
        candidates.retain(|dir| dir.private_path().exists());
        let mut sessions = Session::among(candidates, self.mux.clone())?;
        sessions.retain(|session| session.answers_to(&self.agent));
        if sessions.is_empty() || !self.waiters.is_first_for(event)? {
            return Ok(Vec::new());
        }
        for session in &sessions {
            session.follow_agent(&self.agent)?;
        }
        Ok(sessions)
    }

    /// Blocks until one of the agent's sessions has a report, which then has its [diff](crate::Report::diff).
    /// `fallback` is for sessions that were launched with no limits.
    ///
    /// Returns `None` if the agent has ended, or if other processes do the waiting.
    pub fn wait(self, fallback: Limits) -> Result<Option<Wake>> {
        let Some(turn) = self.waiters.take_turn()? else {
            return Ok(None);
        };
        let mut watcher = Watcher {
            discovery: Some(Discovery {
                root: self.root,
                mux: self.mux,
                whose: Whose::Agents(self.agent.clone()),
            }),
            manner: Manner::StandingBy,
            ..Watcher::new([]).fallback_limits(fallback).with_diff(true)
        };
        let waker = watcher.dir_watcher.waker();
        let (pid, _) = self.agent.process().unwrap_or_default();
        thread::spawn(move || {
            processes::ends_within(pid, Duration::from_hours(24 * 30));
            waker.wake();
        });

        watcher.dir_watcher.watch(self.waiters.folder());
        let mut changed = Changed::everything();
        let mut next_full_look = Instant::now();
        while !processes::has_ended(pid) {
            if changed.includes(self.waiters.folder().file_name().unwrap_or_default()) {
                changed = Changed::everything();
            }
            watcher.look(&mut changed, &mut next_full_look, Search::Quick)?;
            let is_due = |watched: &Watched| {
                (watched.should_wake() || time_left(watched, fallback).is_zero())
                    && !watched.has_watcher
            };
            if watcher.watched.iter().any(is_due) {
                let mut wake = watcher.wake(is_due, Outcome::Timeout)?;
                wake.turn = Some(turn);
                return Ok((!processes::has_ended(pid)).then_some(wake));
            }
            let unwatched = watcher
                .watched
                .iter()
                .filter(|watched| !watched.has_watcher);
            let until_timeout = unwatched
                .map(|watched| time_left(watched, fallback))
                .min()
                .unwrap_or(Duration::MAX);
            changed = watcher
                .dir_watcher
                .wait(until_timeout.min(next_full_look.saturating_duration_since(Instant::now())));
        }
        Ok(None)
    }
}

/// The limit is counted by the journal, because a waiter is replaced at every report of any session.
fn time_left(watched: &Watched, fallback: Limits) -> Duration {
    let limit = watched.limits.or(fallback).timeout.unwrap_or(USUAL_TIMEOUT);
    match watched.state().at_work_unreported_since() {
        Some(since) if !limit.is_zero() => limit.saturating_sub(
            Timestamp::now()
                .duration_since(since)
                .try_into()
                .unwrap_or_default(),
        ),
        _ => Duration::MAX,
    }
}
