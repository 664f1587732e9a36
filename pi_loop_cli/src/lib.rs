//! The command line of pi-loop: arguments, config files, text and JSON output, and exit codes. Each function
//! here is the `main` of one binary. To embed pi-loop, use `pi_loop_core`.

#![deny(missing_docs)]

mod amount;
mod args;
mod commands;
mod config;
mod duration;
mod exit;
mod output;
mod pager;
mod remedy;
mod render;
mod text;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Command, PiLaunch, PiLoop, PiWatch};

/// `pi-launch`.
pub fn pi_launch() -> ExitCode {
    run(|| Command::Launch(PiLaunch::parse().launch))
}

/// `pi-watch`.
pub fn pi_watch() -> ExitCode {
    run(|| Command::Watch(PiWatch::parse().watch))
}

/// `pi-notify`.
pub fn pi_notify() -> ExitCode {
    commands::notify(&std::env::args_os().skip(1).collect::<Vec<_>>()).into()
}

/// `pi-loop`.
pub fn pi_loop() -> ExitCode {
    run(|| PiLoop::parse().command)
}

fn run(parse: impl FnOnce() -> Command) -> ExitCode {
    pi_loop_core::run_helper_if_invoked();
    commands::run(parse()).unwrap_or_else(|failure| failure.report())
}
