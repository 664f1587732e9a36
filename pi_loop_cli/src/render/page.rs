//! Our lines and the worker's words, kept apart.
//!
//! All our lines come first, even for several sessions, and the worker's words only after a marker. So nothing
//! that it writes can pass for ours.

use std::fmt::Display;

use crate::text::{one_line, printable};

/// The most characters of one of our lines, after its label.
pub const LINE_LIMIT: usize = 600;

/// What there is to say about one session.
pub struct Page {
    /// The title's first word, which tells this page's sections from those of other pages.
    pub(super) owner: String,
    /// The title comes first.
    pub(super) lines: Vec<String>,
    pub(super) sections: Vec<Section>,
}

/// A text of the worker's.
pub(super) struct Section {
    pub title: String,
    pub text: String,
    pub keep: Keep,
}

/// Which part of a text stays if it must be cut.
#[derive(Clone, Copy)]
pub(super) enum Keep {
    Start,
    End,
}

impl Page {
    pub fn new(title: String) -> Page {
        let owner = title.split(' ').next().unwrap_or_default().to_owned();
        Page {
            owner,
            lines: vec![title],
            sections: Vec::new(),
        }
    }

    /// Adds a line `label: value` for each value, whatever characters that holds.
    pub fn lines(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.lines.push(format!(
                "{label}: {}",
                one_line(&value.to_string(), LINE_LIMIT)
            ));
        }
    }

    pub fn section(&mut self, title: &str, text: Option<&str>) {
        self.add_section(title, text, Keep::Start);
    }

    /// Adds a section that loses its start if it must be cut.
    pub fn tail_section(&mut self, title: &str, text: Option<&str>) {
        self.add_section(title, text, Keep::End);
    }

    fn add_section(&mut self, title: &str, text: Option<&str>, keep: Keep) {
        let text = printable(text.unwrap_or_default().trim_end());
        if !text.is_empty() {
            self.sections.push(Section {
                title: one_line(title, 100),
                text,
                keep,
            });
        }
    }
}
