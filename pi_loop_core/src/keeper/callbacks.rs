//! Deciding when to call the supervisor back, and doing that beside the loop.

use super::Keeper;
use super::background::Background;
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::model::report::Duty;
use crate::ping::callback::{Callback, CallbackLine};
use crate::state::record::RecordId;
use crate::store::shared_copies;
use crate::terminal::tmux::Tmux;

pub(super) struct Callbacks {
    /// Nothing that was recorded before this calls back.
    done_through: RecordId,
    running: Option<Background>,
}

impl Callbacks {
    pub fn after(done_through: RecordId) -> Callbacks {
        Callbacks {
            done_through,
            running: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

impl Keeper<'_> {
    pub(super) fn collect_callback(&mut self) {
        if let Some(records) = self.callbacks.running.as_ref().and_then(Background::result) {
            self.callbacks.running = None;
            for record in records {
                self.recorder.record(record);
            }
        }
    }

    pub(super) fn call_back(&mut self) {
        // `claude-target` comes back with a shared folder that was deleted.
        if self.callbacks.is_running() || shared_copies::is_lost(&self.files) {
            return;
        }
        let started = self.start_callback();
        self.recorder.note(Duty::Callback, started);
    }

    fn start_callback(&mut self) -> Result<()> {
        if !self.files.shared().claude_target().exists() {
            self.take_news_for_callback();
            return Ok(());
        }
        // This is asked before the refresh, because a watcher that is gone by now has marked what it read.
        let is_watched = self.files.is_watched()?;
        self.recorder.catch_up();
        let line = match self.take_news_for_callback() {
            Some(News::Ping(ping)) => CallbackLine::Ping(self.recorder.journal.text(ping)?),
            Some(News::Ending(outcome)) if !is_watched => CallbackLine::Unwatched(outcome),
            Some(News::Ending(_)) | None => return Ok(()),
        };
        let callback = Callback {
            tmux: Tmux::server_of(&self.terminal),
            more_programs: self.settings.callback_programs.clone(),
        };
        let files = self.files.clone();
        let work = move || Vec::from_iter(callback.make(&files, line));
        self.callbacks.running = Some(Background::start(self.dir_watcher.waker(), work));
        Ok(())
    }

    /// What has happened since the last callback, once its report is ready. It will not be returned again.
    fn take_news_for_callback(&mut self) -> Option<News> {
        let state = self.recorder.state();
        let since = self.callbacks.done_through;
        let notices: Vec<_> = state
            .unread
            .iter()
            .filter(|notice| notice.id >= since)
            .collect();
        if notices.iter().any(|notice| !notice.is_ready()) {
            return None;
        }
        self.callbacks.done_through = self.recorder.journal.offset();
        if let Some(ping) = state.pings.last.filter(|ping| *ping >= since) {
            return Some(News::Ping(ping));
        }
        let outcome = notices.last()?.kind.outcome();
        let is_ending = matches!(
            outcome,
            Outcome::Ping | Outcome::Idle | Outcome::Error | Outcome::OverBudget | Outcome::Exited
        );
        // The supervisor knows of its own stop, and of a launch that has failed.
        let is_known = state.is_stopping() || !state.has_taken_first_message();
        (is_ending && !is_known).then_some(News::Ending(outcome))
    }
}

enum News {
    /// A ping calls back whether or not anyone watches.
    Ping(RecordId),
    Ending(Outcome),
}
