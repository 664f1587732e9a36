//! One session that a watcher is waiting on.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::choices::Limits;
use crate::model::error::Result;
use crate::ping::summary::Summary;
use crate::policy::secrets::Secrets;
use crate::report::stall;
use crate::report::tree_news::Freshness;
use crate::session::observer::{Custodian, Observer};
use crate::session::{Session, snapshots};
use crate::state::State;
use crate::state::record::{Record, RecordId};
use crate::store::session_files::LockKind;
use crate::store::settings::Settings;
use crate::store::state_dir::StateDir;
use crate::sys::dir_watcher::{DirWatcher, QUICK_RECHECK, Waker};
use crate::sys::lock::Lock;
use crate::sys::processes;
use crate::tree::authors::Evidence;

/// How long a report waits for a snapshot that the watcher takes itself.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// It wakes even if another watcher reports first.
    Watching,
    /// It wakes only for what nobody else reads.
    StandingBy,
}

impl Manner {
    fn hold(self, observer: &Observer) -> Result<Lock> {
        let kind = match self {
            Manner::Watching => LockKind::Watchers,
            Manner::StandingBy => LockKind::StandBy,
        };
        Ok(Lock::shared(&observer.files().lock(kind))?)
    }
}

pub(super) struct Watched {
    pub session: Session,
    pub observer: Observer,
    /// The limits that the session was launched with.
    pub limits: Limits,
    /// For one who stands by: whether a watcher was waiting just before the last look.
    pub has_watcher: bool,
    manner: Manner,
    /// This is held until the reports are marked read, because the keeper calls back only if nobody watches.
    watching: Lock,
    /// While this is set, a thread waits for the death of a worker that has no keeper to tell of it.
    death_watch: Option<Arc<()>>,
    /// When the watch began, by the clock and by the journal.
    began: (Timestamp, RecordId),
}

impl Watched {
    pub fn open(session: &Session, manner: Manner, skip_unread: bool) -> Result<Watched> {
        let mut observer = session.observer()?;
        // No report can be made without the fingerprints, so a session that has lost them fails now.
        Secrets::load(observer.files())?;
        if skip_unread {
            observer.look()?;
            let summary = Summary::superseded(&observer.journal)?.stamp;
            observer.journal.record(Record::Skipped { summary })?;
        }
        if manner == Manner::Watching {
            observer.journal.start_waiting();
        }
        let watching = manner.hold(&observer)?;
        Ok(Watched {
            limits: saved_limits(&observer),
            began: (Timestamp::now(), observer.journal.offset()),
            session: session.clone(),
            observer,
            watching,
            manner,
            has_watcher: false,
            death_watch: None,
        })
    }

    pub fn dir(&self) -> &StateDir {
        self.observer.files().dir()
    }

    /// The supervisor's own stop wakes nobody. It is told only when no watched worker is left.
    pub fn should_wake(&self) -> bool {
        let view = self.observer.journal.view();
        view.should_wake() && view.has_news()
    }

    pub fn state(&self) -> &State {
        self.observer.journal.state()
    }

    /// Brings the session up to date. Returns how soon to look again even if no file changes.
    pub fn look(
        &mut self,
        dir_watcher: &mut DirWatcher,
        stall_limit: Option<Duration>,
    ) -> Result<Duration> {
        let has_moved = !self.observer.journal.is_current();
        let was_launching = self.observer.custodian == Custodian::Launcher;
        // This is asked first, because a watcher that is gone by now has marked what it read.
        self.has_watcher = self.manner == Manner::StandingBy
            && self.observer.files().has_holder(LockKind::Watchers)?;
        self.observer.look()?;
        while self.observer.watch_folders(dir_watcher) {
            self.observer.look()?;
        }
        if has_moved {
            self.watching = self.manner.hold(&self.observer)?;
        }
        if has_moved || was_launching {
            self.limits = saved_limits(&self.observer);
            self.session.files()?;
        }
        if self.should_wake() {
            Secrets::load(self.observer.files())?;
        }
        self.watch_for_death(dir_watcher.waker());
        // The watcher may have a limit of its own.
        let until_stall = if self.has_watcher {
            Duration::MAX
        } else {
            stall::record(&mut self.observer.journal, stall_limit)?
        };
        Ok(match self.observer.custodian {
            Custodian::Launcher => until_stall.min(QUICK_RECHECK),
            Custodian::Keeper | Custodian::Nobody => until_stall,
        })
    }

    /// Takes a snapshot, unless the keeper has taken one for this very report. So a report has all that was
    /// changed before its watch began, and before what it tells of.
    pub fn freshen_tree(&mut self) -> Result<Freshness> {
        let view = self.observer.journal.view();
        if !view.keeps_chain() {
            return Ok(Freshness::of_news(view));
        }
        let (time, offset) = self.began;
        let is_recent = match view.tree.failure {
            Some(failure) => failure >= offset,
            None => view.tree.latest.is_some_and(|latest| latest.began >= time),
        };
        if is_recent && Freshness::of_news(view) == Freshness::Fresh {
            return Ok(Freshness::Fresh);
        }
        // News can come in while the first is taken.
        for _ in 0..2 {
            if snapshots::take(self.observer.files(), Evidence::None, SNAPSHOT_PATIENCE).is_err() {
                return Ok(Freshness::of_news(self.observer.journal.view()));
            }
            self.observer.journal.refresh()?;
            if self.observer.journal.view().is_snapshot_after_news() {
                break;
            }
        }
        Ok(Freshness::Fresh)
    }

    fn watch_for_death(&mut self, waker: Waker) {
        let (Some(pid), None) = (self.observer.worker_without_keeper(), &self.death_watch) else {
            return;
        };
        let is_wanted = Arc::downgrade(self.death_watch.insert(Arc::new(())));
        thread::spawn(move || {
            // It wakes now and then, so that it ends soon after the watch has.
            while is_wanted.strong_count() > 0
                && !processes::ends_within(pid, Duration::from_secs(5))
            {}
            waker.wake();
        });
    }
}

/// Settings that cannot be read are named in the report, and are no reason not to wait for it.
fn saved_limits(observer: &Observer) -> Limits {
    Settings::find(observer.files())
        .ok()
        .flatten()
        .map(|settings| settings.limits)
        .unwrap_or_default()
}
