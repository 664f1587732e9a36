//! Telling a worker that goes round in circles from one that gets on.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

/// A cycle of calls and results is a loop when it has come this many times running.
const LOOP_REPEATS: usize = 10;
/// The most calls that a cycle may have.
const LONGEST_CYCLE: usize = 8;

/// The digests of a turn's latest tool calls and their results, the latest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Repeats {
    latest: VecDeque<String>,
    /// How many calls in a row have ended in a loop, or 0.
    pub calls_in_loop: u32,
}

impl Repeats {
    pub fn add(&mut self, digest: &str) {
        self.latest.push_front(digest.to_owned());
        self.latest.truncate(LOOP_REPEATS * LONGEST_CYCLE);
        self.calls_in_loop = if self.is_loop() {
            self.calls_in_loop.saturating_add(1)
        } else {
            0
        };
    }

    /// The order within a cycle does not count, because the calls of one reply end in any order. For that reason
    /// too, a call may be one short of its count where the cycles are cut off.
    fn is_loop(&self) -> bool {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.latest.iter().enumerate().any(|(index, digest)| {
            *counts.entry(digest).or_default() += 1;
            (index + 1) % LOOP_REPEATS == 0
                && counts.len() * LOOP_REPEATS <= index + 1
                && counts.values().all(|count| *count >= LOOP_REPEATS - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the call at which the loop is found.
    fn found_at(calls: &str) -> Option<usize> {
        let mut repeats = Repeats::default();
        let is_found = |call: char| {
            repeats.add(&call.to_string());
            repeats.calls_in_loop == 1
        };
        Some(calls.chars().position(is_found)? + 1)
    }

    #[test]
    fn any_short_cycle_is_a_loop_at_its_tenth_time() {
        for cycle in ["a", "ab", "abc", "aab", "abcdefgh"] {
            assert_eq!(
                found_at(&format!("xyz{}", cycle.repeat(12))),
                Some(3 + 10 * cycle.len()),
                "{cycle}"
            );
        }
        assert_eq!(found_at(&"abba".repeat(6)), Some(20));
    }

    #[test]
    fn one_call_that_comes_between_new_ones_is_no_loop() {
        let calls: String = ('b'..='z').flat_map(|new| ['a', 'a', 'a', new]).collect();
        assert_eq!(found_at(&calls), None);
    }
}
