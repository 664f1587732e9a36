//! The keeper: the pane's leader, and the worker's parent from its start to its burial.
//!
//! tmux's own hooks miss deaths and know nothing of orphans. The keeper sees every death, with its status and
//! its screen, and holds a lock as its own sign of life.

mod duties;
mod key_file;
mod verdict;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Signal, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::duties::Duties;
use super::bridge;
use crate::bell::Bell;
use crate::environment::{self, Variables};
use crate::error::{Context, Error, Result};
use crate::journal::Journal;
use crate::lock::Lock;
use crate::multiplexer::{Multiplexer, Terminal};
use crate::ping::PingProtocol;
use crate::processes::{self, Listing, Sweep};
use crate::record::{Death, Record};
use crate::report::Exit;
use crate::secrets::{MIN_CHARS, Secrets};
use crate::settings::Settings;
use crate::state_dir::{Guarded, StateDir};
use crate::{program, text};

/// How long the worker has to leave when it is told to.
const GRACE: Duration = Duration::from_secs(2);
/// Linux takes no argument of more than 128 KiB.
const LONGEST_PROMPT: usize = 100_000;

struct Keeper<'a> {
    journal: Journal,
    settings: Settings,
    secrets: Secrets,
    mux: &'a dyn Multiplexer,
    terminal: Terminal,
    helper: PathBuf,
    duties: Duties,
}

/// What there was just before we ended the worker.
#[derive(Default)]
struct LastLook {
    screen: Option<String>,
    descendants: Listing,
}

pub(super) fn run(dir: &StateDir, mux: &dyn Multiplexer, helper: PathBuf) -> Result<()> {
    let _alive = Lock::exclusive(&dir.lock(Guarded::Keeper))?;
    processes::adopt_orphans();
    let bell = Bell::on(dir);
    let journal = Journal::open(dir)?;
    let terminal = journal.state().life.terminal.clone();
    let terminal = terminal.filter(|terminal| terminal.pid == std::process::id());
    let terminal = terminal
        .ok_or_else(|| Error::program("the multiplexer", "it named another terminal leader"))?;
    let (settings, secrets) = (Settings::load(dir)?, Secrets::load(dir)?);
    let duties = Duties::after(journal.offset());
    let mut keeper = Keeper {
        journal,
        settings,
        secrets,
        mux,
        terminal,
        helper,
        duties,
    };

    let started = keeper
        .read_key()
        .and_then(|key| Ok((listen(&bell)?, keeper.start_worker(key)?)));
    match started {
        Ok((must_go, worker)) => keeper.keep(worker, &bell, &must_go),
        Err(error) => {
            let failure = Some(keeper.secrets.mask(&error.to_string()));
            keeper.journal.record(Record::Exited(Death {
                failure,
                at_once: true,
                ..Death::default()
            }))?;
            keeper.do_duties()
        }
    }
}

/// Rings at each signal. The flag is set by one that tells us to go. Ctrl-C and Ctrl-\ reach the worker by
/// themselves, since we share its process group; catching them only keeps us alive.
fn listen(bell: &Bell) -> Result<Arc<AtomicBool>> {
    let mut signals =
        Signals::new([SIGCHLD, SIGHUP, SIGTERM, SIGINT, SIGQUIT]).cannot("handle", "signals")?;
    let (must_go, ringer) = (Arc::new(AtomicBool::new(false)), bell.ringer());
    let flag = must_go.clone();
    thread::spawn(move || {
        for signal in signals.forever() {
            flag.fetch_or(matches!(signal, SIGHUP | SIGTERM), Ordering::SeqCst);
            ringer.ring();
        }
    });
    Ok(must_go)
}

