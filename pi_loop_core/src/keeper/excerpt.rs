//! Choosing the lines of a check's output that say what failed.
//!
//! Test runners print warnings and the names of passing tests around and after the failures, so the end of the
//! output is no good. The patterns are from pytest, cargo, go and vitest, and fit most others.

use std::collections::BTreeSet;

use crate::sys::text;

/// The most characters of an excerpt.
const ROOM: usize = 1900;
const LONGEST_LINE: usize = 200;

/// Each pattern may start or end with `*`, and is matched against a line without its indent.
const PASSES: &[&str] = &[
    "ok *",
    "* ... ok",
    "* ... ignored",
    "*PASSED*",
    "--- PASS*",
    "=== RUN*",
    "PASS*",
    "✓*",
    "test result: ok*",
    "Compiling *",
];
const WARNINGS: &[&str] = &[
    "warning*",
    "*Warning*",
    "*warnings summary*",
    "WARN*",
    "npm warn*",
    "stderr |*",
    "stdout |*",
    "*- Captured *",
    "stack backtrace:",
    "note: run with*",
];
/// These name a failed test, or count them.
const VERDICTS: &[&str] = &[
    "FAILED*",
    "* ... FAILED",
    "FAIL*",
    "--- FAIL*",
    "not ok*",
    "×*",
    "✖*",
    "* failed*",
    "test result: FAILED*",
    "ERROR *",
];
/// These begin to say why.
const REASONS: &[&str] = &[
    "E  *",
    "error*",
    "*panicked at*",
    "panic:*",
    "*Error:*",
    "*Error [*",
    "*: error*",
    "--- FAIL*",
    "FAIL  *",
    "Traceback*",
    "*.go:*",
];
/// How many lines before a reason and after it belong to it.
const BEFORE: usize = 2;
const AFTER: usize = 14;

/// All of a short output. Of a long one some lines, with `…` for each gap.
pub(super) fn of(output: &str) -> String {
    if output.chars().nth(ROOM).is_none() {
        return output.trim_end().trim_start_matches('\n').to_owned();
    }
    let lines: Vec<&str> = output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let is_of_passed_test = lines_of_passed_go_tests(&lines);
    let is = |patterns: &[&str], index: usize| {
        patterns
            .iter()
            .any(|pattern| text::matches(pattern, lines[index].trim_start()))
    };
    let is_noise = |index: &usize| {
        is_of_passed_test[*index]
            || is(PASSES, *index)
            || (is(WARNINGS, *index) && !lines[*index].starts_with("E  "))
    };
    let verdicts: Vec<usize> = (0..lines.len())
        .filter(|index| is(VERDICTS, *index) && !is_noise(index))
        .collect();
    let reasons: Vec<usize> = (0..lines.len())
        .filter(|index| is(REASONS, *index) && !is_noise(index))
        .collect();
    let around = |reason: usize| {
        let before = (reason.saturating_sub(BEFORE)..reason)
            .rev()
            .take_while(|index| !is_noise(index));
        let after = (reason + 1..lines.len())
            .take(AFTER)
            .take_while(|index| !is_noise(index));
        [reason].into_iter().chain(after).chain(before)
    };

    let mut chosen = Chosen {
        lines: &lines,
        indexes: BTreeSet::new(),
        size: 0,
    };
    chosen.add(verdicts.iter().rev().take(3).copied(), ROOM / 4);
    chosen.add(reasons.iter().copied(), ROOM / 2);
    chosen.add(
        reasons.iter().flat_map(|reason| around(*reason)),
        ROOM * 5 / 6,
    );
    chosen.add(verdicts.iter().copied(), ROOM);
    // Where nothing is known to say why, the end is the best guess.
    if reasons.is_empty() {
        chosen.add(
            (0..lines.len())
                .rev()
                .filter(|index| verdicts.is_empty() || !is_noise(index)),
            ROOM,
        );
    }
    chosen.into_text()
}

/// `go test -v` prints the logs of passing tests just as it does the reasons of failing ones.
fn lines_of_passed_go_tests(lines: &[&str]) -> Vec<bool> {
    fn word(line: &str, number: usize) -> Option<&str> {
        line.split_whitespace().nth(number)
    }
    let has_passed = |line: &&&str| {
        word(line, 0) == Some("---") && matches!(word(line, 1), Some("PASS:" | "SKIP:"))
    };
    let passed: BTreeSet<&str> = lines
        .iter()
        .filter(has_passed)
        .filter_map(|line| word(line, 2))
        .collect();
    let mut is_in_passed_test = false;
    let mut marks = Vec::new();
    for line in lines {
        if line.starts_with("=== ") {
            is_in_passed_test = word(line, 2).is_some_and(|test| passed.contains(test));
        } else if line.trim_start().starts_with("--- ") {
            is_in_passed_test = false;
        }
        marks.push(is_in_passed_test);
    }
    marks
}

struct Chosen<'a> {
    lines: &'a [&'a str],
    indexes: BTreeSet<usize>,
    size: usize,
}

impl Chosen<'_> {
    /// Adds these lines until the excerpt would have more than `room` characters.
    fn add(&mut self, indexes: impl Iterator<Item = usize>, room: usize) {
        for index in indexes {
            // There may be a line for a gap before it.
            let size = self.lines[index].chars().take(LONGEST_LINE).count() + 3;
            if !self.indexes.contains(&index) && self.size + size > room {
                return;
            } else if self.indexes.insert(index) {
                self.size += size;
            }
        }
    }

    fn into_text(self) -> String {
        let mut shown = Vec::new();
        let mut next = 0;
        for index in self.indexes {
            shown.extend((index > next).then(|| "…".to_owned()));
            shown.push(text::shorten(self.lines[index].trim_end(), LONGEST_LINE));
            next = index + 1;
        }
        shown.extend((next < self.lines.len()).then(|| "…".to_owned()));
        shown.join("\n")
    }
}
