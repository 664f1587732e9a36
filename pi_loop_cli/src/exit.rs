//! Every exit code, and how a failure is told.

use std::process::ExitCode;
use std::{env, io};

use camino::Utf8PathBuf;
use pi_loop_core::{Error, Outcome, Report, printable};

use crate::output;

pub const FAILED: u8 = 1;
pub const CHECKS_FAILED: u8 = 7;
/// What a shell shows for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Core(#[from] Error),
    #[error("cannot use the config file `{path}`: {problem}")]
    Config { path: Utf8PathBuf, problem: String },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

/// With several reports, the highest wins.
pub fn of_reports(reports: &[Report]) -> u8 {
    let code = |report: &Report| match report.outcome {
        Outcome::Ping | Outcome::Idle if report.checks_failed() => CHECKS_FAILED,
        Outcome::Ping | Outcome::Idle => 0,
        Outcome::Error => 3,
        Outcome::Stalled(_) => 4,
        Outcome::Blocked => 5,
        Outcome::Exited => 6,
        Outcome::Timeout => 124,
    };
    reports.iter().map(code).max().unwrap_or(0)
}

impl Failure {
    pub fn report(&self) -> ExitCode {
        let more = match self {
            Failure::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return CLOSED_PIPE.into();
            }
            Failure::Core(Error::NeedsForce { .. }) => {
                format!("\nto go ahead all the same: {}", with_force())
            }
            Failure::Core(Error::Start {
                screen: Some(screen),
                ..
            }) => format!("\n--- screen ---\n{screen}"),
            _ => String::new(),
        };
        output::error(&printable(&format!("{self}{more}")));
        FAILED.into()
    }
}

/// This very command, with `--force`.
fn with_force() -> String {
    let mut words: Vec<String> = env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    words.insert(
        words
            .iter()
            .position(|word| word == "--")
            .unwrap_or(words.len()),
        "--force".into(),
    );
    words
        .iter()
        .map(|word| output::quoted(word))
        .collect::<Vec<_>>()
        .join(" ")
}
