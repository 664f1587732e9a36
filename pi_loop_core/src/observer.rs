//! Keeping a journal true when the process that should have written to it is gone, or was never ours.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::bell::Ringer;
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::lock::Lock;
use crate::multiplexer::Multiplexer;
use crate::ping::PingProtocol;
use crate::record::{Edge, Record};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state::State;
use crate::state_dir::{Guarded, StateDir};
use crate::{processes, rounds, text};

const CLOSING_WORDS: Duration = Duration::from_secs(20);

pub(crate) struct Observer {
    pub journal: Journal,
    pub mux: Arc<dyn Multiplexer>,
    /// A launch, a resume or a stop is under way, and no event will tell of its end.
    pub launching: bool,
    is_waiting: bool,
    has_looked: bool,
    /// Keeps the thread alive that waits for a script's worker to end.
    waiter: Option<Arc<()>>,
}

impl Observer {
    pub fn new(dir: &StateDir, mux: Arc<dyn Multiplexer>) -> Result<Observer> {
        let journal = Journal::open(dir).map_err(|error| deleted_or(dir, error))?;
        Ok(Observer {
            journal,
            mux,
            launching: false,
            is_waiting: false,
            has_looked: false,
            waiter: None,
        })
    }

    /// See [`Journal::start_waiting`].
    pub fn start_waiting(&mut self) {
        self.is_waiting = true;
        self.journal.start_waiting();
    }

    /// Whether more can happen without a new launch or resume.
    pub fn lives(&self) -> bool {
        self.launching || !self.journal.state().is_over()
    }

    /// Brings the journal up to date with `PING` and with the worker's life.
    pub fn look(&mut self) -> Result<()> {
        // In this order: a launcher lets go only after the keeper has taken hold.
        let probed = Lock::is_held(&self.journal.dir().lock(Guarded::Launch))
            .map(|held| self.launching = held);
        probed
            .and_then(|()| self.catch_up(false))
            .map_err(|error| deleted_or(self.journal.dir(), error))
    }

    /// Like [`look`](Self::look), for the one who holds the launch lock.
    pub fn look_as_launcher(&mut self) -> Result<()> {
        self.catch_up(true)
    }

    /// A supervisor that acts on a ping at once finds pi still on its closing words. This gives them a moment,
    /// so that it is not refused for being quick.
    pub fn await_closing_words(&mut self) -> Result<()> {
        let is_about_to_rest = |state: &State| match state.is_working() {
            true => state.turn.last_ping.is_some(),
            false => state.span.is_some(),
        };
        let start = Instant::now();
        while is_about_to_rest(self.journal.state()) && start.elapsed() < CLOSING_WORDS {
            thread::sleep(Duration::from_millis(10));
            self.journal.refresh()?;
        }
        Ok(())
    }

    /// Rings when a script's worker ends. It has no keeper to write that down.
    pub fn ring_at_death(&mut self, ringer: Ringer) {
        let state = self.journal.state();
        if let (None, Some(terminal), false) =
            (state.mode, &state.life.terminal, state.has_exited())
            && self.waiter.is_none()
        {
            let (pid, wanted) = (
                terminal.pid,
                Arc::downgrade(self.waiter.insert(Arc::new(()))),
            );
            thread::spawn(move || {
                while wanted.strong_count() > 0
                    && !processes::ends_within(pid, Duration::from_secs(5))
                {}
                ringer.ring();
            });
        }
    }

    fn catch_up(&mut self, as_launcher: bool) -> Result<()> {
        let dir = self.journal.dir().clone();
        if !self.journal.is_current() {
            if self.launching && !dir.journal().exists() {
                return Ok(());
            }
            self.journal = Journal::open(&dir)?;
            if self.is_waiting {
                self.journal.start_waiting();
            }
        }
        if self.launching || Lock::is_held(&dir.lock(Guarded::Keeper))? {
            return PingProtocol::reconcile(&mut self.journal);
        }
        self.journal.refresh()?;
        let adopted = if self.has_looked {
            None
        } else {
            self.adoption()?
        };
        let (state, is_first_look) = (self.journal.state(), !self.has_looked);
        // A script's worker has no lock, and a cleaner of `/tmp` can take a keeper's. The first look also rules
        // out a process that merely has the same id.
        let lives = match state.life.terminal.as_ref().filter(|_| !state.has_exited()) {
            Some(terminal) if !processes::ends_within(terminal.pid, Duration::ZERO) => {
                !is_first_look || self.mux.capture(terminal)?.is_some()
            }
            _ => false,
        };
        let lives = lives || adopted.is_some();
        self.has_looked = true;

        if let Some(adopted) = adopted {
            self.journal.record(adopted)?;
        }
        PingProtocol::reconcile(&mut self.journal)?;
        if !lives && !self.journal.state().is_over() {
            self.record_loss(as_launcher)?;
        }
        Ok(())
    }

