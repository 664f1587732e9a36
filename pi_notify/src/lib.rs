//! `pi-notify [--ask] [SESSION] MESSAGE`: the command with which a worker wakes its supervisor.
//!
//! This crate is the command's arguments, messages and exit codes. Two programs are the command: the binary of
//! that name, and the helper that `pi_loop_core` puts on a worker's `PATH`. Each passes in how it sends a ping.

#![deny(missing_docs)]

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::str::FromStr;

const EXIT_FAILED: u8 = 1;
const EXIT_USAGE: u8 = 2;

const HELP: &str = "\
Wake the supervisor of a pi-loop session

Usage: pi-notify [--ask] [SESSION] MESSAGE

SESSION is $PI_LOOP_SESSION, which is set inside a worker, else pi-loop.
MESSAGE is one argument of at most 64 KiB. It may start with `-`.
--ask marks it as a question, whose answer the worker needs in order to go on.

Examples:
  pi-notify 'fixed the off-by-one, added a test'
  pi-notify --ask fix 'which database should I use?'";

/// Runs the command on `arguments`, which do not include the program's name, and returns its exit code.
///
/// `send` gets the session, if one is named, the message, and whether that is a question.
pub fn run<Session, Failure>(
    arguments: &[OsString],
    send: impl FnOnce(Option<Session>, &str, bool) -> Result<(), Failure>,
) -> u8
where
    Session: FromStr<Err: Display>,
    Failure: Display,
{
    let words: Vec<_> = arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let mut words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let ask = words
        .iter()
        .take_while(|word| **word != "--")
        .position(|word| *word == "--ask");
    let is_question = ask.map(|index| words.remove(index)).is_some();
    // A message may start with `-`, so nothing else is an option but help and version.
    let (name, message) = match words[..] {
        ["-h" | "--help"] => return print(HELP),
        ["-V" | "--version"] => return print(concat!("pi-notify ", env!("CARGO_PKG_VERSION"))),
        [message] | ["--", message] => (None, message),
        [name, message] | [name, "--", message] | ["--", name, message] => (Some(name), message),
        _ => {
            return fail(
                "usage: pi-notify [--ask] [SESSION] MESSAGE, with the message in quotes",
                EXIT_USAGE,
            );
        }
    };
    let session = match name.map(str::parse).transpose() {
        Ok(session) => session,
        Err(error) => return fail(error, EXIT_USAGE),
    };
    let Err(error) = send(session, message, is_question) else {
        return 0;
    };
    // Two words without quotes look like a session and a message.
    let may_lack_quotes = name.is_some() && !message.contains(' ');
    let hint = if may_lack_quotes {
        " (a message of several words goes in quotes)"
    } else {
        ""
    };
    fail(format!("nobody was pinged: {error}{hint}"), EXIT_FAILED)
}

fn print(text: &str) -> u8 {
    let _ = writeln!(io::stdout(), "{text}");
    0
}

fn fail(error: impl Display, exit_code: u8) -> u8 {
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        error.to_string().replace(char::is_control, " ")
    );
    exit_code
}
