//! One pass over the keeper's duties, and the small ones among them.

use std::io;
use std::time::{Duration, Instant};

use rustix::termios;

use super::{Keeper, Worker};
use crate::agent::{Event, SessionView};
use crate::model::error::Result;
use crate::model::report::Duty;
use crate::model::terminal::Terminal;
use crate::ping::ping_files;
use crate::state::record::Record;
use crate::store::heartbeat::Heartbeat;
use crate::store::shared_copies;

/// How long a ping waits for the turn to end and its checks to start.
const PING_PATIENCE: Duration = Duration::from_secs(30);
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
            // This comes first, so that a check that nobody waits for any more writes nothing into the next span.
            self.cancel_stale_checks();
            self.start_snapshot();
            self.start_worker();
            self.run_checks();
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
        match self.held_ping {
            Some((_, since)) => PING_PATIENCE.saturating_sub(since.elapsed()),
            None => Duration::MAX,
        }
    }

    /// Records what the worker has done, in the shared folder and through its agent.
    pub(super) fn take_in_news(&mut self) {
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

    fn deliver(&mut self) {
        let (Worker::Running(_), Some(driver)) = (&self.worker, &mut self.driver) else {
            return;
        };
        if !self.recorder.is_up_to_date() {
            return;
        }
        let session = SessionView {
            journal: &self.recorder.journal,
            // A snapshot that is being taken may be the one that closes the span.
            may_change_tree: self.snapshot.is_none() && self.recorder.state().is_tree_on_record(),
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
                if since.elapsed() >= PING_PATIENCE {
                    self.held_ping = None;
                    self.recorder.record(Record::Overdue);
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
