//! What must happen exactly once in a session, and so is the keeper's job: snapshots, checks, fixes,
//! handing over messages and calling back. The state says what is due; this file does it.

use std::io;
use std::time::{Duration, Instant};

use rustix::termios::{self, LocalModes};

use super::Keeper;
use super::verdict::Checking;
use crate::error::{Error, Result};
use crate::helper::bridge::Inbox;
use crate::lock::Lock;
use crate::multiplexer::Terminal;
use crate::ping::PingProtocol;
use crate::record::{Id, Record};
use crate::report::Outcome;
use crate::state_dir::Guarded;
use crate::tmux::Tmux;
use crate::{callback, rounds, text};

/// How long a ping waits for the turn to end and its checks to start.
const PING_PATIENCE: Duration = Duration::from_secs(30);
/// A terminal in line mode drops the rest of a longer line.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") {
    4095
} else {
    1023
};

/// What the keeper remembers between one look at the journal and the next.
pub(super) struct Duties {
    inbox: Inbox,
    pub checks: Option<Checking>,
    held_ping: Option<(Id, Instant)>,
    /// Nothing before this calls back.
    called_through: Id,
    resized: Instant,
}

impl Duties {
    pub fn after(called_through: Id) -> Duties {
        let (inbox, resized) = (Inbox::default(), Instant::now());
        Duties {
            inbox,
            checks: None,
            held_ping: None,
            called_through,
            resized,
        }
    }

    /// How long the keeper may sleep if nothing happens.
    pub fn patience(&self) -> Duration {
        let left = self
            .held_ping
            .map(|(_, since)| PING_PATIENCE.saturating_sub(since.elapsed()));
        left.unwrap_or(Duration::MAX).max(Duration::from_millis(10))
    }
}

impl Keeper<'_> {
    pub fn do_duties(&mut self) -> Result<()> {
        // If the folder was deleted and made again, it is another run's.
        if !self.journal.is_current() {
            return Err(Error::Deleted {
                path: self.journal.dir().path().to_owned(),
            });
        }
        loop {
            PingProtocol::reconcile(&mut self.journal)?;
            let seen = self.journal.offset();
            self.take_snapshots()?;
            self.run_checks()?;
            self.hand_over()?;
            self.release_overdue_ping()?;
            if self.journal.offset() == seen {
                self.restore_size();
                return self.call_back();
            }
        }
    }

    pub fn begin_plain_turn(&mut self, message: Option<Id>) -> Result<()> {
        self.journal.record(Record::Began {
            turn: self.journal.offset().to_string(),
            message,
        })?;
        self.take_snapshots()
    }

    fn take_snapshots(&mut self) -> Result<()> {
        loop {
            // First, so that a check that nobody waits for any more writes nothing into the next span.
            self.cancel_stale_checks();
            let Some(duty) = self.journal.state().snapshot_duty() else {
                return Ok(());
            };
            self.journal.record(Record::Snapshot(rounds::snapshot(
                &self.journal,
                &self.settings,
                duty,
            )))?;
        }
    }

    fn hand_over(&mut self) -> Result<()> {
        if !self.settings.plain {
            return self.duties.inbox.update(&self.journal);
        }
        let Some(message) = self.journal.state().offer().map(|offer| offer.id) else {
            return Ok(());
        };
        let text = text::printable(&self.journal.text(message)?);
        let in_line_mode = termios::tcgetattr(io::stdin())
            .is_ok_and(|t| t.local_modes.contains(LocalModes::ICANON));
        let typed = if in_line_mode && text.lines().any(|line| line.len() > LONGEST_LINE) {
            Err(format!(
                "the worker's terminal takes no line over {LONGEST_LINE} bytes; name a file instead"
            ))
        } else {
            if self.journal.state().turn.message != Some(message) {
                self.begin_plain_turn(Some(message))?;
            }
            match self.mux.submit(&self.terminal, &text) {
                Ok(true) => Ok(()),
                // The hang-up is on its way, and the death is the news.
                _ if matches!(self.mux.capture(&self.terminal), Ok(None)) => return Ok(()),
                Ok(false) => Err("the worker's terminal takes no input".to_owned()),
                Err(error) => Err(error.to_string()),
            }
        };
        let record = match typed {
            Ok(()) => Record::Delivered {
                message: Some(message),
            },
            Err(reason) => Record::Rejected {
                message,
                keyless: false,
                reason,
            },
        };
        self.journal.record(record).map(drop)
    }

    fn release_overdue_ping(&mut self) -> Result<()> {
        let (held, known) = (self.journal.state().held_ping(), self.duties.held_ping);
        self.duties.held_ping = held.map(|id| {
            known
                .filter(|(known, _)| *known == id)
                .unwrap_or((id, Instant::now()))
        });
        if self
            .duties
            .held_ping
            .take_if(|(_, since)| since.elapsed() >= PING_PATIENCE)
            .is_some()
        {
            self.journal.record(Record::Overdue)?;
        }
        Ok(())
    }

    /// tmux leaves a window as small as the last client was, and tells nobody when that client detaches.
    fn restore_size(&mut self) {
        let size = termios::tcgetwinsize(io::stdin()).map(|size| (size.ws_col, size.ws_row));
        if size.is_ok_and(|size| size != (Terminal::COLUMNS, Terminal::ROWS))
            && self.duties.resized.elapsed().as_secs() > 0
        {
            self.duties.resized = Instant::now();
            let _ = self.mux.restore_size(&self.terminal);
        }
    }

    fn call_back(&mut self) -> Result<()> {
        let dir = self.journal.dir();
        // Asked before the refresh: a watcher that is gone by now has marked what it read.
        let is_watched =
            dir.claude_target().exists() && Lock::is_shared(&dir.lock(Guarded::Watchers))?;
        self.journal.refresh()?;
        let (state, since) = (self.journal.state(), self.duties.called_through);
        let news: Vec<_> = state
            .unread
            .iter()
            .filter(|notice| notice.id >= since)
            .collect();
        if news.iter().any(|notice| !notice.is_ready()) {
            return Ok(());
        }
        self.duties.called_through = self.journal.offset();
        if !self.journal.dir().claude_target().exists() {
            return Ok(());
        }
        let tmux = Tmux::beside(&self.terminal);
        let outcome = news
            .last()
            .map(|notice| notice.kind.outcome())
            .filter(|outcome| {
                let calls = matches!(
                    outcome,
                    Outcome::Ping | Outcome::Idle | Outcome::Error | Outcome::Exited
                );
                calls && !is_watched && !state.life.stopping && state.life.accepted
            });
        if let Some(ping) = state.pings.last.filter(|ping| *ping >= since) {
            callback::ping(
                &self.journal,
                &self.journal.text(ping)?,
                &tmux,
                &self.settings.agents,
            );
        } else if let Some(outcome) = outcome {
            callback::outcome(
                &self.journal,
                &outcome.to_string(),
                &tmux,
                &self.settings.agents,
            );
        }
        Ok(())
    }
}
