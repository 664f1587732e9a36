//! Both ends of a ping.
//!
//! On disk a ping is what the shell scripts made it: a line in `ping.log`, then the file `PING`. Whoever
//! sees `PING` first copies the ping into the journal, and whoever finds no unread ping there takes `PING`
//! away. Both happen under one lock, or a ping would fire twice.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use jiff::Timestamp;
use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::journal::Journal;
use crate::lock::Lock;
use crate::name::SessionName;
use crate::record::Record;
use crate::secrets::Secrets;
use crate::state_dir::{Guarded, StateDir};
use crate::tmux::Tmux;
use crate::{callback, files};

const MESSAGE_LIMIT: usize = 64 << 10;

/// How a worker calls its supervisor.
#[derive(Clone, Debug)]
pub struct PingProtocol {
    dir: StateDir,
    tmux: Tmux,
    agents: Vec<String>,
}

/// What the arguments of `pi-notify` ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PingRequest {
    /// Print this text, and succeed.
    Show(&'static str),
    /// Ping this session, or the default one, with this message.
    Ping(Option<SessionName>, String),
}

impl PingRequest {
    /// Parses `[SESSION] MESSAGE`. A message may start with `-`; only help and version are options.
    pub fn parse(arguments: &[OsString]) -> Result<PingRequest> {
        let words: Vec<_> = arguments
            .iter()
            .map(|word| word.to_string_lossy())
            .collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        match words[..] {
            ["-h" | "--help"] => Ok(PingRequest::Show(USAGE)),
            ["-V" | "--version"] => Ok(PingRequest::Show(concat!(
                "pi-notify ",
                env!("CARGO_PKG_VERSION")
            ))),
            [message] | ["--", message] => Ok(PingRequest::Ping(None, message.into())),
            [session, message] | [session, "--", message] | ["--", session, message] => {
                Ok(PingRequest::Ping(Some(session.parse()?), message.into()))
            }
            _ => Err(Error::input(
                "usage:",
                "pi-notify [SESSION] MESSAGE, with the message in quotes",
            )),
        }
    }
}

const USAGE: &str = "\
Wake the supervisor of a pi-loop session

Usage: pi-notify [SESSION] MESSAGE

SESSION is $PI_LOOP_SESSION, which is set inside a worker, else pi-loop.
MESSAGE is one argument of at most 64 KiB. It may start with `-`.

Examples:
  pi-notify 'fixed the off-by-one, added a test'
  pi-notify fix 'which database should I use?'";

impl PingProtocol {
    /// The protocol of the session in `dir`, which may be one that a script started.
    pub fn new(dir: StateDir) -> Self {
        PingProtocol {
            dir,
            tmux: Tmux::default(),
            agents: Vec::new(),
        }
    }

    /// Where to look for the pane in `claude-target`, and which programs besides `claude`, `codex` and `pi`
    /// may be typed into. A worker that we launched goes by its own settings.
    #[must_use]
    pub fn callback(self, tmux: Tmux, agents: Vec<String>) -> Self {
        PingProtocol {
            tmux,
            agents,
            ..self
        }
    }

    /// The text that teaches a worker to ping.
    pub fn instructions(&self) -> String {
        let (summary, brief) = (self.dir.summary(), self.dir.brief());
        format!(
            "## Ping protocol\n\
             A supervisor gave you this task ({brief}) and sleeps until you ping. When you have finished an \
             instruction, or cannot go on without an answer:\n\
             1. Overwrite {summary} with a short account: what you changed, how you verified it, what is left.\n\
             2. As your last tool call, run: pi-notify 'one line on where things stand'\n\
             3. End your turn. The answer comes as a new message.\n"
        )
    }

    /// Appends to `ping.log` and creates `PING`. Once both are written it succeeds, whatever happens after.
    pub fn send(&self, message: &str) -> Result<()> {
        if message.len() > MESSAGE_LIMIT {
            return Err(Error::input(
                "the ping message",
                "is over the limit of 64 KiB; put the rest in summary.md",
            ));
        }
        self.dir.open().map_err(|error| match error {
            Error::UnknownSession { name, path } => Error::Refused {
                name,
                problem: format!(
                    "is no session (no `{path}`), so nobody was pinged; a message goes in quotes"
                ),
            },
            other => other,
        })?;
        let lock = Lock::exclusive(&self.dir.lock(Guarded::State))?;
        let message = Secrets::load(&self.dir)?.mask(message);
        let size = log_size(&self.dir);
        let is_kept = Lock::is_held(&self.dir.lock(Guarded::Keeper))?;
        log(&self.dir, &message).cannot("append to ping log", self.dir.ping_log())?;
        raise(&self.dir)?;

        let Ok(mut journal) = Journal::open(&self.dir) else {
            return Ok(());
        };
        let _ = collect_lines(&mut journal, size);
        drop(lock);
        // A keeper calls back itself, when the ping's checks are done.
        if !is_kept {
            callback::ping(&journal, &message, &self.tmux, &self.agents);
        }
        Ok(())
    }

