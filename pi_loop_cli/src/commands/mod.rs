//! One function for each command: settle the settings, call the library, print.

mod doctor;
mod init;
mod inspect;
mod review;
mod talk;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use pi_loop_core::PingProtocol;

use crate::args::{Command, PiLaunch, PiLoop, PiWatch};
use crate::config::Config;
use crate::exit::Result;
use crate::output;

pub fn run(command: Command) -> Result<ExitCode> {
    let config = Config::load;
    let code = match command {
        Command::Notify { arguments } => return Ok(notify(&arguments)),
        Command::Launch(launch) => talk::launch(&config()?, launch)?,
        Command::Watch(watch) => watch::watch(&config()?, watch)?,
        Command::Send(send) => talk::send(&config()?, send)?,
        Command::Resume(resume) => talk::resume(&config()?, resume)?,
        Command::Stop {
            session,
            purge,
            force,
        } => talk::stop(&config()?.open(session)?, purge, force)?,
        Command::Status { session, json } => inspect::status(&config()?, session, json)?,
        Command::Log(log) => inspect::log(&config()?, log)?,
        Command::Diff(diff) => review::diff(&config()?, diff)?,
        Command::Undo {
            session,
            round,
            redo,
        } => review::undo(&config()?.open(session)?, round, redo)?,
        Command::Check { session } => review::check(&config()?.open(session)?)?,
        Command::Apply { session } => review::apply(&config()?.open(session)?)?,
        Command::Init { user, force } => init::init(user, force)?,
        Command::Doctor => doctor::doctor()?,
        Command::Completions { shell } => completions(shell)?,
    };
    Ok(code.into())
}

pub fn notify(arguments: &[OsString]) -> ExitCode {
    pi_notify::run(arguments, |session| -> Result<_> {
        // A typo in the config file must not cost a ping.
        let config = Config::load().unwrap_or_else(|error| {
            output::warning(&error.to_string());
            Config::without_file()
        });
        Ok(PingProtocol::new(config.dir(session)?).callback(config.tmux(), config.agents))
    })
}

fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    // Only these two shells take the scripts of several commands in one file.
    let count = if matches!(shell, Shell::Bash | Shell::Fish) {
        3
    } else {
        1
    };
    for mut command in [PiLoop::command(), PiLaunch::command(), PiWatch::command()]
        .into_iter()
        .take(count)
    {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    output::bytes(&script)?;
    Ok(0)
}
