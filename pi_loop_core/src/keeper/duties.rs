//! One pass over the keeper's duties, and the small ones among them.

use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::termios;

use super::{Keeper, Worker};
use crate::agent::{Event, SessionView};
use crate::model::error::Result;
use crate::model::report::Duty;
use crate::model::terminal::Terminal;
use crate::ping::ping_files;
use crate::state::duty::Hold;
use crate::state::record::Record;
use crate::store::heartbeat::Heartbeat;
use crate::store::{keeper_sign, shared_copies};

const RESIZE_INTERVAL: Duration = Duration::from_secs(1);

impl Keeper<'_> {
    /// Does all that is due. One duty can make another due, so it goes round until nothing new is recorded.
    pub(super) fn do_duties(&mut self) {
        loop {
            self.recorder.catch_up();
            let seen = self.recorder.journal.offset();
            self.take_in_news();
            self.collect_snapshot();
            self.collect_callback();
            if !self.recorder.is_up_to_date() {
                return;
            }
            // This comes first, so that a check that nobody waits for any more writes nothing into the next turn.
            self.cancel_stale_checks();
            self.start_snapshot();
            self.leave_sign();
            self.start_worker();
            self.run_checks();
            self.oversee();
            self.deliver();
            self.release_overdue_ping();
            if self.recorder.journal.offset() == seen {
                self.restore_size();
                return self.call_back();
            }
        }
    }

    /// How long the keeper may sleep if nothing wakes it.
    pub(super) fn time_to_next_duty(&self) -> Duration {
        if !self.recorder.is_up_to_date() || shared_copies::is_lost(&self.files) {
            return shared_copies::SETTLING_TIME;
        }
        let until_release = self
            .held_ping
            .map(|((_, hold), since)| patience_for(hold).saturating_sub(since.elapsed()));
        let last_sign = self
            .last_sign
            .filter(|_| self.recorder.state().has_running_activity());
        let until_sign = last_sign.map(|last| keeper_sign::INTERVAL.saturating_sub(last.elapsed()));
        until_release
            .into_iter()
            .chain(until_sign)
            .chain(self.next_oversight().map(|(wait, _)| wait))
            .min()
            .unwrap_or(Duration::MAX)
    }

    /// Records what the worker has done, in the shared folder and through its agent.
    pub(super) fn take_in_news(&mut self) {
        self.confirm_start();
        // The events are taken first and recorded last, so that a ping comes before the end of the call that sent it.
        let events = self
            .driver
            .as_mut()
            .map(|driver| driver.take_events())
            .unwrap_or_default();
        if self.recorder.is_up_to_date() {
            let kept = self.keep_shared_folder();
            self.recorder.note(Duty::SharedFolder, kept);
            // A `PING` that went with the whole folder has not been read.
            if !shared_copies::is_lost(&self.files) {
                let collected = ping_files::reconcile(&mut self.recorder.journal);
                self.recorder.note(Duty::Pings, collected);
            }
        }
        for event in events {
            match event {
                Event::Record(record) => self.recorder.record(record),
                Event::Heartbeat => self
                    .recorder
                    .note(Duty::Record, Heartbeat::record(&self.files)),
            }
        }
    }

    /// Keeps copies of the shared folder's files, and brings the folder back when it has been deleted.
    fn keep_shared_folder(&mut self) -> Result<()> {
        // Writing into a folder that `rm -r` is still emptying would only make that command fail.
        let may_be_deleting =
            !matches!(self.worker, Worker::Gone) && shared_copies::is_in_flux(&self.files);
        if shared_copies::is_lost(&self.files) && !may_be_deleting {
            let _lock = self.recorder.journal.lock()?;
            ping_files::restore_shared_folder(&mut self.recorder.journal)?;
        }
        self.dir_watcher.watch(self.files.shared().path());
        if shared_copies::are_stale(&self.files) {
            let _lock = self.recorder.journal.lock()?;
            shared_copies::update(&self.files)?;
        }
        Ok(())
    }

    /// The next record that the worker's terms call for, and how long it is until then.
    fn next_oversight(&self) -> Option<(Duration, Record)> {
        let state = self.recorder.state();
        let out_of_time = state.time_runs_out().map(|time| (time, Record::OutOfTime));
        let follow_up = state
            .oversight
            .follow_up
            .map(|(kind, time)| (time, Record::FollowedUp { kind }));
        let (time, record) = out_of_time.or(follow_up)?;
        Some((
            time.duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default(),
            record,
        ))
    }

    fn oversee(&mut self) {
        if let Some((Duration::ZERO, record)) = self.next_oversight() {
            self.recorder.record(record);
        }
    }

    fn deliver(&mut self) {
        let (Worker::Running(_), Some(driver)) = (&self.worker, &mut self.driver) else {
            return;
        };
        if !self.recorder.is_up_to_date() {
            return;
        }
        let session = SessionView {
            journal: &self.recorder.journal,
            mux: self.mux,
            terminal: &self.terminal,
        };
        let delivered = driver.deliver(&session);
        self.recorder.note(Duty::Delivery, delivered);
    }

    fn release_overdue_ping(&mut self) {
        let Some(ping) = self.recorder.state().held_ping() else {
            self.held_ping = None;
            return;
        };
        match self.held_ping {
            Some((known, since)) if known == ping => {
                let (_, hold) = ping;
                if since.elapsed() >= patience_for(hold) {
                    self.held_ping = None;
                    self.recorder.record(match hold {
                        Hold::Calls => Record::CallsOutlastedPing,
                        Hold::TurnEnd => Record::Overdue,
                    });
                }
            }
            _ => self.held_ping = Some((ping, Instant::now())),
        }
    }

    /// tmux leaves a window as small as the last client was, and tells nobody when that client detaches.
    fn restore_size(&mut self) {
        let size = termios::tcgetwinsize(io::stdin()).map(|size| (size.ws_col, size.ws_row));
        let is_resized = size.is_ok_and(|size| size != (Terminal::COLUMNS, Terminal::ROWS));
        if is_resized && self.last_resize.elapsed() >= RESIZE_INTERVAL {
            self.last_resize = Instant::now();
            let _ = self.mux.restore_size(&self.terminal);
        }
    }
}

/// How long a ping waits for what holds it.
fn patience_for(hold: Hold) -> Duration {
    match hold {
        Hold::Calls => Duration::from_secs(1),
        Hold::TurnEnd => Duration::from_secs(30),
    }
}
