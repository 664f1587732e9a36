//! Telling from an agent's screen whether its input box is empty and has the keyboard.
//!
//! Claude Code and pi draw the box between two rules, and Codex marks it with `›`. All three dim a placeholder.

use std::num::NonZeroU16;

use vt100::Cell;

/// `captured` is a screen with its colours and styles, and the cursor is in `cursor_row`.
pub(super) fn is_empty(captured: &str, cursor_row: u16) -> bool {
    let Some(row_above) = cursor_row.checked_sub(1) else {
        return false;
    };
    let terminal = replay(captured);
    let screen = terminal.screen();
    let rows: Vec<String> = screen.rows(0, u16::MAX).collect();
    let text_of = |row: u16| rows.get(usize::from(row)).map_or("", String::as_str);
    let row_below = cursor_row.saturating_add(1);

    let is_between_rules =
        text_of(row_above).starts_with("──") && text_of(row_below).starts_with("──");
    let is_marked = text_of(cursor_row).starts_with('›') && text_of(row_below).trim().is_empty();
    let is_dialog = rows
        .iter()
        .skip(row_below.into())
        .any(|row| offers_to_cancel(row));

    let first_column = text_of(cursor_row).starts_with(['❯', '›']).into();
    let cells = (first_column..u16::MAX).map_while(|column| screen.cell(cursor_row, column));
    let letters: Vec<&Cell> = cells
        .filter(|cell| !cell.contents().trim().is_empty())
        .collect();
    // The cursor hides the dimness of a placeholder's first letter.
    let is_placeholder = letters.len() > 1 && letters[1..].iter().all(|cell| cell.dim());

    (is_between_rules || is_marked) && !is_dialog && (letters.is_empty() || is_placeholder)
}

/// A dialog names the key that cancels it, as in "Esc to cancel". The word alone may be in any status line.
fn offers_to_cancel(row: &str) -> bool {
    let row = row.to_lowercase();
    let words: Vec<&str> = row
        .split_whitespace()
        .filter(|word| *word != "to")
        .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()))
        .collect();
    let is_key = |word: &str| {
        word.split('/')
            .all(|key| ["esc", "escape"].contains(&key) || key.starts_with("ctrl+"))
    };
    words
        .windows(2)
        .any(|pair| is_key(pair[0]) && pair[1] == "cancel")
}

/// Draws the text on a terminal that is large enough for no line to wrap or scroll.
fn replay(captured: &str) -> vt100::Parser {
    let size = |count: usize| {
        u16::try_from(count + 1)
            .ok()
            .and_then(NonZeroU16::new)
            .unwrap_or(NonZeroU16::MAX)
    };
    let rows = size(captured.lines().count());
    let columns = size(captured.lines().map(str::len).max().unwrap_or(0));
    let mut terminal = vt100::Parser::new(rows, columns, 0);
    terminal.process(captured.replace('\n', "\r\n").as_bytes());
    terminal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_input_box_takes_a_line() {
        let boxed = |line: &str, below: &str| format!("────\n{line}\n────\n{below}\n");
        for (screen, takes) in [
            (boxed("❯\u{a0}\x1b[7m ", "? for shortcuts"), true),
            (
                boxed("❯ \x1b[7mP\x1b[0;2m\x1b[39mress up to edit\x1b[0m", ""),
                true,
            ),
            (boxed("\x1b[7m \x1b[0m", "/repo"), true),
            ("\n› \x1b[2mAsk anything\x1b[0m\n\n".into(), true),
            (
                boxed("", "~/app (fix/cancel-order) · cancel · esc-cancel"),
                true,
            ),
            (boxed("", "Enter to confirm · Esc to cancel"), false),
            (boxed("", "enter select  escape/ctrl+c cancel"), false),
            (boxed("❯ draft", ""), false),
            (boxed("❯ \x1b[7mx", ""), false),
            (boxed("❯ \x1b[38;2;2;2;2mdraft", ""), false),
            (boxed("! ", "! for shell mode"), false),
            (boxed("", "enter submit  escape cancel"), false),
            ("────\n❯\n  second line of a draft\n────\n".into(), false),
            ("Proceed?\n ❯ 1. Yes\n   2. No\n".into(), false),
        ] {
            assert_eq!(is_empty(&screen, 1), takes, "{screen:?}");
        }
    }
}
