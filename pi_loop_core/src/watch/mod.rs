//! Sleeping until one of several sessions has something to tell.

mod compose;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;

use crate::bell::{Bell, QUICK_RECHECK, Ringer, Rung};
use crate::error::{Error, Result};
use crate::helper::bridge;
use crate::lock::Lock;
use crate::multiplexer::Multiplexer;
use crate::observer::Observer;
use crate::ping::PingProtocol;
use crate::record::Record;
use crate::report::{Outcome, Report};
use crate::session::{Session, Status};
use crate::settings::{Limits, Settings};
use crate::state_dir::{Guarded, StateDir};
use crate::summary::Summary;

const TIMEOUT: Duration = Duration::from_mins(25);

type Progress = Box<dyn FnMut(&[Status]) + Send>;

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
    sessions: Vec<Session>,
    root: Option<(Utf8PathBuf, Arc<dyn Multiplexer>)>,
    limits: Limits,
    fallback: Limits,
    skip_unread: bool,
    progress: Option<Progress>,
    cancelled: Arc<AtomicBool>,
    bell: Bell,
}

/// Ends a [`Watcher`]'s wait from another thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    cancelled: Arc<AtomicBool>,
    ringer: Ringer,
}

impl Canceller {
    /// Makes [`Watcher::wait`] return [`Error::Cancelled`]. Nothing is marked read.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        self.ringer.ring();
    }
}

/// The reports that a watcher woke for. They stay unread until [`mark_read`](Self::mark_read).
#[must_use = "the same reports wake the next watcher unless they are marked read"]
pub struct Wake {
    reports: Vec<Report>,
    marks: Vec<(Watched, Record)>,
}

impl Wake {
    /// One for each session that has something to tell; never empty.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// Marks the reports read, so that they wake nobody again, and hands them over.
    pub fn mark_read(self) -> Result<Vec<Report>> {
        for (mut watched, mark) in self.marks {
            let journal = &mut watched.observer.journal;
            let _lock = journal.lock()?;
            journal.record(mark)?;
            PingProtocol::reconcile_locked(journal)?;
        }
        Ok(self.reports)
    }
}

struct Watched {
    observer: Observer,
    settings: Option<Settings>,
    /// Held until the reports are marked read: the keeper calls back only if nobody watches.
    _watching: Lock,
}

impl Watcher {
    /// Watches these sessions.
    pub fn new(sessions: impl IntoIterator<Item = Session>) -> Self {
        Watcher {
            sessions: sessions.into_iter().collect(),
            root: None,
            limits: Limits::default(),
            fallback: Limits::default(),
            skip_unread: false,
            progress: None,
            cancelled: Arc::default(),
            bell: Bell::new(),
        }
    }

