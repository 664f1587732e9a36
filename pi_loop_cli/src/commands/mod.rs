//! One function for each command: settle the settings, call the library, print.

mod doctor;
mod hook;
mod init;
mod inspect;
mod land;
mod launch;
mod live_status;
mod review;
mod steer;
mod tidy;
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
    let exit_code = match command {
        Command::Notify { arguments } => notify(&arguments),
        Command::Launch(args) => launch::launch(&config()?, args)?,
        Command::Watch(args) => watch::watch(&config()?, args)?,
        Command::Send(args) => steer::send(&config()?, args)?,
        Command::Resume(args) => steer::resume(&config()?, args)?,
        Command::Stop(args) => tidy::stop(&config()?, args)?,
        Command::Gc { dry_run } => tidy::gc(&config()?, dry_run)?,
        Command::Status(args) => inspect::status(&config()?, &args)?,
        Command::Report(args) => inspect::report(&config()?, args)?,
        Command::Log(args) => inspect::log(&config()?, args)?,
        Command::Diff(args) => review::diff(&config()?, args)?,
        Command::Undo(args) => review::undo(&config()?, args)?,
        Command::Check { session } => review::check(&config()?.open(session)?)?,
        Command::Apply(args) => land::apply(&config()?, args)?,
        Command::Sync { session } => land::sync(&config()?, session)?,
        Command::Stage { session, paths } => land::stage(&config()?.open(session)?, paths)?,
        Command::Init(args) => init::init(&args)?,
        Command::Hook(hook) => hook::run(hook)?,
        Command::Doctor => doctor::doctor()?,
        Command::Completions { shell } => completions(shell)?,
    };
    Ok(exit_code.into())
}

pub fn notify(arguments: &[OsString]) -> u8 {
    pi_notify::run(arguments, |session, message, is_question| -> Result<()> {
        // A typo in the config file must not cost a ping.
        let config = Config::load().unwrap_or_else(|error| {
            output::warning(&error.to_string());
            Config::without_file()
        });
        let protocol =
            PingProtocol::new(config.dir(session)?).callback(config.tmux(), config.agents);
        Ok(if is_question {
            protocol.ask(message)
        } else {
            protocol.send(message)
        }?)
    })
}

fn completions(shell: Shell) -> Result<u8> {
    let mut commands = vec![PiLoop::command()];
    // Only these two shells take the scripts of several commands in one file.
    if matches!(shell, Shell::Bash | Shell::Fish) {
        commands.extend([PiLaunch::command(), PiWatch::command()]);
    }
    let mut script = Vec::new();
    for mut command in commands {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    output::bytes(&script)?;
    Ok(0)
}
