//! Writing to the terminal or a pipe. Colour is dropped where there is no terminal, or `NO_COLOR` is set.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::text::one_line;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub fn styled(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints `text` and a newline. When this returns, it has left the process.
pub fn line(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(format!("{text}\n").as_bytes())?;
    stdout.flush()
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    bytes(&[serde_json::to_vec(value)?, b"\n".into()].concat())
}

/// Prints exactly these bytes.
pub fn bytes(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

pub fn error(text: &str) {
    let _ = writeln!(anstream::stderr(), "{} {text}", styled(BAD, "error:"));
}

pub fn warning(text: &str) {
    let _ = writeln!(
        anstream::stderr(),
        "{} {}",
        styled(DOUBTFUL, "warning:"),
        one_line(text, 1000)
    );
}

/// `word` as a shell reads it back.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "-_./".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        shlex::try_quote(word).unwrap_or_default().into_owned()
    }
}

pub struct TerminalSize {
    pub columns: usize,
    pub rows: usize,
}

/// Returns `None` if standard output is no terminal.
pub fn terminal_size() -> Option<TerminalSize> {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_col > 0)?;
    Some(TerminalSize {
        columns: size.ws_col.into(),
        rows: size.ws_row.into(),
    })
}
