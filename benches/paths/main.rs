//! Times every path against the shell scripts and the floor, and prints one table. `cargo bench -- WORD` runs
//! the groups whose name has WORD. It needs the test tools (`tests/run --tools`) and Linux.

#[allow(dead_code, unused_imports, reason = "shared with the tests")]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;

mod agent;
mod rounds;
mod scale;
mod table;
mod wake;

use std::env;

use camino::Utf8PathBuf;
use pi_loop_core::{Session, StateDir, Tmux};

use crate::rig::Rig;

fn main() {
    let filter = env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let groups: [(&str, fn()); 14] = [
        ("ping", wake::ping),
        ("ending", wake::ending),
        ("agent", agent::launch_and_send),
        ("waiting", agent::waiting),
        ("sessions", wake::many_sessions),
        ("journal", wake::long_journal),
        ("files", scale::many_files),
        ("calls", rounds::tool_calls),
        ("untracked", rounds::untracked_files),
        ("sandbox", rounds::sandbox),
        ("ended", wake::ended_sessions),
        ("landing", scale::landing),
        ("guard", scale::guard),
        ("growth", scale::growth),
    ];
    println!("| Path | Ours | Baseline | | Ratio | Target | Met |\n|---|--:|---|--:|--:|---|---|");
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
