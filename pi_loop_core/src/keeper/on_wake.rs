//! The user's `on_wake` command, which gets each report whether or not anyone watches.
//!
//! It has a thread and a view of the journal of its own. In that view a report is read when the command has had it,
//! and what watchers read does not count.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::report::{Duty, Failure, Report};
use crate::model::variables::RUN_VARIABLE;
use crate::policy::secrets::Secrets;
use crate::report::compose::{self, Wanted};
use crate::report::stall;
use crate::report::tree_news::Freshness;
use crate::state::record::Record;
use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::sys::program;
use crate::terminal::Multiplexer;

/// The keeper of a dead worker stays until the command has ended, and a resume waits for the keeper.
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct OnWake<'a> {
    command: &'a str,
    journal: Journal,
    settings: &'a Settings,
    mux: &'a dyn Multiplexer,
}

impl<'a> OnWake<'a> {
    /// Returns `None` if the session has no such command.
    pub fn new(
        files: &SessionFiles,
        settings: &'a Settings,
        mux: &'a dyn Multiplexer,
    ) -> Result<Option<OnWake<'a>>> {
        let Some(command) = &settings.on_wake else {
            return Ok(None);
        };
        let mut journal = Journal::open(files)?;
        journal.start_waiting();
        Ok(Some(OnWake {
            command,
            journal,
            settings,
            mux,
        }))
    }

    /// Looks for news at each nudge, and a last time when the sender of those is dropped.
    pub fn serve(mut self, nudges: &Receiver<()>) {
        let mut until_stall = Duration::MAX;
        loop {
            let is_last = nudges.recv_timeout(until_stall) == Err(RecvTimeoutError::Disconnected);
            until_stall = self.look().unwrap_or(Duration::MAX);
            if is_last {
                return;
            }
        }
    }

    /// Returns how long the worker may still be silent.
    fn look(&mut self) -> Result<Duration> {
        self.journal.refresh()?;
        let view = self.journal.view();
        // The supervisor knows of a launch that has failed.
        if view.should_wake() && view.has_news() && view.has_taken_first_message() {
            let wanted = Wanted {
                otherwise: Outcome::Timeout,
                freshness: Freshness::of_news(view),
                patch: false,
            };
            let (report, mark) = compose::report(&self.journal, self.mux, wanted)?;
            self.journal.assume(mark);
            if let Err(error) = self.run(&report) {
                let failed = Record::Failed(Failure::new(Duty::OnWake, error));
                self.journal
                    .record(Secrets::load(self.journal.files())?.for_journal(failed))?;
            }
        }
        // A watcher may have a limit of its own.
        if self.journal.files().is_watched()? {
            return Ok(Duration::MAX);
        }
        stall::record(&mut self.journal, self.settings.limits.stall)
    }

    /// It runs outside the sandbox, so it runs outside the tree and with no program from there.
    fn run(&self, report: &Report) -> Result<()> {
        let is_the_workers =
            |folder: &Path| folder.is_relative() || folder.starts_with(self.settings.tree());
        let path = env::var_os("PATH").unwrap_or_default();
        let path =
            env::join_paths(program::real_folders(&path).filter(|folder| !is_the_workers(folder)));
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", self.command])
            .current_dir("/")
            .env_remove(RUN_VARIABLE)
            .env("PATH", path.unwrap_or_default());
        let mut json = serde_json::to_vec(report).cannot("write", "the report")?;
        json.push(b'\n');
        let output = program::run(&mut shell, &json, &Deadline::after(TIME_LIMIT))
            .cannot("run", "the command")?;
        if output.status.success() {
            Ok(())
        } else {
            Err(Error::program("the command", program::complaint(&output)))
        }
    }
}
