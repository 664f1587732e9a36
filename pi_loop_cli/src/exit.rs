//! Every exit code, and how a failure is told.

use std::io;
use std::process::ExitCode;

use camino::Utf8PathBuf;
use pi_loop_core::{Error, Outcome, Report, WorkerState};

use crate::text::printable;
use crate::{output, remedy};

pub const FAILED: u8 = 1;
const WORKER_GONE: u8 = 6;
pub const CHECKS_FAILED: u8 = 7;
/// Claude Code wakes for a hook that exits with 2, which a usage error does too. So the hook's shell turns this into 2.
pub const HOOK_HAS_REPORT: u8 = 75;
/// A shell shows this for a program that SIGPIPE has ended.
const CLOSED_PIPE: u8 = 141;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", remedy::explain(.0))]
    Core(#[from] Error),
    #[error("cannot use the config file `{path}`: {problem}")]
    Config { path: Utf8PathBuf, problem: String },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// Prints the failure, and returns the code to exit with.
    pub fn report(&self) -> ExitCode {
        if matches!(self, Failure::Output(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            return CLOSED_PIPE.into();
        }
        output::error(&printable(&self.to_string()));
        FAILED.into()
    }
}

/// With several reports, the highest code wins.
pub fn of_reports(reports: &[Report]) -> u8 {
    reports.iter().map(of_report).max().unwrap_or(0)
}

fn of_report(report: &Report) -> u8 {
    let died_unchecked = report.state == WorkerState::Exited
        && report.checks.iter().any(|check| check.passed.is_none());
    match report.outcome {
        Outcome::Ping | Outcome::Idle if report.checks_failed() => CHECKS_FAILED,
        Outcome::Ping | Outcome::Idle if died_unchecked => WORKER_GONE,
        Outcome::Ping | Outcome::Idle => 0,
        Outcome::Error => 3,
        Outcome::Stalled(_) => 4,
        Outcome::Blocked => 5,
        Outcome::Exited => WORKER_GONE,
        Outcome::OverBudget => 8,
        Outcome::Timeout => 124,
        // An outcome that has no code of its own must not pass for success.
        _ => FAILED,
    }
}
