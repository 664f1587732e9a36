//! `pi-notify [SESSION] MESSAGE`: the command with which a worker wakes its supervisor.
//!
//! It works on any state directory, whoever launched the session, and needs no watcher.

#![deny(missing_docs)]

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use pi_loop_core::{PingProtocol, PingRequest, SessionName};

/// Runs the command on `arguments`, which do not include the program's name. `locate` finds the session
/// that they name, or the default one.
pub fn run<E: Display>(
    arguments: &[OsString],
    locate: impl FnOnce(Option<SessionName>) -> Result<PingProtocol, E>,
) -> ExitCode {
    match PingRequest::parse(arguments) {
        Ok(PingRequest::Ping(session, message)) => {
            match locate(session).map(|ping| ping.send(&message)) {
                Ok(Ok(())) => ExitCode::SUCCESS,
                Ok(Err(error)) => fail(error, 1),
                Err(error) => fail(error, 1),
            }
        }
        Ok(PingRequest::Show(text)) => {
            let _ = writeln!(io::stdout(), "{text}");
            ExitCode::SUCCESS
        }
        Err(usage) => fail(usage, 2),
    }
}

fn fail(error: impl Display, code: u8) -> ExitCode {
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        pi_loop_core::printable(&error.to_string())
    );
    code.into()
}