    /// A record of the script's session of this name, if there is one that the journal does not know.
    fn adoption(&self) -> Result<Option<Record>> {
        let (dir, state) = (self.journal.dir(), self.journal.state());
        // A script that launches where we once did writes a new brief.
        let briefed = dir
            .brief()
            .metadata()
            .and_then(|brief| brief.modified())
            .ok();
        let briefed = briefed.and_then(|time| Timestamp::try_from(time).ok());
        if state.mode.is_some() && (state.life.began.is_none() || briefed < state.life.began) {
            return Ok(None);
        }
        let found = self.mux.find(dir.name())?.filter(|terminal| {
            Some(terminal) != state.life.terminal.as_ref()
                && !processes::ends_within(terminal.pid, Duration::ZERO)
        });
        Ok(found.map(|terminal| Record::Adopted {
            terminal,
            logged: PingProtocol::history(&self.journal),
        }))
    }

    fn record_loss(&mut self, as_launcher: bool) -> Result<()> {
        let (dir, dead) = (
            self.journal.dir().clone(),
            self.journal.state().life.terminal.clone(),
        );
        let _lock = Lock::exclusive(&dir.lock(Guarded::State))?;
        // A launch or a resume may have begun since we found nobody there.
        self.launching = !as_launcher && Lock::is_held(&dir.lock(Guarded::Launch))?;
        let is_kept = Lock::is_held(&dir.lock(Guarded::Keeper))?;
        self.journal.refresh()?;
        let state = self.journal.state();
        if self.launching
            || is_kept
            || state.is_over()
            || state.life.terminal != dead
            || !self.journal.is_current()
        {
            return Ok(());
        }
        // Late, but the round's changes would otherwise be in no diff at all.
        if let Some(duty) = self.journal.state().snapshot_of_span(Edge::Close) {
            let settings = Settings::load(self.journal.dir())?;
            self.journal.append(Record::Snapshot(rounds::snapshot(
                &self.journal,
                &settings,
                duty,
            )))?;
        }
        self.journal.record(Record::Lost).map(drop)
    }
}

/// What the worker's terminal shows, or last showed.
pub(crate) fn screen(journal: &Journal, mux: &dyn Multiplexer) -> Result<Option<String>> {
    let life = &journal.state().life;
    if let Some(id) = life.death {
        return Ok(if let Record::Exited(death) = journal.entry(id)?.record {
            death.screen
        } else {
            None
        });
    }
    let capture = || {
        life.terminal
            .as_ref()
            .map_or(Ok(None), |terminal| mux.capture(terminal))
    };
    let mut screen = capture()?;
    // pi tells of a dialog before it has drawn it.
    let title = life
        .dialog
        .as_deref()
        .and_then(|title| title.lines().next())
        .unwrap_or_default();
    let start = Instant::now();
    while screen
        .as_ref()
        .is_some_and(|screen| !screen.contains(title))
        && start.elapsed().as_secs() < 2
    {
        thread::sleep(Duration::from_millis(20));
        screen = capture()?;
    }
    let secrets = Secrets::load(journal.dir())?;
    Ok(screen.map(|screen| text::tidy_screen(&secrets.mask(&screen))))
}

/// While `rm -r` is at work any of our files may be missing, and that must not pass for the worker's death.
fn deleted_or(dir: &StateDir, error: Error) -> Error {
    match error {
        Error::Io { source, .. } if source.kind() == std::io::ErrorKind::NotFound => {
            Error::Deleted {
                path: dir.path().to_owned(),
            }
        }
        other => other,
    }
}