    /// Watches every session under `root`, also those that are launched while it waits.
    pub fn any(root: impl Into<Utf8PathBuf>, mux: impl Multiplexer + 'static) -> Self {
        Watcher {
            root: Some((root.into(), Arc::new(mux))),
            ..Watcher::new([])
        }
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

    /// Calls `progress` with each session's status, at each change and every few seconds while waiting.
    #[must_use]
    pub fn on_progress(self, progress: impl FnMut(&[Status]) + Send + 'static) -> Self {
        Watcher {
            progress: Some(Box::new(progress)),
            ..self
        }
    }

    /// A handle with which another thread can end the wait.
    pub fn canceller(&self) -> Canceller {
        Canceller {
            cancelled: self.cancelled.clone(),
            ringer: self.bell.ringer(),
        }
    }

    /// Blocks until there is something to tell. What happened before the call counts.
    pub fn wait(mut self) -> Result<Wake> {
        let start = Instant::now();
        let mut all: Vec<Watched> = Vec::new();
        let (mut rung, mut full_look) = (Rung::for_all(), start);
        loop {
            if self.cancelled.load(Ordering::SeqCst) {
                return Err(Error::Cancelled);
            }
            // By the clock too, or one busy session would keep the others from being looked at.
            if rung.is_for_all() || Instant::now() >= full_look {
                self.admit(&mut all)?;
                (rung, full_look) = (Rung::for_all(), Instant::now() + self.bell.recheck());
            }
            let mut gone = Vec::new();
            for watched in all
                .iter_mut()
                .filter(|watched| rung.concerns(watched.dir()))
            {
                match self.look(watched) {
                    Ok(again) => full_look = full_look.min(Instant::now() + again.min(TIMEOUT)),
                    // Among all sessions, one that is purged after its death was read is no loss.
                    Err(Error::Deleted { path }) if self.root.is_some() && watched.is_done() => {
                        gone.push(path)
                    }
                    Err(error) => return Err(error),
                }
            }
            all.retain(|watched| !gone.iter().any(|path| path == watched.dir().path()));
            if all.is_empty() {
                return Err(Error::NoSessions {
                    root: self.root.map(|(root, _)| root).unwrap_or_default(),
                });
            }

            let timeouts = all
                .iter()
                .map(|watched| self.limits_of(watched).timeout.unwrap_or(TIMEOUT));
            let timeout = timeouts
                .filter(|timeout| !timeout.is_zero())
                .min()
                .unwrap_or(Duration::MAX);
            let left = timeout.saturating_sub(start.elapsed());
            if all
                .iter()
                .any(|watched| watched.observer.journal.view().should_wake())
            {
                return self.wake(
                    all,
                    |watched| watched.observer.journal.view().should_wake(),
                    Outcome::Timeout,
                );
            } else if !all.iter().any(|watched| watched.observer.lives()) {
                return self.wake(all, |_| true, Outcome::Exited);
            } else if left.is_zero() {
                return self.wake(all, |watched| watched.observer.lives(), Outcome::Timeout);
            }
            if let Some(progress) = &mut self.progress {
                progress(
                    &all.iter()
                        .map(|watched| Status::of(&watched.observer))
                        .collect::<Result<Vec<_>>>()?,
                );
            }
            rung = self
                .bell
                .wait(left.min(full_look.saturating_duration_since(Instant::now())));
        }
    }

    /// Starts to watch the sessions that are not watched yet.
    fn admit(&mut self, all: &mut Vec<Watched>) -> Result<()> {
        let is_known =
            |all: &[Watched], dir: &StateDir| all.iter().any(|watched| watched.dir() == dir);
        if let Some((root, mux)) = &self.root {
            self.sessions = Session::under(root, mux, |dir| !is_known(all, dir))?;
        }
        for session in std::mem::take(&mut self.sessions) {
            let dir = session.dir();
            if is_known(all, dir) {
                continue;
            }
            self.bell.listen_to(dir);
            let mut observer = session.observer()?;
            if self.skip_unread {
                observer.look()?;
                let summary = Summary::superseded(&observer.journal)?.stamp;
                observer.journal.record(Record::Skipped { summary })?;
            }
            observer.start_waiting();
            let _watching = Lock::shared(&dir.lock(Guarded::Watchers))?;
            all.push(Watched {
                observer,
                settings: Settings::find(dir)?,
                _watching,
            });
        }
        self.skip_unread = false;
        Ok(())
    }

    /// Looks at one session, and says how soon to look again even if nothing rings.
    fn look(&self, watched: &mut Watched) -> Result<Duration> {
        let was_launching = watched.observer.launching;
        watched.observer.look()?;
        watched.observer.ring_at_death(self.bell.ringer());
        if was_launching {
            watched.settings = Settings::find(watched.dir())?;
        }
        let limit = self.limits_of(watched).stall;
        let journal = &mut watched.observer.journal;
        let mut again = if watched.observer.launching {
            QUICK_RECHECK
        } else {
            Duration::MAX
        };
        if let Some((stall, limit)) = journal.state().possible_stall(limit)
            && let Some((pulse, silence)) = bridge::pulse(journal.dir())
        {
            if silence < limit {
                again = again.min(limit - silence);
            } else if journal.state().turn.stalled_at != Some(pulse) {
                let _lock = journal.lock()?;
                if journal.state().turn.stalled_at != Some(pulse) {
                    journal.record(Record::Stalled { stall, pulse })?;
                }
            }
        }
        Ok(again)
    }

    fn limits_of(&self, watched: &Watched) -> Limits {
        let own = watched.settings.as_ref().map(|settings| settings.limits);
        self.limits.or(own.unwrap_or_default()).or(self.fallback)
    }

    /// Reports on the chosen sessions, as `otherwise` where nothing is unread.
    fn wake(
        self,
        all: Vec<Watched>,
        chosen: impl Fn(&Watched) -> bool,
        otherwise: Outcome,
    ) -> Result<Wake> {
        // First, so that the kernel lets go of the watches while the reports are made.
        drop(self);
        let mut wake = Wake {
            reports: Vec::new(),
            marks: Vec::new(),
        };
        for watched in all.into_iter().filter(chosen) {
            let (report, mark) = compose::report(&watched.observer, otherwise)?;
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

impl Watched {
    fn dir(&self) -> &StateDir {
        self.observer.journal.dir()
    }

    fn is_done(&self) -> bool {
        let state = self.observer.journal.state();
        state.has_exited() || state.life.stopping
    }
}
