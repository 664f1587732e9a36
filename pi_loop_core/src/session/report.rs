//! Reading a report again, or ahead of a watcher.

use super::Session;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::model::report::Report;
use crate::report::archive;
use crate::report::compose::{self, Wanted};
use crate::report::tree_news::Freshness;

impl Session {
    /// The latest report, with the advice that holds now. One that is unread stays so.
    ///
    /// # Errors
    /// [`Error::NoReport`] if there has been none but timeouts.
    pub fn last_report(&self) -> Result<Report> {
        let latest = self.peek()?.journal.state().round.number;
        for round in (0..=latest).rev() {
            if let Some(report) = self.reports_in(round)?.pop() {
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
        let reports = self.reports_in(self.existing_round(&self.peek()?.journal, round)?)?;
        if reports.is_empty() {
            return Err(Error::NoReport {
                name: self.name().clone(),
                round: Some(round),
            });
        }
        Ok(reports)
    }

    fn reports_in(&self, round: u32) -> Result<Vec<Report>> {
        let observer = self.peek()?;
        let state = observer.journal.state();
        let mut reports = archive::of_round(observer.files(), round)?;
        for report in &mut reports {
            report.next = state.advice();
        }
        if state.should_wake() && state.round_to_report().number == round {
            let wanted = Wanted {
                otherwise: Outcome::Timeout,
                freshness: Freshness::of_news(state),
                patch: true,
            };
            let (mut unread, _) = compose::report(&observer.journal, &*self.mux, wanted)?;
            unread
                .notes
                .push("this report is unread, and will still wake a watcher".into());
            reports.push(unread);
        }
        Ok(reports)
    }
}
