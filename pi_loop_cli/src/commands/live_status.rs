//! `status --watch`.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use crate::exit::Result;
use crate::output;

const INTERVAL: Duration = Duration::from_secs(1);
const TO_TOP: &str = "\x1b[H";
const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";

/// Shows the text of `draw` again and again, until the process is ended. It sets no mode of the terminal, so
/// there is none to put back.
pub fn show(draw: impl Fn() -> Result<String>) -> Result<()> {
    let mut last = String::new();
    loop {
        let text = draw()?;
        if io::stdout().is_terminal() {
            redraw(&text)?;
        } else if text != last {
            output::line(&text)?;
        }
        last = text;
        thread::sleep(INTERVAL);
    }
}

/// Writes over what is there, which does not flicker as clearing the screen does.
fn redraw(text: &str) -> io::Result<()> {
    let room = output::terminal_size().map_or(usize::MAX, |size| size.rows.saturating_sub(2));
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    if lines.len() > room + 1 {
        let hidden = lines.split_off(room).len();
        lines.push(format!("({hidden} more lines)"));
    }
    output::bytes(TO_TOP.as_bytes())?;
    for line in lines {
        output::bytes(CLEAR_REST_OF_LINE.as_bytes())?;
        output::line(&line)?;
    }
    output::bytes(CLEAR_REST_OF_SCREEN.as_bytes())
}
