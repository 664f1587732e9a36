//! The task, and the rules that travel with it.

use std::{fs::File, io::Read};

use camino::Utf8Path;

use crate::error::{Context, Error, Result};
use crate::text;

/// Stands between the task and our rules in `brief.md`, so that the file can serve as a brief again.
const DIVIDER: &str = "<!-- pi-loop: the rules below are rewritten at each launch -->";

/// A task for a worker: UTF-8, not empty, at most 4 MiB.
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
        Brief::read(
            File::open(path).cannot("read the brief", path)?,
            &format!("the brief {path}"),
        )
    }

    /// A brief from a stream, such as standard input.
    pub fn from_reader(source: impl Read) -> Result<Self> {
        Brief::read(source, "the brief")
    }

    fn read(source: impl Read, what: &str) -> Result<Self> {
        let text = text::as_typed(&text::read_text(source, what)?);
        let task = Brief::split(&text).0;
        if task.trim().is_empty() {
            return Err(Error::input(what, "is empty; write the task into it"));
        }
        if task.contains('\0') {
            return Err(Error::input(
                what,
                "holds NUL bytes, so it is not UTF-8 text; save it as UTF-8",
            ));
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

    /// Takes `brief.md` apart into the task, with whatever a person added below the rules, and the rules.
    pub(crate) fn split(text: &str) -> (String, &str) {
        match text.splitn(3, DIVIDER).collect::<Vec<_>>()[..] {
            [before, rules, after] => (
                format!("{}\n{after}", before.trim_end())
                    .trim_end()
                    .to_owned(),
                rules.trim(),
            ),
            _ => (text.trim_end().to_owned(), ""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        assert_eq!(
            Brief::new("\u{feff}a\r\nb\r\n").unwrap(),
            Brief::new("a\nb\n").unwrap()
        );
    }

    #[test]
    fn a_line_added_below_the_rules_joins_the_task() {
        let edited = Brief::new("Fix it.").unwrap().with_rules("RULES") + "And test it.\n";
        assert_eq!(
            Brief::new(&edited).unwrap().task(),
            "Fix it.\n\nAnd test it."
        );
    }
}
