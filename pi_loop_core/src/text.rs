//! Text from outside: reading it within a limit, and making it safe to show.

use std::io::Read;

use crate::error::{Context, Error, Result};

/// The most that a brief or a message may hold, and the most that a report carries of any one text.
pub(crate) const TEXT_LIMIT: usize = 4 << 20;

/// Reads a brief or a message. `what` names it in errors.
///
/// # Errors
/// If it is over 4 MiB or not UTF-8. No more than the limit is read.
pub fn read_text(source: impl Read, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(TEXT_LIMIT as u64 + 1)
        .read_to_end(&mut bytes)
        .cannot("read", what)?;
    check_size(bytes.len(), what)?;
    String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        Error::input(
            what,
            format!("is not UTF-8 (at byte {at}); save it as UTF-8"),
        )
    })
}

pub(crate) fn check_size(bytes: usize, what: &str) -> Result<()> {
    if bytes > TEXT_LIMIT {
        return Err(Error::input(
            what,
            "is over the limit of 4 MiB; put the bulk in a file and name that",
        ));
    }
    Ok(())
}

/// A file's text without the BOM and the CRs that some editors add.
pub(crate) fn as_typed(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// `text` without the control characters that a terminal would obey. Tabs and newlines stay.
pub fn printable(text: &str) -> String {
    text.chars()
        .filter(|&c| !c.is_control() || c == '\n' || c == '\t')
        .collect()
}

/// `text` as one printable line of at most `max` characters, ending in `…` if it was cut.
pub fn one_line(text: &str, max: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| [" ", word]).skip(1);
    let mut chars = words.flat_map(str::chars).filter(|c| !c.is_control());
    let mut line: String = chars.by_ref().take(max).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Whether `text` matches `pattern`, which may start or end with `*`.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let core = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => text.contains(core),
        (true, false) => text.ends_with(core),
        (false, true) => text.starts_with(core),
        (false, false) => text == core,
    }
}

/// A screen without the blanks and the box-drawing rules that would only cost its reader tokens.
pub(crate) fn tidy_screen(screen: &str) -> String {
    let mut lines: Vec<&str> = screen
        .lines()
        .map(|line| line.trim_end().trim_end_matches('─'))
        .collect();
    lines.dedup_by(|line, above| line.is_empty() && above.is_empty());
    lines.join("\n").trim_matches('\n').to_owned()
}
