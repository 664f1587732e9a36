//! Sleeping until one of several sessions has something to tell.

mod discovery;
pub(crate) mod stand_by;
mod watched;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use self::discovery::{Discovery, Search, Whose};
use self::watched::{Manner, Watched};
use super::observer::Observer;
use super::{Session, status};
use crate::model::caller::Caller;
use crate::model::choices::Limits;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::report::Report;
use crate::model::status::Status;
use crate::ping::ping_files;
use crate::report::archive;
use crate::report::compose::{self, Wanted};
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::state_dir::{StateDir, StateRoot};
use crate::sys::dir_watcher::{Changed, DirWatcher, Waker};
use crate::sys::lock::Lock;
use crate::terminal::Multiplexer;

const USUAL_TIMEOUT: Duration = Duration::from_mins(25);

type OnProgress = Box<dyn FnMut(&[Status]) + Send>;

/// Waits on one or more sessions, using no CPU and no child process while it does.
///
/// ```no_run
/// # fn main() -> pi_loop_core::Result<()> {
/// # let sessions: Vec<pi_loop_core::Session> = vec![];
/// let wake = pi_loop_core::Watcher::new(sessions).wait()?;
/// for report in wake.reports() {
///     println!("{}: {}", report.session, report.outcome);
/// }
/// // Until this call the reports stay unread, so a crash while handling them loses nothing.
/// wake.mark_read()?;
/// # Ok(()) }
/// ```
pub struct Watcher {
    /// The named sessions that are not watched yet.
    named: Vec<Session>,
    /// Set if every session under a root is to be watched.
    discovery: Option<Discovery>,
    watched: Vec<Watched>,
    limits: Limits,
    fallback: Limits,
    skip_unread: bool,
    wants_diff: bool,
    manner: Manner,
    on_progress: Option<OnProgress>,
    is_cancelled: Arc<AtomicBool>,
    dir_watcher: DirWatcher,
}

/// Ends a [`Watcher`]'s wait from another thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    is_cancelled: Arc<AtomicBool>,
    waker: Waker,
}

impl Canceller {
    /// Makes [`Watcher::wait`] return [`Error::Cancelled`]. Nothing is marked read.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
        self.waker.wake();
    }
}

/// The reports that a watcher woke for. They stay unread until [`mark_read`](Self::mark_read).
#[must_use = "the same reports wake the next watcher unless they are marked read"]
pub struct Wake {
    reports: Vec<Report>,
    /// Each session that has a report, and the record that marks that read.
    marks: Vec<(Watched, Record)>,
    /// The next [`StandBy`](crate::StandBy) of the same agent waits for this.
    turn: Option<Lock>,
}

impl Wake {
    /// One for each session that has something to tell; never empty.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// Marks the reports read, so that they wake nobody again, and hands them over.
    pub fn mark_read(self) -> Result<Vec<Report>> {
        for ((mut watched, mark), report) in self.marks.into_iter().zip(&self.reports) {
            let journal = &mut watched.observer.journal;
            if !journal.is_current() && !journal.files().is_in_store() {
                // A migration has moved the journal, with every record at the offset that it had.
                *journal = Journal::open(&SessionFiles::open(journal.files().dir())?)?;
            }
            let marked = journal.lock().and_then(|_lock| {
                if report.outcome != Outcome::Timeout
                    && journal.is_current()
                    && journal.state().should_wake()
                {
                    // Without its copy, a report only cannot be printed again.
                    let _ = archive::add(journal.files(), report);
                }
                journal.record(mark)?;
                ping_files::reconcile_locked(journal)
            });
            // A run that was replaced or purged meanwhile can wake nobody anyway.
            if journal.is_current() {
                marked?;
            }
            if journal.state().has_exited() {
                let _ = watched.session.retire_if_over();
            }
        }
        Ok(self.reports)
    }
}

impl Watcher {
    /// Watches these sessions.
    pub fn new(sessions: impl IntoIterator<Item = Session>) -> Self {
        Watcher {
            named: sessions.into_iter().collect(),
            discovery: None,
            watched: Vec::new(),
            limits: Limits::default(),
            fallback: Limits::default(),
            skip_unread: false,
            wants_diff: false,
            manner: Manner::Watching,
            on_progress: None,
            is_cancelled: Arc::default(),
            dir_watcher: DirWatcher::new(),
        }
    }

