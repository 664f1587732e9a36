//! Telling from an agent's screen whether its input box is empty and has the keyboard.

/// `screen` has its styles, and the cursor is in `row`.
///
/// Claude Code and pi draw the box between two rules; Codex marks it with `›`. All three dim a placeholder.
pub(super) fn is_empty(screen: &str, row: usize) -> bool {
    let lines = styled_lines(screen);
    let plain = |row: usize| {
        lines.get(row).map_or(String::new(), |line| {
            line.iter().map(|cell| cell.0).collect()
        })
    };
    let is_rule = |row| plain(row).starts_with("──");
    let Some(line) = lines.get(row).filter(|_| row > 0) else {
        return false;
    };

    let prompt = line
        .first()
        .map(|cell| cell.0)
        .filter(|c| matches!(c, '❯' | '›'));
    let rest: Vec<_> = line
        .iter()
        .skip(prompt.is_some().into())
        .filter(|c| !c.0.is_whitespace())
        .collect();
    // The cursor hides the dimness of a placeholder's first letter.
    let is_empty = rest.is_empty() || rest.len() > 1 && rest[1..].iter().all(|&&(_, dim)| dim);
    let is_boxed = is_rule(row - 1) && is_rule(row + 1)
        || prompt == Some('›') && plain(row + 1).trim().is_empty();
    let is_dialog = (row + 1..lines.len()).any(|row| plain(row).to_lowercase().contains("cancel"));
    is_empty && is_boxed && !is_dialog
}

/// Each character of each line, and whether it is dim.
fn styled_lines(screen: &str) -> Vec<Vec<(char, bool)>> {
    let (mut lines, mut line, mut dim, mut chars) = (Vec::new(), Vec::new(), false, screen.chars());
    while let Some(c) = chars.next() {
        match c {
            '\n' => lines.push(std::mem::take(&mut line)),
            '\x1b' if chars.next() == Some('[') => {
                let style: String = chars.by_ref().take_while(|&c| c != 'm').collect();
                // The numbers after these three spell a colour.
                for code in style
                    .split(';')
                    .take_while(|code| !matches!(*code, "38" | "48" | "58"))
                {
                    dim = code == "2" || dim && !matches!(code, "" | "0" | "22");
                }
            }
            '\x1b' => {}
            c => line.push((c, dim)),
        }
    }
    lines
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
