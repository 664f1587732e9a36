//! The task, and how `brief.md` joins it with our rules.

use std::fs::File;
use std::io::Read;

use camino::Utf8Path;

use super::error::{Error, Result, TextProblem};
use super::message::read_text;
use crate::sys::io_failure::Context;
use crate::sys::text;

/// Stands above and below our rules in `brief.md`, so that the file can serve as a brief again.
const DIVIDER: &str = "<!-- pi-loop: the rules below are rewritten at each launch -->";
/// How our rules begin. A divider with anything else after it is only being quoted by the task.
pub(crate) const RULES_HEADING: &str = "## Ping protocol";

/// A task for a worker: UTF-8, not empty, and at most 4 MiB.
///
/// At launch the ping protocol and the guardrails are appended to it in `brief.md`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brief {
    task: String,
}

impl Brief {
    /// A brief from text.
    pub fn new(task: &str) -> Result<Self> {
        Brief::from_reader(task.as_bytes())
    }

    /// A brief from a file. A BOM and CRLF line ends change nothing.
    pub fn from_file(path: impl AsRef<Utf8Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).cannot("read the brief", path)?;
        Brief::read(file, &format!("the brief {path}"))
    }

    /// A brief from a stream, such as standard input.
    pub fn from_reader(source: impl Read) -> Result<Self> {
        Brief::read(source, "the brief")
    }

    fn read(source: impl Read, what: &str) -> Result<Self> {
        let text = text::without_bom_and_cr(&read_text(source, what)?);
        let task = without_rules(&text).unwrap_or(text).trim_end().to_owned();
        if task.is_empty() {
            return Err(Error::bad_text(what, TextProblem::Empty));
        }
        if task.contains('\0') {
            return Err(Error::bad_text(what, TextProblem::HasNul));
        }
        Ok(Brief { task })
    }

    /// The task alone.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// The first line that says something, for listings.
    pub(crate) fn title(&self) -> &str {
        let mut lines = self
            .task
            .lines()
            .map(|line| line.trim_start_matches('#').trim());
        lines.find(|line| !line.is_empty()).unwrap_or_default()
    }

    /// The text of `brief.md`.
    pub(crate) fn with_rules(&self, rules: &str) -> String {
        format!("{}\n\n{DIVIDER}\n{rules}\n{DIVIDER}\n", self.task)
    }
}

/// The task of a `brief.md` of ours, with whatever a person added below the rules. Returns `None` if the text
/// has no rules of ours.
fn without_rules(text: &str) -> Option<String> {
    let (above, rest) = text.rsplit_once(&format!("{DIVIDER}\n{RULES_HEADING}\n"))?;
    let (_rules, below) = rest.split_once(DIVIDER)?;
    Some(format!("{}\n{below}", above.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "## Ping protocol\nPing.";

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        assert_eq!(
            Brief::new("\u{feff}a\r\nb\r\n").unwrap(),
            Brief::new("a\nb\n").unwrap()
        );
    }

    #[test]
    fn a_line_added_below_the_rules_joins_the_task() {
        let edited = Brief::new("Fix it.").unwrap().with_rules(RULES) + "And test it.\n";
        assert_eq!(
            Brief::new(&edited).unwrap().task(),
            "Fix it.\n\nAnd test it."
        );
    }

    #[test]
    fn a_task_that_quotes_the_divider_stays_whole_through_a_relaunch() {
        for times in 1..=3 {
            let task = format!(
                "Explain this:\n{}The end.",
                format!("{DIVIDER}\nand this:\n").repeat(times)
            );
            let brief = Brief::new(&task).unwrap();
            assert_eq!(brief.task(), task);
            assert_eq!(Brief::new(&brief.with_rules(RULES)).unwrap().task(), task);
        }
    }
}