impl Keeper<'_> {
    fn read_key(&mut self) -> Result<Variables> {
        env::set_current_dir(&self.settings.workdir).cannot("enter", &self.settings.workdir)?;
        let key = self
            .settings
            .key_file
            .as_deref()
            .map(key_file::source)
            .transpose()?
            .unwrap_or_default();
        secret(&key).for_each(|(_, value)| self.secrets.add(value));
        self.secrets.save(self.journal.dir())?;
        Ok(key)
    }

    fn start_worker(&mut self, key: Variables) -> Result<u32> {
        let secret_names: Vec<String> = secret(&key).map(|(name, _)| name).collect();
        let mut variables: Variables = env::vars_os().chain(key).collect();
        environment::put_guard_first(&mut variables, self.journal.dir());
        let (name, arguments) = self
            .settings
            .command
            .split_first()
            .map_or(("", &[][..]), |(n, a)| (n, a));
        let program = program::find(name, &environment::path_of(&variables));
        let mut worker = Command::new(program.unwrap_or_else(|| name.into()));
        worker.env_clear().envs(variables);
        if self.settings.plain {
            worker.args(arguments).arg(self.take_first_prompt()?);
        } else {
            bridge::attach(
                &mut worker,
                arguments,
                &self.journal,
                &self.settings,
                secret_names,
            )?;
        }
        let pid = worker
            .spawn()
            .cannot("run the worker", self.settings.command.join(" "))?
            .id();
        // It runs: from here on nothing but its death may end us.
        let _ = self.journal.record(Record::Started);
        Ok(pid)
    }

    /// Opens a plain worker's first round, and returns the argument that tells it what to do.
    fn take_first_prompt(&mut self) -> Result<String> {
        let message = self.journal.state().queue.first().map(|queued| queued.id);
        self.begin_plain_turn(message)?;
        self.journal.record(Record::Delivered { message })?;
        let path = self.journal.dir().brief();
        let brief = std::fs::read_to_string(&path).cannot("read", &path)?;
        Ok(match brief.len() > LONGEST_PROMPT {
            true => format!("Read all of {path} and do what it says."),
            // So that the worker does not take it for an option.
            false if brief.starts_with(['-', '@', '/', '!']) => format!("\n{brief}"),
            false => brief,
        })
    }

    fn keep(&mut self, worker: u32, bell: &Bell, must_go: &AtomicBool) -> Result<()> {
        let mut worker = Some(worker);
        loop {
            let must_go = must_go.load(Ordering::SeqCst);
            let mut look = None;
            if must_go {
                self.cancel_checks();
                look = worker.map(|worker| self.end(worker));
            }
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                let pid = pid.as_raw_nonzero().get().cast_unsigned();
                if worker.take_if(|worker| *worker == pid).is_some() {
                    self.bury(status, look.take().unwrap_or_default(), must_go);
                }
                self.note_exit_of(pid);
            }
            if must_go && worker.is_none() && self.journal.state().checks.due.is_some() {
                let _ = self.journal.record(Record::Exited(Death {
                    at_once: true,
                    ..Death::default()
                }));
            }
            // While the worker lives, a duty that fails (a full disk, say) is tried again.
            let done = self.do_duties();
            if worker.is_none() && (done.is_err() || self.journal.state().checks.due.is_none()) {
                self.cancel_checks();
                return done;
            }
            bell.wait(self.duties.patience());
        }
    }

    fn with_descendants(&self, action: impl FnOnce(&Sweep) -> Listing) -> Listing {
        let mark = environment::mark(&self.settings);
        let marked = (!cfg!(target_os = "linux")).then_some(mark.as_str());
        action(&Sweep {
            children: true,
            marked,
            spare: &self.settings.spare,
            spare_pid: self.checks_pid(),
        })
    }

    fn end(&self, worker: u32) -> LastLook {
        // Looked at first, because pi ends its own commands and clears its screen as it goes.
        let mut look = LastLook {
            screen: self.screen(),
            descendants: self.with_descendants(|sweep| sweep.find()),
        };
        look.descendants.remove(&worker);
        processes::signal(worker, Signal::TERM);
        if !processes::ends_within(worker, GRACE) {
            processes::signal(worker, Signal::KILL);
            processes::ends_within(worker, GRACE);
        }
        look
    }

    fn bury(&mut self, status: WaitStatus, look: LastLook, at_once: bool) {
        let LastLook {
            screen,
            mut descendants,
        } = look;
        // Before the closing snapshot: a command that outlives pi goes on editing the repository.
        descendants.extend(self.with_descendants(|sweep| sweep.run()));
        let ended = self.secrets.mask_commands(descendants.into_values());
        let exit = status
            .exit_status()
            .map(Exit::Code)
            .or(status.terminating_signal().map(Exit::Signal));
        let screen = screen.or_else(|| self.screen());
        // A script's last ping belongs before its death.
        let _ = PingProtocol::reconcile(&mut self.journal);
        let _ = self.journal.record(Record::Exited(Death {
            exit,
            screen,
            ended,
            failure: None,
            at_once,
        }));
    }

    fn screen(&self) -> Option<String> {
        let screen = self.mux.capture(&self.terminal).ok().flatten()?;
        Some(text::tidy_screen(&self.secrets.mask(&screen)))
    }
}

/// The names and values that are to be masked.
fn secret(key: &Variables) -> impl Iterator<Item = (String, &[u8])> {
    let long = key
        .iter()
        .filter(|(_, value)| value.to_string_lossy().chars().count() >= MIN_CHARS);
    long.map(|(name, value)| (name.display().to_string(), value.as_bytes()))
}
