//! The worker's end of a ping.

use std::thread;
use std::time::{Duration, Instant};

use super::callback::{Callback, CallbackLine};
use super::ping_files::{self, Line, MESSAGE_LIMIT};
use crate::model::brief::RULES_HEADING;
use crate::model::error::{Error, Result};
use crate::policy::guard::refusals;
use crate::policy::secrets::Secrets;
use crate::store::journal::Journal;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::state_dir::StateDir;
use crate::store::{retired, shared_copies};
use crate::sys::lock::Lock;
use crate::terminal::tmux::Tmux;

/// How long a ping from a sandbox waits for each thing that only the keeper can do.
const KEEPER_LIMIT: Duration = Duration::from_secs(5);

/// How a worker calls its supervisor.
#[derive(Clone, Debug)]
pub struct PingProtocol {
    dir: StateDir,
    callback: Callback,
}

impl PingProtocol {
    /// The protocol of the session in `dir`, which may be one that a script started.
    pub fn new(dir: StateDir) -> Self {
        PingProtocol {
            dir,
            callback: Callback::default(),
        }
    }

    /// Where to look for the pane in `claude-target`, and which programs besides `claude`, `codex` and `pi` may
    /// be typed into. A worker that we launched goes by its own settings.
    #[must_use]
    pub fn callback(mut self, tmux: Tmux, agents: Vec<String>) -> Self {
        self.callback = Callback {
            tmux,
            more_programs: agents,
        };
        self
    }

    /// The text that teaches a worker to ping.
    pub fn instructions(&self) -> String {
        let summary = self.dir.summary();
        let brief = self.dir.shared().brief();
        format!(
            "{RULES_HEADING}\n\
             A supervisor gave you this task ({brief}) and sleeps until you ping. When you have finished an \
             instruction, or cannot go on without an answer:\n\
             1. Overwrite {summary} with a short account: what you changed, how you verified it, what is left.\n\
             2. As your last tool call, run: pi-notify 'one line on where things stand' \
             (for a question: pi-notify --ask 'the question')\n\
             3. End your turn. The answer comes as a new message.\n"
        )
    }

    /// Appends to `ping.log` and creates `PING`. Once both are written it succeeds, whatever happens after.
    pub fn send(&self, message: &str) -> Result<()> {
        self.ping(Line {
            message: message.to_owned(),
            ask: false,
        })
    }

    /// Like [`send`](Self::send), for a question. No failed check goes back to the worker until it has an answer.
    pub fn ask(&self, question: &str) -> Result<()> {
        self.ping(Line {
            message: question.to_owned(),
            ask: true,
        })
    }

    fn ping(&self, mut line: Line) -> Result<()> {
        if line.message.len() > MESSAGE_LIMIT {
            return Err(Error::PingTooLong);
        }
        let files = match SessionFiles::open(&self.dir) {
            Ok(files) if !files.is_shared_folder_replaced() => files,
            // The two files are all that a ping needs, so it works where the store is out of reach, or has another
            // session than the one that is in the shared folder now.
            Ok(_)
            | Err(Error::Io { .. } | Error::ReadOnlyStore { .. } | Error::OtherStore { .. }) => {
                return ping_files::write_ping(self.dir.shared(), &line);
            }
            Err(error) => return Err(error),
        };
        line.message = Secrets::load(&files)?.mask(line.message);
        if self.dir.is_read_only() {
            return send_from_sandbox(&files, &line);
        }
        let lock = Lock::exclusive(&files.lock(LockKind::State))?;
        let has_keeper = files.is_held(LockKind::Keeper)?;
        let mut journal = Journal::open(&files);
        if let Ok(journal) = &mut journal {
            ping_files::restore_shared_folder(journal)?;
            let _ = ping_files::notice_emptied_log(journal);
            let _ = refusals::collect(journal);
        }
        // The summary must be safe before anyone hears of the ping.
        let _ = shared_copies::update(&files);
        ping_files::write_ping(files.shared(), &line)?;
        retired::remove(files.dir());

        let Ok(mut journal) = journal else {
            return Ok(());
        };
        let _ = ping_files::collect_new_lines(&mut journal);
        drop(lock);
        // A keeper calls back itself, when the ping's checks are done.
        if !has_keeper
            && let Some(record) = self.callback.make(&files, CallbackLine::Ping(line.message))
        {
            let _ = journal.append(record);
        }
        Ok(())
    }
}

/// The store is read-only there, so all but the two files is left to the keeper.
fn send_from_sandbox(files: &SessionFiles, line: &Line) -> Result<()> {
    await_keeper(files, |journal| !ping_files::are_disturbed(journal));
    let lock = Lock::exclusive(&files.lock(LockKind::State))?;
    ping_files::write_ping(files.shared(), line)?;
    drop(lock);
    // The worker's next command may delete the two files.
    await_keeper(files, ping_files::are_collected);
    Ok(())
}

fn await_keeper(files: &SessionFiles, is_done: impl Fn(&Journal) -> bool) {
    let start = Instant::now();
    let Ok(mut journal) = Journal::open(files) else {
        return;
    };
    while journal.refresh().is_ok() && !is_done(&journal) && start.elapsed() < KEEPER_LIMIT {
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_micros(50), Duration::from_millis(10)),
        );
    }
}
