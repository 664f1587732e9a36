//! The other programs that pi-loop needs, and whether they are new enough.

use std::process::Command;
use std::time::Duration;

use super::error::{Error, Result};
use crate::sys::deadline::Deadline;
use crate::sys::{program, text};

/// A program that must be installed, in some version or a later one.
#[derive(Clone, Debug)]
pub struct Requirement {
    /// The command that prints its version.
    command: Vec<String>,
    minimum: &'static str,
    remedy: &'static str,
}

impl Requirement {
    pub(crate) fn new(
        command: impl IntoIterator<Item = impl Into<String>>,
        minimum: &'static str,
        remedy: &'static str,
    ) -> Requirement {
        Requirement {
            command: command.into_iter().map(Into::into).collect(),
            minimum,
            remedy,
        }
    }

    /// Runs the program, and returns its version.
    ///
    /// # Errors
    /// [`Error::TooOld`], or [`Error::Unreachable`] if it does not run. Both say how to install it.
    pub fn check(&self) -> Result<String> {
        let (name, arguments) = self.command.split_first().ok_or(Error::EmptyCommand)?;
        let unreachable = |problem: String| Error::Unreachable {
            program: name.clone(),
            message: format!("{problem}; {}", self.remedy),
        };
        let output = program::run(
            Command::new(name).args(arguments),
            b"",
            &Deadline::after(Duration::from_mins(1)),
        )
        .map_err(|error| unreachable(error.to_string()))?;
        let reply =
            String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
        // A build of tmux from its repository says `next-3.7`.
        let mut words = reply
            .split_whitespace()
            .map(|word| word.trim_start_matches("next-"));
        let found = words
            .find(|word| word.starts_with(char::is_numeric))
            .filter(|_| output.status.success());
        let found = found.ok_or_else(|| {
            unreachable(format!("it fails: {}", text::shorten(reply.trim(), 200)))
        })?;
        if !program::is_at_least(found, self.minimum) {
            return Err(Error::TooOld {
                program: name.clone(),
                found: found.to_owned(),
                minimum: self.minimum,
                remedy: self.remedy,
            });
        }
        Ok(found.to_owned())
    }
}