    /// Refreshes the journal and brings it and `PING` into step.
    pub(crate) fn reconcile(journal: &mut Journal) -> Result<()> {
        journal.refresh()?;
        let (state, exists) = (journal.state(), is_raised(journal.dir()));
        let is_in_step = match state.pings.raised {
            true => {
                exists && state.has_unread_ping() && log_size(journal.dir()) == state.pings.logged
            }
            false => !exists,
        };
        if is_in_step {
            return Ok(());
        }
        let _lock = journal.lock()?;
        PingProtocol::reconcile_locked(journal)
    }

    pub(crate) fn reconcile_locked(journal: &mut Journal) -> Result<()> {
        if !journal.is_current() {
            return Ok(());
        }
        let existed = is_raised(journal.dir());
        if existed {
            collect(journal)?;
        }
        if journal.state().pings.raised && !(existed && journal.state().has_unread_ping()) {
            if existed {
                files::remove(&journal.dir().ping())?;
            }
            journal.record(Record::Lowered)?;
            // A script takes no lock: it may have pinged between our look and our removal.
            if existed && collect_lines(journal, u64::MAX)? {
                raise(journal.dir())?;
            }
        }
        Ok(())
    }

    /// How much of `ping.log` is history, for a session that a script started and may have watched.
    pub(crate) fn history(journal: &Journal) -> u64 {
        if is_raised(journal.dir()) {
            journal.state().pings.logged
        } else {
            log_size(journal.dir())
        }
    }
}

fn is_raised(dir: &StateDir) -> bool {
    dir.ping().symlink_metadata().is_ok()
}

fn log_size(dir: &StateDir) -> u64 {
    dir.ping_log().metadata().map_or(0, |log| log.len())
}

fn raise(dir: &StateDir) -> Result<()> {
    files::open(&dir.ping(), OFlags::WRONLY | OFlags::CREATE)
        .map(drop)
        .cannot("create", dir.ping())
}

/// Our lines are the time, a tab, and the message with JSON's escapes, so that one ping is one line.
fn log(dir: &StateDir, message: &str) -> io::Result<()> {
    let log = files::open(
        &dir.ping_log(),
        OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
    )?;
    let size = log.metadata()?.len();
    let line = format!(
        "{:.3}\t{}\n",
        Timestamp::now(),
        serde_json::to_string(message)?
    );
    // Half a line, from a full disk, would spoil the next one.
    files::append(&log, line.as_bytes()).inspect_err(|_| drop(log.set_len(size)))
}

/// Journals the pings that `PING` stands for.
fn collect(journal: &mut Journal) -> Result<()> {
    if !collect_lines(journal, u64::MAX)? && !journal.state().pings.raised {
        journal.record(Record::Ping {
            message: String::new(),
            logged: log_size(journal.dir()),
        })?;
    }
    Ok(())
}

/// Journals each new line of `ping.log`, and says whether there was one. The log was no longer than
/// `earlier_size` a moment ago.
fn collect_lines(journal: &mut Journal, earlier_size: u64) -> Result<bool> {
    let (path, known) = (journal.dir().ping_log(), journal.state().pings.logged);
    let size = log_size(journal.dir());
    // A log that has shrunk was started afresh.
    let start = if size.min(earlier_size) < known {
        0
    } else {
        known
    };
    if start == size {
        return Ok(false);
    }
    let mut log = BufReader::new(files::open(&path, OFlags::RDONLY).cannot("read", &path)?);
    let mut logged = log.seek(SeekFrom::Start(start)).cannot("read", &path)?;
    let secrets = Secrets::load(journal.dir())?;
    while logged < size {
        // Escapes make a message up to six times as long. A script's longer line is cut.
        let mut line = Vec::new();
        (&mut log)
            .take(7 * MESSAGE_LIMIT as u64)
            .read_until(b'\n', &mut line)
            .cannot("read", &path)?;
        let rest = if line.ends_with(b"\n") {
            0
        } else {
            log.skip_until(b'\n').cannot("read", &path)?
        };
        if line.is_empty() {
            break;
        }
        logged += (line.len() + rest) as u64;
        let line = String::from_utf8_lossy(&line);
        let ours = line
            .split_once('\t')
            .and_then(|(_, quoted)| serde_json::from_str::<String>(quoted).ok());
        let message = secrets.mask(ours.as_deref().unwrap_or(line.trim()));
        journal.append(Record::Ping { message, logged })?;
    }
    journal.refresh()?;
    Ok(logged > start)
}
