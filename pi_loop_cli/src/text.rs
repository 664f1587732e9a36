//! Making text from a worker safe to show. It must not command the terminal, nor pass for a line of ours.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use unicode_width::UnicodeWidthStr;

const ESCAPE: char = '\x1b';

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

/// As much of a printable `line` as fits into `width` columns of a terminal, ending in `…` if it was cut.
pub fn within_width(line: &str, width: usize) -> String {
    if line.width() <= width {
        return line.to_owned();
    }
    let ends = line.char_indices().map(|(end, _)| end);
    let end = ends
        .take_while(|end| line[..*end].width() < width)
        .last()
        .unwrap_or(0);
    format!("{}…", &line[..end])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Colours {
    Keep,
    Drop,
}

/// Like [`printable`], for a patch that git may have coloured. Any other escape sequence is spelled out with
/// `^[`, because it is part of a file and the reviewer should see it.
pub fn printable_patch(patch: &str, colours: Colours) -> String {
    let mut parts = patch.split(ESCAPE);
    let mut safe = printable(parts.next().unwrap_or_default());
    for part in parts {
        let (sequence, rest) = part.split_at(length_of_colour_sequence(part).unwrap_or(0));
        if sequence.is_empty() {
            safe += "^[";
        } else if colours == Colours::Keep {
            safe.push(ESCAPE);
            safe += &printable(sequence);
        }
        safe += &printable(rest);
    }
    safe
}

/// How many bytes of the text that follows an escape character set a colour or a style, if that is what they do.
fn length_of_colour_sequence(after_escape: &str) -> Option<usize> {
    let mut parser = Parser::<DefaultCharAccumulator>::new();
    let mut first = FirstAction::None;
    parser.advance(&mut first, ESCAPE as u8);
    for (index, byte) in after_escape.bytes().enumerate() {
        parser.advance(&mut first, byte);
        match first {
            FirstAction::None => {}
            FirstAction::Colour => return Some(index + 1),
            FirstAction::Other => return None,
        }
    }
    None
}

/// The first thing that a terminal would do.
#[derive(Clone, Copy)]
enum FirstAction {
    None,
    Colour,
    Other,
}

impl Perform for FirstAction {
    fn csi_dispatch(&mut self, _: &Params, intermediates: &[u8], is_malformed: bool, action: u8) {
        let is_colour = action == b'm' && intermediates.is_empty() && !is_malformed;
        *self = if is_colour {
            FirstAction::Colour
        } else {
            FirstAction::Other
        };
    }

    fn print(&mut self, _: char) {
        *self = FirstAction::Other;
    }

    fn execute(&mut self, _: u8) {
        *self = FirstAction::Other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colours_reach_the_terminal() {
        let patch = "\x1b[1;38;2;0;9;0m+a\x1b[m\x1b[2Jb\x1b]0;t\x07\x1b[>4;2m\x1b[3\n1m\x1b";
        let others = "^[[2Jb^[]0;t^[[>4;2m^[[3\n1m^[";
        assert_eq!(
            printable_patch(patch, Colours::Keep),
            format!("\x1b[1;38;2;0;9;0m+a\x1b[m{others}")
        );
        assert_eq!(printable_patch(patch, Colours::Drop), format!("+a{others}"));
    }
}
