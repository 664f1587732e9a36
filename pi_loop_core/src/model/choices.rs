//! Choices that a supervisor passes to a launch or to a later action.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// When a watcher gives up waiting. `None` leaves the choice to the next source, and zero means never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The fallback wake-up, counted from the watcher's start. By default 25 minutes.
    pub timeout: Option<Duration>,
    /// How long the worker may be silent. By default five and a half minutes for the model and ten for a command.
    pub stall: Option<Duration>,
}

impl Limits {
    /// These limits, with `fallback` for those that are not set.
    #[must_use]
    pub fn or(self, fallback: Limits) -> Limits {
        Limits {
            timeout: self.timeout.or(fallback.timeout),
            stall: self.stall.or(fallback.stall),
        }
    }
}

/// Changes to the built-in rules. A rule is a program and its first words, such as `kubectl apply`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guardrails {
    /// More commands to block.
    pub block: Vec<String>,
    /// Commands to let through, whatever rule they match.
    pub allow: Vec<String>,
}

/// Whether an action goes on where it would cost someone work. A `bool` converts into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Force {
    /// Refuse, with an error for which [`needs_force`](crate::Error::needs_force) is true.
    #[default]
    No,
    /// Go on all the same.
    Yes,
}

impl From<bool> for Force {
    fn from(force: bool) -> Force {
        if force { Force::Yes } else { Force::No }
    }
}