    /// Watches every session under `root`, also those that are launched while it waits. One that cannot be read
    /// at all is left out, and so is one that has ended and was reported.
    pub fn any(root: impl Into<StateRoot>, mux: impl Multiplexer + 'static) -> Self {
        Watcher {
            discovery: Some(Discovery {
                root: root.into(),
                mux: Arc::new(mux),
                whose: Whose::Everyones,
            }),
            ..Watcher::new([])
        }
    }

    /// Has a watcher of [`any`](Self::any) session leave out those that are not `caller`'s.
    #[must_use]
    pub fn only_of(mut self, caller: Caller) -> Self {
        if let Some(discovery) = &mut self.discovery {
            discovery.whose = Whose::Callers(caller);
        }
        self
    }

    /// Limits that override those with which the sessions were launched.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Watcher { limits, ..self }
    }

    /// Limits for sessions that were launched with none.
    #[must_use]
    pub fn fallback_limits(self, fallback: Limits) -> Self {
        Watcher { fallback, ..self }
    }

    /// Waits for the next thing to happen: what is unread now is only listed under [`Report::earlier`].
    #[must_use]
    pub fn skip_unread(self, skip_unread: bool) -> Self {
        Watcher {
            skip_unread,
            ..self
        }
    }

    /// Has each report come with its [`diff`](Report::diff), if that is short.
    #[must_use]
    pub fn with_diff(self, wants_diff: bool) -> Self {
        Watcher { wants_diff, ..self }
    }

    /// Calls `progress` with each session's status, at each change and every few seconds while waiting.
    #[must_use]
    pub fn on_progress(self, progress: impl FnMut(&[Status]) + Send + 'static) -> Self {
        Watcher {
            on_progress: Some(Box::new(progress)),
            ..self
        }
    }

    /// A handle with which another thread can end the wait.
    pub fn canceller(&self) -> Canceller {
        Canceller {
            is_cancelled: self.is_cancelled.clone(),
            waker: self.dir_watcher.waker(),
        }
    }

    /// Blocks until there is something to tell. What happened before the call counts.
    pub fn wait(mut self) -> Result<Wake> {
        if let Some(discovery) = &self.discovery {
            discovery.root.require_writable()?;
        }
        let start = Instant::now();
        let mut changed = Changed::everything();
        let mut next_full_look = start;
        // The thorough search comes only when the quick one has found nothing to tell.
        let mut search = if self.discovery.is_some() && !self.skip_unread {
            Search::Quick
        } else {
            Search::Thorough
        };
        loop {
            if self.is_cancelled.load(Ordering::SeqCst) {
                return Err(Error::Cancelled);
            }
            self.look(&mut changed, &mut next_full_look, search)?;

            let time_left = self.timeout().saturating_sub(start.elapsed());
            if self.watched.iter().any(Watched::should_wake) {
                return self.wake(Watched::should_wake, Outcome::Timeout);
            } else if search == Search::Quick {
                search = Search::Thorough;
                changed = Changed::everything();
                continue;
            } else if !self
                .watched
                .iter()
                .any(|watched| watched.observer.is_alive())
            {
                return self.wake_with_nobody_left();
            } else if time_left.is_zero() {
                return self.wake(|watched| watched.observer.is_alive(), Outcome::Timeout);
            }
            self.tell_progress();
            changed = self
                .dir_watcher
                .wait(time_left.min(next_full_look.saturating_duration_since(Instant::now())));
        }
    }

    fn look(
        &mut self,
        changed: &mut Changed,
        next_full_look: &mut Instant,
        search: Search,
    ) -> Result<()> {
        // A full look also comes by the clock, or one busy session would keep the others from being seen.
        if changed.is_everything() || Instant::now() >= *next_full_look {
            self.admit_new_sessions(search)?;
            *changed = Changed::everything();
            *next_full_look = Instant::now() + self.dir_watcher.recheck();
        }
        let look_again_in = self.look_at(changed)?;
        *next_full_look = (*next_full_look).min(Instant::now() + look_again_in);
        Ok(())
    }

    fn is_watched(&self, dir: &StateDir) -> bool {
        self.watched.iter().any(|watched| watched.dir() == dir)
    }

    fn admit_new_sessions(&mut self, search: Search) -> Result<()> {
        for session in std::mem::take(&mut self.named) {
            if !self.is_watched(session.dir()) {
                self.watched
                    .push(Watched::open(&session, self.manner, self.skip_unread)?);
            }
        }
        if let Some(discovery) = &self.discovery {
            // A launch or an instruction may have made a session someone else's.
            self.watched
                .retain(|watched| discovery.wants(&watched.session));
            let found = discovery.find(&self.watched, search, self.manner, self.skip_unread)?;
            self.watched.extend(found);
        }
        self.skip_unread = false;
        Ok(())
    }

    /// Looks at the sessions that have changed. Returns how soon to look again even if none does.
    fn look_at(&mut self, changed: &Changed) -> Result<Duration> {
        let mut look_again_in = self.dir_watcher.recheck();
        let mut left_out = Vec::new();
        for watched in self
            .watched
            .iter_mut()
            .filter(|watched| changed.includes(watched.dir().name().as_str()))
        {
            let stall_limit = self.limits.or(watched.limits).or(self.fallback).stall;
            let was_ending = watched.state().has_exited() || watched.state().is_stopping();
            match watched.look(&mut self.dir_watcher, stall_limit) {
                Ok(again) => look_again_in = look_again_in.min(again),
                // Among all sessions, one that is purged after its end is no loss.
                Err(Error::Deleted { .. }) if self.discovery.is_some() && was_ending => {
                    left_out.push(watched.dir().clone());
                }
                Err(Error::Damaged { .. }) if self.discovery.is_some() => {
                    left_out.push(watched.dir().clone())
                }
                Err(_) if self.manner == Manner::StandingBy => left_out.push(watched.dir().clone()),
                Err(error) => return Err(error),
            }
        }
        let is_wanted = |watched: &Watched| {
            // This is asked just before a report, because that would be read in the owner's place.
            !watched.should_wake()
                || self
                    .discovery
                    .as_ref()
                    .is_none_or(|discovery| discovery.wants(&watched.session))
        };
        self.watched
            .retain(|watched| !left_out.contains(watched.dir()) && is_wanted(watched));
        Ok(look_again_in.min(self.dir_watcher.recheck()))
    }

    /// The shortest time limit of any session that lives.
    fn timeout(&self) -> Duration {
        let limits = self
            .watched
            .iter()
            .filter(|watched| watched.observer.is_alive())
            .map(|watched| self.limits.or(watched.limits).or(self.fallback));
        let timeouts = limits.map(|limits| limits.timeout.unwrap_or(USUAL_TIMEOUT));
        timeouts
            .filter(|timeout| !timeout.is_zero())
            .min()
            .unwrap_or(Duration::MAX)
    }

    fn tell_progress(&mut self) {
        if let Some(on_progress) = &mut self.on_progress {
            let statuses = self
                .watched
                .iter()
                .filter_map(|watched| status::of(&watched.observer.journal).ok());
            on_progress(&statuses.collect::<Vec<_>>());
        }
    }

    fn wake_with_nobody_left(mut self) -> Result<Wake> {
        if self.watched.is_empty() {
            let no_sessions = || Error::NoSessions {
                root: Default::default(),
            };
            let mut last = self
                .discovery
                .as_ref()
                .ok_or_else(no_sessions)?
                .last_retired()?;
            last.observer.look()?;
            self.watched.push(last);
        }
        self.wake(|_| true, Outcome::Exited)
    }

    /// Reports on the chosen sessions, as `otherwise` where nothing is unread.
    fn wake(mut self, is_chosen: impl Fn(&Watched) -> bool, otherwise: Outcome) -> Result<Wake> {
        let all = std::mem::take(&mut self.watched);
        let patch = self.wants_diff;
        // This comes first, so that the kernel lets go of the watches while the reports are made.
        drop(self);
        let mut wake = Wake {
            reports: Vec::new(),
            marks: Vec::new(),
            turn: None,
        };
        for mut watched in all.into_iter().filter(is_chosen) {
            let freshness = watched.freshen_tree()?;
            let Observer { journal, mux, .. } = &watched.observer;
            let (report, mark) = compose::report(
                journal,
                &**mux,
                Wanted {
                    otherwise,
                    freshness,
                    patch,
                },
            )?;
            wake.reports.push(report);
            wake.marks.push((watched, mark));
        }
        Ok(wake)
    }
}

impl Session {
    /// Blocks until there is something to tell, and marks it read. [`Watcher`] has more choices.
    pub fn watch(&self) -> Result<Report> {
        Watcher::new([self.clone()])
            .wait()?
            .mark_read()?
            .pop()
            .ok_or(Error::Cancelled)
    }
}
