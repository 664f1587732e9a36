//! The keeper: the leader of the worker's terminal, and the worker's parent from its start to its death.
//!
//! tmux's own hooks miss deaths and know nothing of orphans. The keeper sees every death, with its status and
//! its screen, and holds a lock as its own sign of life. Whatever must happen exactly once in a session is its
//! duty. The state says what is due, and the files here do it.
//!
//! The keeper's loop never waits for git, a check or a callback. Those run beside it, and wake it when they end.

mod background;
mod callbacks;
mod check_output;
pub(crate) mod check_run;
mod checks;
mod duties;
mod excerpt;
pub(crate) mod handover;
pub(crate) mod helper;
mod on_wake;
mod protection;
mod recorder;
mod sandboxed;
mod snapshots;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{env, thread};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::callbacks::Callbacks;
use self::checks::RunningChecks;
use self::on_wake::OnWake;
use self::recorder::Recorder;
use self::sandboxed::Sandboxed;
use self::snapshots::RunningSnapshot;
use self::worker::Worker;
use crate::agent::Driver;
use crate::model::error::{Error, Result};
use crate::model::report::Check;
use crate::model::terminal::Terminal;
use crate::state::duty::Hold;
use crate::state::record::RecordId;
use crate::store::journal::Journal;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::sys::dir_watcher::{DirWatcher, Waker};
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;
use crate::sys::{files, processes};
use crate::terminal::Multiplexer;

struct Keeper<'a> {
    files: SessionFiles,
    recorder: Recorder,
    settings: Arc<Settings>,
    mux: &'a dyn Multiplexer,
    terminal: Terminal,
    dir_watcher: DirWatcher,
    /// The program that runs the checks.
    helper: PathBuf,
    worker: Worker,
    /// Set if the worker's process is bubblewrap, with the worker inside.
    sandboxed: Option<Sandboxed>,
    /// `None` if the worker could not be prepared.
    driver: Option<Box<dyn Driver>>,
    snapshot: Option<RunningSnapshot>,
    checks: Option<RunningChecks>,
    /// The results of the last run of the checks, if it could be made.
    last_results: Option<Vec<Check>>,
    callbacks: Callbacks,
    /// The ping that is held back, by what, and since when.
    held_ping: Option<((RecordId, Hold), Instant)>,
    last_sign: Option<Instant>,
    last_resize: Instant,
}

/// Keeps the session's worker, and returns when that is dead and all is told.
fn run(files: &SessionFiles, mux: &dyn Multiplexer, helper: PathBuf) -> Result<()> {
    let _alive = Lock::exclusive(&files.lock(LockKind::Keeper))?;
    processes::adopt_orphans();
    let mut dir_watcher = DirWatcher::new();
    dir_watcher.watch(files.journal_folder());
    files::make_folder(&files.outbox())?;
    dir_watcher.watch(&files.outbox());
    let journal = Journal::open(files)?;
    let terminal = journal
        .state()
        .life
        .terminal
        .clone()
        .filter(|terminal| terminal.pid == std::process::id());
    let mut keeper = Keeper {
        files: files.clone(),
        settings: Arc::new(Settings::load(files)?),
        mux,
        terminal: terminal
            .ok_or_else(|| Error::program("the multiplexer", "it named another terminal leader"))?,
        dir_watcher,
        helper,
        worker: Worker::Gone,
        sandboxed: None,
        driver: None,
        snapshot: None,
        checks: None,
        last_results: None,
        callbacks: Callbacks::after(journal.offset()),
        held_ping: None,
        last_sign: None,
        last_resize: Instant::now(),
        recorder: Recorder::new(journal)?,
    };
    // Signals are not caught yet, so that a stop can end a key file whose command hangs.
    let prepared = env::set_current_dir(&keeper.settings.workdir)
        .cannot("enter", &keeper.settings.workdir)
        .map_err(Error::from)
        .and_then(|()| keeper.prepare_worker());
    if let Err(error) = prepared {
        keeper.record_failed_start(&error);
    }
    let must_leave = catch_signals(keeper.dir_watcher.waker())?;
    let settings = keeper.settings.clone();
    let (nudge, nudges) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        if let Some(on_wake) = OnWake::new(files, &settings, mux)? {
            scope.spawn(move || on_wake.serve(&nudges));
        }
        keeper.keep(&must_leave, nudge);
        Ok(())
    })
}

/// Wakes the keeper at each signal. The flag is set by a signal that tells it to leave.
///
/// Ctrl-C and Ctrl-\ reach the worker by themselves, since it shares our process group. Catching them only keeps
/// us alive.
fn catch_signals(waker: Waker) -> Result<Arc<AtomicBool>> {
    let mut signals =
        Signals::new([SIGCHLD, SIGHUP, SIGTERM, SIGINT, SIGQUIT]).cannot("handle", "signals")?;
    let must_leave = Arc::new(AtomicBool::new(false));
    let flag = must_leave.clone();
    thread::spawn(move || {
        for signal in signals.forever() {
            if matches!(signal, SIGHUP | SIGTERM) {
                flag.store(true, Ordering::SeqCst);
            }
            waker.wake();
        }
    });
    Ok(must_leave)
}

impl Keeper<'_> {
    /// `nudge` tells the thread of `on_wake` that there may be news.
    fn keep(&mut self, must_leave: &AtomicBool, nudge: mpsc::SyncSender<()>) {
        loop {
            if must_leave.load(Ordering::SeqCst) {
                self.cancel_checks();
                self.end_worker();
            }
            self.reap_children();
            self.do_duties();
            let _ = nudge.try_send(());
            if self.has_finished() {
                return self.cancel_checks();
            }
            self.dir_watcher.wait(self.time_to_next_duty());
        }
    }

    /// While the worker lives the keeper stays, and tries again what has failed. After its death, the keeper
    /// leaves when all is told or when nothing more can be written down.
    fn has_finished(&self) -> bool {
        if !matches!(self.worker, Worker::Gone)
            || self.snapshot.is_some()
            || self.callbacks.is_running()
        {
            return false;
        }
        self.recorder.state().is_over() || !self.recorder.is_up_to_date()
    }
}
