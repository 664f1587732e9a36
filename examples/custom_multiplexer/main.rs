//! The loop without tmux, in a multiplexer of our own: `cargo run --example custom_multiplexer`.

mod pty;

use std::error::Error;

use camino::Utf8Path;
use pi_loop_core::{Brief, Delivery, Force, Session};

use crate::pty::Pty;

const STAND_IN: &str = r#"pi-notify ready; read -r line; echo "I was told: $line"; exit 3"#;

fn main() -> Result<(), Box<dyn Error>> {
    pty::serve_if_invoked();
    // The helper works from a terminal's handle alone, so it needs no folder.
    pi_loop_core::run_helper_with(&Pty::default());

    let scratch = tempfile::tempdir_in("/tmp")?;
    let top =
        Utf8Path::from_path(scratch.path()).ok_or("the scratch folder's path is not UTF-8")?;
    let mux = Pty {
        folder: top.join("terminals").into(),
        host: std::env::current_exe()?,
    };
    let session = Session::builder("fix".parse()?, Brief::new("Wait for a message.")?)
        .repo(top)
        .root(top.join("state"))
        .store(top.join("store"))
        .worker(["sh", "-c", STAND_IN])
        .launch(mux)?;

    println!("{}", session.watch()?.outcome);
    session.send("no tmux here", Delivery::Steer)?;
    let report = session.watch()?;
    println!(
        "{} with {:?}; its screen:\n{}",
        report.outcome,
        report.exit,
        report.screen.unwrap_or_default()
    );
    Ok(session.purge(Force::No)?)
}
