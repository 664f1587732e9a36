//! Times every path against the shell scripts and the floor, and prints one table. `cargo bench -- WORD` runs
//! the groups whose name has WORD. It needs the test tools (`tests/run --tools`) and Linux.

#[allow(dead_code, unused_imports, reason = "shared with the tests")]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;

mod agent;
mod hook;
mod rounds;
mod scale;
mod table;
mod wake;

use std::env;

use camino::Utf8PathBuf;
use pi_loop_core::{Brief, Session, SessionBuilder, StateDir, Tmux};

use crate::rig::Rig;

fn main() {
    let filter = env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let groups: [(&str, fn()); 16] = [
        ("ping", wake::ping),
        ("ending", wake::ending),
        ("agent", agent::launch_and_send),
        ("hook", hook::ping_to_request),
        ("waiting", agent::waiting),
        ("sessions", wake::many_sessions),
        ("journal", wake::long_journal),
        ("files", scale::many_files),
        ("calls", rounds::tool_calls),
        ("untracked", rounds::untracked_files),
        ("sandbox", rounds::sandbox),
        ("checks", rounds::reused_checks),
        ("ended", wake::ended_sessions),
        ("landing", scale::landing),
        ("guard", scale::guard),
        ("growth", scale::growth),
    ];
    if env::var_os(rig::claude::ON_LOOPBACK).is_none() {
        println!(
            "| Path | Ours | Baseline | | Ratio | Target | Met |\n|---|--:|---|--:|--:|---|---|"
        );
    }
    groups
        .iter()
        .filter(|(name, _)| name.contains(&filter))
        .for_each(|(_, group)| group());
}

/// The library's way to the rig's tmux server.
fn tmux(rig: &Rig) -> Tmux {
    let folder: Utf8PathBuf = rig
        .top
        .join(format!("tmux-{}", rustix::process::getuid().as_raw()));
    Tmux::default().socket(folder.join("default"))
}

/// The library's way to `pi-launch fix ../brief.md`.
fn builder(rig: &Rig) -> SessionBuilder {
    Session::builder(
        "fix".parse().unwrap(),
        Brief::from_file(rig.path("../brief.md")).unwrap(),
    )
    .repo(&rig.repo)
    .root(&rig.root)
    .store(&rig.store)
    .helper(rig::binaries().join("pi-loop"))
    .environment(&rig.env)
    .key_file(rig.path("~/.myserver/deepseek.env"))
}

fn open(rig: &Rig, name: &str) -> Session {
    let session = Session::open(
        StateDir::new(rig.state_root(), name.parse().unwrap()),
        tmux(rig),
    )
    .unwrap();
    session
        .helper(rig::binaries().join("pi-loop"))
        .environment(&rig.env)
}
