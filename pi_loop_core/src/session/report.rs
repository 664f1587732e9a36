//! Reading a report again, or ahead of a watcher.

use super::Session;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::report::Report;
use crate::report::archive;
use crate::report::compose::{self, Wanted};
use crate::report::tree_news::Freshness;
use crate::store::journal::Journal;

impl Session {
    /// The latest report, with the advice that holds now. One that is unread stays so.
    ///
    /// # Errors
    /// [`Error::NoReport`] if there has been none but timeouts.
    pub fn last_report(&self) -> Result<Report> {
        let journal = self.peek()?.journal;
        for round in (0..=journal.state().round.number).rev() {
            if let Some(report) = self.reports_in(&journal, round)?.pop() {
                return Ok(report);
            }
        }
        Err(Error::NoReport {
            name: self.name().clone(),
            round: None,
        })
    }

    /// Like [`last_report`](Self::last_report), for all reports on one round, oldest first. Most rounds have one.
    pub fn reports_of_round(&self, round: u32) -> Result<Vec<Report>> {
        let journal = self.peek()?.journal;
        let reports = self.reports_in(&journal, self.existing_round(&journal, round)?)?;
        if reports.is_empty() {
            return Err(Error::NoReport {
                name: self.name().clone(),
                round: Some(round),
            });
        }
        Ok(reports)
    }

    fn reports_in(&self, journal: &Journal, round: u32) -> Result<Vec<Report>> {
        let state = journal.state();
        let mut reports = archive::of_round(journal.files(), round)?;
        for report in &mut reports {
            report.next = state.advice();
        }
        if state.should_wake() && state.round_to_report().number == round {
            let wanted = Wanted {
                otherwise: Outcome::Timeout,
                freshness: Freshness::of_news(state),
                patch: true,
            };
            let (mut unread, _) = compose::report(journal, &*self.mux, wanted)?;
            unread
                .notes
                .push("this report is unread, and will still wake a watcher".into());
            reports.push(unread);
        }
        Ok(reports)
    }
}
