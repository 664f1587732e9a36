//! Small changes to text that comes from outside.

/// A file's text without the BOM and the CRs that some editors add.
pub(crate) fn without_bom_and_cr(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// `text` with at most `max` characters. It ends in `…` if it was cut.
pub(crate) fn shorten(text: &str, max: usize) -> String {
    if text.chars().nth(max).is_none() {
        return text.to_owned();
    }
    text.chars()
        .take(max.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// The first of `names`, and how many more there are.
pub(crate) fn list(names: &[String]) -> String {
    list_at_most(names, 30)
}

pub(crate) fn list_at_most(names: &[String], most: usize) -> String {
    let (shown, more) = names.split_at(names.len().min(most));
    if more.is_empty() {
        shown.join(", ")
    } else {
        format!("{}, and {} more", shown.join(", "), more.len())
    }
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
