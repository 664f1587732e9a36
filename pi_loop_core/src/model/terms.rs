//! How much a worker may spend, and what happens when it fails or loops while nobody looks.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::Usage;

/// The most that a worker may use from its launch on, resumes included. `None` and zero mean no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// In US dollars.
    pub cost: Option<f64>,
    /// Input, output and cached tokens of every request.
    pub tokens: Option<u64>,
    /// The length of all its turns. Waiting and checks do not count.
    pub time: Option<Duration>,
}

impl Budget {
    /// This budget, with `fallback` for the limits that are not set.
    #[must_use]
    pub fn or(self, fallback: Budget) -> Budget {
        Budget {
            cost: self.cost.or(fallback.cost),
            tokens: self.tokens.or(fallback.tokens),
            time: self.time.or(fallback.time),
        }
    }

    pub(crate) fn without_zeros(self) -> Budget {
        Budget {
            cost: self.cost.filter(|cost| *cost > 0.0),
            tokens: self.tokens.filter(|tokens| *tokens > 0),
            time: self.time.filter(|time| !time.is_zero()),
        }
    }

    pub(crate) fn limits_usage(&self) -> bool {
        self.cost.is_some() || self.tokens.is_some()
    }

    pub(crate) fn reached_by(&self, usage: Usage, time: Duration) -> Option<Limit> {
        // A sum of prices may fall short of a round number by a rounding error.
        let cost = self
            .cost
            .filter(|most| usage.cost.is_some_and(|cost| cost + 1e-9 >= *most));
        let tokens = self.tokens.filter(|most| usage.tokens >= Some(*most));
        let time = self.time.filter(|most| time >= *most);
        time.map(|time| Limit::Seconds(time.as_secs_f64()))
            .or(cost.map(Limit::Cost))
            .or(tokens.map(Limit::Tokens))
    }
}

/// The part of a [`Budget`] that was reached. It displays like `its limit of $2.00`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "`Budget` documents each")]
pub enum Limit {
    Cost(f64),
    Tokens(u64),
    Seconds(f64),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Limit::Cost(cost) => write!(f, "its limit of ${cost}"),
            Limit::Tokens(tokens) => write!(f, "its limit of {tokens} tokens"),
            Limit::Seconds(seconds) => write!(f, "its limit of {seconds} seconds of work"),
        }
    }
}

/// What the keeper holds a worker to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    pub budget: Budget,
    /// For how long to go on trying when the provider fails in a way that may pass.
    pub retry: Duration,
    /// How many more calls a worker may make once its loop is found. Zero means any number.
    pub max_repeats: u32,
    /// The model that gets one more go at a round.
    pub stronger_model: Option<String>,
}

/// That a round went on with a stronger model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Escalation {
    /// Why it did.
    pub cause: EscalationCause,
    /// The stronger model.
    pub model: String,
    /// What that has used.
    pub usage: Usage,
    /// What the usual model had used until then.
    pub usage_before: Usage,
}

/// Why a round went on with a stronger model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EscalationCause {
    /// A check still failed when the fixes were used up.
    Checks,
    /// The worker went round in circles.
    Loop,
}
